#!/bin/sh
# Holds the private declarations of NVML's ABI against nvml.h, in NVML_INCLUDE or the toolkit.
. tests/checks/lib/check.sh
include=${NVML_INCLUDE:-$CUDA_HOME/include}

# Takes the folder of a joined header.
agrees() {
    c11 -fsyntax-only -Wno-unused-function -Wno-deprecated-declarations -iquote "$1" -isystem "$include" \
        tests/checks/nvml/abi.c
}

# notices EDIT COMPLAINT: after a sed edit to a copy of the declarations, they must not agree.
notices() {
    sed "$1" "$joined" >"$scratch/edited/cuda_core.h"
    check "notices $1" prints 1 "$2" agrees "$scratch/edited"
}

if [ ! -f "$include/nvml.h" ]; then
    lacking "NVML's header" "no nvml.h in $include; set NVML_INCLUDE"
    finish
fi

check 'prototypes, types, constants and mirrors' agrees "$joined_folder"
mkdir "$scratch/edited"
notices 's/CLOCK_SM, 1/CLOCK_SM, 0/' NVML_CLOCK_SM
notices 's/reserved, free/free, reserved/' nvmlMemory_v2_t.free
notices 's/GetMemoryInfo, _v2/GetMemoryInfo, /' nvmlDeviceGetMemoryInfo
finish
