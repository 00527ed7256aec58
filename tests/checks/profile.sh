#!/bin/sh
# A profile's files, as Python's parsers of JSON and XML read them. The driver is the simulated one.
. tests/checks/lib/check.sh
simulator=$(cd "${1:?usage: tests/checks/profile.sh BUILD}/sim" && pwd) || exit 2
export LD_LIBRARY_PATH="$simulator${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" CUDA_CORE_CUPTI=/nonexistent
unset CUDA_CORE_PROFILE

if ! command -v python3 >/dev/null; then
    lacking "a profile's files" 'there is no python3'
    finish
fi
c11 -O0 tests/checks/profile/probe.c -o "$scratch/probe" -pthread -ldl || exit 2

# reads SCENE NAME=VALUE...
reads() {
    scene=$1
    shift
    env "$@" python3 tests/checks/profile/read.py "$scratch" "$scene"
}

check 'an empty profile' reads empty
check 'labels stay text' reads labels
check 'slices nest when their times are rounded' reads rounded
check 'slices nest when the clocks are compared inside a zone' \
    reads drifting CUDA_CORE_CUPTI="$simulator/simulated_cupti.so"
check 'slices nest when threads share a stream' reads shared
check 'the picture of a long run is small' reads long

mkdir "$scratch/locales"
if localedef -i de_DE -f ISO-8859-1 "$scratch/locales/de_DE" 2>/dev/null; then
    check 'a decimal comma changes no number' reads comma LOCPATH="$scratch/locales"
else
    lacking 'a decimal comma' 'localedef cannot make de_DE'
fi
finish
