#!/bin/sh
# Holds the private declarations of CUPTI's ABI, and the simulated CUPTI's, against cupti.h, in
# CUPTI_INCLUDE or the toolkit.
. tests/checks/lib/check.sh
include=${CUPTI_INCLUDE:-$CUDA_HOME/extras/CUPTI/include}
[ -n "${CUPTI_INCLUDE:-}" ] || [ -f "$include/cupti.h" ] || include=$CUDA_HOME/include

# Takes the folder of a joined header.
agrees() {
    c11 -fsyntax-only -Wno-unused-function -iquote "$1" -isystem "$include" -isystem "$CUDA_HOME/include" \
        tests/checks/cupti/abi.c
}

# notices EDIT COMPLAINT: after a sed edit to a copy of the declarations, they must not agree.
notices() {
    sed "$1" "$joined" >"$scratch/edited/cuda_core.h"
    check "notices $1" prints 1 "$2" agrees "$scratch/edited"
}

if [ ! -f "$include/cupti.h" ]; then
    skip "CUPTI's headers" "no cupti.h in $include; set CUPTI_INCLUDE"
    finish
fi

check 'prototypes, constants and mirrors' agrees "$joined_folder"
mkdir "$scratch/edited"
notices 's/KIND_MEMCPY2, 22/KIND_MEMCPY2, 21/' CUPTI_ACTIVITY_KIND_MEMCPY2
notices 's/uint32_t others\[3\]/uint32_t others[4]/' 'CUpti_ActivityMemcpyPtoP4.correlationId'
notices 's/X(GetTimestamp, (uint64_t/X(GetTimestamp, (uint32_t/' cuptiGetTimestamp
notices 's/cupti_request)(uint8_t \*\*, size_t \*,/cupti_request)(uint8_t **,/' cuptiActivityRegisterCallbacks
finish
