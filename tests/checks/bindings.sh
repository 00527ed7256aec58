#!/bin/sh
# What `make library` builds, and a launch through it from Python and from Rust.
. tests/checks/lib/check.sh
unset MAKEFLAGS MFLAGS MAKELEVEL
simulator=$(cd "$1/sim" && pwd) || exit 2
library=$scratch/build/library
declarations=$library/cuda_core_declarations.h
export LC_ALL=C

# Optimising would take most of the time here, and `make check-release` tests optimised code.
check 'make library' make -s library BUILD="$scratch/build" CC="$CC" CFLAGS=-Werror RELEASE_LEVEL=-O0
[ $failures = 0 ] || finish

# ---- What is exported and declared ----

sh tools/list_api.sh "$joined" /dev/null >"$scratch/api"

# The converters of DLTensors are left out, since they exist only after DLPack's own header.
sed -nE '/DLTensor \*/d; s/^function [^(]*[ *](cucore_[a-z0-9_]+)\(.*/\1/p' "$scratch/api" | sort >"$scratch/public"

# exports NM_ARGUMENT...
exports() {
    nm --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort | diff "$scratch/public" -
}

# Types and enumerators are compared as well as functions. Macros are compared below.
declares_the_api() {
    grep -vE '^macro |DLTensor \*' "$scratch/api" | sed 's/^function inline /function /' >"$scratch/wanted"
    sh tools/list_api.sh "$declarations" /dev/null | grep -v '^macro ' | diff "$scratch/wanted" -
}

numbers_agree() {
    sed -n 's/^#define \([^ ]*\) \(.*\)/_Static_assert(\1 == \2, "\1");/p' "$declarations" >"$scratch/numbers.c"
    grep -q CUCORE_MAX_CODE_SIZE "$scratch/numbers.c" && c11 -include "$joined" -fsyntax-only "$scratch/numbers.c"
}

# The switch may be defined in every file, and must change only the one with the implementation.
stays_inline() {
    c11 -DCUDA_CORE_EXPORT_INLINE -c tests/checks/bindings/constants.c -o "$scratch/user.o" &&
        nm "$scratch/user.o" | grep ' t cucore_cover$'
}

check 'the shared library exports the public functions and no more' exports -D "$library/libcuda_core.so"
check 'so does the static library' exports -g "$library/libcuda_core.a"
check 'the declarations are those of the header' declares_the_api
check 'so are their numbers' numbers_agree
check 'the constructors stay inline for C' stays_inline
check 'C links to the static library' build_and_run c11 tests/checks/bindings/constants.c "$library/libcuda_core.a"
check 'C links to the shared library' \
    build_and_run c11 tests/checks/bindings/constants.c -L"$library" -lcuda_core -Wl,-rpath,"$library"

# ---- Launches ----

# launches NAME COMMAND...: an example exits with 77 where there is no NVRTC.
launches() {
    name=$1
    shift
    output=$(LD_LIBRARY_PATH="$simulator${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$@" 2>&1)
    case $?:$output in
    0:*'[12.0, 14.0, 16.0, 18.0]'*) pass "$name" ;;
    77:*) lacking "$name" "$output" ;;
    *) fail "$name" "$output" ;;
    esac
}

build_rust() {
    bindgen --no-prepend-enum-name "$declarations" -o "$scratch/cuda_core.rs" &&
        CUDA_CORE_BINDINGS=$scratch/cuda_core.rs rustc --edition 2021 examples/bindings/saxpy.rs \
            -L "$library" -l static=cuda_core -o "$scratch/saxpy"
}

# Python would otherwise optimise the module's hundreds of wrappers.
if python3 -c 'import cffi, setuptools' 2>/dev/null && command -v python3-config >/dev/null; then
    launches 'a launch from cffi' env CFLAGS='-O0 -g0' python3 examples/bindings/saxpy_cffi.py "$library"
else
    lacking 'a launch from cffi' "it needs cffi, setuptools and Python's headers"
fi

if command -v bindgen >/dev/null && rustc --version >/dev/null 2>&1; then
    check 'the Rust example builds' build_rust
    launches 'a launch from Rust' "$scratch/saxpy"
else
    lacking 'a launch from Rust' 'it needs bindgen and rustc'
fi
finish
