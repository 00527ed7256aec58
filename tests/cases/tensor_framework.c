/* The stand-in for a framework's tensor object, which tensor_support.h declares. */
#include "tensor_support.h"

#include <stdio.h>

static framework *current;

static bool note_call(framework *self, const char *name) {
    size_t used = strlen(self->calls);
    snprintf(self->calls + used, sizeof self->calls - used, "%s ", name);
    return !self->failing || strcmp(self->failing, name) != 0;
}

static cucore_status answer(framework *self, const char *name) {
    if (note_call(self, name)) return CUCORE_OK;
    return cucore_fail(CUCORE_ERROR_NOT_FOUND, "the framework raised");
}

void check_calls_are(harness_place place, framework *self, const char *expected) {
    if (strcmp(self->calls, expected) != 0)
        harness_fail(place, "the calls were \"%s\", not \"%s\"", self->calls, expected);
    self->calls[0] = '\0';
}

/* ---- Its methods ---- */

static cucore_status give_stream(void *user, int *version, drv_stream *stream) {
    framework *self = user;
    *version = self->stream_version;
    *stream = self->stream;
    return answer(self, "stream");
}

static cucore_status give_device(void *user, cucore_location *location) {
    *location = ((framework *)user)->claimed;
    return answer(user, "device");
}

static cucore_status give_tensor(void *user, const cucore_dlpack_request *request,
                                 cucore_dlpack *tensor) {
    framework *self = user;
    cucore_status status = answer(self, "dlpack");
    self->request = *request;
    if (status == CUCORE_OK && !self->answers_nothing)
        *tensor = offer_tensor(&self->tensor, self->answers_legacy || request->legacy);
    return status;
}

static cucore_status give_cuda_array(void *user, cucore_array_interface *array) {
    *array = ((framework *)user)->array;
    array->stream = (intptr_t)((framework *)user)->stream;
    return answer(user, "cuda_array");
}

static cucore_status give_array(void *user, cucore_array_interface *array) {
    *array = ((framework *)user)->array;
    return answer(user, "array");
}

/* ---- Its exchange table ---- */

static int allocate_tensor(DLTensor *prototype, DLManagedTensorVersioned **out, void *context,
                           void (*set_error)(void *, const char *, const char *)) {
    if (!note_call(current, "allocate")) return -1;
    CHECK(prototype->ndim == 1 && prototype->dtype.bits == 8 && prototype->dtype.lanes == 1);
    CHECK_EQ((int)prototype->device.device_type, current->claimed.kind);
    if (prototype->shape[0] > (int64_t)SMALL) {
        set_error(context, "MemoryError", "too large");
        return -1;
    }
    *out = offer_tensor(&current->tensor, false).versioned;
    return 0;
}

static int give_managed(void *user, DLManagedTensorVersioned **out) {
    framework *self = user;
    if (!note_call(self, "managed")) return -1;
    if (!self->answers_nothing) *out = offer_tensor(&self->tensor, false).versioned;
    return 0;
}

static int lend_tensor(void *user, DLTensor *out) {
    *out = ((framework *)user)->tensor.described;
    return note_call(user, "borrowed") ? 0 : -1;
}

static int give_work_stream(DLDeviceType type, int32_t device, void **stream) {
    CHECK((int)type == current->claimed.kind && device == current->claimed.device);
    *stream = current->stream;
    return note_call(current, "work_stream") ? 0 : -1;
}

void framework_open(framework *self, void *data, cucore_location location) {
    memset(current = self, 0, sizeof *self);
    describe_tensor(&self->tensor, data, location, CUCORE_UINT32, SHAPE(SMALL_WORDS), LIST(1));
    self->array = (cucore_array_interface){
        .version = 3, .data = data, .typestr = "<u4", .ndim = 1, .shape = self->tensor.shape};
    self->claimed = location;
    self->exchange = (DLPackExchangeAPI){{{1, 3}, NULL}, allocate_tensor, give_managed,
                                         NULL,           lend_tensor,     give_work_stream};
    self->protocols =
        (cucore_protocols){give_stream,     give_device, give_tensor,  &self->exchange,
                           give_cuda_array, give_array,  count_retain, count_release};
}

void framework_limit(framework *self, bool dlpack) {
    self->protocols.dlpack_exchange = NULL;
    if (!dlpack) self->protocols.dlpack = NULL;
}
