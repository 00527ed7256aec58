#!/bin/sh
# usage: tests/sanitize.sh BUILD
# Runs the suite on the GPU under compute-sanitizer, which must find no bad access.
set -u
build=${1:?usage: tests/sanitize.sh BUILD}

# Conditional nodes have faulted a GPU under the tool of CUDA 13.0, so every file that makes one is
# left out. They are found by a search, since a list would miss the next one.
conditional=$(grep -lE 'cucore_(stream_while|stream_if|graph_add_condition)\(' tests/cases/*.c | sed 's,.*/,,')

# The tool cannot follow a checkpoint, and it loads libraries of its own.
disturbed='checkpoint never_loads'

# These hold a stream up and need the host to go on meanwhile. The tool makes the host wait there,
# as it does in cuStreamDestroy.
held_up='until_its_last_launch green_context_shares a_buffer_knows_of_its_work_on_every_stream
    a_used_piece_is_not_handed_out_again_while a_held_stream_hides_no_other
    validation_makes_no_stream_wait a_raw_launch_keeps_its_buffers_alive
    a_borrowed_handle_may_go_after_its_release a_release_does_not_make_the_home_wait
    a_mark_that_may_have_come_too_late'

# The lists are split into words on purpose.
# shellcheck disable=SC2046,SC2086
exec compute-sanitizer --target-processes all --max-connections 256 --report-api-errors no \
    --error-exitcode 1 sh tests/shards.sh "${GPU_JOBS:-8}" "$build/tests" ${ONLY:-} \
    $(printf -- '--exclude %s ' $conditional $disturbed $held_up)
