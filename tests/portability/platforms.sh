#!/bin/sh
# usage: tests/portability/platforms.sh BUILD [musl] [arm] [windows]
# The suite on the simulated driver with musl, on 64-bit Arm under qemu, and on Windows under Wine.
# For Windows also where the driver and NVRTC are found, with mock DLLs.
# shellcheck disable=SC2086
. tests/checks/lib/check.sh
mkdir -p "${1:?usage: tests/portability/platforms.sh BUILD [musl] [arm] [windows]}" || exit 2
build=$(cd "$1" && pwd)/platforms
shift
mingw=x86_64-w64-mingw32-gcc
sharded="sh tests/shards.sh $JOBS"
: "${ONLY:=}"

# has_tools PLATFORM TOOL...
has_tools() {
    platform=$1
    shift
    for tool; do
        command -v "$tool" >/dev/null || { lacking "$platform" "there is no $tool" && return 1; }
    done
}

# builds PLATFORM COMPILER OPTIMISATION: a release build of the joined header, and the tests.
builds() {
    folder=$build/$1
    if output=$(MAKEFLAGS='' make -s -j"$JOBS" BUILD="$folder" CC="$2" CFLAGS=-Werror \
        RELEASE_LEVEL="$3" SIM_LEVEL=-O0 release-suite 2>&1); then
        pass "$1: the suite builds"
    else
        fail "$1: the suite builds" "$output"
        return 1
    fi
}

# suite PLATFORM COMMAND...: passes its report on, and adds its totals. The toolkit's compilers do
# not run on these platforms, so the cases that need them are skipped.
suite() {
    platform=$1
    shift
    env -u REQUIRE_TOOLKIT "$@" >"$scratch/report" 2>&1 </dev/null
    status=$?
    totals='^([0-9]+) passed, ([0-9]+) failed, ([0-9]+) skipped$'
    sed -E "/$totals/d; /^driver: /d; s/^(ok   |FAIL |skip )/\1$platform, /" "$scratch/report"
    sed -En "s/$totals/\1 \2 \3/p" "$scratch/report" >"$scratch/totals"
    read -r good bad left_out <"$scratch/totals" || good=0 bad=0 left_out=0
    passes=$((passes + good)) failures=$((failures + bad)) skips=$((skips + left_out))
    if [ "$bad" -eq 0 ] && [ $status -ne 0 ] || [ "$good" -eq 0 ]; then
        fail "$platform: the suite" "it ended with status $status"
    fi
    check "$platform: the driver was the simulated one" grep '^driver: simulated' "$scratch/report"
}

run_musl() {
    has_tools musl musl-gcc && builds musl musl-gcc -O0 || return
    suite musl LD_LIBRARY_PATH="$folder/sim" $sharded "$folder/tests-release" $ONLY
}

run_arm() {
    has_tools arm aarch64-linux-gnu-gcc qemu-aarch64 && builds arm aarch64-linux-gnu-gcc -O1 || return
    c_library=$(aarch64-linux-gnu-gcc -print-file-name=libc.so.6)
    suite arm QEMU_LD_PREFIX="${c_library%/*}/.." QEMU_SET_ENV=LD_LIBRARY_PATH="$folder/sim" \
        HARNESS_EMULATOR=qemu-aarch64 $sharded qemu-aarch64 "$folder/tests-release" $ONLY
}

# ---- Windows ----

# Wine needs one fixed address, and now and then cannot start a program where addresses are random.
wine="$fixed_addresses wine"

mocks="$scratch/bibliothèques Łódź 図書館"
root=Z:$(printf '%s' "$mocks" | tr / '\\')

# put FILE PATH
put() {
    mkdir -p "$(dirname "$mocks/$2")" && cp "$1" "$mocks/$2"
}

# put_nvrtc MAJOR FOLDER
put_nvrtc() {
    put "$scratch/nvrtc$1.dll" "$2/nvrtc64_${1}0_0.dll" &&
        put "$scratch/builtins.dll" "$2/nvrtc-builtins64_${1}4.dll"
}

# probe FOLDER ARGUMENT...: runs it in that folder, with nothing set that steers the search.
probe() (
    cd "$mocks/$1" && shift || exit
    unset CUDA_CORE_NVRTC CUDA_HOME CUDA_PATH CONDA_PREFIX VIRTUAL_ENV PYTHONPATH
    $wine "$mocks/program/probe.exe" "$@" </dev/null
)

# finds MAJOR FOLDER NAME=VALUE...
finds() {
    major=$1 place=$2
    shift 2
    put_nvrtc "$major" "$place"
    file=$(printf '%s' "$place/nvrtc64_${major}0_0.dll" | tr / '\\')
    check "windows: finds $place through ${1%%=*}" \
        prints 0 "compiled by $root\\$file" probe . compile "$@"
}

build_mocks() {
    CC=$mingw
    c11 -municode -static tests/portability/platforms/probe.c -o "$scratch/probe.exe" &&
        put "$scratch/probe.exe" program/probe.exe &&
        echo 'int builtins;' | c11 -shared -x c - -o "$scratch/builtins.dll" || return
    for major in 12 13; do
        c11 -shared -DMAJOR=$major tests/checks/loaders/nvrtc.c -o "$scratch/nvrtc$major.dll" || return
    done
}

