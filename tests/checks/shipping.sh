#!/bin/sh
# cuda_core_embed_kernels, as a script and as a CMake function, in a user's project outside the
# checkout. The real nvcc is slow, so it builds one kernel for each, and a stand-in does the rest.
. tests/checks/lib/check.sh
unset MAKEFLAGS MFLAGS MAKELEVEL BUILD CFLAGS PREFIX DESTDIR NVCC CMAKE_GENERATOR
checkout=$PWD user="$scratch/un café" prefix="$scratch/a prefix" headers='en-têtes, etc'
make -s install PREFIX="$prefix" >/dev/null && cp -R tests/checks/shipping "$user" && cd "$user" || exit 2
export PATH="$prefix/bin:$PATH" NVCC_LOG="$scratch/log" NVCC_HEADERS="$scratch/headers"
stand_in=$user/nvcc
real_nvcc=$(command -v "$CUDA_HOME/bin/nvcc" || command -v nvcc)

mkdir "$headers" other && : >"$NVCC_HEADERS"
echo '#define NAME named_by_the_header' >"$headers/name.h"
cat >my_kernel.cu <<'END'
#include "name.h"
constexpr int pair[] = {PAIR};
static_assert(sizeof pair == 2 * sizeof(int), "the comma has split the definition");
__global__ void NAME(int *x) { *x = 1; }
END
cp my_kernel.cu my-kernel.cu && cp my_kernel.cu other/my-kernel.cu

# These bytes start with repeats, span several of the pieces that CMake reads, and end within a word.
{ head -c 4096 /dev/zero && head -c 9001 /dev/urandom; } >bytes.cu

# embeds FILE PROGRAM: whether the program prints exactly that file.
embeds() {
    "$2" >"$scratch/image" && cmp "$1" "$scratch/image"
}

# holds_the_kernel PROGRAM: whether it prints a fatbin whose PTX can be read, so is not compressed.
holds_the_kernel() {
    "$1" >"$scratch/image" && od -A n -N 4 -t x1 "$scratch/image" | grep '50 ed 55 ba' &&
        grep -aq 'entry _Z19named_by_the_header' "$scratch/image"
}

# runs_nvcc TIMES COMMAND...: whether the command succeeds, having run the stand-in so many times.
runs_nvcc() {
    times=$1
    shift
    : >"$NVCC_LOG"
    "$@" && [ "$(wc -l <"$NVCC_LOG")" -eq "$times" ] && return
    echo "wanted $times runs of nvcc, got:" && cat "$NVCC_LOG"
    return 1
}

# asked_for WORDS: whether those are the images of the stand-in's last run, with any --no-compress.
asked_for() {
    tail -n 1 "$NVCC_LOG" | grep -Eo ',code=[a-z0-9_]*|--no-compress' | sed 's/^,code=//' |
        LC_ALL=C sort | paste -sd ' ' - | tee /dev/stderr | grep -qx -e "$1"
}

# The list has a duplicate, and its highest entries are not the ones that get PTX.
mixed_archs='90a 80 90 80 100-real 100f 75-virtual'
mixed_images='--no-compress compute_75 compute_90 sm_100 sm_100f sm_80 sm_90 sm_90a'

# A file that is written within the same tick of the clock as the last build would not look newer.
next_tick() {
    sleep 0.02
}

# ---- The script ----

embed() {
    NVCC=$stand_in cuda_core_embed_kernels "$@"
}

script_keeps_the_bytes() {
    embed --archs "$mixed_archs" -o 'a folder/my_kernel_fatbin.c' bytes.cu &&
        c11 -pedantic -I'a folder' main.c 'a folder/my_kernel_fatbin.c' -o copy && embeds bytes.cu ./copy
}

script_compresses() {
    embed --archs 90a --compress -o packed.c bytes.cu && asked_for sm_90a
}

script_fails_cleanly() {
    cp -R 'a folder' before && echo '#error' >broken.cu &&
        prints 1 'has an error' embed --archs 80 -o 'a folder/my_kernel_fatbin.c' broken.cu &&
        diff -r before 'a folder'
}

# With -q, make ends with 0 if all is up to date, and with 1 if there is something to build.
make_builds_and_tracks() {
    NVCC=$real_nvcc make && holds_the_kernel ./user && make -q && next_tick &&
        touch "$headers/name.h" && prints 1 '' make -q &&
        rm "$headers/name.h" && prints 1 '' make -q
}

# script_refuses TEXT ARGUMENT...
script_refuses() {
    text=$1
    shift
    check "the script says: $text" prints 2 "$text" embed "$@"
}

check 'the script embeds the bytes as they are' script_keeps_the_bytes
check 'the script asks for the right images' asked_for "$mixed_images"
check 'the script can leave compression on' script_compresses
check 'a failed run of the script changes nothing' script_fails_cleanly
script_refuses '--archs is needed' -o k.c bytes.cu
script_refuses '"sm_80" is not an architecture' --archs sm_80 -o k.c bytes.cu
script_refuses '-o needs a value' --archs 80 bytes.cu -o
script_refuses '"my-k" is not a C identifier' --archs 80 -o my-k.c bytes.cu
script_refuses 'no file absent.cu' --archs 80 -o k.c absent.cu
script_refuses 'one source at a time' --archs 80 -o k.c bytes.cu my_kernel.cu
script_refuses 'flags for nvcc go after --' --archs 80 -o k.c -O3 bytes.cu
script_refuses 'main.c was not written by this script' --archs 80 -o main.c bytes.cu
script_refuses 'cannot take a path' --archs 80 -o "a\$b/k.c" bytes.cu
script_refuses 'cannot take an include folder' --archs 80 -o k.c bytes.cu -- -I "it's"
check 'the script names a missing nvcc' \
    prints 2 '"/absent", which' env NVCC=/absent cuda_core_embed_kernels --archs 80 -o k.c bytes.cu
