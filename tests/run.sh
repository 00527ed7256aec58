#!/bin/sh
# usage: tests/run.sh BUILD [PART...]
# Runs those parts, prints what failed or was skipped, and sums up. The parts are:
#   simulated, real   the suite on that driver; "suite" is both
#   release           the suite on both drivers, linked with a release build of the joined header
#   examples, graphics, checks, portability
#   tests/checks/NAME.sh or tests/portability/NAME.sh, for one script
# The default is: suite examples graphics checks.
#
# JOBS says how many things run at once, by default one for each processor, and GPU_JOBS how many
# processes of the suite share a GPU. ONLY selects the suite's cases, as its arguments do.
# With REQUIRE_TOOLKIT=1, a check that lacks a header, NVRTC or a C++ compiler fails.
set -u
build=$(cd "${1:?usage: tests/run.sh BUILD [PART...]}" && pwd) || exit 2
shift
cd "$(dirname "$0")/.." || exit 2
. tests/checks/lib/check.sh
: "${GPU_JOBS:=$((JOBS < 8 ? JOBS : 8))}" "${ONLY:=}"

# group LABEL COMMAND...: runs a command that reports as the suite does, and appends its totals to
# the file $TOTALS. The summary is printed in one piece, since other groups run at the same time.
group() {
    label=$1
    shift
    started=$(date +%s)
    "$@" >"$scratch/group" 2>&1 </dev/null
    status=$?
    LABEL=$label STATUS=$status SECONDS_TAKEN=$(($(date +%s) - started)) \
        awk -f tests/checks/lib/summary.awk "$scratch/group" >"$scratch/summary" || exit 2
    cat "$scratch/summary"
}

# on_gpu COMMAND...: runs it if there is a GPU.
on_gpu() (
    why=$("$build/has_gpu" 2>&1)
    case $? in
    0) exec "$@" ;;
    1) skip 'every case' "$why" ;;
    *) fail 'has_gpu crashed' "$why" ;;
    esac
    finish
)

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

# run_job KIND ARGUMENT: a job is what one process does. ONLY is split into words on purpose.
# shellcheck disable=SC2086
run_job() {
    case $1 in
    simulated) group "$2, simulated driver" simulated sh tests/shards.sh "$JOBS" "$build/$2" $ONLY ;;
    real) group "$2, real driver" on_gpu sh tests/shards.sh --no-alone "$GPU_JOBS" "$build/$2" $ONLY ;;
    alone) group "$2, real driver, alone" "$build/$2" --alone $ONLY ;;
    simulated-examples) group 'examples, simulated driver' each_example simulated ;;
    examples) group 'examples, this machine' each_example env ;;
    graphics) group 'graphics, this machine' each_graphics_check ;;
    script) group "$2" sh "$2" "$build" ;;
    esac
}

if [ "${1:-}" = --job ]; then
    run_job "$2" "${3:-}"
    exit
fi

# plan PHASE JOB...: the first jobs have the machine to themselves, and so have the last. Those
# between run side by side.
plan() {
    phase=$1
    shift
    printf '%s\n' "$@" >>"$scratch/$phase"
}

plan_real() {
    plan between "real $1"
    if "$build/has_gpu" >/dev/null 2>&1; then plan last "alone $1"; fi
}

plan_part() {
    case $1 in
    simulated) plan first 'simulated tests' ;;
    real) plan_real tests ;;
    suite) plan first 'simulated tests' && plan_real tests ;;
    release) plan first 'simulated tests-release' && plan_real tests-release ;;
    examples) plan between simulated-examples examples ;;
    graphics) plan between graphics ;;
    checks) for script in tests/checks/*.sh; do plan between "script $script"; done ;;
    portability)
        # The longest starts first, or it would be left running alone.
        plan between 'script tests/portability/platforms.sh'
        for script in tests/portability/*.sh; do
            [ "${script##*/}" = platforms.sh ] || plan between "script $script"
        done
        ;;
    tests/checks/*.sh | tests/portability/*.sh) plan between "script $1" ;;
    *) echo "no part is named $1" >&2 && exit 2 ;;
    esac
}

# run_phase PHASE AT_ONCE
run_phase() {
    [ -f "$scratch/$1" ] || return 0
    xargs -L 1 -P "$2" sh tests/run.sh "$build" --job <"$scratch/$1" || exit 2
}

[ $# -gt 0 ] || set -- suite examples graphics checks
for part; do plan_part "$part"; done
export TOTALS="$scratch/totals" JOBS GPU_JOBS ONLY
run_phase first 1
run_phase between "$JOBS"
run_phase last 1
awk '
{ passed += $1; failed += $2; skipped += $3 }
END {
    printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
    exit failed > 0 || passed == 0
}' "$TOTALS"
