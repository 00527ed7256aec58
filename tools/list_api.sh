#!/bin/sh
# usage: tools/list_api.sh HEADER [ADAPTER]
# Prints the public API of a joined cuda_core.h and of a Python adapter, by default this checkout's.
set -eu
tools=$(dirname "$0")
header=${1:?usage: tools/list_api.sh HEADER [ADAPTER]}
adapter=${2:-$tools/../dlpack/cuda_core_python.h}

# With no other header included, types such as bool and size_t read the same on every machine.
text=$(sed '/^# *include/d' "$header" "$adapter")
text=$(printf '%s\n' "$text" |
    ${CC:-cc} -std=c11 -E -P -dD -w -DDLPACK_DLPACK_H_ '-D__attribute__(x)=' -x c -)
printf '%s\n' "$text" | awk -f "$tools/list_api.awk"
