#!/bin/sh
# Holds dlpack/dlpack.h against the DLPack project's own, in $DLPACK_INCLUDE/dlpack/dlpack.h.
. tests/checks/lib/check.sh
upstream=${DLPACK_INCLUDE:-/usr/include}/dlpack/dlpack.h

if [ ! -f "$upstream" ] || ! grep -q 'DLPACK_MINOR_VERSION 4' "$upstream"; then
    lacking 'upstream dlpack.h' "no DLPack 1.4 in $upstream; set DLPACK_INCLUDE"
    finish
fi

# Prints the names that a header declares, the values of its constants, and its layouts.
describe() {
    names=$($CC -E -dD -P -x c "$1" | grep -owE 'k?DL[A-Za-z0-9_]+' | sort -u)
    constants=$(echo "$names" | sed -nE 's/^(kDL|DLPACK_(FLAG|MAJOR|MINOR)).*/CONSTANT(&);/p')
    echo "$names"
    build_and_run c11 -include "$1" -DCONSTANTS="$(echo "$constants" | tr -d '\n')" \
        tests/checks/dlpack/describe.c
}

agrees() {
    describe "$1" >"$scratch/ours" && diff "$scratch/theirs" "$scratch/ours"
}

# notices EDIT COMPLAINT: after a sed edit to a copy of our header, the two must differ.
notices() {
    sed "$1" dlpack/dlpack.h >"$scratch/edited.h"
    check "notices $1" prints 1 "$2" agrees "$scratch/edited.h"
}

describe "$upstream" >"$scratch/theirs" || exit 1
check 'names, constants, layouts and function types' agrees dlpack/dlpack.h
notices 's/kDLTrn = 18/kDLTrn = 22/' kDLTrn
notices 's/major, minor;/minor, major;/' DLPackVersion.major
notices 's/py_object, DLTensor/py_object, const DLTensor/' DLPackDLTensorFromPyObjectNoSync
finish
