/* Virtual memory. A run of mappings is one allocation, so that work can span them. */
#include "internal.h"

enum { GRANULE = 2 << 20 };

struct reservation {
    void *block; /* a granule larger, to be aligned */
    drv_address start;
    size_t size;
    struct reservation *next;
};

struct physical {
    size_t references, size;
    enum memory_kind kind;
    int device;
    bool was_mapped, is_imported;
    int file; /* 0 unless it can be shared; it has the bytes, and then a word that marks it */
};

#define FILE_MARK UINT64_C(0x51B0005000000000)

struct mapping {
    drv_address start;
    struct physical *physical;
    int access[MAX_DEVICES + 1]; /* the host's is last */
    struct mapping *next;
};

static struct reservation *reservations;
static struct mapping *mappings;

static struct reservation **reservation_at(drv_address address) {
    struct reservation **link = &reservations;
    while (*link && address - (*link)->start >= (*link)->size) link = &(*link)->next;
    return link;
}

static struct mapping **mapping_at(drv_address address) {
    struct mapping **link = &mappings;
    while (*link && address - (*link)->start >= (*link)->physical->size) link = &(*link)->next;
    return link;
}

static drv_address end_of(const struct mapping *mapping) {
    return mapping->start + mapping->physical->size;
}

static bool is_whole_mappings(drv_address start, size_t size) {
    drv_address at = start;
    for (const struct mapping *mapping; at < start + size; at = end_of(mapping)) {
        if (!(mapping = *mapping_at(at)) || mapping->start != at) return false;
    }
    return size > 0 && at == start + size;
}

bool virtual_is_open_to(int device, drv_address start, size_t size) {
    for (drv_address at = start; at < start + size;) {
        const struct mapping *mapping = *mapping_at(at);
        if (!mapping || !mapping->access[device]) return false;
        at = end_of(mapping);
    }
    return true;
}

int sim_cuMemGetAllocationGranularity(size_t *size, const drv_physical_properties *properties,
                                      int option) {
    if (properties->allocation_type != DRV_MEM_ALLOCATION_TYPE_PINNED || option > 1)
        return DRV_ERROR_INVALID_VALUE;
    *size = GRANULE;
    return DRV_SUCCESS;
}

int sim_cuMemAddressReserve(drv_address *start, size_t size, size_t alignment, drv_address hint,
                            unsigned long long flags) {
    if (size == 0 || size % GRANULE || flags) return DRV_ERROR_INVALID_VALUE;
    if (alignment > GRANULE || hint) return not_simulated("a chosen address or alignment");
    void *block = size < (size_t)1 << 46 ? os_reserve_pages(size + GRANULE) : NULL;
    if (!block) return DRV_ERROR_OUT_OF_MEMORY;
    struct reservation *reservation = new_zeroed(sizeof *reservation);
    *start = (drv_address_of(block) / GRANULE + 1) * GRANULE;
    *reservation = (struct reservation){block, *start, size, reservations};
    reservations = reservation;
    process.live[SIM_RESERVATIONS]++;
    return DRV_SUCCESS;
}

int sim_cuMemAddressFree(drv_address start, size_t size) {
    struct reservation **link = reservation_at(start), *reservation = *link;
    if (!reservation || reservation->start != start || reservation->size != size)
        return violation(DRV_ERROR_INVALID_VALUE, "%zu bytes at %#llx are no reservation", size,
                         start);
    if (allocation_overlapping(start, size))
        return violation(DRV_ERROR_INVALID_VALUE, "the range is still mapped");
    *link = reservation->next;
    os_free_pages(reservation->block, size + GRANULE);
    free(reservation);
    process.live[SIM_RESERVATIONS]--;
    return DRV_SUCCESS;
}

int sim_cuMemCreate(drv_physical *handle, size_t size, const drv_physical_properties *properties,
                    unsigned long long flags) {
    struct physical wanted = {.references = 1, .size = size};
    TRY(location_check(properties->location, &wanted.kind, &wanted.device));
    TRY(support_check_physical(wanted.device, properties));
    if (size == 0 || size % GRANULE || flags ||
        properties->allocation_type != DRV_MEM_ALLOCATION_TYPE_PINNED)
        return DRV_ERROR_INVALID_VALUE;
    if (!memory_fits(wanted.kind, wanted.device, size)) return DRV_ERROR_OUT_OF_MEMORY;
    struct physical *physical = new_zeroed(sizeof *physical);
    *physical = wanted;
    if (properties->handle_types) {
        physical->file = os_create_file(size + sizeof(uint64_t));
        os_write_end(physical->file, FILE_MARK + (uint64_t)wanted.device);
    }
    memory_count(wanted.kind, wanted.device, size);
    *handle = drv_address_of(handle_open(HANDLE_PHYSICAL, physical, NULL));
    return DRV_SUCCESS;
}

static void physical_release(struct physical *physical) {
    if (--physical->references > 0) return;
    memory_count(physical->kind, physical->device, 0 - physical->size);
    if (physical->file) os_close(physical->file);
    free(physical);
}

int sim_cuMemRelease(drv_physical handle) {
    struct physical *physical = handle_find(drv_pointer_to(handle), HANDLE_PHYSICAL);
    if (!physical) return DRV_ERROR_INVALID_VALUE;
    handle_close(drv_pointer_to(handle));
    physical_release(physical);
    return DRV_SUCCESS;
}

