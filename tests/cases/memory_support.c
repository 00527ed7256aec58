#include "memory_support.h"

cucore_memory_kind kind_of(flavour which) {
    switch (which) {
    case DEVICE_POOL:
    case SHARED_DEVICE_POOL:
    case PLAIN_DEVICE:
    case VIRTUAL_DEVICE: return CUCORE_MEMORY_DEVICE;
    case MANAGED_POOL:
    case PLAIN_MANAGED: return CUCORE_MEMORY_MANAGED;
    default: return CUCORE_MEMORY_PINNED;
    }
}

bool system_has(flavour which) {
    return !HARNESS_ON_WINDOWS || (which != SHARED_DEVICE_POOL && which != SHARED_PINNED_POOL);
}

/* Memory on a NUMA node came with 12.2, and the attributes that tell of it only with 12.9. */
static bool has_on_a_node(int attribute) {
    return driver_version() >= 12090 ? raw_attribute(attribute) != 0 : driver_version() >= 12020;
}

bool driver_has(flavour which) {
    bool pools = DEVICE_HAS(MEMORY_POOLS_SUPPORTED);
    bool node_pools = pools && has_on_a_node(DRV_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED);
    bool pages = DEVICE_HAS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    int handle_types = raw_attribute(DRV_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES);
    bool shares = system_has(which) && (handle_types & DRV_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    switch (which) {
    case DEVICE_POOL: return pools;
    case PINNED_POOL: return node_pools || DEVICE_HAS(HOST_MEMORY_POOLS_SUPPORTED);
    case MANAGED_POOL:
        return pools && DEVICE_HAS(CONCURRENT_MANAGED_ACCESS) && driver_version() >= 13000;
    case SHARED_DEVICE_POOL: return pools && shares;
    case SHARED_PINNED_POOL: return node_pools && shares;
    case PLAIN_MANAGED: return DEVICE_HAS(MANAGED_MEMORY);
    case VIRTUAL_DEVICE: return pages;
    case PLAIN_ON_A_NODE:
    case VIRTUAL_PINNED:
        return pages &&
               has_on_a_node(DRV_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    default: return true;
    }
}

cucore_status create_mr(cucore_context *context, flavour which, cucore_mr **mr) {
    cucore_mr_pool_options pool = {.kind = kind_of(which), .ipc = which >= SHARED_DEVICE_POOL};
    cucore_mr_plain_options plain = {.kind = kind_of(which),
                                     .numa.chosen = which == PLAIN_ON_A_NODE};
    cucore_mr_virtual_options growing = {.kind = kind_of(which), .reserve = 8 * PAGE};
    if (which < PLAIN_DEVICE) return cucore_mr_create_pool(context, &pool, mr);
    if (which < VIRTUAL_DEVICE) return cucore_mr_create_plain(context, &plain, mr);
    return cucore_mr_create_virtual(context, &growing, mr);
}

cucore_mr *new_mr(cucore_context *context, flavour which) {
    cucore_mr *mr;
    CHECK_OK(create_mr(context, which, &mr));
    return mr;
}

cucore_buffer *buffer_from(cucore_mr *mr, size_t size, cucore_stream *home) {
    cucore_buffer *buffer;
    CHECK_OK(cucore_buffer_create(mr, size, home, &buffer));
    return buffer;
}

cucore_mr *rig_mr(rig *self, flavour which) {
    return rig_keep(self, new_mr(self->context, which));
}

cucore_buffer *rig_buffer_of(rig *self, flavour which, size_t size) {
    return rig_keep(self, buffer_from(rig_mr(self, which), size, self->stream));
}

cucore_buffer *rig_slice(rig *self, cucore_buffer *buffer, size_t offset, size_t size) {
    cucore_buffer *slice;
    CHECK_OK(cucore_buffer_from_buffer(buffer, offset, size, &slice));
    return rig_keep(self, slice);
}

cucore_stream *rig_legacy_stream(rig *self) {
    cucore_stream *stream;
    CHECK_OK(
        cucore_stream_from_handle(self->context, DRV_STREAM_LEGACY, cucore_borrowed(), &stream));
    return rig_keep(self, stream);
}

void fill_by_kernel(rig *self, cucore_buffer *buffer, unsigned value) {
    size_t words = cucore_buffer_size(buffer) / sizeof value;
    CHECK_OK(cucore_launch(self->stream, rig_kernel(self, "fill_u32"), cucore_cover(words),
                           CUCORE_ARGS(buffer, value, (int)words)));
    CHECK_OK(cucore_stream_sync(self->stream));
}

unsigned word_at(cucore_stream *stream, cucore_buffer *buffer, size_t offset) {
    unsigned word = 0;
    CHECK_OK(cucore_copy(stream, cucore_span_raw(&word, sizeof word),
                         cucore_span_slice(cucore_span_of(buffer), offset, sizeof word)));
    CHECK_OK(cucore_stream_sync(stream));
    return word;
}

int driver_version(void) {
    int version = 0;
    CHECK_RAW(raw()->cuDriverGetVersion(&version));
    return version;
}

size_t calls_to(const char *entry_point) {
    return sim() ? sim()->call_count(entry_point) : 0;
}
