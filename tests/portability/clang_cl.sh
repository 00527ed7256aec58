#!/bin/sh
# The header under the rules of Microsoft's compiler, as far as clang-cl and Wine's headers of the C
# runtime go. They have no C++ library, which the header does not need, and nothing is linked.
. tests/portability/lib/portability.sh
wine_include=${WINE_INCLUDE:-/usr/include/wine/wine}
runtime=$wine_include/msvcrt

has clang || finish
if [ ! -f "$runtime/stdio.h" ]; then
    lacking clang-cl "there is no $runtime; install libwine-dev, or set WINE_INCLUDE"
    finish
fi

# Microsoft's <io.h> declares this function, and that of Wine 8 does not.
echo '#include <io.h>
#ifdef __cplusplus
extern "C"
#endif
errno_t __cdecl _wsopen_s(int *, const wchar_t *, int, int, int);' >"$scratch/missing.h"

# clang_cl FILE OPTION...: MSVC has few of the extensions that clang accepts, so each is an error.
clang_cl() {
    file=$1
    shift
    clang --driver-mode=cl --target=x86_64-pc-windows-msvc -fms-extensions -fms-compatibility /W4 /WX \
        -Wpedantic -Wvla -Wno-language-extension-token -Wno-misleading-indentation \
        /imsvc "$runtime" /imsvc "$wine_include/windows" \
        /I"$joined_folder" /FI"$scratch/missing.h" "$@" -- "$file"
}

# refuses WARNING CODE: shows that the options above do refuse what MSVC would.
refuses() {
    echo "$2" >"$scratch/refused.c"
    check "$1 is refused" prints 1 "$1" clang_cl "$scratch/refused.c" /Zs /TC /std:c11
}

# Most versions of MSVC take plain char for signed char in a _Generic, and then refuse the duplicate.
chars_are_apart() {
    clang_cl $units/user.c /EP /TC /std:c11 >"$scratch/expanded.c" || return
    sed -E 's/, *char *:/, signed char:/g' "$scratch/expanded.c" >"$scratch/confused.c"
    ! cmp -s "$scratch/expanded.c" "$scratch/confused.c" &&
        clang --target=x86_64-pc-windows-msvc -std=c11 -w -fsyntax-only "$scratch/confused.c"
}

for options in '/TC /std:c11' '/TC /std:c17 /DCUDA_CORE_API=__declspec(dllexport) /DCUDA_CORE_EXPORT_INLINE' \
    '/TP /std:c++14' '/TP /std:c++20 /DCUDA_CORE_NODISCARD'; do
    # shellcheck disable=SC2086
    check "clang-cl $options" clang_cl $units/user.c /Zs /DCUDA_CORE_IMPLEMENTATION $options
done
check 'no _Generic has all three types of char' chars_are_apart
refuses vla 'int f(int n) { int a[n]; return a[0] = n; }'
refuses empty-initializer 'int a[1] = {};'
refuses statement-expression 'int f(void) { return ({ 1; }); }'
finish