static void add_mapping(drv_address start, struct physical *physical, struct allocation *run) {
    struct mapping *mapping = new_zeroed(sizeof *mapping);
    *mapping = (struct mapping){.start = start, .physical = physical, .next = mappings};
    mappings = mapping;
    physical->references++;
    physical->was_mapped = true;
    process.live[SIM_MAPPINGS]++;
    os_renew_pages(drv_pointer_to(start), physical->size, true);
    if (physical->file) os_map_file(physical->file, 0, physical->size, drv_pointer_to(start));
    if (!physical->is_imported)
        allocation_paint(&(struct allocation){.start = start, .size = physical->size},
                         SIM_UNINITIALISED);
    if (run) {
        run->size += physical->size;
    } else {
        allocation_add(physical->kind, physical->device, drv_pointer_to(start), physical->size,
                       BACKING_VIRTUAL);
    }
}

int sim_cuMemMap(drv_address start, size_t size, size_t offset, drv_physical handle,
                 unsigned long long flags) {
    struct physical *physical = handle_find(drv_pointer_to(handle), HANDLE_PHYSICAL);
    const struct reservation *range = *reservation_at(start);
    if (!physical || offset || flags || start % GRANULE) return DRV_ERROR_INVALID_VALUE;
    if (!range || size > range->start + range->size - start || allocation_overlapping(start, size))
        return violation(DRV_ERROR_INVALID_VALUE, "%#llx is not reserved and free", start);
    if (size != physical->size) return DRV_ERROR_NOT_SUPPORTED;
    if (physical->was_mapped) return not_simulated("mapping memory twice");
    add_mapping(start, physical,
                start > range->start ? allocation_overlapping(start - 1, 1) : NULL);
    return DRV_SUCCESS;
}

static drv_address remove_mapping(struct mapping **link) {
    struct mapping *mapping = *link;
    drv_address end = end_of(mapping);
    *link = mapping->next;
    physical_release(mapping->physical);
    free(mapping);
    process.live[SIM_MAPPINGS]--;
    return end;
}

int sim_cuMemUnmap(drv_address start, size_t size) {
    if (!is_whole_mappings(start, size))
        return violation(DRV_ERROR_INVALID_VALUE, "%zu bytes at %#llx are not whole mappings", size,
                         start);
    struct allocation *run = allocation_overlapping(start, 1);
    if (run->start + run->size != start + size) return not_simulated("a hole in a run of mappings");
    for (drv_address at = start; at < start + size;) at = remove_mapping(mapping_at(at));
    os_renew_pages(drv_pointer_to(start), size, false);
    if (run->start == start) {
        allocation_free(run);
    } else {
        run->size -= size;
    }
    return DRV_SUCCESS;
}

static int *access_of(struct mapping *mapping, drv_location location) {
    return &mapping
                ->access[location.type == DRV_MEM_LOCATION_TYPE_DEVICE ? location.id : MAX_DEVICES];
}

int sim_cuMemSetAccess(drv_address start, size_t size, const drv_access *list, size_t count) {
    if (!is_whole_mappings(start, size) || count == 0) return DRV_ERROR_INVALID_VALUE;
    for (drv_address at = start; at < start + size;) {
        struct mapping *mapping = *mapping_at(at);
        for (size_t i = 0; i < count; i++) {
            TRY(access_check(&list[i], mapping->physical->kind, mapping->physical->device));
            *access_of(mapping, list[i].location) = list[i].flags;
        }
        at = end_of(mapping);
    }
    return DRV_SUCCESS;
}

int sim_cuMemGetAccess(unsigned long long *flags, const drv_location *location,
                       drv_address address) {
    struct mapping *mapping = *mapping_at(address);
    enum memory_kind kind;
    int device;
    TRY(location_check(*location, &kind, &device));
    if (!mapping) return DRV_ERROR_INVALID_VALUE;
    *flags = (unsigned)*access_of(mapping, *location);
    return DRV_SUCCESS;
}

int sim_cuMemRetainAllocationHandle(drv_physical *handle, void *pointer) {
    const struct mapping *mapping = *mapping_at(drv_address_of(pointer));
    if (!mapping) return DRV_ERROR_INVALID_VALUE;
    mapping->physical->references++;
    *handle = drv_address_of(handle_open(HANDLE_PHYSICAL, mapping->physical, NULL));
    return DRV_SUCCESS;
}

int sim_cuMemExportToShareableHandle(void *fd, drv_physical handle, int type,
                                     unsigned long long flags) {
    const struct physical *physical = handle_find(drv_pointer_to(handle), HANDLE_PHYSICAL);
    if (!physical || !physical->file || type != DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || flags)
        return DRV_ERROR_INVALID_VALUE;
    *(int *)fd = os_duplicate(physical->file, true);
    return DRV_SUCCESS;
}

int sim_cuMemImportFromShareableHandle(drv_physical *handle, void *fd, int type) {
    int file = (int)(intptr_t)fd;
    uint64_t mark = 0, size = 0;
    if (type != DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return DRV_ERROR_INVALID_VALUE;
    if (!os_read_end(file, &mark, &size) || mark - FILE_MARK >= MAX_DEVICES)
        return DRV_ERROR_UNKNOWN;
    struct physical *physical = new_zeroed(sizeof *physical);
    *physical = (struct physical){.references = 1,
                                  .size = size,
                                  .kind = MEMORY_DEVICE,
                                  .device = (int)(mark - FILE_MARK),
                                  .is_imported = true,
                                  .file = os_duplicate(file, false)};
    memory_count(physical->kind, physical->device, size);
    *handle = drv_address_of(handle_open(HANDLE_PHYSICAL, physical, NULL));
    return DRV_SUCCESS;
}
