#!/bin/sh
# Builds the tutorial's six programs, and runs them on the simulated driver and on the GPU if there
# is one. The code on the tutorial's page and in the README must be theirs.
. tests/checks/lib/check.sh
build=${1:?usage: tests/checks/tutorial.sh BUILD}
folder=$scratch/tutorial
right='All 24 frames are right.'
race='race on bytes 0 to 3686400 of buffer "watermark"'
cp -R examples/tutorial "$folder" || exit 2

# ---- The page ----

# quotes_the_programs PAGE: whether each line of its C blocks is in one of them, indentation aside.
quotes_the_programs() {
    sed 's/^ *//' examples/tutorial/* >"$scratch/lines"
    ! awk '/^```/ { inside = $0 == "```c"; next } inside' "$1" | sed 's/^ *//' | grep -vxFf "$scratch/lines"
}

first_block() {
    awk '/^```/ { if (inside) exit; inside = $0 == "```c"; next } inside' "$1"
}

first_block README.md >"$scratch/readme.c"
sed 's/cucore_upload(stream/cucore_upload(other/' docs/tutorial.md >"$scratch/stale.md"
check "the README's program is the first step" cmp "$scratch/readme.c" examples/tutorial/1_launch.c
check 'the page quotes the programs' quotes_the_programs docs/tutorial.md
check 'a stale quotation is noticed' prints 1 'cucore_upload(other' quotes_the_programs "$scratch/stale.md"

# ---- Building ----

# The first five share the suite's copy of the implementation, which takes long to compile.
builds() {
    c11 -DCUCOREI_IMPLEMENTED "$folder/$1.c" "$build/objects/tests/implementation.o" \
        -o "$folder/$1" -pthread -ldl -lm
}

builds_with_its_kernel() {
    sh packaging/cuda_core_embed_kernels --archs '75 80 90' -o "$folder/stamp_fatbin.c" "$folder/stamp.cu" &&
        c11 -I"$folder" "$folder/6_ship.c" "$folder/stamp_fatbin.c" -o "$folder/6_ship" -pthread -ldl
}

for step in 1_launch 2_errors 3_pipeline 4_streams 5_profile; do check "$step builds" builds $step; done
if command -v "$CUDA_HOME/bin/nvcc" >/dev/null || command -v nvcc >/dev/null; then
    check '6_ship builds' builds_with_its_kernel
else
    lacking '6_ship builds' 'there is no nvcc'
fi

# ---- Running ----

# is_clean LAUNCHER PROGRAM: whether it prints its result and nothing else under validation.
is_clean() {
    output=$("$1" CUDA_CORE_VALIDATE=1 "$2" 2>&1) && [ "$output" = "$right" ] && return
    echo "$output"
    return 1
}

# The frames may come out right or wrong, since that is up to the race.
reports_the_race() {
    "$1" CUDA_CORE_VALIDATE=1 ./4_streams forget 2>&1 | grep -F "$race"
}

profiles() {
    rm -f timeline.svg
    "$1" ./5_profile >"$scratch/table" 2>&1 && grep -F "$right" "$scratch/table" &&
        grep -w stamp "$scratch/table" | grep -w 24 && grep -q stamp timeline.svg
}

# run_steps DRIVER LAUNCHER
run_steps() {
    [ ! -x 6_ship ] || check "6_ship, $1" prints 0 "$right" "$2" CUDA_CORE_NVRTC=/nonexistent ./6_ship
    if "$2" ./1_launch 2>&1 | grep -q CUCORE_ERROR_NO_COMPILER; then
        lacking "the steps that compile, $1" 'there is no NVRTC'
        return
    fi
    check "1_launch, $1" prints 0 '1 4 9 16' "$2" ./1_launch
    for step in 2_errors 3_pipeline 4_streams; do check "$step, $1" is_clean "$2" ./$step; done
    check "2_errors with no NVRTC, $1" prints 1 'Cannot use the GPU' "$2" CUDA_CORE_NVRTC=/nonexistent ./2_errors
    check "4_streams with its race, $1" reports_the_race "$2"
    check "5_profile, $1" profiles "$2"
}

cd "$folder" || exit 2
run_steps 'simulated driver' simulated
if "$build/has_gpu" >/dev/null 2>&1; then
    run_steps 'real driver' env
else
    check '2_errors with no GPU' prints 1 'Cannot use the GPU' ./2_errors
    [ ! -x 6_ship ] || check '6_ship with no GPU' prints 1 'Cannot use the GPU' ./6_ship
fi
finish
