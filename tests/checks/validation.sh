#!/bin/sh
# Validation reports nothing in the suite's correct programs. This runs them on the simulated driver
# with CUDA_CORE_VALIDATE=1. Many then fail, since they count bytes or calls, and that is ignored.
. tests/checks/lib/check.sh
build=$(cd "${1:?usage: tests/checks/validation.sh BUILD}" && pwd) || exit 2
export LD_LIBRARY_PATH="$build/sim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export CUDA_CORE_VALIDATE=1 HARNESS_NAME_WARNED=1

# These cases deserve their reports. Each is the start of a name.
sed '/^#/d' >"$scratch/deserved" <<'END'
# Several streams or nodes write one buffer with no order, since only its lifetime or a lock is tested.
quick_calls_reach_a_finished_stream_among_many_that_are_busy
a_launch_asks_the_driver_little_however_many_streams_have_used_its_buffer
threads_use_one_buffer_on_their_own_streams
threads_share_and_mix_every_kind_of_object_at_random
calls_on_a_graph_and_
threads_edit_a_graph_while_they_launch_and_release_its_relatives
graph_that_has_run_waits_for_the_allocations_of_its_changed_nodes
memory_that_waits_for_another_stream_needs_no_borrowed_home_any_more
no_release_waits_while_another_thread_is_blocked_in_
no_release_waits_for_a_blocked_launch_on_a_stream_whose_handle_others_have
a_buffer_that_streams_use_again_and_again_outlives_the_last_use_and_no_later_work
a_buffer_knows_of_its_work_on_every_stream
# It waits through a raw handle.
a_strided_copy_leaves_nothing_on_a_borrowed_stream
# These launch a block with no grid, and a reversed view.
with_neither_grid_nor_threads_nothing_is_launched
a_view_reaches_a_kernel_as_its_first_element
END

# The cases about validation make mistakes on purpose. The rest of these would take minutes: they
# repeat one thing, compile, or allocate gigabytes, which validation would fill.
left_out=$(printf -- '--exclude %s ' validation sim_ _survives_each _survive_each \
    using_external_objects_survives large_random_layouts any_order_of_release leave_memory_flat \
    host_memory_stays_flat a_hundred_thousand_pending compile_ disk_cache_ link_inputs \
    heap_retention most_of_the_device share_a_full_device starved_inside_the_driver)

# shellcheck disable=SC2086
sh tests/shards.sh "$JOBS" "$build/tests" --timeout 20 $left_out >"$scratch/report" 2>&1

enough_cases_passed() {
    tail -n 1 "$scratch/report" | awk '{ print } $2 == "passed," && $1 >= 900 { ok = 1 } END { exit !ok }'
}

# only_these_are_warned LIST
only_these_are_warned() {
    ! awk '
    FILENAME == ARGV[1] { starts[$1] = 1; next }
    /^warned / { shown = 1; for (start in starts) if (index($2, start) == 1) shown = 0 }
    !/^(warned|    warning:) / { shown = 0 }
    shown' "$1" "$scratch/report" | grep .
}

check 'most cases pass under validation too' enough_cases_passed
check 'only the cases that deserve a report get one' only_these_are_warned "$scratch/deserved"
grep -v threads_use_one_buffer "$scratch/deserved" >"$scratch/fewer"
check 'notices a case that races' prints 1 'warning: cucore_fill: race on' \
    only_these_are_warned "$scratch/fewer"
finish
