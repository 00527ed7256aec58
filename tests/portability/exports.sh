#!/bin/sh
# The names that the header takes: from the linker, and from the preprocessor.
. tests/portability/lib/portability.sh

# exported COMPILER STANDARD ARGUMENT...: unoptimised, so that no inline function is out of sight.
exported() {
    strict "$@" -DCUDA_CORE_IMPLEMENTATION -fPIC -shared $units/user.c -o "$scratch/user.so" &&
        nm -DC --defined-only "$scratch/user.so" | cut -d ' ' -f 3- | grep -v '^launch' | sort
}

# exports WANTED COMPILER STANDARD ARGUMENT...
exports() {
    wanted=$1
    shift
    rm -f "$scratch/user.so"
    exported "$@" | diff "$wanted" - && [ -f "$scratch/user.so" ]
}

# Those that the header defines itself, which leaves out the C library's.
foreign_macros() {
    ! sed -n 's/^ *# *define *//p' "$joined" | grep -viE '^(CUCOREI?|CUDA_CORE)_'
}

$CC -E -P -DCUDA_CORE_API=@ -x c "$joined" | tr -d '\n' | grep -oE '@[^;]*' |
    sed -E 's/^[^;]*\b(cucore_[a-z0-9_]+) *\(.*/\1/' | sort >"$scratch/public"

# both_ways COMPILER STANDARD STATIC_STANDARD
both_ways() {
    has "$1" || return
    check "$1 $2 exports the public functions and no more" exports "$scratch/public" "$1" "$2"
    check "$1 $3 exports nothing with CUDA_CORE_STATIC" exports /dev/null "$1" "$3" -DCUDA_CORE_STATIC
}

# Between them, the two compilers try each linkage in each language.
both_ways gcc c11 c++11
both_ways clang c++11 c11
check 'every macro has a prefix' foreign_macros
finish
