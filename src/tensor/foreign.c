#pragma once
#include "exchange.c"

/* ---- Streams and views from foreign objects ----
 *
 * An import has two steps. The first takes the data by the best protocol that the object offers.
 * The second makes a copy if the options ask for one, or for another location, and the producer has
 * not seen to that. */

/* Calls one of an object's methods, and returns from the caller if that fails. */
#define CUCOREI_ASK_OBJECT(protocols, method, arguments)                                      \
    do {                                                                                      \
        cucorei_callback cucorei_saved = cucorei_callback_begin();                            \
        cucore_status cucorei_answer = (protocols)->method arguments;                         \
        CUCOREI_TRY(                                                                          \
            cucorei_callback_result(cucorei_saved, cucorei_answer, "the object's " #method)); \
    } while (0)

static cucore_status cucorei_check_protocols(const cucore_protocols *protocols) {
    CUCOREI_NEED(protocols);
    return protocols->retain && !protocols->release
               ? CUCOREI_INVALID("the protocols have a retain but no release")
               : CUCORE_OK;
}

/* Returns the ownership record that keeps a foreign object alive, or borrows it if it has no
 * retain. */
static cucore_ownership cucorei_object_owner(void *self, const cucore_protocols *protocols) {
    return protocols->retain ? cucore_owner_ref(self, protocols->retain, protocols->release)
                             : cucore_borrowed();
}

CUDA_CORE_API cucore_status cucore_stream_from_object(cucore_context *context, void *self,
                                                      const cucore_protocols *protocols,
                                                      cucore_stream **stream) {
    cucorei_CUstream handle = NULL;
    int version = -1;
    CUCOREI_ENTER_WITH(stream);
    CUCOREI_TRY(cucorei_check_protocols(protocols));
    if (context) CUCOREI_EXPECT(context, cucorei_context_class);
    if (!protocols->cuda_stream)
        return CUCOREI_UNSUPPORTED("the object does not offer cuda_stream");
    CUCOREI_ASK_OBJECT(protocols, cuda_stream, (self, &version, &handle));
    if (version != 0)
        return CUCOREI_UNSUPPORTED("the object's cuda_stream is of version %d, and only 0 is known",
                                   version);
    if (!cucorei_could_be_stream((intptr_t)handle))
        return CUCOREI_INVALID("the object's cuda_stream gave %lld, which is no handle",
                               (long long)(intptr_t)handle);
    CUCOREI_TRY(cucorei_wrap_stream(context, handle, stream));
    cucorei_adopt(*stream, cucorei_object_owner(self, protocols));
    return CUCORE_OK;
}

/* The arguments of one import. Whichever protocol is used sets view->buffer as soon as anything is
 * held, so that after a failure, releasing that buffer undoes the import. */
typedef struct cucorei_import {
    void *self;
    const cucore_protocols *protocols;
    cucore_import_options options;
    cucore_view *view;
} cucorei_import;

/* Takes over the tensor that the producer has just returned. */
static cucore_status cucorei_import_given(const cucorei_import *import, cucore_dlpack tensor) {
    if (!tensor.versioned && !tensor.legacy)
        return CUCOREI_INVALID("the producer reported success, but gave no tensor");
    return cucorei_import_tensor(tensor, cucorei_buffer_options(NULL), import->view);
}

static cucore_status cucorei_import_by_exchange(const cucorei_import *import,
                                                const cucorei_DLPackExchangeAPI *table) {
    cucore_dlpack tensor = {NULL, NULL};
    CUCOREI_TRY(cucorei_take_from_exchange(import->self, table, &tensor));
    CUCOREI_TRY(cucorei_import_given(import, tensor));
    if (import->options.unordered) return CUCORE_OK;
    return cucorei_follow_framework(table, import->view->location, import->options.stream);
}

/* Chooses the stream number to pass to the producer's dlpack method. If the destination is zero,
 * because the producer did not say where its memory is, it is taken to be a GPU. */
static intptr_t cucorei_stream_to_request(const cucore_import_options *options,
                                          cucore_location destination) {
    if (cucorei_is_host_memory(destination.kind)) return CUCOREI_NO_STREAM;
    if (options->unordered) return CUCOREI_NO_ORDERING;
    if (options->stream) return cucorei_number_of(cucorei_expose_stream(options->stream));
    return CUCOREI_LEGACY_STREAM;
}

/* Marks a view as pinned after the producer's dlpack_device said so, since some producers call
 * pinned memory "CPU" in the tensor itself. A view that may be a copy is left alone, as a copy need
 * not be pinned. */
static void cucorei_restore_pinned(const cucore_import_options *options, cucore_view *view) {
    bool moved = options->location.kind && options->location.kind != CUCORE_MEMORY_PINNED;
    if (view->location.kind != CUCORE_MEMORY_HOST || view->copied || moved) return;
    view->location = cucorei_location(CUCORE_MEMORY_PINNED, 0);
    view->buffer->location = view->location;
    view->buffer->tracked.object.host_only = false; /* its deleter needs the driver */
}

static cucore_status cucorei_import_by_dlpack(const cucorei_import *import) {
    const cucore_import_options *options = &import->options;
    cucore_location source = cucorei_location(0, 0);
    cucore_dlpack tensor = {NULL, NULL};
    cucore_view *view = import->view;
    if (import->protocols->dlpack_device)
        CUCOREI_ASK_OBJECT(import->protocols, dlpack_device, (import->self, &source));
    if (source.kind && !cucorei_kind_name(source.kind)) return cucorei_refuse_device(source.kind);
    cucore_dlpack_request request = {options->legacy, 0, 0, 0, options->copy, options->location};
    request.stream =
        cucorei_stream_to_request(options, options->location.kind ? options->location : source);
    if (!options->legacy) {
        request.max_major = CUCOREI_DLPACK_MAJOR_VERSION;
        request.max_minor = CUCOREI_DLPACK_MINOR_VERSION;
    }
    CUCOREI_ASK_OBJECT(import->protocols, dlpack, (import->self, &request, &tensor));
    CUCOREI_TRY(cucorei_import_given(import, tensor));
    /* A legacy tensor has no flag to say that it is a copy, and some producers do not set the
     * flag. */
    if (options->copy == CUCORE_COPY_ALWAYS) view->copied = true;
    if (source.kind == CUCORE_MEMORY_PINNED) cucorei_restore_pinned(options, view);
    if (request.stream != CUCOREI_NO_STREAM || options->unordered ||
        cucorei_is_host_memory(view->location.kind))
        return CUCORE_OK;
    /* The data was expected on the host, so the request had no stream, but it is on the GPU. There,
     * a producer that is given no stream makes the data ready on the legacy default stream. */
    return cucorei_follow_producer(options->stream, view->location, CUCOREI_LEGACY_STREAM);
}

/* Gives a view that came from an array interface a buffer, which keeps the foreign object alive. */
static cucore_status cucorei_import_wrap_array(const cucorei_import *import) {
    cucorei_extent extent;
    CUCOREI_TRY(cucorei_check_view(import->view, "the array", &extent));
    return cucorei_wrap_view(import->view, &extent,
                             cucorei_object_owner(import->self, import->protocols),
                             cucorei_buffer_options(NULL));
}

static cucore_status cucorei_import_by_cuda_array(const cucorei_import *import) {
    const cucore_import_options *options = &import->options;
    cucore_array_interface array;
    memset(&array, 0, sizeof array);
    CUCOREI_ASK_OBJECT(import->protocols, cuda_array_interface, (import->self, &array));
    CUCOREI_TRY(cucorei_read_cuda_array(&array, options->stream, import->view));
    if (!options->unordered)
        CUCOREI_TRY(cucorei_follow_producer(options->stream, import->view->location, array.stream));
    return cucorei_import_wrap_array(import);
}

static cucore_status cucorei_import_by_array(const cucorei_import *import) {
    cucore_array_interface array;
    memset(&array, 0, sizeof array);
    CUCOREI_ASK_OBJECT(import->protocols, array_interface, (import->self, &array));
    CUCOREI_TRY(cucorei_read_array(&array, import->view));
    return cucorei_import_wrap_array(import);
}

/* Imports by the first protocol that the object offers. The exchange table takes no request, so it
 * is passed over if the options need one. */
static cucore_status cucorei_import_as_offered(const cucorei_import *import) {
    const cucore_protocols *protocols = import->protocols;
    bool needs_request = import->options.legacy || import->options.copy == CUCORE_COPY_ALWAYS;
    cucorei_DLPackExchangeAPI table;
    if (!needs_request && cucorei_find_exchange(protocols->dlpack_exchange, &table))
        return cucorei_import_by_exchange(import, &table);
    if (protocols->dlpack) return cucorei_import_by_dlpack(import);
    if (protocols->cuda_array_interface) return cucorei_import_by_cuda_array(import);
    if (protocols->array_interface) return cucorei_import_by_array(import);
    return CUCOREI_UNSUPPORTED("the object offers neither DLPack nor an array interface%s",
                               protocols->dlpack_exchange
                                   ? ", and its exchange table is of another major version "
                                     "or cannot serve these options"
                                   : "");
}

/* Replaces an imported view by a copy at `location`, and releases the original's buffer. A failure
 * leaves the view as it was. */
static cucore_status cucorei_replace_with_copy(cucore_view *view, cucore_location location,
                                               cucore_stream *given) {
    cucore_stream *stream = NULL;
    cucore_view copy;
    CUCOREI_TRY(cucorei_hold_copying_stream(given, view->location, location, &stream));
    cucore_status status = cucorei_copy_to(view, location, stream, &copy);
    cucorei_drop(stream);
    CUCOREI_TRY(status);
    cucorei_unreference(&view->buffer->tracked.object);
    *view = copy;
    return CUCORE_OK;
}

/* Makes the copy that the options call for, if the producer could not be asked for it or did not
 * make it. Fails if the options forbid a copy that was made or is needed. */
static cucore_status cucorei_meet_options(const cucore_import_options *options, cucore_view *view) {
    cucore_location location = options->location.kind ? options->location : view->location;
    bool misplaced = !cucorei_serves_as(view->location, location);
    if (options->copy == CUCORE_COPY_NEVER && view->copied)
        return CUCOREI_UNSUPPORTED("the producer made a copy, and the options forbid one");
    if (options->copy == CUCORE_COPY_NEVER && misplaced)
        return CUCOREI_UNSUPPORTED(
            "the data is not at the location asked for, and the options forbid a copy");
    if (!misplaced && (view->copied || options->copy != CUCORE_COPY_ALWAYS)) return CUCORE_OK;
    return cucorei_replace_with_copy(view, location, options->stream);
}

CUDA_CORE_API cucore_status cucore_view_from_object(void *self, const cucore_protocols *protocols,
                                                    const cucore_import_options *options,
                                                    cucore_view *view, cucore_buffer **buffer) {
    cucorei_import import = {
        self, protocols, {NULL, CUCORE_COPY_IF_NEEDED, false, false, {0, 0}}, view};
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_clear_outputs(view, buffer));
    CUCOREI_TRY(cucorei_check_protocols(protocols));
    if (options) import.options = *options;
    CUCOREI_TRY(cucorei_check_copy_mode(import.options.copy));
    CUCOREI_TRY(cucorei_check_destination(import.options.location));
    if (import.options.stream) CUCOREI_TRY(cucorei_check_stream(import.options.stream));
    cucore_status status = cucorei_import_as_offered(&import);
    if (status == CUCORE_OK) status = cucorei_meet_options(&import.options, view);
    if (status == CUCORE_OK)
        *buffer = view->buffer;
    else if (view->buffer)
        cucorei_unreference(&view->buffer->tracked.object);
    return cucorei_zero_on_failure(view, status);
}
