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

# Each shard has its own copy of the tool, on ports of its own. Now and then a new process hangs
# in the tool's own library, as the driver starts. So the timeout is short, and the case runs again.
# That would hide a rare hang of the library's own, which `make test` is there to find.
# shellcheck disable=SC2016
with_tool='exec compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1 \
    --port $((20000 + $$ % 1000 * 32)) --max-connections 32 "$@"'

# The cases that run alone measure time or free memory, which the tool changes. The lists are split
# into words on purpose.
# shellcheck disable=SC2046,SC2086
exec sh tests/shards.sh --no-alone "${GPU_JOBS:-8}" sh -c "$with_tool" sh "$build/tests" \
    --timeout 15 --tries 4 ${ONLY:-} $(printf -- '--exclude %s ' $conditional $disturbed $held_up)
