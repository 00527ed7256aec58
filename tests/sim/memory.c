/* Memory that is not stream-ordered, and questions about pointers. */
#include "internal.h"

int sim_cuMemGetInfo_v2(size_t *available, size_t *total) {
    const struct device *device = &devices[context_current()->device];
    size_t size = device->memory_size, used = device->memory_used;
    if (available) *available = used < size ? size - used : 0;
    if (total) *total = size;
    return DRV_SUCCESS;
}

static int allocate(enum memory_kind kind, size_t size, drv_address *address) {
    if (size == 0) return DRV_ERROR_INVALID_VALUE;
    enum backing backing = kind == MEMORY_DEVICE ? BACKING_PAGES : BACKING_ANY;
    struct allocation *allocation =
        allocation_create(kind, context_current()->device, size, backing);
    if (!allocation) return DRV_ERROR_OUT_OF_MEMORY;
    allocation->context = context_current();
    *address = allocation->start;
    return DRV_SUCCESS;
}

static int wait_and_free(struct allocation *allocation, struct context *wait_for) {
    allocation->free_requested = true;
    allocation->references++;
    int result = queue_wait_for_context(wait_for);
    if (result == DRV_SUCCESS) allocation_free(allocation);
    allocation_release(allocation);
    return result;
}

int sim_cuMemAlloc_v2(drv_address *address, size_t size) {
    return allocate(MEMORY_DEVICE, size, address);
}

int sim_cuMemAllocManaged(drv_address *address, size_t size, unsigned flags) {
    const struct device *device = &devices[context_current()->device];
    if (!device->attributes[DRV_DEVICE_ATTRIBUTE_MANAGED_MEMORY]) return DRV_ERROR_NOT_SUPPORTED;
    if (flags != DRV_MEM_ATTACH_GLOBAL && flags != DRV_MEM_ATTACH_HOST)
        return DRV_ERROR_INVALID_VALUE;
    return allocate(MEMORY_MANAGED, size, address);
}

int sim_cuMemFree_v2(drv_address address) {
    struct allocation *allocation;
    if (!address) return DRV_SUCCESS;
    if (graph_memory_is_at(address)) return graph_memory_free(address);
    TRY(allocation_find_for_free(address, &allocation));
    if (allocation->pool) {
        pool_miscount(allocation);
        allocation_free(allocation); /* whatever may still be using it */
        return DRV_SUCCESS;
    }
    note_wait("the call");
    if (allocation->kind != MEMORY_DEVICE && allocation->kind != MEMORY_MANAGED)
        return violation(DRV_ERROR_INVALID_VALUE, "%#llx is host memory", address);
    if (!allocation->context || allocation->opens)
        return violation(DRV_ERROR_INVALID_VALUE, "%#llx is mapped, not allocated", address);
    return wait_and_free(allocation, allocation->context);
}

int sim_cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    drv_address address = 0;
    if (flags > 7) return DRV_ERROR_INVALID_VALUE;
    if (size > 0) TRY(allocate(MEMORY_PINNED, size, &address));
    *pointer = drv_pointer_to(address);
    return DRV_SUCCESS;
}

int sim_cuMemAllocHost_v2(void **pointer, size_t size) {
    return sim_cuMemHostAlloc(pointer, size, 0);
}

int sim_cuMemFreeHost(void *pointer) {
    struct allocation *allocation;
    if (!pointer) return DRV_SUCCESS;
    TRY(allocation_find_for_free(drv_address_of(pointer), &allocation));
    if (allocation->kind != MEMORY_PINNED || !allocation->context)
        return violation(DRV_ERROR_INVALID_VALUE, "%p is not from cuMemHostAlloc", pointer);
    return wait_and_free(allocation, NULL);
}

