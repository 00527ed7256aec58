#!/bin/sh
# usage: tests/run.sh BUILD [suite] [examples] [graphics] [checks] [portability]
# Runs those parts, by default the first four, prints what failed or was skipped, and sums up.
# With REQUIRE_TOOLKIT=1, a check that lacks a header, NVRTC or a C++ compiler fails.
set -u
build=$(cd "${1:?usage: tests/run.sh BUILD [PART...]}" && pwd) || exit 2
shift
cd "$(dirname "$0")/.." || exit 2
. tests/checks/lib/check.sh
passed=0 failed=0 skipped=0

# group LABEL COMMAND...: runs a command that reports as the suite does, and adds its totals.
group() {
    label=$1
    shift
    "$@" >"$scratch/group" 2>&1 </dev/null
    LABEL=$label STATUS=$? TOTALS=$scratch/totals \
        awk -f tests/checks/lib/summary.awk "$scratch/group" || exit 2
    read -r good bad left_out <"$scratch/totals"
    passed=$((passed + good)) failed=$((failed + bad)) skipped=$((skipped + left_out))
}

simulated() {
    env LD_LIBRARY_PATH="$build/sim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$@"
}

run_suite() {
    group 'suite, simulated driver' simulated "$build/tests"
    "$build/has_gpu" >"$scratch/why" 2>&1
    case $? in
    0) group 'suite, real driver' "$build/tests" ;;
    1) echo "suite, real driver: skipped: $(cat "$scratch/why")" && skipped=$((skipped + 1)) ;;
    *) echo "FAIL has_gpu crashed: $(cat "$scratch/why")" && failed=$((failed + 1)) ;;
    esac
}

# example NAME COMMAND...
example() {
    name=$1
    shift
    output=$("$@" 2>&1)
    status=$?
    case $status in
    0) pass "$name" ;;
    77) skip "$name" "$(printf '%s\n' "$output" | tail -n 1)" ;;
    *) fail "$name (exit status $status)" "$output" ;;
    esac
}

# with_mpi LAUNCHER COMMAND...: lets Open MPI run as root, on few cores and for two minutes at most.
# The sanitizers would report its own leaks and locks; the example counts the library's objects.
with_mpi() {
    launcher=$1
    shift
    "$launcher" OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
        OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_orte_execute_quiet=1 OMPI_MCA_btl=self,vader \
        ASAN_OPTIONS="${ASAN_OPTIONS:-}:detect_leaks=0" \
        TSAN_OPTIONS="${TSAN_OPTIONS:-}:ignore_noninstrumented_modules=1:detect_deadlocks=0" \
        timeout 120 "$@" </dev/null
}

# mpi_example LAUNCHER PROGRAM
mpi_example() {
    example "${2##*/}" with_mpi "$1" "$2"
    for path in ipc mpi; do
        if command -v mpirun >/dev/null; then
            example "${2##*/} on 4 ranks, $path" with_mpi "$1" mpirun -n 4 "$2" $path
        else
            skip "${2##*/} on 4 ranks, $path" 'there is no mpirun'
        fi
    done
}

# each_example LAUNCHER
each_example() (
    for source in examples/*.c; do
        program=$build/${source%.c}
        if [ ! -x "$program" ]; then
            skip "${program##*/}" 'it was not built'
        elif [ "${program##*/}" = mpi_stencil ]; then
            mpi_example "$1" "$program"
        elif [ "${program##*/}" = gl_interop ]; then
            # It can hang in the driver after any process's kernel fault; see docs/graphics.md.
            example gl_interop "$1" timeout 120 "$program"
        elif [ "${program##*/}" = vulkan_interop ]; then
            # Mesa's Vulkan drivers leak when they are listed.
            example vulkan_interop "$1" ASAN_OPTIONS="${ASAN_OPTIONS:-}:detect_leaks=0" "$program"
        else
            example "${program##*/}" "$1" "$program"
        fi
    done
    example 'tour without NVRTC' "$1" CUDA_CORE_NVRTC=/nonexistent "$build/examples/tour"
    finish
)

run_examples() {
    group 'examples, simulated driver' each_example simulated
    group 'examples, this machine' each_example env
}

each_graphics_check() (
    for source in tests/graphics/*.c; do
        program=$build/graphics/$(basename "$source" .c)
        if [ -x "$program" ]; then
            example "${program##*/}" "$program"
        else
            skip "${program##*/}" 'it was not built'
        fi
    done
    finish
)

run_graphics() {
    group 'graphics, this machine' each_graphics_check
}

run_checks() {
    for script in tests/checks/*.sh; do group "$script" sh "$script" "$build"; done
}

run_portability() {
    for script in tests/portability/*.sh; do group "$script" sh "$script" "$build"; done
}

[ $# -gt 0 ] || set -- suite examples graphics checks
for part; do
    case $part in
    suite | examples | graphics | checks | portability) "run_$part" ;;
    *) echo "no part is named $part" >&2 && exit 2 ;;
    esac
done
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" -eq 0 ] && [ "$passed" -gt 0 ]
