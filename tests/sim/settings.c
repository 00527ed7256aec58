/* A context's limits, a stream's attributes, and a device's LUID. */
#include "internal.h"

enum { LIMIT_STACK = 0, LIMIT_SYNC_DEPTH = 3, STACK_UNIT = 16, LARGEST_STACK = 512 << 10 };
enum { ATTRIBUTE_WINDOW = 1, ATTRIBUTE_SYNC_POLICY = 3, ATTRIBUTE_PRIORITY = 8 };

enum { LIMIT_PERSISTING = 6, LARGEST_PERSISTING = 30 << 20, LARGEST_WINDOW = 128 << 20 };

/* A green context has those of its primary one. */
static size_t *current_limits(void) {
    return ((struct context *)context_family(context_current()))->limits;
}

static bool is_valid_window(const void *value) {
    struct {
        void *start;
        size_t size;
        float hit_ratio;
    } window;
    memcpy(&window, value, sizeof window);
    return window.size <= LARGEST_WINDOW && window.hit_ratio >= 0 && window.hit_ratio <= 1;
}

static int limit_check(int limit) {
    if (limit < 0 || limit >= LIMIT_COUNT) return DRV_ERROR_INVALID_VALUE;
    return limit == LIMIT_SYNC_DEPTH ? DRV_ERROR_UNSUPPORTED_LIMIT : DRV_SUCCESS;
}

int sim_cuCtxSetLimit(int limit, size_t value) {
    TRY(limit_check(limit));
    if (limit == LIMIT_STACK && value > LARGEST_STACK)
        return log_reason(DRV_ERROR_INVALID_VALUE, "Invalid requested stack size");
    if (limit == LIMIT_PERSISTING && value > LARGEST_PERSISTING) return DRV_ERROR_INVALID_VALUE;
    if (limit == LIMIT_STACK) value = (value + STACK_UNIT - 1) / STACK_UNIT * STACK_UNIT;
    current_limits()[limit] = value;
    return DRV_SUCCESS;
}

int sim_cuCtxGetLimit(size_t *value, int limit) {
    static const size_t defaults[LIMIT_COUNT] = {1024, 8 << 20, 8 << 20, 0, 2048, 64, 0};
    congestion_pass_all();
    TRY(limit_check(limit));
    size_t chosen = current_limits()[limit];
    *value = chosen ? chosen : defaults[limit];
    return DRV_SUCCESS;
}

int sim_cuStreamSetAttribute(drv_stream on, int attribute, const void *value) {
    struct stream *stream;
    int number;
    congestion_pass_all();
    TRY(stream_find(on, &stream));
    memcpy(&number, value, sizeof number);
    if (attribute == ATTRIBUTE_PRIORITY) stream->priority = number;
    bool is_policy = attribute == ATTRIBUTE_SYNC_POLICY && number >= 1 && number <= 4;
    bool is_window = attribute == ATTRIBUTE_WINDOW && is_valid_window(value);
    bool is_known = is_policy || is_window || attribute == ATTRIBUTE_PRIORITY;
    return is_known ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}

int sim_cuDeviceGetLuid(char *luid, unsigned *nodes, int device) {
    TRY(device_check(device));
    if (!machine_has(HAS_LUID)) return DRV_ERROR_NOT_SUPPORTED;
    memset(luid, 'A' + device, 8);
    *nodes = 1;
    return DRV_SUCCESS;
}
