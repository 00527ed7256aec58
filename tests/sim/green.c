/* Sets of SMs, work queues and green contexts. */
#include "internal.h"

enum { USUAL_CONCURRENCY = 8 };

struct green {
    drv_green handle;
    struct context *context;
    drv_device_resource sms, queues;
};

/* The driver never frees a descriptor, so only the latest few are kept. */
static struct green descriptors[64];
static size_t descriptor_count;

drv_green green_handle(const struct green *green) {
    return green->handle;
}

static int sm_count(int device) {
    return devices[device].attributes[DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT];
}

int sim_cuDeviceGetDevResource(int device, drv_device_resource *resource, int type) {
    TRY(device_check(device));
    *resource = (drv_device_resource){.type = type, .device = device};
    if (type == DRV_RESOURCE_SM) {
        resource->sm.count = (unsigned)sm_count(device);
        resource->sm.min_part = resource->sm.alignment = process.driver_version < 13000 ? ~0u : 8;
        return DRV_SUCCESS;
    }
    if (type != DRV_RESOURCE_WORK_QUEUES || process.driver_version < 13010)
        return violation(DRV_ERROR_INVALID_VALUE, "this driver has no resource of type %d", type);
    resource->queues.device = device;
    resource->queues.concurrency = USUAL_CONCURRENCY;
    return DRV_SUCCESS;
}

int sim_cuCtxGetDevResource(drv_context handle, drv_device_resource *resource, int type) {
    const struct context *context = handle_find(handle, HANDLE_CONTEXT);
    if (!context) return DRV_ERROR_INVALID_CONTEXT;
    TRY(sim_cuDeviceGetDevResource(context->device, resource, type));
    const struct green *green = context->green;
    if (green && type == DRV_RESOURCE_SM) resource->sm.count = green->sms.sm.count;
    if (green && type == green->queues.type) *resource = green->queues;
    return DRV_SUCCESS;
}

int sim_cuDevSmResourceSplitByCount(drv_device_resource *parts, unsigned *count,
                                    const drv_device_resource *whole, drv_device_resource *rest,
                                    unsigned flags, unsigned least) {
    if (whole->type != DRV_RESOURCE_SM || whole->split || least > whole->sm.count || flags > 3 ||
        (parts && !*count))
        return violation(DRV_ERROR_INVALID_VALUE, "these SMs cannot be split so");
    unsigned unit = flags & DRV_SPLIT_IGNORE_COSCHEDULING ? 2 : 8;
    unsigned size = least ? (least + unit - 1) / unit * unit : unit, fit = whole->sm.count / size;
    if (!fit) return DRV_ERROR_INVALID_RESOURCE_CONFIGURATION;
    if (!parts || *count > fit) *count = fit;
    drv_device_resource part = *whole;
    part.split = (unsigned)new_id();
    part.sm.count = size;
    for (; parts && part.part < *count; part.part++) parts[part.part] = part;
    part.sm.count = whole->sm.count - *count * size;
    if (rest) *rest = part.sm.count ? part : (drv_device_resource){0};
    return DRV_SUCCESS;
}

int sim_cuDevResourceGenerateDesc(drv_descriptor *handle, drv_device_resource *resources,
                                  unsigned count) {
    struct green sum = {0};
    for (unsigned i = 0; i < count; i++) {
        const drv_device_resource *next = &resources[i];
        if (next->type == DRV_RESOURCE_WORK_QUEUES) {
            sum.queues = *next;
        } else if (next->type != DRV_RESOURCE_SM) {
            return violation(DRV_ERROR_INVALID_VALUE, "resource %u has no type", i);
        } else if (!sum.sms.type) {
            sum.sms = *next;
        } else {
            if (!next->split || next->split != sum.sms.split)
                return violation(DRV_ERROR_INVALID_RESOURCE_CONFIGURATION, "two splits are mixed");
            sum.sms.sm.count += next->sm.count;
        }
    }
    if (!sum.sms.type) return violation(DRV_ERROR_INVALID_VALUE, "there are no SMs");
    struct green *kept = &descriptors[descriptor_count++ % COUNT_OF(descriptors)];
    *kept = sum;
    *handle = (drv_descriptor)kept;
    return DRV_SUCCESS;
}

int sim_cuGreenCtxCreate(drv_green *handle, drv_descriptor descriptor, int device, unsigned flags) {
    drv_context primary;
    if ((uintptr_t)descriptor - (uintptr_t)descriptors >= sizeof descriptors)
        return violation(DRV_ERROR_INVALID_VALUE, "invalid descriptor");
    struct green wanted = *(struct green *)descriptor;
    if (flags != DRV_GREEN_DEFAULT_STREAM || device != wanted.sms.device)
        return violation(DRV_ERROR_INVALID_VALUE, "wrong flags, or the SMs of another device");
    TRY(queue_wait_for_context(NULL));
    TRY(sim_cuDevicePrimaryCtxRetain(&primary, device));
    struct green *green = new_zeroed(sizeof *green);
    *green = wanted;
    green->context = context_create_green(green, device);
    *handle = green->handle = handle_open(HANDLE_GREEN, green, NULL);
    return DRV_SUCCESS;
}

int sim_cuGreenCtxDestroy(drv_green handle) {
    struct green *green = handle_find(handle, HANDLE_GREEN);
    if (!green) return DRV_ERROR_INVALID_CONTEXT;
    int device = green->context->device;
    handle_close(handle);
    context_destroy_green(green->context);
    free(green);
    return sim_cuDevicePrimaryCtxRelease_v2(device);
}

int sim_cuCtxFromGreenCtx(drv_context *context, drv_green handle) {
    const struct green *green = handle_find(handle, HANDLE_GREEN);
    if (!green) return DRV_ERROR_INVALID_CONTEXT;
    *context = green->context->handle;
    return DRV_SUCCESS;
}
