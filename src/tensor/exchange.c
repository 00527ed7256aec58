#include "internal.h"

/* ---- A framework's exchange table ---- */

enum { CUCOREI_EXCHANGE_MAX_VERSIONS = 64 }; /* a chain that is longer is a loop */

CUCOREI_SHARED bool cucorei_exchange_find_table(const void *link,
                                                cucorei_DLPackExchangeAPI *table) {
    for (int i = 0; link && i < CUCOREI_EXCHANGE_MAX_VERSIONS; i++, link = table->header.prev_api) {
        memcpy(&table->header, link, sizeof table->header);
        if (table->header.version.major != CUCOREI_DLPACK_MAJOR_VERSION) continue;
        memcpy(table, link, sizeof *table);
        return true;
    }
    return false;
}

static cucore_status cucorei_exchange_require_table(const struct DLPackExchangeAPI *exchange,
                                                    cucorei_DLPackExchangeAPI *table) {
    CUCOREI_NEED(exchange);
    if (cucorei_exchange_find_table(exchange, table)) return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("the exchange table has no form of DLPack's major version %d",
                               CUCOREI_DLPACK_MAJOR_VERSION);
}

/* Its functions give no reason; in Python they leave an exception. One that is absent fails too. */
#define CUCOREI_EXCHANGE_CALL(table, function, arguments)                              \
    do {                                                                               \
        if (!(table)->function)                                                        \
            return CUCOREI_UNSUPPORTED("the exchange table has no %s", #function);     \
        cucorei_callback cucorei_saved = cucorei_callback_begin();                     \
        bool cucorei_result_fail = (table)->function arguments != 0;                   \
        CUCOREI_TRY(cucorei_callback_result(                                           \
            cucorei_saved, cucorei_result_fail ? CUCORE_ERROR_UNSUPPORTED : CUCORE_OK, \
            "the exchange table's " #function));                                       \
    } while (0)

static cucore_status cucorei_exchange_get_stream(const cucorei_DLPackExchangeAPI *table,
                                                 cucore_location location, intptr_t *number) {
    void *handle = NULL;
    CUCOREI_EXCHANGE_CALL(table, current_work_stream, (location.kind, location.device, &handle));
    if (!cucorei_stream_number_is_plausible((intptr_t)handle))
        return CUCOREI_INVALID("the framework's current stream is %lld, which is no handle",
                               (long long)(intptr_t)handle);
    *number = cucorei_stream_number_of((cucorei_CUstream)handle);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_exchange_wait_for_stream(
    const cucorei_DLPackExchangeAPI *table, cucore_location location, cucore_stream *consumer) {
    intptr_t producer = 0;
    if (cucorei_memory_kind_is_host(location.kind)) return CUCORE_OK;
    CUCOREI_TRY(cucorei_exchange_get_stream(table, location, &producer));
    return cucorei_stream_wait_for_producer(consumer, location, producer);
}

CUCOREI_SHARED cucore_status cucorei_exchange_take_tensor(void *self,
                                                          const cucorei_DLPackExchangeAPI *table,
                                                          cucore_dlpack *tensor) {
    CUCOREI_EXCHANGE_CALL(table, managed_tensor_from_py_object_no_sync, (self, &tensor->versioned));
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_view_from_exchange(void *self,
                                                      const struct DLPackExchangeAPI *exchange,
                                                      cucore_view *view) {
    cucorei_DLPackExchangeAPI table;
    cucorei_DLTensor tensor;
    cucorei_view_bounds extent;
    CUCOREI_ENTER_WITH(view);
    CUCOREI_TRY(cucorei_exchange_require_table(exchange, &table));
    memset(&tensor, 0, sizeof tensor);
    CUCOREI_EXCHANGE_CALL(&table, dltensor_from_py_object_no_sync, (self, &tensor));
    return cucorei_view_zero_on_failure(view,
                                        cucorei_dlpack_read_dltensor(&tensor, 0, view, &extent));
}

CUDA_CORE_API cucore_status cucore_stream_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                        int device, cucore_stream **stream) {
    cucore_location location = cucorei_location(CUCORE_MEMORY_DEVICE, device);
    cucorei_DLPackExchangeAPI table;
    cucore_context *context = NULL;
    intptr_t number = 0;
    CUCOREI_ENTER_WITH(stream);
    CUCOREI_TRY(cucorei_location_check(location));
    CUCOREI_TRY(cucorei_exchange_require_table(exchange, &table));
    CUCOREI_TRY(cucorei_exchange_get_stream(&table, location, &number));
    if (cucorei_stream_handle_is_default((cucorei_CUstream)number))
        CUCOREI_TRY(cucorei_context_hold_for_device(device, &context));
    cucore_status status = cucorei_stream_wrap(context, (cucorei_CUstream)number, stream);
    cucorei_object_drop(context);
    return status;
}

/* The framework's allocator deals in tensors, and a resource in pointers. */
typedef struct cucorei_exchange_allocator {
    cucorei_DLPackExchangeAPI table;
    cucore_location location;
    /* They are filed by their data, under the global lock of the exchange. */
    cucorei_table tensors;
} cucorei_exchange_allocator;

static void cucorei_exchange_report_failure(void *reported, const char *kind, const char *message) {
    *(bool *)reported = true;
    (void)CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY, "the framework's allocator failed: %s: %s",
                       kind ? kind : "", message ? message : "");
}

static cucore_status cucorei_exchange_keep_allocation(cucorei_exchange_allocator *allocator,
                                                      cucore_dlpack tensor, size_t size,
                                                      cucore_stream *stream, void **pointer) {
    cucorei_view_bounds extent;
    cucore_view view;
    memset(&view, 0, sizeof view);
    CUCOREI_TRY(cucorei_dlpack_read(tensor, &view, &extent));
    if ((uint64_t)extent.high < size)
        return CUCOREI_INVALID(
            "the framework's allocator gave %lld bytes, where %zu were asked for",
            (long long)extent.high, size);
    /* The memory may have been freed only in order on the framework's stream. */
    CUCOREI_TRY(cucorei_exchange_wait_for_stream(&allocator->table, allocator->location, stream));
    CUCOREI_GOT(cucorei_table_lock_with_room(
        &allocator->tensors, cucorei_global_lock(CUCOREI_RANK_EXCHANGE), CUCOREI_RANK_EXCHANGE));
    cucorei_table_insert(&allocator->tensors, (uintptr_t)view.data)->value = tensor.versioned;
    cucorei_global_lock_release(CUCOREI_RANK_EXCHANGE);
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
                                                  cucorei_exchange_report_failure) != 0 ||
        !tensor.versioned) {
        if (!reported) cucorei_exchange_report_failure(&reported, "error", "it gave no reason");
        return CUCORE_ERROR_OUT_OF_MEMORY;
    }
    cucore_status status =
        cucorei_exchange_keep_allocation(allocator, tensor, size, stream, pointer);
    if (status != CUCORE_OK) cucorei_dlpack_discard(tensor);
    return status;
}

static void cucorei_exchange_deallocate(void *self, void *pointer, size_t size,
                                        cucore_stream *stream) {
    cucorei_exchange_allocator *allocator = (cucorei_exchange_allocator *)self;
    (void)size, (void)stream;
    cucorei_global_lock_acquire(CUCOREI_RANK_EXCHANGE);
    void *tensor = cucorei_table_remove(&allocator->tensors, (uintptr_t)pointer);
    cucorei_global_lock_release(CUCOREI_RANK_EXCHANGE);
    if (tensor)
        cucorei_dlpack_delete_versioned(tensor);
    else
        (void)CUCOREI_INVALID("%p was not allocated by this resource", pointer);
}

static void cucorei_exchange_destroy(void *self) {
    cucorei_alloc_free(((cucorei_exchange_allocator *)self)->tensors.entries);
    cucorei_alloc_free(self);
}

CUDA_CORE_API cucore_status cucore_mr_from_exchange(const struct DLPackExchangeAPI *exchange,
                                                    cucore_location location, cucore_mr **mr) {
    cucorei_DLPackExchangeAPI table;
    CUCOREI_ENTER_WITH(mr);
    CUCOREI_TRY(cucorei_exchange_require_table(exchange, &table));
    CUCOREI_TRY(cucorei_location_check_requested(location));
    if (!location.kind)
        return CUCOREI_INVALID("location is zero; say where the framework should allocate");
    if (!table.managed_tensor_allocator)
        return CUCOREI_UNSUPPORTED("the exchange table has no managed_tensor_allocator");
    cucorei_exchange_allocator *allocator =
        (cucorei_exchange_allocator *)cucorei_alloc_zeroed(sizeof *allocator);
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
    cucore_status status =
        cucorei_mr_create_custom(&options, !cucorei_memory_kind_is_host(location.kind), mr);
    if (status != CUCORE_OK) cucorei_alloc_free(allocator);
    return status;
}