int sim_cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
    if (!pointer || size == 0 || flags > 15) return DRV_ERROR_INVALID_VALUE;
    TRY(support_check_registration(context_current()->device, flags));
    const struct allocation *known = allocation_overlapping(drv_address_of(pointer), size);
    if (known && known->kind == MEMORY_REGISTERED) return DRV_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    if (known) return DRV_ERROR_INVALID_VALUE;
    if (!os_permits(pointer, size, !(flags & DRV_MEMHOSTREGISTER_READ_ONLY)))
        return DRV_ERROR_INVALID_VALUE;
    struct context *context = context_current();
    struct allocation *allocation =
        allocation_add(MEMORY_REGISTERED, context->device, pointer, size, BACKING_CALLERS);
    allocation->context = context;
    registered_choose_device_address(allocation);
    return DRV_SUCCESS;
}

int sim_cuMemHostUnregister(void *pointer) {
    struct allocation *allocation = allocation_overlapping(drv_address_of(pointer), 1);
    if (!allocation || allocation->kind != MEMORY_REGISTERED)
        return DRV_ERROR_HOST_MEMORY_NOT_REGISTERED;
    TRY(allocation_find_for_free(drv_address_of(pointer), &allocation));
    return wait_and_free(allocation, NULL);
}

struct pointer_facts {
    drv_context context;
    unsigned memory_type, is_managed, is_exportable;
    int device;
    drv_address device_pointer, host_pointer, start;
    size_t size;
};

static struct pointer_facts facts_about(drv_address given) {
    drv_address address = registered_host_address(given);
    const struct allocation *found = allocation_overlapping(address, 1);
    bool not_yet = found && found->state == MEMORY_PROMISED && graph_memory_is_at(found->start);
    if (!found || found->state == MEMORY_FREED || not_yet)
        return (struct pointer_facts){.device = -2};
    bool on_host = found->kind == MEMORY_PINNED || found->kind == MEMORY_REGISTERED;
    drv_address start = given == address ? found->start : found->device_start;
    return (struct pointer_facts){
        .context = found->context ? found->context->handle : NULL,
        .memory_type = on_host ? DRV_MEMORYTYPE_HOST : DRV_MEMORYTYPE_DEVICE,
        .is_managed = found->kind == MEMORY_MANAGED,
        .is_exportable = found->kind == MEMORY_DEVICE && found->context && !found->opens,
        .device = found->device,
        .device_pointer = found->device_start + (address - found->start),
        .host_pointer = found->kind == MEMORY_DEVICE ? 0 : address,
        /* For a pinned pool the driver gives an unrelated address. */
        .start = on_host && found->pool ? start ^ (drv_address)1 << 45 : start,
        .size = found->size,
    };
}

static int write_fact(const struct pointer_facts *facts, int attribute, void *value) {
#define WRITE(field) (memcpy(value, &facts->field, sizeof facts->field), DRV_SUCCESS)
    switch (attribute) {
    case DRV_POINTER_ATTRIBUTE_CONTEXT: return WRITE(context);
    case DRV_POINTER_ATTRIBUTE_MEMORY_TYPE: return WRITE(memory_type);
    case DRV_POINTER_ATTRIBUTE_DEVICE_POINTER: return WRITE(device_pointer);
    case DRV_POINTER_ATTRIBUTE_HOST_POINTER: return WRITE(host_pointer);
    case DRV_POINTER_ATTRIBUTE_IS_MANAGED: return WRITE(is_managed);
    case DRV_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return WRITE(device);
    case DRV_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return WRITE(is_exportable);
    case DRV_POINTER_ATTRIBUTE_RANGE_START_ADDR: return WRITE(start);
    case DRV_POINTER_ATTRIBUTE_RANGE_SIZE: return WRITE(size);
    default: return not_simulated("this pointer attribute");
    }
#undef WRITE
}

int sim_cuPointerGetAttribute(void *value, int attribute, drv_address address) {
    struct pointer_facts facts = facts_about(address);
    return facts.memory_type ? write_fact(&facts, attribute, value) : DRV_ERROR_INVALID_VALUE;
}

int sim_cuPointerGetAttributes(unsigned count, int *attributes, void **values,
                               drv_address address) {
    struct pointer_facts facts = facts_about(address);
    for (unsigned i = 0; i < count; i++) TRY(write_fact(&facts, attributes[i], values[i]));
    return DRV_SUCCESS;
}
