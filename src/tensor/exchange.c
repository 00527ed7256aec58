#include "internal.h"

/* ---- A framework's exchange table ----
 *
 * DLPack's exchange table is a struct of C functions that a framework publishes. They describe or
 * hand over its tensors, give its current stream, and allocate from its allocator. None of them
 * orders streams, so the consumer must wait for the framework's current stream itself. Each table
 * links to one of an older version, and the library works with a private copy of the one that it
 * understands. */

/* A chain of more tables than this is taken to be a loop. */
enum { CUCOREI_EXCHANGE_MAX_VERSIONS = 64 };

CUCOREI_SHARED bool cucorei_exchange_find_table(const void *link,
                                                cucorei_DLPackExchangeAPI *table) {
    for (int i = 0; link && i < CUCOREI_EXCHANGE_MAX_VERSIONS; i++) {
        /* Only the header has the same layout in every version. */
        memcpy(&table->header, link, sizeof table->header);
        if (table->header.version.major == CUCOREI_DLPACK_MAJOR_VERSION) {
            memcpy(table, link, sizeof *table);
            return true;
        }
        link = table->header.prev_api;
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

/* Calls one of the table's functions as a callback, and returns from the caller if that function is
 * absent or fails. These functions give no reason for a failure. In Python they leave an exception
 * set. */
#define CUCOREI_EXCHANGE_CALL(table, function, arguments)                                          \
    do {                                                                                           \
        if (!(table)->function)                                                                    \
            return CUCOREI_UNSUPPORTED("the exchange table has no %s", #function);                 \
        cucorei_callback cucorei_saved = cucorei_callback_begin();                                 \
        bool cucorei_failed = (table)->function arguments != 0;                                    \
        CUCOREI_TRY(cucorei_callback_result(cucorei_saved,                                         \
                                            cucorei_failed ? CUCORE_ERROR_UNSUPPORTED : CUCORE_OK, \
                                            "the exchange table's " #function));                   \
    } while (0)

/* Gives the stream number of the framework's current stream for a location. */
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

/* The state of a memory resource that allocates from a framework. The framework's allocator deals
 * in tensors and a resource deals in pointers, so this remembers the tensor behind each pointer. */
typedef struct cucorei_exchange_allocator {
    cucorei_DLPackExchangeAPI table;
    cucore_location location;
    /* The live tensors, keyed by their data pointers. The global lock of CUCOREI_RANK_EXCHANGE
     * guards this. */
    cucorei_table tensors;
} cucorei_exchange_allocator;

/* The framework's allocator calls this to say why it failed. `reported` points to a bool, which is
 * set to show that the error has been set. */
static void cucorei_exchange_report_failure(void *reported, const char *kind, const char *message) {
    *(bool *)reported = true;
    (void)CUCOREI_FAIL(CUCORE_ERROR_OUT_OF_MEMORY, "the framework's allocator failed: %s: %s",
                       kind ? kind : "", message ? message : "");
}

/* Checks a tensor that the framework has just allocated, makes its memory safe to use on `stream`,
 * and records it for cucorei_exchange_deallocate. After a failure, the caller must discard the
 * tensor. */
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
    /* The framework reuses memory in the order of its own stream, so earlier work there may still
     * be using this memory. */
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
    int64_t length = (int64_t)CUCOREI_MIN(size, (size_t)INT64_MAX);
    int64_t stride = 1;
    cucorei_DLTensor prototype = {NULL, allocator->location, 1, CUCORE_UINT8, &length, &stride, 0};
    cucore_dlpack tensor = {NULL, NULL};
    bool reported = false;
    int result = allocator->table.managed_tensor_allocator(&prototype, &tensor.versioned, &reported,
                                                           cucorei_exchange_report_failure);
    if (result != 0 || !tensor.versioned) {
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
    (void)size;
    (void)stream;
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
