#!/bin/sh
# No warning from any compiler, under any standard. size.sh has -O2.
. tests/portability/lib/portability.sh
implement=-DCUDA_CORE_IMPLEMENTATION

for compiler in gcc clang; do
    has $compiler || continue
    for standard in c99 c11 c17 c++11 c++14 c++17 c++20; do
        check "$compiler $standard" strict $compiler $standard -fsyntax-only $units/user.c
        check "$compiler $standard $implement" \
            strict $compiler $standard -fsyntax-only $implement $units/user.c
    done
    for standard in c99 c++20; do
        check "$compiler $standard $implement -DCUDA_CORE_STATIC" \
            strict $compiler $standard -fsyntax-only $implement -DCUDA_CORE_STATIC $units/user.c
    done
done

# GCC finds some faults only as it optimises, and unused functions only as it makes code.
if has gcc; then
    for flags in 'c++11 -O3' 'c11 -Os' 'c11 -O0 -DCUDA_CORE_STATIC'; do
        # shellcheck disable=SC2086
        check "gcc $flags" strict gcc $flags $implement -S -o /dev/null $units/user.c
    done
fi

# No MSVC is at hand, so clang takes its branches, in a copy where GNU's extensions do not compile.
if has clang && has x86_64-w64-mingw32-gcc; then
    sed -E 's/__(clang|GNUC|MINGW32|attribute|asm|typeof)__|__(builtin_|atomic_|thread)/NOT&/g
        s/_MSC_VER/AS_MSVC/g; s/__forceinline/inline/' "$joined" >"$scratch/cuda_core.h"
    for standard in c11 c++17; do
        check "clang for Windows, $standard" strict 'clang --target=x86_64-w64-mingw32' $standard \
            -fsyntax-only $implement $units/user.c
        check "MSVC's branches, $standard" strict 'clang --target=x86_64-w64-mingw32' $standard \
            -fms-extensions -Wno-language-extension-token -DAS_MSVC=1930 -iquote "$scratch" \
            -fsyntax-only $implement $units/user.c
    done
fi

PATH=$CUDA_HOME/bin:$PATH
if command -v nvcc >/dev/null; then
    for switches in '' $implement "$implement -DCUDA_CORE_STATIC"; do
        # shellcheck disable=SC2086
        check "nvcc $switches" nvcc -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror -I"$joined_folder" \
            $switches -c $units/kernel.cu -o "$scratch/kernel.o"
    done
else
    lacking nvcc "it is not in $CUDA_HOME/bin; set CUDA_HOME"
fi
finish