check_searches() {
    wheel12=site-packages/nvidia/cuda_nvrtc/bin wheel13=site-packages/nvidia/cu13/bin/x86_64
    finds 13 toolkit13/bin/x64 CUDA_PATH="$root\\toolkit13"
    finds 12 toolkit12/bin CUDA_HOME="$root/toolkit12/"
    finds 12 toolkit12/bin PATH="$root\\absent;;$root\\toolkit12\\bin"
    finds 12 conda/Library/bin CONDA_PREFIX="$root\\conda"
    finds 12 env/Lib/$wheel12 VIRTUAL_ENV="$root\\env"
    finds 12 env/Lib/$wheel12 PYTHONPATH="$root\\env\\Lib\\site-packages"
    finds 12 env/Lib/$wheel12 PATH="$root\\env\\Scripts"
    finds 13 python/Lib/$wheel13 PATH="$root\\python"
    finds 13 roaming/Python/Python312/$wheel13 APPDATA="$root\\roaming"
    finds 12 named CUDA_CORE_NVRTC="$root\\named\\nvrtc64_120_0.dll" CUDA_PATH="$root\\toolkit13"
    finds 12 named CUDA_CORE_NVRTC=named
    put LICENSE text/bin/nvrtc64_130_0.dll
    check 'windows: a file that is no DLL is named' \
        prints 1 "$root\\text/bin/nvrtc64_130_0.dll would not do: it is not a DLL" \
        probe . compile CUDA_PATH="$root\\text"
    check 'windows: NVRTC is not taken from the working folder' \
        prints 1 'NO_COMPILER: no NVRTC: neither nvrtc64_130_0.dll' probe named compile
    put "$folder/nvcuda.dll" planted/nvcuda.dll
    check 'windows: nor is the driver' \
        prints 1 'NO_DRIVER: no CUDA driver: nvcuda.dll is not' probe planted driver
    put "$folder/nvcuda.dll" program/nvcuda.dll
    check 'windows: the driver is named with its path' \
        prints 1 "$root\\program\\nvcuda.dll is the toolkit's stub" probe . driver SIM_INIT_RESULT=34
}

# caches NAME OUTCOME
caches() {
    check "windows: $1" prints 0 "it was a $2" probe work cache CUDA_CORE_NVRTC="$root\\named"
}

# The header includes itself by way of "..", which gives it endless names.
check_cache() {
    headers="$mocks/work/en-têtes 見出し"
    mkdir -p "$headers"
    echo '#include "../en-têtes 見出し/ядро.h"' >"$headers/ядро.h"
    caches 'a first compile misses the cache' miss
    check 'windows: the cache is where it was put' test -f "$mocks/work/cache/тайник/ledger.cucore"
    caches 'a second one hits it' hit
    echo '// changed' >>"$headers/ядро.h"
    caches 'a changed header is noticed' miss
}

# MSVC is not to be had, but clang knows its intrinsics and has native thread-locals, as MinGW's
# gcc has not. The headers of MinGW define a __forceinline of their own.
build_as_for_msvc() {
    sed 's/defined(_MSC_VER) && !defined(__clang__)/1/; s/^#if defined(__GNUC__)$/#if 0/' \
        "$joined" >"$scratch/msvc.h"
    {
        printf '#include <%s.h>\n' intrin stdint stdio
        printf '#undef __forceinline\n#define CUDA_CORE_IMPLEMENTATION\n#include "msvc.h"\n'
    } >"$scratch/msvc.c"
    grep -q '^#if 1$' "$scratch/msvc.h" &&
        CC='clang --target=x86_64-w64-mingw32 -fms-extensions' &&
        c11 -O1 -c "$scratch/msvc.c" -o "$scratch/msvc.o" || return
    objects=$folder/objects/tests
    set -- "$folder/release/implementation.twin.o" "$objects/cases/tensor_twin.twin.o"
    for source in tests/harness/*.c tests/cases/*.c; do
        [ "$source" = tests/cases/tensor_twin.c ] || set -- "$@" "$folder/objects/${source%.c}.o"
    done
    $mingw "$scratch/msvc.o" "$@" -static -pthread -o "$folder/msvc.exe"
}

check_msvc_code() {
    has_tools 'windows: the code for MSVC' clang || return
    check 'windows: the code for MSVC builds with clang' build_as_for_msvc
    suite 'code for MSVC' $wine "$folder/msvc.exe" thread race safety_random tensor_layouts
}

# Wine takes file names to be in the locale's encoding. Its ANSI code page is then 1252.
run_windows() {
    has_tools windows $mingw wine wineserver && builds windows $mingw -O0 || return
    export WINEPREFIX="$build/wine" WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=' LC_ALL=C.UTF-8
    # One server for all, apart from our output: a program would wait for it to let go of a pipe.
    mkdir -p "$WINEPREFIX"
    trap 'wineserver -k; rm -rf "$scratch"' EXIT
    { wineserver -p; $wine wineboot --init; } >"$scratch/boot" 2>&1 </dev/null ||
        { fail 'windows: Wine starts' "$(cat "$scratch/boot")" && return; }
    suite windows $sharded $wine "$folder/tests-release.exe" $ONLY
    check 'windows: the mocks build' build_mocks
    check_searches
    check_cache
    check_msvc_code
}

[ $# -gt 0 ] || set -- musl arm windows
for part; do
    case $part in
    musl | arm | windows) "run_$part" ;;
    *) echo "no platform is named $part" >&2 && exit 2 ;;
    esac
done
finish
