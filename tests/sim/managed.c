/* Advice, prefetches and discards. Nothing moves: each page only remembers what it was told. */
#include "internal.h"

enum { PAGE = 4096 };

/* A place is a bit, so that what holds for a range is the AND of its pages. */
struct managed_page {
    unsigned char read_mostly, preferred, accessors, prefetched;
};

struct range {
    struct allocation *allocation;
    struct managed_page *first, *last;
};

static int find_range(drv_address start, size_t size, struct range *range) {
    struct allocation *found = allocation_overlapping(start, 1);
    if (!found || found->kind != MEMORY_MANAGED || found->state == MEMORY_FREED || size == 0 ||
        !allocation_covers(found, start, size))
        return DRV_ERROR_INVALID_VALUE;
    if (!found->advice)
        found->advice = new_zeroed((found->size / PAGE + 1) * sizeof *found->advice);
    size_t offset = start - found->start;
    *range = (struct range){found, &found->advice[offset / PAGE],
                            &found->advice[(offset + size - 1) / PAGE]};
    return DRV_SUCCESS;
}

static int find_place(int device, unsigned char *place) {
    if (device != DRV_DEVICE_CPU) TRY(device_check(device));
    *place = (unsigned char)(1 << (device - DRV_DEVICE_CPU));
    return DRV_SUCCESS;
}

int sim_cuMemAdvise(drv_address start, size_t size, int advice, int device) {
    struct range range;
    unsigned char place = 0;
    TRY(find_range(start, size, &range));
    bool names_a_place =
        advice == DRV_MEM_ADVISE_SET_PREFERRED_LOCATION || advice >= DRV_MEM_ADVISE_SET_ACCESSED_BY;
    if (names_a_place) TRY(find_place(device, &place));
    if (names_a_place && device != DRV_DEVICE_CPU) TRY(support_check_migration(device));
    for (struct managed_page *page = range.first; page <= range.last; page++) {
        switch (advice) {
        case DRV_MEM_ADVISE_SET_READ_MOSTLY: page->read_mostly = 1; break;
        case DRV_MEM_ADVISE_UNSET_READ_MOSTLY: page->read_mostly = 0; break;
        case DRV_MEM_ADVISE_SET_PREFERRED_LOCATION:
        case DRV_MEM_ADVISE_UNSET_PREFERRED_LOCATION: page->preferred = place; break;
        case DRV_MEM_ADVISE_SET_ACCESSED_BY: page->accessors |= place; break;
        case DRV_MEM_ADVISE_UNSET_ACCESSED_BY: page->accessors &= (unsigned char)~place; break;
        default: return DRV_ERROR_INVALID_VALUE;
        }
    }
    return DRV_SUCCESS;
}

struct touch {
    struct work work;
    drv_address start;
    size_t spoilt;
};

static void run_touch(struct work *work) {
    struct touch *touch = (struct touch *)work;
    memset(drv_pointer_to(touch->start), SIM_UNINITIALISED, touch->spoilt);
}

static void append_touch(struct stream *stream, const char *name, struct range range,
                         drv_address start, size_t spoilt) {
    struct touch *touch = work_create(sizeof *touch, name, run_touch);
    touch->start = start;
    touch->spoilt = spoilt;
    work_use(&touch->work, range.allocation);
    stream_append(stream, &touch->work, NULL);
}

int sim_cuMemPrefetchAsync(drv_address start, size_t size, int device, drv_stream on) {
    struct stream *stream;
    struct range range;
    unsigned char place;
    TRY(stream_find_for_work(on, &stream));
    TRY(capture_refuse(stream));
    TRY(find_range(start, size, &range));
    TRY(find_place(device, &place));
    TRY(support_check_migration(stream->context->device));
    if (device != DRV_DEVICE_CPU) TRY(support_check_migration(device));
    for (struct managed_page *page = range.first; page <= range.last; page++)
        page->prefetched = place;
    append_touch(stream, "a prefetch", range, start, 0);
    return DRV_SUCCESS;
}

int sim_cuMemDiscardBatchAsync(drv_address *starts, size_t *sizes, size_t count,
                               unsigned long long flags, drv_stream on) {
    struct stream *stream;
    struct range range;
    TRY(stream_find_for_work(on, &stream));
    if (stream->legacy || count == 0 || flags) return DRV_ERROR_INVALID_VALUE;
    for (int device = 0; device < process.device_count; device++)
        TRY(support_check_migration(device));
    TRY(capture_refuse(stream));
    for (size_t i = 0; i < count; i++) {
        TRY(find_range(starts[i], sizes[i], &range));
        append_touch(stream, "a discard", range, starts[i], sizes[i]);
    }
    return DRV_SUCCESS;
}

static struct managed_page common_to(struct range range) {
    struct managed_page all = *range.first;
    for (const struct managed_page *page = range.first; page <= range.last; page++) {
        all.read_mostly &= page->read_mostly;
        all.preferred &= page->preferred;
        all.accessors &= page->accessors;
        all.prefetched &= page->prefetched;
    }
    return all;
}

static int list_places(unsigned places, int *list, size_t count) {
    for (int device = DRV_DEVICE_CPU; count > 0; device++, places >>= 1) {
        if (places && !(places & 1)) continue;
        *list++ = places ? device : DRV_DEVICE_INVALID;
        count--;
    }
    return DRV_SUCCESS;
}

int sim_cuMemRangeGetAttribute(void *value, size_t value_size, int attribute, drv_address start,
                               size_t size) {
    struct range range;
    size_t count = value_size / sizeof(int);
    TRY(find_range(start, size, &range));
    if (count == 0 || value_size % sizeof(int) ||
        (count > 1 && attribute != DRV_MEM_RANGE_ATTRIBUTE_ACCESSED_BY))
        return DRV_ERROR_INVALID_VALUE;
    struct managed_page all = common_to(range);
    switch (attribute) {
    case DRV_MEM_RANGE_ATTRIBUTE_READ_MOSTLY: *(int *)value = all.read_mostly; return DRV_SUCCESS;
    case DRV_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION: return list_places(all.preferred, value, 1);
    case DRV_MEM_RANGE_ATTRIBUTE_ACCESSED_BY: return list_places(all.accessors, value, count);
    case DRV_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
        return list_places(all.prefetched, value, 1);
    default: return not_simulated("this range attribute");
    }
}
