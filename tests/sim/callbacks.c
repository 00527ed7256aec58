/* Runs the program's host functions and destructors, with the lock dropped. */
#include "internal.h"

struct job {
    drv_host_function function;
    void *argument;
    bool done;
};

/* One at a time, on one thread: a callback that blocks holds up the others, as on a real driver. */
static struct job *current_job;
static bool thread_started;

void callback_run_here(drv_host_function function, void *argument) {
    this_thread.in_callback = true;
    os_unlock();
    function(argument);
    os_lock();
    this_thread.in_callback = false;
}

static void *driver_thread(void *unused) {
    os_lock();
    for (;;) {
        while (!current_job) os_await(SIGNAL_JOB);
        callback_run_here(current_job->function, current_job->argument);
        current_job->done = true;
        current_job = NULL;
        os_signal(SIGNAL_PROGRESS);
    }
    return unused;
}

void callback_run_on_driver_thread(drv_host_function function, void *argument) {
    struct job job = {function, argument, false};
    if (!thread_started) os_start_thread(driver_thread);
    thread_started = true;
    while (current_job) os_await(SIGNAL_PROGRESS);
    current_job = &job;
    os_signal(SIGNAL_JOB);
    while (!job.done) os_await(SIGNAL_PROGRESS);
}
