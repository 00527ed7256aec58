#!/bin/sh
# The implementation's code and constants in a release build at -O2. The ceiling is wide: it is
# there to catch an accident, and is no target to write code for.
. tests/portability/lib/portability.sh
limit=$((1024 * 1024))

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

# gcc moves what it takes for a function's rare paths to NAME.cold, and optimises that for size. It
# can be wrong about a whole function, which then runs slower without any other sign.
launches_are_hot() {
    nm -S -t d "$scratch/gcc.o" | awk '
    { size[$4] = $2 + 0 }
    END {
        split("cucorei_kernel_launch cucore_graph_launch", names)
        for (i in names)
            if (size[names[i] ".cold"] >= size[names[i]]) {
                print "most of " names[i] " is cold, or it is not there"
                wrong = 1
            }
        exit wrong
    }'
}

for compiler in gcc clang; do
    has $compiler && measure $compiler || continue
    check "$compiler: at most $limit bytes" [ "$bytes" -le $limit ]
    [ $compiler != gcc ] || check 'gcc optimises the launches for speed' launches_are_hot
done
finish
