#!/bin/sh
# usage: tools/list_api.sh [FOLDER]
# Prints the public API of the cuda_core.h and the Python adapter in FOLDER, by default this checkout.
set -eu
tools=$(dirname "$0")
folder=${1:-$tools/..}

# With no other header included, types such as bool and size_t read the same on every machine.
text=$(sed '/^# *include/d' "$folder/cuda_core.h" "$folder/dlpack/cuda_core_python.h")
text=$(printf '%s\n' "$text" |
    ${CC:-cc} -std=c11 -E -P -dD -w -DDLPACK_DLPACK_H_ '-D__attribute__(x)=' -x c -)
printf '%s\n' "$text" | awk -f "$tools/list_api.awk"
