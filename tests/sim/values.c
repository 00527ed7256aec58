/* Words that streams write and wait for. */
#include <stdatomic.h>

#include "internal.h"

struct word {
    struct work work;
    void *place;
    bool wide;
    uint64_t value;
    unsigned comparison;
};

static void run_write(struct work *work) {
    const struct word *word = (struct word *)work;
    if (word->wide) {
        atomic_store((_Atomic uint64_t *)word->place, word->value);
    } else {
        atomic_store((_Atomic uint32_t *)word->place, (uint32_t)word->value);
    }
}

static void run_wait(struct work *work) {
    (void)work;
}

static bool is_unmet(const struct work *work) {
    const struct word *word = (const struct word *)work;
    uint64_t all = word->wide ? UINT64_MAX : UINT32_MAX;
    uint64_t now = word->wide ? atomic_load((_Atomic uint64_t *)word->place)
                              : atomic_load((_Atomic uint32_t *)word->place);
    switch (word->comparison) {
    case DRV_WAIT_VALUE_GEQ: return ((now - word->value) & all) > all / 2;
    case DRV_WAIT_VALUE_EQ: return now != word->value;
    case DRV_WAIT_VALUE_AND: return !(now & word->value);
    default: return (now | word->value) == all;
    }
}

static int submit(drv_stream on, drv_address address, size_t size, uint64_t value, unsigned flags,
                  bool is_wait) {
    struct stream *stream;
    TRY(stream_find_for_work(on, &stream));
    int device = stream->context->device;
    if (size == sizeof(uint64_t))
        TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS));
    if (is_wait && flags == DRV_WAIT_VALUE_NOR)
        TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR));
    TRY(registered_check_device_use(address, "a stream value"));
    address = registered_host_address(address);
    struct allocation *found = allocation_overlapping(address, 1);
    if (!found || found->pool || found->kind == MEMORY_MANAGED || address % size ||
        !allocation_covers(found, address, size) || flags > (is_wait ? DRV_WAIT_VALUE_NOR : 1))
        return DRV_ERROR_INVALID_VALUE;
    struct word *word =
        work_create(sizeof *word, is_wait ? "a wait for a value" : "a write of a value",
                    is_wait ? run_wait : run_write);
    word->work.is_held = is_wait ? is_unmet : NULL;
    word->place = drv_pointer_to(address);
    word->wide = size == sizeof(uint64_t);
    word->value = value;
    word->comparison = flags;
    work_use(&word->work, found);
    stream_submit(stream, &word->work);
    return DRV_SUCCESS;
}

int sim_cuStreamWriteValue32_v2(drv_stream on, drv_address word, uint32_t value, unsigned flags) {
    return submit(on, word, sizeof value, value, flags, false);
}

int sim_cuStreamWriteValue64_v2(drv_stream on, drv_address word, uint64_t value, unsigned flags) {
    return submit(on, word, sizeof value, value, flags, false);
}

int sim_cuStreamWaitValue32_v2(drv_stream on, drv_address word, uint32_t value, unsigned flags) {
    return submit(on, word, sizeof value, value, flags, true);
}

int sim_cuStreamWaitValue64_v2(drv_stream on, drv_address word, uint64_t value, unsigned flags) {
    return submit(on, word, sizeof value, value, flags, true);
}
