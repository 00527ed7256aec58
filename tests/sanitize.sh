#!/bin/sh
# usage: tests/sanitize.sh BUILD
# Runs the suite on the GPU under compute-sanitizer, which must find no bad access.
set -u
build=${1:?usage: tests/sanitize.sh BUILD}

# Conditional nodes have faulted a GPU under the tool of CUDA 13.0, so every file that makes one is
# left out. They are found by a search, since a list would miss the next one.
conditional=$(grep -lE 'cucore_(stream_while|stream_if|graph_add_condition)\(' tests/cases/*.c | sed 's,.*/,,')

# The tool cannot follow a checkpoint, and it loads libraries of its own. The cases of the second
# line do not end in time under it.
disturbed='checkpoint never_loads
    a_child_forked_while_nv ten_thousand_random_programs imports_survive_another_threads leave_only_their_slots'

# These hold a stream up and need the host to go on meanwhile, and fail under the tool. It adds waits
# of its own, as in cuStreamDestroy.
held_up='until_its_last_launch green_context_shares a_buffer_knows_of_its_work_on_every_stream
    a_used_piece_is_not_handed_out_again_while a_held_stream_hides_no_other
    validation_makes_no_stream_wait a_raw_launch_keeps_its_buffers_alive
    a_borrowed_handle_may_go_after_its_release a_release_does_not_make_the_home_wait
    a_mark_that_may_have_come_too_late'

# Each shard has its own copy of the tool, on ports of its own.
# shellcheck disable=SC2016
with_tool='exec compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1 \
    --port $((20000 + $$ % 1000 * 32)) --max-connections 32 "$@"'

log=$(mktemp) || exit 2
trap 'rm -f "$log"' EXIT

# usage: run_cases SHARDS SECONDS PART...
# Returns if the cases pass, or fail only by timing out. It then sets `late` to those that did.
run_cases() {
    shards=$1 seconds=$2
    shift 2
    # The cases that run alone measure time or free memory, which the tool changes. The lists are
    # split into words on purpose.
    # shellcheck disable=SC2046,SC2086
    sh tests/shards.sh --no-alone "$shards" sh -c "$with_tool" sh "$build/tests" --timeout "$seconds" \
        "$@" $(printf -- '--exclude %s ' $conditional $disturbed $held_up) | tee "$log"
    late=$(sed -n 's/^\([a-z0-9_]*\): still running after .*/\1/p' "$log")
    failures=$(sed -n '$s/.* passed, \([0-9]*\) failed, .*/\1/p' "$log")
    if grep -q 'ERROR SUMMARY: [1-9]' "$log" || [ "$failures" != $(($(echo "$late" | wc -w))) ]; then
        echo 'The suite fails under compute-sanitizer.'
        exit 1
    fi
}

# shellcheck disable=SC2086
run_cases "${GPU_JOBS:-8}" 15 ${ONLY:-}

# Now and then a new process hangs in the tool's own library, as the driver starts. The next ones
# under that copy of the tool then tend to hang too, so the case gets a new copy. That would hide a
# rare hang of the library's own, which `make test` is there to find.
for name in $late; do
    echo "$name timed out, and runs again."
    run_cases 1 30 "$name"
    [ -z "$late" ] || run_cases 1 30 "$name"
    [ -z "$late" ] || { echo "$name timed out three times." && exit 1; }
done
echo 'Every case that ran has passed under compute-sanitizer.'
