#!/bin/sh
# usage: packaging/declarations.sh HEADER [-DSWITCH...]
# Prints what a joined cuda_core.h declares, in C plain enough for any generator of bindings. It has
# no conditionals, attributes or function bodies, and its only macros are whole numbers.
set -eu
header=${1:?usage: packaging/declarations.sh HEADER [-DSWITCH...]}
shift

# With no other header included and no compiler named, the text is the same on every machine.
# CC may be several words.
# shellcheck disable=SC2086
preprocess() {
    sed '/^# *include/d' "$header" | ${CC:-cc} -std=c99 -E -P -undef -w -U__FLT16_MANT_DIG__ "$@" -x c -
}

macros=$(preprocess -dM "$@")
text=$(preprocess "$@")

cat <<'END'
/* The declarations of cuda_core.h, which documents them. `make library` generates this file. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

END

# The shell works out each macro that is only arithmetic. CUCORE_VERSION is made of three of those,
# so it comes last.
printf '%s\n' "$macros" | sed -n 's/(size_t)//g; s/^#define \(CUCORE_[A-Z0-9_]*\) \([0-9()< ]*\)$/\1 \2/p' |
    LC_ALL=C sort | {
    while read -r name value; do
        echo "#define $name $(($value))"
        eval "$name=$(($value))"
    done
    version=$(printf '%s\n' "$macros" | sed -n 's/^#define CUCORE_VERSION //p')
    echo "#define CUCORE_VERSION $(($version))"
}
echo
printf '%s\n' "$text" | awk -f "$(dirname "$0")/declarations.awk"
