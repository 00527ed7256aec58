#include "internal.h"

/* ---- Streams and views from foreign objects ----
 *
 * An import has two steps. The first takes the data by the best protocol that the object offers.
 * The second makes a copy if the options ask for one, or for another location, and the producer has
 * not seen to that. */

/* Calls one of an object's methods, and returns from the caller if that fails. */
#define CUCOREI_FOREIGN_CALL(protocols, method, arguments)                                    \
    do {                                                                                      \
        cucorei_callback cucorei_saved = cucorei_callback_begin();                            \
        cucore_status cucorei_answer = (protocols)->method arguments;                         \
        CUCOREI_TRY(                                                                          \
            cucorei_callback_result(cucorei_saved, cucorei_answer, "the object's " #method)); \
    } while (0)

static cucore_status cucorei_protocols_check(const cucore_protocols *protocols) {
    CUCOREI_NEED(protocols);
    return protocols->retain && !protocols->release
               ? CUCOREI_INVALID("the protocols have a retain but no release")
               : CUCORE_OK;
}

/* Returns the ownership record that keeps a foreign object alive, or borrows it if it has no
 * retain. */
static cucore_ownership cucorei_foreign_ownership(void *self, const cucore_protocols *protocols) {
    return protocols->retain ? cucore_owner_ref(self, protocols->retain, protocols->release)
                             : cucore_borrowed();
}

CUDA_CORE_API cucore_status cucore_stream_from_object(cucore_context *context, void *self,
                                                      const cucore_protocols *protocols,
                                                      cucore_stream **stream) {
    cucorei_CUstream handle = NULL;
    int version = -1;
    CUCOREI_ENTER_WITH(stream);
    CUCOREI_TRY(cucorei_protocols_check(protocols));
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    if (!protocols->cuda_stream)
        return CUCOREI_UNSUPPORTED("the object does not offer cuda_stream");
    CUCOREI_FOREIGN_CALL(protocols, cuda_stream, (self, &version, &handle));
    if (version != 0)
        return CUCOREI_UNSUPPORTED("the object's cuda_stream is of version %d, and only 0 is known",
                                   version);
    if (!cucorei_stream_number_is_plausible((intptr_t)handle))
        return CUCOREI_INVALID("the object's cuda_stream gave %lld, which is no handle",
                               (long long)(intptr_t)handle);
    CUCOREI_TRY(cucorei_stream_wrap(context, handle, stream));
    cucorei_object_adopt(*stream, cucorei_foreign_ownership(self, protocols));
    return CUCORE_OK;
}

/* The arguments of one import. Whichever protocol is used sets view->buffer as soon as anything is
 * held, so that after a failure, releasing that buffer undoes the import. */
typedef struct cucorei_foreign_import {
    void *self;
    const cucore_protocols *protocols;
    cucore_import_options options;
    cucore_view *view;
} cucorei_foreign_import;

/* Takes over the tensor that the producer has just returned. */
static cucore_status cucorei_foreign_take_tensor(const cucorei_foreign_import *import,
                                                 cucore_dlpack tensor) {
    if (!tensor.versioned && !tensor.legacy)
        return CUCOREI_INVALID("the producer reported success, but gave no tensor");
    return cucorei_dlpack_import(tensor, cucorei_buffer_options(NULL), import->view);
}

static cucore_status cucorei_foreign_import_exchange(const cucorei_foreign_import *import,
                                                     const cucorei_DLPackExchangeAPI *table) {
    cucore_dlpack tensor = {NULL, NULL};
    CUCOREI_TRY(cucorei_exchange_take_tensor(import->self, table, &tensor));
    CUCOREI_TRY(cucorei_foreign_take_tensor(import, tensor));
    if (import->options.unordered) return CUCORE_OK;
    return cucorei_exchange_wait_for_stream(table, import->view->location, import->options.stream);
}

/* Chooses the stream number to pass to the producer's dlpack method. If the destination is zero,
 * because the producer did not say where its memory is, it may not know of streams at all. It then
 * gets one only if the caller has named one. */
static intptr_t cucorei_foreign_choose_stream(const cucore_import_options *options,
                                              cucore_location destination) {
    if (cucorei_memory_kind_is_host(destination.kind)) return CUCOREI_STREAM_NUMBER_NONE;
    if (!destination.kind && !options->stream) return CUCOREI_STREAM_NUMBER_NONE;
    if (options->unordered) return CUCOREI_STREAM_NUMBER_UNORDERED;
    if (options->stream) return cucorei_stream_number_of(cucorei_stream_expose(options->stream));
    return CUCOREI_STREAM_NUMBER_LEGACY;
}

/* Marks a view as pinned after the producer's dlpack_device said so, since some producers call
 * pinned memory "CPU" in the tensor itself. A view that may be a copy is left alone, as a copy need
 * not be pinned. */
static void cucorei_foreign_restore_pinned(cucore_location asked_for, cucore_view *view) {
    bool moved = asked_for.kind && asked_for.kind != CUCORE_MEMORY_PINNED;
    if (view->location.kind != CUCORE_MEMORY_HOST || view->copied || moved) return;
    view->location = cucorei_location(CUCORE_MEMORY_PINNED, 0);
    cucorei_global_lock_acquire(CUCOREI_RANK_PUBLISH);
    view->buffer->location = view->location;
    cucorei_global_lock_release(CUCOREI_RANK_PUBLISH);
    view->buffer->tracked.object.host_only = false; /* its deleter needs the driver */
}

/* A producer on the host need not know of any other place, and few can move data to pinned memory.
 * So the library makes such moves itself. */
static bool cucorei_move_is_ours(cucore_location source, cucore_location wanted) {
    if (!source.kind || wanted.kind == CUCORE_MEMORY_HOST) return false;
    return cucorei_memory_kind_is_host(source.kind) || wanted.kind == CUCORE_MEMORY_PINNED;
}

/* PyTorch orders the consumer's stream first, and only then queues the copy that it was asked for.
 * That goes to its current stream, which its exchange table tells. */
static cucore_status cucorei_foreign_wait_for_copy(const cucorei_foreign_import *import) {
    cucorei_DLPackExchangeAPI table;
    if (!cucorei_exchange_find_table(import->protocols->dlpack_exchange, &table) ||
        !table.current_work_stream)
        return CUCORE_OK;
    return cucorei_exchange_wait_for_stream(&table, import->view->location, import->options.stream);
}

static cucore_status cucorei_foreign_import_dlpack(const cucorei_foreign_import *import) {
    const cucore_import_options *options = &import->options;
    cucore_location source = cucorei_location(0, 0);
    cucore_dlpack tensor = {NULL, NULL};
    cucore_view *view = import->view;
    if (import->protocols->dlpack_device)
        CUCOREI_FOREIGN_CALL(import->protocols, dlpack_device, (import->self, &source));
    if (source.kind && !cucorei_memory_kind_name(source.kind))
        return cucorei_location_refuse_kind(source.kind);
    cucore_dlpack_request request = {options->legacy, 0, 0, 0, options->copy, options->location};
    if (cucorei_move_is_ours(source, options->location)) request.location = cucorei_location(0, 0);
    request.stream =
        cucorei_foreign_choose_stream(options, request.location.kind ? request.location : source);
    if (!options->legacy) {
        request.max_major = CUCOREI_DLPACK_MAJOR_VERSION;
        request.max_minor = CUCOREI_DLPACK_MINOR_VERSION;
    }
    CUCOREI_FOREIGN_CALL(import->protocols, dlpack, (import->self, &request, &tensor));
    CUCOREI_TRY(cucorei_foreign_take_tensor(import, tensor));
    /* A legacy tensor has no flag to say that it is a copy, and some producers do not set the
     * flag. */
    if (request.copy == CUCORE_COPY_ALWAYS) view->copied = true;
    if (source.kind == CUCORE_MEMORY_PINNED) cucorei_foreign_restore_pinned(request.location, view);
    if (options->unordered || cucorei_memory_kind_is_host(view->location.kind)) return CUCORE_OK;
    if (view->copied || request.location.kind) CUCOREI_TRY(cucorei_foreign_wait_for_copy(import));
    /* A producer that is given no stream makes the data ready on its legacy default stream. And the
     * number of one of our default streams may be that of another to the producer. */
    intptr_t ready_on = cucorei_stream_number_of((cucorei_CUstream)request.stream);
    if (!cucorei_stream_handle_is_default((cucorei_CUstream)ready_on)) return CUCORE_OK;
    return cucorei_stream_wait_for_producer(options->stream, view->location, ready_on);
}

/* Gives a view that came from an array interface a buffer, which keeps the foreign object alive. */
static cucore_status cucorei_foreign_wrap_array(const cucorei_foreign_import *import) {
    cucorei_view_bounds extent;
    CUCOREI_TRY(cucorei_view_check(import->view, "the array", &extent));
    return cucorei_view_wrap_memory(import->view, &extent,
                                    cucorei_foreign_ownership(import->self, import->protocols),
                                    cucorei_buffer_options(NULL));
}

static cucore_status cucorei_foreign_import_cuda_array(const cucorei_foreign_import *import) {
    const cucore_import_options *options = &import->options;
    cucore_array_interface array;
    memset(&array, 0, sizeof array);
    CUCOREI_FOREIGN_CALL(import->protocols, cuda_array_interface, (import->self, &array));
    CUCOREI_TRY(cucorei_array_interface_read_cuda(&array, options->stream, import->view));
    if (!options->unordered)
        CUCOREI_TRY(cucorei_stream_wait_for_producer(options->stream, import->view->location,
                                                     array.stream));
    return cucorei_foreign_wrap_array(import);
}

static cucore_status cucorei_foreign_import_array(const cucorei_foreign_import *import) {
    cucore_array_interface array;
    memset(&array, 0, sizeof array);
    CUCOREI_FOREIGN_CALL(import->protocols, array_interface, (import->self, &array));
    CUCOREI_TRY(cucorei_array_interface_read(&array, import->view));
    return cucorei_foreign_wrap_array(import);
}

/* Imports by the first protocol that the object offers. The exchange table takes no request, so it
 * is passed over if the options need one. */
static cucore_status cucorei_foreign_import_any(const cucorei_foreign_import *import) {
    const cucore_protocols *protocols = import->protocols;
    bool needs_request = import->options.legacy || import->options.copy == CUCORE_COPY_ALWAYS;
    cucorei_DLPackExchangeAPI table;
    if (!needs_request && cucorei_exchange_find_table(protocols->dlpack_exchange, &table))
        return cucorei_foreign_import_exchange(import, &table);
    if (protocols->dlpack) return cucorei_foreign_import_dlpack(import);
    if (protocols->cuda_array_interface) return cucorei_foreign_import_cuda_array(import);
    if (protocols->array_interface) return cucorei_foreign_import_array(import);
    return CUCOREI_UNSUPPORTED("the object offers neither DLPack nor an array interface%s",
                               protocols->dlpack_exchange
                                   ? ", and its exchange table is of another major version "
                                     "or cannot serve these options"
                                   : "");
}

/* Replaces an imported view by a copy at `location`, and releases the original's buffer. A failure
 * leaves the view as it was. */
static cucore_status cucorei_view_replace_with_clone(cucore_view *view, cucore_location location,
                                                     cucore_stream *given) {
    cucore_stream *stream = NULL;
    cucore_view copy;
    CUCOREI_TRY(cucorei_view_hold_clone_stream(given, view->location, location, &stream));
    cucore_status status = cucorei_view_clone_at(view, location, stream, &copy);
    cucorei_object_drop(stream);
    CUCOREI_TRY(status);
    cucorei_object_release(&view->buffer->tracked.object);
    *view = copy;
    return CUCORE_OK;
}

/* Makes the copy that the options call for, if the producer could not be asked for it or did not
 * make it. Fails if the options forbid a copy that was made or is needed. */
static cucore_status cucorei_foreign_apply_options(const cucore_import_options *options,
                                                   cucore_view *view) {
    cucore_location location = options->location.kind ? options->location : view->location;
    bool misplaced = !cucorei_location_serves_as(view->location, location);
    if (options->copy == CUCORE_COPY_NEVER && view->copied)
        return CUCOREI_UNSUPPORTED("the producer made a copy, and the options forbid one");
    if (options->copy == CUCORE_COPY_NEVER && misplaced)
        return CUCOREI_UNSUPPORTED(
            "the data is not at the location asked for, and the options forbid a copy");
    if (!misplaced && (view->copied || options->copy != CUCORE_COPY_ALWAYS)) return CUCORE_OK;
    return cucorei_view_replace_with_clone(view, location, options->stream);
}

CUDA_CORE_API cucore_status cucore_view_from_object(void *self, const cucore_protocols *protocols,
                                                    const cucore_import_options *options,
                                                    cucore_view *view, cucore_buffer **buffer) {
    cucorei_foreign_import import = {
        self, protocols, {NULL, CUCORE_COPY_IF_NEEDED, false, false, {0, 0}}, view};
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_view_clear_outputs(view, buffer));
    CUCOREI_TRY(cucorei_protocols_check(protocols));
    if (options) import.options = *options;
    CUCOREI_TRY(cucorei_copy_mode_check(import.options.copy));
    CUCOREI_TRY(cucorei_location_check_requested(import.options.location));
    if (import.options.stream) CUCOREI_TRY(cucorei_stream_check(import.options.stream));
    cucore_status status = cucorei_foreign_import_any(&import);
    if (status == CUCORE_OK) status = cucorei_foreign_apply_options(&import.options, view);
    if (status == CUCORE_OK)
        *buffer = view->buffer;
    else if (view->buffer)
        cucorei_object_release(&view->buffer->tracked.object);
    return cucorei_view_zero_on_failure(view, status);
}
