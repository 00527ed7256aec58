#!/bin/sh
# The implementation's code and constants at -O2. The limit is for gcc.
. tests/portability/lib/portability.sh
limit=262144

# sections COMPILER PATTERN
sections() {
    size -A "$scratch/$1.o" | awk "/^[.]($2)/"' { sum += $2 } END { print sum }'
}

# measure COMPILER: sets $bytes, or fails. Tables for unwinding are neither code nor constants, and
# are shown apart.
measure() {
    check "$1 -O2" strict "$1" c11 -O2 -c tests/implementation.c -o "$scratch/$1.o"
    [ -f "$scratch/$1.o" ] || return
    bytes=$(sections "$1" 'text|rodata|data')
    note "$1: $bytes bytes of code and constants, and $(sections "$1" eh_frame) for unwinding"
}

if has gcc && measure gcc; then check "at most $limit bytes" [ "$bytes" -le $limit ]; fi
has clang && measure clang
finish
