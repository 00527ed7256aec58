#!/bin/sh
# usage: CC=clang CFLAGS='-g -fsanitize=thread' sh tests/mutations.sh BUILD [PART]
# Shows that each lock and each count is needed, and that the tests would notice its loss. It takes
# one at a time out of a scratch copy of src/, and requires that a case which passed then fails.
# tests/mutations/list.txt has the mutations, and PART selects those with it in their name.
#
# First run `make BUILD=BUILD suite` with the same CC and CFLAGS. They must turn ThreadSanitizer on,
# since little else can see that a lock is missing.
#
# A mutated library frees memory that is in use, so it runs only on the simulated driver.
#
# JOBS says how many cases run at once. With RUNS=20, say, each mutation is tried so many times and
# must be caught in 19 of 20, which is how to check a new one. Otherwise it gets five tries.
set -u
build=$(cd "${1:?usage: tests/mutations.sh BUILD [PART]}" && pwd) || exit 2
cd "$(dirname "$0")/.." || exit 2
list=tests/mutations/list.txt

# ---- One mutation, in a process of its own ----

# run_case MUTATION CASE SECONDS
run_case() {
    MUTATION=$1 timeout -s KILL "$3" "$MUTANT" --run "$2" </dev/null >"$log" 2>&1
}

# Says how a run failed, given its exit status.
symptom() {
    if grep -q 'ThreadSanitizer: data race' "$log"; then
        echo 'a data race'
    elif grep -q 'broke its own rule' "$log"; then
        echo 'an assertion'
    elif grep -q '^tests/.*\.c:[0-9]*: ' "$log"; then
        echo 'a failed check'
    elif [ "$1" -eq 137 ]; then
        echo 'a hang'
    else
        echo "exit status $1"
    fi
}

# try_mutation MUTATION CASE: prints the verdict.
try_mutation() {
    log=$MUTANT.$1.log
    started=$(date +%s)
    if ! run_case '' "$2" 60; then
        printf '%s\nFAIL %s does not pass with no mutation\n' "$(head -n 40 "$log")" "$2"
        return
    fi
    # The limit follows the run above, so that a slow machine is not taken for a hang.
    limit=$((3 + 3 * ($(date +%s) - started)))
    tries=0 caught=0
    while [ $tries -lt "${RUNS:-5}" ] && { [ -n "${RUNS:-}" ] || [ $caught -eq 0 ]; }; do
        tries=$((tries + 1))
        run_case "$1" "$2" $limit 2>/dev/null
        status=$?
        # A case that skips itself, with status 77, has caught nothing.
        [ $status -eq 0 ] || [ $status -eq 77 ] || caught=$((caught + 1)) how=$(symptom $status)
    done
    if [ $caught -gt 0 ] && [ $((20 * caught)) -ge $((19 * ${RUNS:-0})) ]; then
        echo "ok   without $1, $2 fails with $how"
    else
        echo "FAIL without $1, $2 fails in only $caught of $tries runs"
    fi
}

if [ "${2:-}" = --try ]; then
    try_mutation "$3" "$4"
    exit
fi

# ---- The whole ----

. tests/checks/lib/check.sh
export MUTANT="$scratch/tests"

# Gives up unless the command succeeds.
need() {
    what=$1
    shift
    output=$("$@" 2>&1) || { fail "$what" "$output" && finish; }
}

has_thread_sanitizer() {
    case ${CFLAGS:-} in *-fsanitize=thread*) ;; *) return 1 ;; esac
}

every_rank_has_a_mutation() {
    ranks=$($CC -E -P -x c src/base/ranks.h 2>/dev/null | tr -c 'A-Za-z0-9_' '\n' |
        sed -n -e '/^CUCOREI_RANK_COUNT$/q' -e '/^CUCOREI_RANK_NONE$/d' -e 's/^CUCOREI_RANK_//p')
    [ -n "$ranks" ] || { echo 'no rank was found' && return 1; }
    ! for rank in $ranks; do
        grep -q "^lock_$rank " $list || echo "$list has no lock_$rank"
    done | grep .
}

patch_sources() {
    cp -R src "$scratch/src" && awk -v folder="$scratch" -f tests/mutations/patch.awk $list src/*/*.[ch]
}

# The objects go by their sources, since the build may still have those of files that are gone. The
# twin stays as it is.
build_mutant() {
    set -- "$build/objects/tests/implementation.twin.o"
    for source in tests/harness/*.c tests/cases/*.c; do
        object=$build/objects/${source%.c}
        if [ -f "$object.twin.o" ]; then set -- "$@" "$object.twin.o"; else set -- "$@" "$object.o"; fi
    done
    # shellcheck disable=SC2086
    $CC -std=c11 -O0 $CFLAGS -w -DCUCOREI_DEBUG -DCUDA_CORE_IMPLEMENTATION -include "$scratch/switch.h" \
        -x c "$scratch/src/cuda_core.in" -x none "$@" -o "$MUTANT" -pthread -ldl -lm
}

driver_is_simulated() {
    [ -f "$build/sim/libcuda.so.1" ] &&
        prints 0 'driver: simulated' "$MUTANT" null_is_quietly_accepted_as_an_object
}

# A real driver that was loaded after all would find no device.
export LD_LIBRARY_PATH="$build/sim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" CUDA_VISIBLE_DEVICES=-1
export TSAN_OPTIONS="${TSAN_OPTIONS:-}:halt_on_error=1:symbolize=0:atexit_sleep_ms=0"
# What a case leaves behind when it is killed goes with the scratch folder.
export TMPDIR="$scratch"
unset MUTATION CUDA_CORE_NVML

need 'CFLAGS has -fsanitize=thread' has_thread_sanitizer
need 'every rank has a mutation' every_rank_has_a_mutation
need 'every mutation applies' patch_sources
need 'the mutated library builds' build_mutant
need 'the driver is the simulated one' driver_is_simulated

# Cases sleep for much of their time, so more of them run at once than there are processors.
grep '^[a-z]' $list | awk -v part="${2:-}" 'part == "" || index($1, part)' >"$scratch/chosen"
xargs -r -L 1 -P $((2 * JOBS)) sh tests/mutations.sh "$build" --try <"$scratch/chosen" |
    tee "$scratch/verdicts"
passes=$(grep -c '^ok   without ' "$scratch/verdicts")
failures=$(($(wc -l <"$scratch/chosen") - passes))
[ -s "$scratch/chosen" ] || fail 'a mutation is selected' "none has \"${2:-}\" in its name"
finish
