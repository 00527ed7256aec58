/* Checkpoints. Only the states are simulated, as the caller sees them: no process is touched, and
 * any id below a real one's limit counts as a process that uses CUDA. */
#include "internal.h"

enum { MAX_PID = 1 << 22 };

static unsigned char states[MAX_PID];

static int check_pid(int pid) {
    if (machine_has(NO_CHECKPOINTS)) return DRV_ERROR_NOT_SUPPORTED;
    return pid > 0 && pid < MAX_PID ? DRV_SUCCESS : DRV_ERROR_NOT_INITIALIZED;
}

static int move(int pid, int from, int to, const unsigned char *reserved, size_t size) {
    TRY(check_pid(pid));
    for (size_t i = 0; reserved && i < size; i++)
        if (reserved[i]) return violation(DRV_ERROR_INVALID_VALUE, "a reserved field is not zero");
    if (states[pid] != from) return DRV_ERROR_ILLEGAL_STATE;
    states[pid] = (unsigned char)to;
    return DRV_SUCCESS;
}

int sim_cuCheckpointProcessGetState(int pid, int *state) {
    TRY(check_pid(pid));
    *state = states[pid];
    return DRV_SUCCESS;
}

int sim_cuCheckpointProcessGetRestoreThreadId(int pid, int *thread) {
    TRY(check_pid(pid));
    *thread = pid + 1;
    return DRV_SUCCESS;
}

int sim_cuCheckpointProcessLock(int pid, drv_lock_arguments *arguments) {
    return move(pid, DRV_PROCESS_RUNNING, DRV_PROCESS_LOCKED,
                arguments ? arguments->reserved : NULL, sizeof arguments->reserved);
}

int sim_cuCheckpointProcessCheckpoint(int pid, void *arguments) {
    return move(pid, DRV_PROCESS_LOCKED, DRV_PROCESS_CHECKPOINTED, arguments, 64);
}

static bool is_a_device(const drv_uuid *wanted) {
    drv_uuid uuid;
    for (int device = 0; sim_cuDeviceGetUuid_v2(&uuid, device) == DRV_SUCCESS; device++)
        if (memcmp(&uuid, wanted, sizeof uuid) == 0) return true;
    return false;
}

int sim_cuCheckpointProcessRestore(int pid, drv_restore_arguments *arguments) {
    unsigned pairs = arguments ? arguments->pair_count : 0;
    if (pairs && process.driver_version < 13000)
        return violation(DRV_ERROR_INVALID_VALUE, "this driver cannot remap devices");
    if (pairs && pairs != (unsigned)process.device_count) return DRV_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < 2 * pairs; i++)
        if (!is_a_device(&arguments->pairs[i])) return DRV_ERROR_INVALID_VALUE;
    return move(pid, DRV_PROCESS_CHECKPOINTED, DRV_PROCESS_LOCKED,
                arguments ? arguments->reserved : NULL, sizeof arguments->reserved);
}

int sim_cuCheckpointProcessUnlock(int pid, void *arguments) {
    return move(pid, DRV_PROCESS_LOCKED, DRV_PROCESS_RUNNING, arguments, 64);
}