if [ "$real_nvcc" ]; then
    check 'make builds a kernel with nvcc, and tracks its header' make_builds_and_tracks
    echo '#define NAME named_by_the_header' >"$headers/name.h"
else
    lacking 'make with nvcc' "it is not in $CUDA_HOME/bin; set CUDA_HOME"
fi

# ---- CMake ----

command -v cmake >/dev/null || { lacking 'with CMake' 'there is no cmake' && finish; }

# configure ARGUMENTS [OPTION...]: options stay in force, since one folder is used for each generator.
configure() {
    arguments=$1
    shift
    cmake -S . -B "$built" -G "$generator" -DARGUMENTS="$arguments" "$@"
}

build() {
    cmake --build "$built"
}

# CMake wraps its messages.
unwrapped() {
    ! "$@" >"$scratch/said" 2>&1 && tr -s ' \n' '  ' <"$scratch/said"
}

# cmake_refuses TEXT ARGUMENTS [OPTION...]
cmake_refuses() {
    text=$1
    shift
    check "CMake says: $text" prints 0 "$text" unwrapped configure "$@"
}

# cmake_keeps_the_bytes WAY FROM
cmake_keeps_the_bytes() {
    cp bytes.cu other/my-kernel.cu && echo "$user/$headers/old.h" >"$NVCC_HEADERS" && : >"$headers/old.h" &&
        configure "SOURCES;other/my-kernel.cu;ARCHS;$(echo "$mixed_archs" | tr ' ' ';')" \
            -DWAY="$1" -DFROM="$2" -DCUDA_CORE_NVCC="$stand_in" &&
        runs_nvcc 1 build && embeds bytes.cu "$built/user" && asked_for "$mixed_images"
}

cmake_tracks_headers() {
    runs_nvcc 0 build && next_tick && touch "$headers/old.h" && runs_nvcc 1 build &&
        rm "$headers/old.h" && : >"$NVCC_HEADERS" && runs_nvcc 1 build && runs_nvcc 0 build
}

cmake_recovers_from_a_failure() {
    next_tick && echo '#error' >other/my-kernel.cu && ! build && ! build &&
        echo mended >other/my-kernel.cu && build && embeds other/my-kernel.cu "$built/user"
}

cmake_follows_new_keywords() {
    configure 'SOURCES;bytes.cu;NAME;my_kernel_fatbin;ARCHS;90a;COMPRESS;NVCC_FLAGS;-lineinfo' \
        -DWAY=FetchContent -DFROM="$checkout" &&
        runs_nvcc 1 build && embeds bytes.cu "$built/user" && asked_for sm_90a && grep -e -lineinfo "$NVCC_LOG"
}

cmake_builds_with_nvcc() {
    configure "SOURCES;my-kernel.cu;ARCHS;80;INCLUDE_DIRS;$headers;DEFINES;PAIR=1,2" \
        -DCUDA_CORE_NVCC="$real_nvcc" && build && holds_the_kernel "$built/user" &&
        grep -F name.h "$built/cuda_core_kernels/user/my_kernel_fatbin.c.d"
}

if command -v ninja >/dev/null; then
    generator=Ninja built='by ninja'
    check 'add_subdirectory and Ninja embed the bytes' cmake_keeps_the_bytes add_subdirectory "$checkout"
    check 'Ninja tracks headers' cmake_tracks_headers
else
    lacking 'with Ninja' 'there is no ninja'
fi

generator='Unix Makefiles' built='by make'
check 'find_package and Makefiles embed the bytes' cmake_keeps_the_bytes find_package "$prefix"
check 'the Makefiles track headers' cmake_tracks_headers
check 'a failed build fails again, until it is mended' cmake_recovers_from_a_failure
check 'FetchContent, with NAME, COMPRESS and NVCC_FLAGS' cmake_follows_new_keywords
cmake_refuses 'SOURCES is needed' 'ARCHS;80'
cmake_refuses 'ARCHS is needed' 'SOURCES;bytes.cu'
cmake_refuses 'unknown argument "bytes.cu"' 'bytes.cu;ARCHS;80'
cmake_refuses '"sm_80" is not an architecture' 'SOURCES;bytes.cu;ARCHS;sm_80'
cmake_refuses 'there is no file' 'SOURCES;absent.cu;ARCHS;80'
cmake_refuses 'both be called my_kernel_fatbin' 'SOURCES;my-kernel.cu;other/my-kernel.cu;ARCHS;80'
cmake_refuses '"my-k" is not a C identifier' 'SOURCES;bytes.cu;ARCHS;80;NAME;my-k'
cmake_refuses 'cannot take an include folder' "SOURCES;bytes.cu;ARCHS;80;INCLUDE_DIRS;it's"
cmake_refuses '"/absent", which' 'SOURCES;bytes.cu;ARCHS;80' -DCUDA_CORE_NVCC=/absent
if [ "$real_nvcc" ]; then
    check 'CMake builds a kernel with nvcc' cmake_builds_with_nvcc
else
    lacking 'CMake with nvcc' "it is not in $CUDA_HOME/bin; set CUDA_HOME"
fi
finish
