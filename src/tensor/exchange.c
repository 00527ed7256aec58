#pragma once
#include "array_interface.c"
#include "import.c"

/* ---- A framework's exchange table ---- */

enum { CUCOREI_MAX_EXCHANGE_VERSIONS = 64 }; /* a chain that is longer is a loop */

/* Copies the table of our major version out of the chain, if it has one. */
static bool cucorei_find_exchange(const void *link, cucorei_DLPackExchangeAPI *table) {
    for (int i = 0; link && i < CUCOREI_MAX_EXCHANGE_VERSIONS; i++, link = table->header.prev_api) {
        memcpy(&table->header, link, sizeof table->header);
        if (table->header.version.major != CUCOREI_DLPACK_MAJOR_VERSION) continue;
        memcpy(table, link, sizeof *table);
        return true;
    }
    return false;
}

static cucore_status cucorei_need_exchange(const struct DLPackExchangeAPI *exchange,
                                           cucorei_DLPackExchangeAPI *table) {
    CUCOREI_NEED(exchange);
    if (cucorei_find_exchange(exchange, table)) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("the exchange table has no form of DLPack's major version %d",
                               CUCOREI_DLPACK_MAJOR_VERSION);
}

/* Its functions give no reason; in Python they leave an exception. One that is absent fails too. */
#define CUCOREI_ASK_EXCHANGE(table, function, arguments)                                           \
    do {                                                                                           \
        if (!(table)->function)                                                                    \
            return CUCOREI_UNSUPPORTED("the exchange table has no %s", #function);                 \
        cucorei_callback cucorei_saved = cucorei_callback_begin();                                 \
        bool cucorei_failed = (table)->function arguments != 0;                                    \
        CUCOREI_TRY(cucorei_callback_result(cucorei_saved,                                         \
                                            cucorei_failed ? CUCORE_ERROR_UNSUPPORTED : CUCORE_OK, \
                                            "the exchange table's " #function));                   \
    } while (0)

static cucore_status cucorei_current_work_stream(const cucorei_DLPackExchangeAPI *table,
                                                 cucore_location location, intptr_t *number) {
    void *handle = NULL;
    CUCOREI_ASK_EXCHANGE(table, current_work_stream, (location.kind, location.device, &handle));
    if (!cucorei_could_be_stream((intptr_t)handle))
        return CUCOREI_INVALID("the framework's current stream is %lld, which is no handle",
                               (long long)(intptr_t)handle);
    *number = cucorei_number_of((cucorei_CUstream)handle);
    return CUCORE_OK;
}

static cucore_status cucorei_follow_framework(const cucorei_DLPackExchangeAPI *table,
                                              cucore_location location, cucore_stream *consumer) {
    intptr_t producer = 0;
    if (cucorei_is_host_memory(location.kind)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_current_work_stream(table, location, &producer));
    return cucorei_follow_producer(consumer, location, producer);
}

static cucore_status cucorei_take_from_exchange(void *self, const cucorei_DLPackExchangeAPI *table,
                                                cucore_dlpack *tensor) {
    CUCOREI_ASK_EXCHANGE(table, managed_tensor_from_py_object_no_sync, (self, &tensor->versioned));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_from_exchange(void *self,
                                                      const struct DLPackExchangeAPI *exchange,
                                                      cucore_view *view) {
    cucorei_DLPackExchangeAPI table;
    cucorei_DLTensor tensor;
    cucorei_extent extent;
    CUCOREI_ENTER_WITH(view);
    CUCOREI_TRY(cucorei_need_exchange(exchange, &table));
    memset(&tensor, 0, sizeof tensor);
    CUCOREI_ASK_EXCHANGE(&table, dltensor_from_py_object_no_sync, (self, &tensor));
    return cucorei_zero_on_failure(view, cucorei_read_dltensor(&tensor, 0, view, &extent));
}

CUDA_CORE_API cucore_status cucore_stream_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                        int device, cucore_stream **stream) {
    cucore_location location = cucorei_location(CUCORE_MEMORY_DEVICE, device);
    cucorei_DLPackExchangeAPI table;
    cucore_context *context = NULL;
    intptr_t number = 0;
    CUCOREI_ENTER_WITH(stream);
    CUCOREI_TRY(cucorei_check_location(location));
    CUCOREI_TRY(cucorei_need_exchange(exchange, &table));
    CUCOREI_TRY(cucorei_current_work_stream(&table, location, &number));
    if (cucorei_is_default_stream((cucorei_CUstream)number))
        CUCOREI_TRY(cucorei_hold_context_on(device, &context));
    cucore_status status = cucorei_wrap_stream(context, (cucorei_CUstream)number, stream);
    cucorei_drop(context);
    return status;
}

/* The framework's allocator deals in tensors, and a resource in pointers. */
typedef struct cucorei_exchange_allocator {
    cucorei_DLPackExchangeAPI table;
    cucore_location location;
    cucorei_table tensors; /* They are filed by their data, under the global lock of the exchange. */
} cucorei_exchange_allocator;

static void cucorei_allocator_failed(void *reported, const char *kind, const char *message) {
    *(bool *)reported = true;
    (void)CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY, "the framework's allocator failed: %s: %s",
                       kind ? kind : "", message ? message : "");
}

static cucore_status cucorei_keep_allocation(cucorei_exchange_allocator *allocator,
                                             cucore_dlpack tensor, size_t size,
                                             cucore_stream *stream, void **pointer) {
    cucorei_extent extent;
    cucore_view view;
    memset(&view, 0, sizeof view);
    CUCOREI_TRY(cucorei_read_tensor(tensor, &view, &extent));
    if ((uint64_t)extent.high < size)
        return CUCOREI_INVALID(
            "the framework's allocator gave %lld bytes, where %zu were asked for",
            (long long)extent.high, size);
    /* The memory may have been freed only in order on the framework's stream. */
    CUCOREI_TRY(cucorei_follow_framework(&allocator->table, allocator->location, stream));
    CUCOREI_GOT(cucorei_table_lock_with_room(&allocator->tensors, cucorei_global_lock(CUCOREI_RANK_EXCHANGE), CUCOREI_RANK_EXCHANGE));
    cucorei_table_insert(&allocator->tensors, (uintptr_t)view.data)->value = tensor.versioned;
    cucorei_global_release(CUCOREI_RANK_EXCHANGE);
    *pointer = view.data;
    return CUCORE_OK;
}

static cucore_status cucorei_exchange_allocate(void *self, size_t size, cucore_stream *stream,
                                               void **pointer) {
    cucorei_exchange_allocator *allocator = (cucorei_exchange_allocator *)self;
    int64_t length = (int64_t)CUCOREI_MIN(size, (size_t)INT64_MAX), stride = 1;
    cucorei_DLTensor prototype = {NULL, allocator->location, 1, CUCORE_UINT8, &length, &stride, 0};
    cucore_dlpack tensor = {NULL, NULL};
    bool reported = false;
    if (allocator->table.managed_tensor_allocator(&prototype, &tensor.versioned, &reported,
                                                  cucorei_allocator_failed) != 0 ||
        !tensor.versioned) {
        if (!reported) cucorei_allocator_failed(&reported, "error", "it gave no reason");
        return CUCORE_ERROR_OUT_OF_MEMORY;
    }
    cucore_status status = cucorei_keep_allocation(allocator, tensor, size, stream, pointer);
    if (status != CUCORE_OK) cucorei_discard_tensor(tensor);
    return status;
}

static void cucorei_exchange_deallocate(void *self, void *pointer, size_t size,
                                        cucore_stream *stream) {
    cucorei_exchange_allocator *allocator = (cucorei_exchange_allocator *)self;
    (void)size, (void)stream;
    cucorei_global_acquire(CUCOREI_RANK_EXCHANGE);
    void *tensor = cucorei_table_remove(&allocator->tensors, (uintptr_t)pointer);
    cucorei_global_release(CUCOREI_RANK_EXCHANGE);
    if (tensor)
        cucorei_delete_versioned(tensor);
    else
        (void)CUCOREI_INVALID("%p was not allocated by this resource", pointer);
}

static void cucorei_exchange_destroy(void *self) {
    cucorei_free(((cucorei_exchange_allocator *)self)->tensors.entries);
    cucorei_free(self);
}

CUDA_CORE_API cucore_status cucore_mr_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                    cucore_location location, cucore_mr **mr) {
    cucorei_DLPackExchangeAPI table;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_TRY(cucorei_need_exchange(exchange, &table));
    CUCOREI_TRY(cucorei_check_destination(location));
    if (!location.kind)
        return CUCOREI_INVALID("location is zero; say where the framework should allocate");
    if (!table.managed_tensor_allocator)
        return CUCOREI_UNSUPPORTED("the exchange table has no managed_tensor_allocator");
    cucorei_exchange_allocator *allocator =
        (cucorei_exchange_allocator *)cucorei_allocate(sizeof *allocator);
    CUCOREI_GOT(allocator);
    allocator->table = table;
    allocator->location = location;
    cucore_mr_custom_options options = {NULL,
                                        location,
                                        false,
                                        allocator,
                                        cucorei_exchange_allocate,
                                        cucorei_exchange_deallocate,
                                        cucorei_exchange_destroy};
    cucore_status status = cucorei_create_custom_mr(&options, !cucorei_is_host_memory(location.kind), mr);
    if (status != CUCORE_OK) cucorei_free(allocator);
    return status;
}
