/* The fields that programs already rely on: their types, and their order, which initialisers
 * without names depend on. New fields go at the end. */
#pragma once
#include <assert.h>

#include "cuda_core.h"
#include "dlpack/dlpack.h"

#ifdef __cplusplus
#include <type_traits>
#define SAME(...) std::is_same<__VA_ARGS__>::value
#else
#define SAME __builtin_types_compatible_p
#endif

#define FIELD(type, field, ...) \
    static_assert(SAME(__typeof__(((cucore_##type *)0)->field), __VA_ARGS__), #type "." #field)
#define FIRST(type, field, ...)      \
    FIELD(type, field, __VA_ARGS__); \
    static_assert(offsetof(cucore_##type, field) == 0, #type "." #field)
#define AFTER(type, previous, field, ...)                                             \
    FIELD(type, field, __VA_ARGS__);                                                  \
    static_assert(offsetof(cucore_##type, previous) < offsetof(cucore_##type, field), \
                  #type "." #field)

FIRST(error, status, cucore_status);
AFTER(error, status, native, int);
AFTER(error, native, function, const char *);
AFTER(error, function, message, const char *);

FIRST(config, user, void *);
AFTER(config, user, log, void (*)(void *, cucore_log_level, const cucore_error *));
AFTER(config, log, allocate, void *(*)(void *, size_t));
AFTER(config, allocate, deallocate, void (*)(void *, void *));
AFTER(config, deallocate, find_driver_symbol, void *(*)(void *, const char *));
AFTER(config, find_driver_symbol, copy_threads, unsigned);
AFTER(config, copy_threads, manual_collect, bool);

FIRST(ownership, kind, cucore_ownership_kind);
AFTER(ownership, kind, as.mr.mr, cucore_mr *);
AFTER(ownership, as.mr.mr, as.mr.stream, cucore_stream *);
AFTER(ownership, kind, as.owner.object, void *);
AFTER(ownership, as.owner.object, as.owner.retain, void (*)(void *));
AFTER(ownership, as.owner.retain, as.owner.release, void (*)(void *));

FIRST(context_options, label, const char *);
AFTER(context_options, label, device, int);

FIRST(stream_options, label, const char *);
AFTER(stream_options, label, priority, int);

FIRST(event_options, label, const char *);
AFTER(event_options, label, timing, bool);
AFTER(event_options, timing, ipc, bool);

FIRST(location, kind, int32_t);
AFTER(location, kind, device, int32_t);

FIRST(mr_custom_options, label, const char *);
AFTER(mr_custom_options, label, location, cucore_location);
AFTER(mr_custom_options, location, stream_ordered, bool);
AFTER(mr_custom_options, stream_ordered, self, void *);
AFTER(mr_custom_options, self, allocate,
      cucore_status (*)(void *, size_t, cucore_stream *, void **));
AFTER(mr_custom_options, allocate, deallocate, void (*)(void *, void *, size_t, cucore_stream *));
AFTER(mr_custom_options, deallocate, destroy, void (*)(void *));

FIRST(buffer_options, label, const char *);
AFTER(buffer_options, label, context, cucore_context *);
AFTER(buffer_options, context, stream, cucore_stream *);
AFTER(buffer_options, stream, location, cucore_location);
AFTER(buffer_options, location, read_only, bool);

FIRST(span, data, void *);
AFTER(span, data, size, size_t);
AFTER(span, size, buffer, cucore_buffer *);

FIRST(dtype, code, uint8_t);
AFTER(dtype, code, bits, uint8_t);
AFTER(dtype, bits, lanes, uint16_t);

FIRST(view, data, void *);
AFTER(view, data, buffer, cucore_buffer *);
AFTER(view, buffer, location, cucore_location);
AFTER(view, location, dtype, cucore_dtype);
AFTER(view, dtype, read_only, bool);
AFTER(view, read_only, padded, bool);
AFTER(view, padded, copied, bool);
AFTER(view, copied, ndim, int);
AFTER(view, ndim, shape, int64_t[64]);
AFTER(view, shape, strides, int64_t[64]);

FIRST(dlpack, versioned, DLManagedTensorVersioned *);
AFTER(dlpack, versioned, legacy, DLManagedTensor *);

FIRST(dlpack_request, legacy, bool);
AFTER(dlpack_request, legacy, max_major, uint32_t);
AFTER(dlpack_request, max_major, max_minor, uint32_t);
AFTER(dlpack_request, max_minor, stream, intptr_t);
AFTER(dlpack_request, stream, copy, cucore_copy_mode);
AFTER(dlpack_request, copy, location, cucore_location);

FIRST(array_interface, version, int);
AFTER(array_interface, version, data, void *);
AFTER(array_interface, data, read_only, bool);
AFTER(array_interface, read_only, typestr, const char *);
AFTER(array_interface, typestr, ndim, int);
AFTER(array_interface, ndim, shape, const int64_t *);
AFTER(array_interface, shape, strides, const int64_t *);
AFTER(array_interface, strides, stream, intptr_t);

FIRST(protocols, cuda_stream, cucore_status (*)(void *, int *, struct CUstream_st **));
AFTER(protocols, cuda_stream, dlpack_device, cucore_status (*)(void *, cucore_location *));
AFTER(protocols, dlpack_device, dlpack,
      cucore_status (*)(void *, const cucore_dlpack_request *, cucore_dlpack *));
AFTER(protocols, dlpack, dlpack_exchange, const DLPackExchangeAPI *);
AFTER(protocols, dlpack_exchange, cuda_array_interface,
      cucore_status (*)(void *, cucore_array_interface *));
AFTER(protocols, cuda_array_interface, array_interface,
      cucore_status (*)(void *, cucore_array_interface *));
AFTER(protocols, array_interface, retain, void (*)(void *));
AFTER(protocols, retain, release, void (*)(void *));

FIRST(import_options, stream, cucore_stream *);
AFTER(import_options, stream, copy, cucore_copy_mode);
AFTER(import_options, copy, legacy, bool);
AFTER(import_options, legacy, unordered, bool);

FIRST(compile_options, label, const char *);
AFTER(compile_options, label, arch, const char *);
AFTER(compile_options, arch, target, cucore_code_kind);
AFTER(compile_options, target, defines, const char *const *);
AFTER(compile_options, defines, include_dirs, const char *const *);
AFTER(compile_options, include_dirs, name_expressions, const char *const *);
AFTER(compile_options, name_expressions, flags, const char *const *);
AFTER(compile_options, flags, cache_dir, const char *);
AFTER(compile_options, cache_dir, log, void (*)(void *, const char *));
AFTER(compile_options, log, user, void *);

FIRST(code_options, label, const char *);

FIRST(launch_config, grid, unsigned[3]);
AFTER(launch_config, grid, block, unsigned[3]);
AFTER(launch_config, block, cluster, unsigned[3]);
AFTER(launch_config, cluster, shared_bytes, size_t);
AFTER(launch_config, shared_bytes, cooperative, bool);
AFTER(launch_config, cooperative, threads, size_t);

FIRST(args, count, size_t);
AFTER(args, count, items, const struct cucore_arg *);

FIRST(capture_options, label, const char *);
