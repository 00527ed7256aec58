#include "internal.h"

/* ---- Process checkpoints ----
 *
 * The process being checkpointed may be this one, and while it is locked all its other driver calls
 * wait. No function here may therefore enter a scope or run deferred releases, since both call the
 * driver. */

/* Returns from the calling function unless pid is positive and the driver has the entry point
 * `name`. */
#define CUCOREI_CHECKPOINT_NEED_CALL(name, pid)                             \
    do {                                                                    \
        if ((pid) <= 0) return CUCOREI_INVALID("%d is no process id", pid); \
        CUCOREI_TRY(cucorei_driver_need());                                 \
        CUCOREI_NEED_CALL(name, "checkpointing");                           \
    } while (0)

/* Turns the driver's result into a status, with a message that gives the likely causes of a
 * failure. */
static cucore_status cucorei_checkpoint_checked(cucorei_CUresult result, const char *what,
                                                int pid) {
    char text[128];
    snprintf(text, sizeof text, "%s process %d, which must exist and have started CUDA,", what,
             pid);
    return cucorei_result_check(result, text);
}

static cucore_status cucorei_checkpoint_get_state(int pid, cucore_process_state *state) {
    int found = 0;
    CUCOREI_CHECKPOINT_NEED_CALL(CheckpointProcessGetState, pid);
    CUCOREI_TRY(cucorei_checkpoint_checked(cucorei_cu.CheckpointProcessGetState(pid, &found),
                                           "asking about", pid));
    if ((unsigned)found > CUCORE_PROCESS_FAILED)
        return CUCOREI_UNSUPPORTED(
            "process %d is in state %d, which is newer than this library; try again later", pid,
            found);
    *state = (cucore_process_state)found;
    return CUCORE_OK;
}

/* Fails unless the process is in the wanted state. The driver would refuse too, but without saying
 * what the state is. */
static cucore_status cucorei_checkpoint_expect_state(int pid, cucore_process_state wanted) {
    static const char *const names[] = {"running", "locked", "checkpointed", "beyond repair"};
    cucore_process_state state = CUCORE_PROCESS_FAILED;
    CUCOREI_TRY(cucorei_checkpoint_get_state(pid, &state));
    if (state == wanted) return CUCORE_OK;
    return CUCOREI_INVALID("process %d is %s, and must be %s for this", pid, names[state],
                           names[wanted]);
}

CUDA_CORE_API cucore_status cucore_process_get_state(int pid, cucore_process_state *state) {
    CUCOREI_ENTER_WITH(state);
    return cucorei_checkpoint_get_state(pid, state);
}

CUDA_CORE_API cucore_status cucore_process_lock(int pid, unsigned timeout_ms) {
    cucorei_CUcheckpointLockArgs args;
    CUCOREI_ENTER();
    CUCOREI_CHECKPOINT_NEED_CALL(CheckpointProcessLock, pid);
    CUCOREI_TRY(cucorei_checkpoint_expect_state(pid, CUCORE_PROCESS_RUNNING));
    memset(&args, 0, sizeof args);
    args.timeoutMs = timeout_ms;
    return CUCOREI_CU_OR(CheckpointProcessLock, (pid, &args), NOT_READY, DRIVER,
                         "the process was still busy when the timeout passed, and runs on");
}

CUDA_CORE_API cucore_status cucore_process_checkpoint(int pid) {
    CUCOREI_ENTER();
    CUCOREI_CHECKPOINT_NEED_CALL(CheckpointProcessCheckpoint, pid);
    CUCOREI_TRY(cucorei_checkpoint_expect_state(pid, CUCORE_PROCESS_LOCKED));
    return CUCOREI_CU(CheckpointProcessCheckpoint, (pid, NULL));
}

CUDA_CORE_API cucore_status cucore_process_restore(int pid, const cucore_restore_options *options) {
    cucorei_CUcheckpointRestoreArgs args;
    CUCOREI_ENTER();
    CUCOREI_CHECKPOINT_NEED_CALL(CheckpointProcessRestore, pid);
    memset(&args, 0, sizeof args);
    if (options && options->remap_count) {
        CUCOREI_NEED(options->remaps);
        CUCOREI_NEED_VERSION(13000, "restoring onto other devices");
        if (options->remap_count > UINT16_MAX)
            return CUCOREI_INVALID("%zu remaps are past the limit of %d", options->remap_count,
                                   UINT16_MAX);
        args.gpuPairs = options->remaps;
        args.gpuPairsCount = (unsigned)options->remap_count;
    }
    CUCOREI_TRY(cucorei_checkpoint_expect_state(pid, CUCORE_PROCESS_CHECKPOINTED));
    if (!args.gpuPairs) return CUCOREI_CU(CheckpointProcessRestore, (pid, &args));
    return CUCOREI_CU_OR(CheckpointProcessRestore, (pid, &args), INVALID_VALUE, INVALID_ARGUMENT,
                         "the driver refuses the remaps: each device that the process saw needs "
                         "one, onto a device of the same kind");
}

CUDA_CORE_API cucore_status cucore_process_unlock(int pid) {
    CUCOREI_ENTER();
    CUCOREI_CHECKPOINT_NEED_CALL(CheckpointProcessUnlock, pid);
    CUCOREI_TRY(cucorei_checkpoint_expect_state(pid, CUCORE_PROCESS_LOCKED));
    return CUCOREI_CU(CheckpointProcessUnlock, (pid, NULL));
}

CUDA_CORE_API cucore_status cucore_process_get_restore_thread(int pid, int *thread) {
    int found = 0;
    CUCOREI_ENTER_WITH(thread);
    CUCOREI_CHECKPOINT_NEED_CALL(CheckpointProcessGetRestoreThreadId, pid);
    CUCOREI_TRY(cucorei_checkpoint_checked(
        cucorei_cu.CheckpointProcessGetRestoreThreadId(pid, &found), "asking about", pid));
    *thread = found;
    return CUCORE_OK;
}
