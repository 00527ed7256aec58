#!/bin/sh
# Holds the public API against tests/api/public_names.txt, whose lines may never change or go.
. tests/checks/lib/check.sh
export CC LC_ALL=C
list=tests/api/public_names.txt

# agrees LIST HEADER [ADAPTER]
agrees() {
    sh tools/list_api.sh "$2" "${3:-}" >"$scratch/found" || return 2
    ! {
        grep -vxFf "$scratch/found" "$1" | sed 's/^/changed or gone, which breaks programs: /'
        grep -vxFf "$1" "$scratch/found" | sed 's/^/not listed, so run make api: /'
    } | grep .
}

# doctored EDIT: compares the headers with a copy that had this sed edit.
doctored() {
    sed "$1" "$joined" >"$scratch/header.h"
    sed "$1" dlpack/cuda_core_python.h >"$scratch/adapter.h"
    agrees "$scratch/original" "$scratch/header.h" "$scratch/adapter.h"
}

# breaks NAME EDIT LINE
breaks() {
    check "notices $1" prints 1 "breaks programs: $3" doctored "$2"
}

# adds NAME EDIT LINE
adds() {
    check "notices $1" prints 1 "run make api: $3" doctored "$2"
    check "$1 breaks nothing" breaks_nothing "$2"
}

breaks_nothing() {
    ! doctored "$1" | grep 'breaks programs'
}

# all_tested LIST. The Python tests have the example's tensor type compiled in.
all_tested() {
    find tests examples/python/tensor_type.h -type f \( -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' \) \
        -exec grep -ohw 'cucore_[a-z0-9_]*' {} + | sort -u >"$scratch/tested"
    ! sed -nE 's/^function [^(]*[ *](cucore_[a-z0-9_]+)\(.*/\1/p' "$1" |
        grep -vxFf "$scratch/tested" | sed 's/^/no test names /' | grep .
}

sh tools/list_api.sh "$joined" >"$scratch/original" || exit 1
check "the API is what $list says" agrees $list "$joined"
check 'a test names each public function' all_tested "$scratch/original"

echo 'function int *cucore_untried(void)' >"$scratch/untried"
check 'notices a function with no test' prints 1 cucore_untried all_tested "$scratch/untried"
check "a parameter's name is free" doctored 's/cucore_retain(void \*object)/cucore_retain(void *it)/'
breaks 'a lost function' '/ cucore_collect(void);/d' 'function void cucore_collect(void)'
breaks 'a changed parameter' 's/cucore_retain(void/cucore_retain(const void/' \
    'function void cucore_retain(void *)'
breaks 'a changed adapter' 's/cucore_python_owner(PyObject/cucore_python_owner(void/' \
    'function inline cucore_ownership cucore_python_owner(PyObject *)'
breaks 'an inserted field' 's/^    int native;/int extra; &/' 'field cucore_error.2: int native'
breaks 'swapped fields' 's/uint8_t code, bits;/uint8_t bits, code;/' 'field cucore_dtype.1: uint8_t code'
breaks 'a changed inner field' 's/void (\*retain)(void \*);/int (*retain)(void *);/' \
    'field cucore_ownership.2.2.2: void (*retain)(void *)'
breaks 'an inserted enumerator' 's/^    CUCORE_OK = 0,/& CUCORE_EXTRA,/' \
    'enumerator cucore_status: CUCORE_ERROR_INVALID_ARGUMENT = 1'
breaks 'a lost typedef' '/^typedef struct cucore_event cucore_event;/d' \
    'typedef struct cucore_event cucore_event'
breaks 'a changed macro' 's/^#define CUCORE_MAX_DIMS 64/&0/' 'macro CUCORE_MAX_DIMS 64'
adds 'an appended field' 's/^} cucore_dtype;/int extra; &/' 'field cucore_dtype.4: int extra'
adds 'a new function' 's/^} cucore_dtype;/& int cucore_extra(int x);/' 'function int cucore_extra(int)'
finish
