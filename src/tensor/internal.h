#pragma once
#include "dtype.h"
#include "view.h"
#include "dlpack.h"
#include "foreign.h"
#include "tensor_map.h"
#include "measure.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"
#include "../memory/internal.h"
#include "../code/internal.h"
#include "kernel_abi.h"
#include "element.h"
#include "kernel_ptx.h"
#include "mirrors.h"

/* The tensor layer: views, strided copies, tensor maps, and exchange with frameworks.
 *
 * A view is a plain value that holds nothing, so each public function checks the one that it is
 * given. Its buffer is what keeps the memory alive. DLPack's structs are moved to and from the
 * private mirrors by memcpy, never by a cast. A framework's code is the user's code, and is called
 * as a callback. */

/* ---- Element types: names, and NumPy's type strings (dtype.c) ---- */

/* Reads a NumPy type string such as "<f4", which is a byte order, a letter and a size in bytes.
 * Big-endian types are refused, since CUDA's hosts are little-endian. */
CUCOREI_SHARED cucore_status cucorei_dtype_parse_typestr(const char *typestr, cucore_dtype *dtype);

/* Writes the NumPy type string of a known dtype, or fails if NumPy has no such type. */
CUCOREI_SHARED cucore_status cucorei_dtype_format_typestr(cucore_dtype dtype, char *typestr,
                                                          size_t capacity);

/* ---- Views: making and measuring (view.c) ---- */

/* Appends numbers to a message, separated by commas, as far as there is room. */
CUCOREI_SHARED void cucorei_dims_append(char *text, size_t capacity, const int64_t *values,
                                        int count);

/* Room to print a shape or its strides. It fits CUCORE_MAX_DIMS numbers of a usual size. */
typedef struct cucorei_dims_text {
    char text[448];
} cucorei_dims_text;

/* Prints numbers into *list, separated by commas, and returns the text for use in a message. */
CUCOREI_SHARED const char *cucorei_dims_format(cucorei_dims_text *list, const int64_t *values,
                                               int count);

/* Sets and returns the error for a DLPack device type that is not one of the four kinds of
 * memory. */
CUCOREI_SHARED cucore_status cucorei_location_refuse_kind(int32_t type);

/* Returns the status for the result of checking a view. If that is a flaw, this also sets an error
 * message that calls the view `name`. */
CUCOREI_SHARED cucore_status cucorei_flaw_report(cucorei_flaw flaw, const cucore_view *view,
                                                 const char *name);

/* Returns the bytes from the lowest to the highest that a valid view reaches, gaps included. */
static inline cucore_span cucorei_view_span(const cucore_view *view,
                                            const cucorei_view_bounds *extent) {
    return cucorei_span(cucorei_pointer_offset(view->data, extent->low),
                        (size_t)(extent->high - extent->low), view->buffer);
}

/* Checks a view that may be NULL, and measures it into *extent. If the view has a buffer, that must
 * be alive and contain all of it. Messages call the view `name`. */
CUCOREI_SHARED cucore_status cucorei_view_check(const cucore_view *view, const char *name,
                                                cucorei_view_bounds *extent);

/* Returns whether the view, or the buffer behind it, forbids writing. */
static inline bool cucorei_view_is_read_only(const cucore_view *view) {
    return view->read_only || (view->buffer && view->buffer->read_only);
}

/* Zeroes an output view if status is a failure, and returns status. A function that has already
 * written to its output ends with this. */
static inline cucore_status cucorei_view_zero_on_failure(cucore_view *view, cucore_status status) {
    if (status != CUCORE_OK) memset(view, 0, sizeof *view);
    return status;
}

/* Starts a view that has a checked dtype and shape but no memory yet, and sets extent->count. If
 * strides is NULL, the layout is row-major. shape and strides may point into *view. */
CUCOREI_SHARED cucore_status cucorei_view_init(cucore_dtype dtype, int ndim, const int64_t *shape,
                                               const int64_t *strides, cucore_view *view,
                                               cucorei_view_bounds *extent);

/* Points a view from cucorei_view_init at borrowed memory, and checks the result. If location is
 * zero, the driver is asked where the memory is. */
CUCOREI_SHARED cucore_status cucorei_view_set_pointer(cucore_view *view, void *data,
                                                      cucore_location location);

/* Allocates the memory for a dense view of `count` elements, with mr and stream as for
 * cucore_buffer_create. The caller must release view->buffer. */
CUCOREI_SHARED cucore_status cucorei_view_allocate(cucore_view *view, int64_t count, cucore_mr *mr,
                                                   cucore_stream *stream);

/* Allocates device memory for a dense view of `count` elements that the library needs for itself,
 * such as scratch space or an implicit copy. The caller must release view->buffer.
 *
 * The program knows nothing of this buffer, and may destroy a borrowed stream's handle while the
 * buffer is alive. So the library's own stream is the buffer's home in place of a borrowed one. */
CUCOREI_SHARED cucore_status cucorei_view_allocate_internal(cucore_view *view, int64_t count,
                                                            cucore_stream *stream);

/* ---- Reducing a copy between two layouts to as few axes as possible (plan.c) ---- */

/* A plan for a copy, with the two addresses that its offsets are counted from. */
typedef struct cucorei_route {
    char *target;
    const char *source;
    cucorei_plan plan;
} cucorei_route;

/* Returns the absolute value of a stride. */
static inline long long cucorei_stride_abs(long long value) {
    return value < 0 ? -value : value;
}

/* Returns whether the plan has an innermost axis with these strides in the target and the
 * source. */
CUCOREI_SHARED bool cucorei_plan_starts_with_run(const cucorei_plan *plan, long long target,
                                                 long long source);

/* Plans a copy or a conversion element by element, with strides in bits. An axis along which the
 * target runs backwards is walked from its other end, provided that both its strides are whole
 * bytes. */
CUCOREI_SHARED void cucorei_route_init_in_bits(const cucore_view *target, const cucore_view *source,
                                               cucorei_route *route);

/* Plans a copy between two views, which must be valid, not empty, and of one dtype and shape. The
 * plan is in bytes if it can be, and axes[0] is then a run of adjacent bytes. Otherwise it is in
 * bits, and its word is 0. */
CUCOREI_SHARED void cucorei_route_init(const cucore_view *target, const cucore_view *source,
                                       cucorei_route *route);

/* Returns whether a plan from cucorei_route_init is a single run of bytes, as memcpy would copy. */
CUCOREI_SHARED bool cucorei_plan_is_one_run(const cucorei_plan *plan);

/* Converts a plan in bytes to the widest words that all its addresses are aligned to, for a kernel
 * to copy. The strides stay in bytes. */
CUCOREI_SHARED void cucorei_route_widen_words(cucorei_route *route);

/* Returns the axis, from `first` on, along which the source has its smallest stride. A later axis
 * with a stride of 0 is never chosen. */
CUCOREI_SHARED int cucorei_plan_fastest_source_axis(const cucorei_plan *plan, int first);

/* Removes an axis from the plan and returns it. If there is no such axis, returns one of extent
 * 1. */
CUCOREI_SHARED cucorei_axis cucorei_plan_remove_axis(cucorei_plan *plan, int index);

/* ---- Strided copies on the host (host_copy.c) ---- */

/* Carries out a copy at once, on this thread. Target and source must not overlap. This changes the
 * plan, which cannot be used again. */
CUCOREI_SHARED void cucorei_route_copy_on_host(cucorei_route *route);

/* Does the same for a conversion, whose plan is in bits, between two element types. */
CUCOREI_SHARED void cucorei_route_convert_on_host(cucorei_route *route, int from, int to);

/* Copies one row of runs, each of `run` bytes. */
CUCOREI_SHARED void cucorei_host_copy_row(char *target, const char *source, cucorei_axis across,
                                          size_t run);

/* ---- Loading the kernels that the header carries (carried.c) ---- */

/* The converting kernels come last: one for each type of target, for each type of source. */
typedef enum cucorei_carried_kernel {
    CUCOREI_COPY_WORDS,
    CUCOREI_COPY_ANYTHING,
    CUCOREI_COPY_BATCH,
    CUCOREI_COPY_TILES,
    CUCOREI_CONVERT_TILES
} cucorei_carried_kernel;

typedef struct cucorei_carried_grid {
    unsigned blocks, threads, shared_bytes;
} cucorei_carried_grid;

CUCOREI_SHARED bool cucorei_carried_is_loaded(const cucorei_context_state *state, int which);

/* Launches one of them, and loads it first if this is its first use in the stream's context. */
CUCOREI_SHARED cucore_status cucorei_carried_launch(cucore_stream *stream, int which,
                                                    cucorei_carried_grid grid, cucore_args args);

/* ---- Strided copies, conversions and fills on the GPU (device_copy.c) ---- */

/* What the kernels for words and for tiles are to do. */
typedef struct cucorei_job {
    cucore_stream *stream;
    cucore_buffer *target_buffer, *source_buffer; /* Either may be NULL. */
    char *target;
    const char *source; /* It is NULL for a fill, whose source has strides of 0. */
    cucorei_fill_value value;
    int target_type, source_type; /* These differ only for a conversion. */
    int target_size, source_size; /* Each side's addresses are all multiples of its size. */
    long long count;
    int axis_count;
    /* The strides are in bytes. The target's are positive, and rise from axis to axis. */
    cucorei_axis axes[CUCOREI_KERNEL_AXES];
    int by_source[CUCOREI_KERNEL_AXES]; /* The axes, with the source's smallest stride first. */
} cucorei_job;

/* Prepares dividing by a number from 1 to 2^31. For 0, every quotient is 0. */
CUCOREI_SHARED cucorei_divisor cucorei_divisor_of(long long value);

/* Launches a carried kernel that takes the job's target, an address in its source, and a plan. */
CUCOREI_SHARED cucore_status cucorei_job_launch(const cucorei_job *job, int which,
                                                cucorei_carried_grid grid, const char *source,
                                                cucore_arg plan);

/* Queues a kernel that carries out a copy. The GPU must be able to reach both operands, and they
 * must not overlap. `target` and `source` are the buffers that the work uses, and either may be
 * NULL. This changes the plan, which cannot be used again. */
CUCOREI_SHARED cucore_status cucorei_route_copy_on_device(cucore_stream *stream,
                                                          cucorei_route *route,
                                                          cucore_buffer *target,
                                                          cucore_buffer *source);

/* Does the same for a conversion. Its plan is in bits and has at most CUCOREI_KERNEL_AXES axes, and
 * the elements of both views are aligned. */
CUCOREI_SHARED cucore_status cucorei_route_convert_on_device(cucore_stream *stream,
                                                             const cucorei_route *route,
                                                             const cucore_view *target,
                                                             const cucore_view *source);

/* Does the same for a fill with an aligned element of 1 to 16 bytes. The route leads from the
 * target to itself, and has at most that many axes. */
CUCOREI_SHARED cucore_status cucorei_route_fill_on_device(cucore_stream *stream,
                                                          cucorei_route *route,
                                                          cucore_buffer *target,
                                                          const void *pattern, size_t size);

/* ---- Choosing the box of a tile, and launching tiles (tiling.c, tile_plan.c) ---- */

static inline long long cucorei_divide_up(long long count, long long unit) {
    return (count + unit - 1) / unit;
}

/* A box, and all that follows from it. tile_kernels.cu explains the words, and kernel_abi.h the
 * fields that a plan has too. Sizes are in bytes. */
typedef struct cucorei_tiling {
    long long threads;
    long long box[CUCOREI_KERNEL_AXES];
    long long volume, tiles; /* The elements in a tile, and the tiles in the job. */

    int axes_in_run; /* These come first in the job's by_source. */
    long long run, runs, per_run;
    long long below; /* A run starts this far below its first element. */
    long long image_strides[CUCOREI_KERNEL_AXES]; /* They are for the source's type. */
    long long source_image, image;                /* Its size before and after a conversion. */

    int axes_in_row; /* A row has these whole. If a stretch is cut, that is along the next. */
    long long piece; /* It counts steps along that axis. */
    long long pieces, joined, columns, length, rows, lanes, singles;
    long long stretch_bytes;
    bool splits_sectors; /* A stretch may share the sectors at its ends with other tiles. */
    long long window, column_table, shared_bytes;
} cucorei_tiling;

/* Chooses a job's box. The result is false if the job would need more tiles than a grid has. */
CUCOREI_SHARED bool cucorei_tiling_choose(const cucorei_job *job, cucorei_tiling *best);

/* Runs a job in tiles, and says whether it could. */
CUCOREI_SHARED cucore_status cucorei_job_try_tiles(const cucorei_job *job, bool *is_done);

/* ---- Copies between views: choosing the way (view_copy.c) ---- */

/* The target or source of a copy between views. The view is valid and not empty. */
typedef struct cucorei_view_operand {
    const cucore_view *view;
    cucorei_operand memory; /* all the bytes that the view reaches, and where they are */
} cucorei_view_operand;

/* Makes an operand of a valid view that is not empty. The operand points to the view. */
CUCOREI_SHARED cucore_status cucorei_view_operand_init(const cucore_view *view,
                                                       cucorei_view_operand *operand);

/* Makes the operands of a copy, and refuses those that need a stream if that is NULL. */
CUCOREI_SHARED cucore_status cucorei_view_operands_init(const cucore_stream *stream,
                                                        const cucore_view *target,
                                                        const cucore_view *source,
                                                        cucorei_view_operand *to,
                                                        cucorei_view_operand *from);

/* Returns whether a copy between these is the CPU's job. */
CUCOREI_SHARED bool cucorei_view_copy_is_on_host(const cucore_stream *stream,
                                                 const cucorei_view_operand *target,
                                                 const cucorei_view_operand *source);

/* Makes a dense layout whose axes lie in memory in the same order as the view's. Packed elements
 * are padded, so that the layout has only whole bytes. The caller must give it memory. */
CUCOREI_SHARED void cucorei_view_dense_like(const cucore_view *view, cucore_view *dense);

/* Returns whether a view has that layout itself. *spare is overwritten: it only saves putting
 * another route on the stack. */
CUCOREI_SHARED bool cucorei_view_is_one_run(const cucore_view *view, cucorei_route *spare);

/* A dense scratch array, with the order of axes of `model`. */
typedef struct cucorei_detour {
    const cucore_view *model;
    cucore_dtype dtype;
    bool is_on_host; /* It is in ordinary host memory, and not on the device. */
} cucorei_detour;

/* Copies or converts the source to such an array, and that to the target. */
CUCOREI_SHARED cucore_status cucorei_view_take_detour(cucore_stream *stream,
                                                      const cucore_view *target,
                                                      const cucore_view *source,
                                                      cucorei_detour detour);

/* Refuses a capture, for a copy of ordinary memory, before anything is allocated or queued. */
CUCOREI_SHARED cucore_status cucorei_view_refuse_capture(cucore_stream *stream);

/* Returns whether the view is in the memory of another device than the stream's. */
CUCOREI_SHARED bool cucorei_view_is_on_other_device(const cucore_view *view,
                                                    const cucore_stream *stream);

/* Refuses such views, since a kernel that reached for one would fault. */
CUCOREI_SHARED cucore_status cucorei_view_need_own_device(const cucore_stream *stream,
                                                          const cucore_view *target,
                                                          const cucore_view *source);

/* Gives the device whose kernels surely reach a view of device memory. That is the memory's own,
 * but for an import, which is mapped only for the context that imported it. */
CUCOREI_SHARED int cucorei_view_get_kernel_device(const cucore_view *view);

/* Does a strided copy of which at least one view is on another device than the stream. `spare` is
 * overwritten. This is in peer_copy.c. */
CUCOREI_SHARED cucore_status cucorei_view_copy_between_devices(cucore_stream *stream,
                                                               const cucore_view *target,
                                                               const cucore_view *source,
                                                               cucorei_route *spare);

/* Gives the end of a message that refuses a dtype because its elements are not single numbers. */
static inline const char *cucorei_dtype_advice(cucore_dtype dtype) {
    bool is_complex = dtype.code == CUCORE_DTYPE_COMPLEX || dtype.code == CUCORE_DTYPE_BCOMPLEX;
    if (!is_complex && dtype.lanes < 2) return "";
    return "; to reach an element's lanes or complex parts, add a last axis with "
           "cucore_view_unsqueeze, and call cucore_view_reinterpret";
}

/* Checks that two valid views have one shape. Messages call them by these names. */
CUCOREI_SHARED cucore_status cucorei_view_check_same_shape(const cucore_view *a, const char *a_name,
                                                           const cucore_view *b,
                                                           const char *b_name);

/* Checks that the target is not read-only, and has the source's shape. */
CUCOREI_SHARED cucore_status cucorei_view_check_pair(const cucore_view *target,
                                                     const cucore_view *source);

/* Copies between two views, which must be valid, not empty, and of one dtype and shape. They may
 * overlap. stream has been checked, and may be NULL if both views are in host memory. */
CUCOREI_SHARED cucore_status cucorei_view_copy(cucore_stream *stream, const cucore_view *target,
                                               const cucore_view *source);

/* Checks that a valid view can be written: it is not read-only, and repeats no element by a stride
 * of 0. */
CUCOREI_SHARED cucore_status cucorei_view_check_target(const cucore_view *target);

/* ---- Strided copies between the host and the GPU (bus_copy.c) ---- */

/* Queues the driver's 3-D copy, and records that it uses both operands, which may be given in
 * either order. If one of them is ordinary host memory, this waits for the copy. */
CUCOREI_SHARED cucore_status cucorei_copy_queue_3d(cucore_stream *stream,
                                                   const cucorei_operand *target,
                                                   const cucorei_operand *source,
                                                   const cucorei_CUDA_MEMCPY3D *copy);

/* Returns whether the driver's pitched copy can do the plan, and its rows are long enough. */
CUCOREI_SHARED bool cucorei_plan_suits_pitched_copy(const cucorei_plan *plan);

/* Does such a copy. */
CUCOREI_SHARED cucore_status cucorei_view_copy_pitched(cucore_stream *stream,
                                                       const cucorei_view_operand *target,
                                                       const cucorei_view_operand *source,
                                                       const cucorei_route *route);

/* Does a strided copy between ordinary host memory and the GPU. This changes the route. */
CUCOREI_SHARED cucore_status cucorei_view_copy_across_bus(cucore_stream *stream,
                                                          const cucorei_view_operand *target,
                                                          const cucorei_view_operand *source,
                                                          cucorei_route *route);

/* ---- Conversions between types, and typed fills (convert.c) ---- */

/* Gives the cucorei_element_type of a known dtype, or -1 if that does not convert. */
CUCOREI_SHARED int cucorei_element_type_of(cucore_dtype dtype);

/* Does what cucorei_view_copy does, but the dtypes may differ if both convert. */
CUCOREI_SHARED cucore_status cucorei_view_convert(cucore_stream *stream, const cucore_view *target,
                                                  const cucore_view *source);

/* ---- Taking DLPack tensors (import.c) ---- */

/* Calls the deleter of a DLManagedTensorVersioned, if it has one. That is the user's code, so the
 * caller must be running as a callback. This works for a tensor of any major version. */
CUCOREI_SHARED void cucorei_dlpack_delete_versioned(void *tensor);

/* Calls the deleter of a tensor that the library has taken, if there is a tensor. Whatever the
 * deleter does, the caller's last error stays as it was. */
CUCOREI_SHARED void cucorei_dlpack_discard(cucore_dlpack taken);

/* Checks a DLTensor, describes it in *view, and measures it into *extent. `flags` are those of a
 * versioned tensor, or 0. The view must be zeroed up to its shape beforehand, and gets no
 * buffer. */
CUCOREI_SHARED cucore_status cucorei_dlpack_read_dltensor(const cucorei_DLTensor *tensor,
                                                          uint64_t flags, cucore_view *view,
                                                          cucorei_view_bounds *extent);

/* Reads a managed tensor of either kind as cucorei_dlpack_read_dltensor does. Fails if the tensor
 * has been consumed, or is of another major version. This never calls the deleter. */
CUCOREI_SHARED cucore_status cucorei_dlpack_read(cucore_dlpack taken, cucore_view *view,
                                                 cucorei_view_bounds *extent);

/* Gives a valid view a new buffer that covers all the memory that it reaches. A location in the
 * options replaces the view's, and the result is read-only if either says so. The caller must
 * release view->buffer. */
CUCOREI_SHARED cucore_status cucorei_view_wrap_memory(cucore_view *view,
                                                      const cucorei_view_bounds *extent,
                                                      cucore_ownership ownership,
                                                      cucore_buffer_options options);

/* Describes a managed tensor in a zeroed view, with a new buffer that owns the tensor. The caller
 * must release view->buffer. This consumes the tensor even on failure, by calling its deleter. */
CUCOREI_SHARED cucore_status cucorei_dlpack_import(cucore_dlpack taken,
                                                   cucore_buffer_options options,
                                                   cucore_view *view);

/* Opens a public function whose outputs are a view and the buffer behind it. It zeroes each output
 * that is not NULL, and then fails if either is. */
CUCOREI_SHARED cucore_status cucorei_view_clear_outputs(cucore_view *view, cucore_buffer **buffer);

/* ---- What exports and imports share (handover.c) ----
 *
 * This covers the numbers by which other libraries identify streams, and copying a view to another
 * location. */

/* The stream numbers that are not the handle of a created stream. */
enum {
    CUCOREI_STREAM_NUMBER_UNORDERED = -1,
    CUCOREI_STREAM_NUMBER_NONE = 0,
    CUCOREI_STREAM_NUMBER_LEGACY = 1,
    CUCOREI_STREAM_NUMBER_PER_THREAD = 2
};

/* Returns whether a number can be passed to the driver as a stream. The driver follows a handle
 * without checking it, so small numbers are ruled out here: nothing lives in the first page of
 * memory. */
static inline bool cucorei_stream_number_is_plausible(intptr_t number) {
    const intptr_t page_size = 4096;
    return number >= 0 && (number <= CUCOREI_STREAM_NUMBER_PER_THREAD || number >= page_size);
}

/* Checks a stream number from another library. It must be plausible, or else be
 * CUCOREI_STREAM_NUMBER_UNORDERED. */
CUCOREI_SHARED cucore_status cucorei_stream_number_check(intptr_t number);

/* Returns the stream number of a handle. The NULL handle is the legacy default stream. */
static inline intptr_t cucorei_stream_number_of(cucorei_CUstream handle) {
    return handle ? (intptr_t)handle : (intptr_t)CUCOREI_STREAM_NUMBER_LEGACY;
}

/* Gives the caller a hold on the given stream. If that is NULL, the hold is on the legacy default
 * stream of a context that suits memory at `location`. */
CUCOREI_SHARED cucore_status cucorei_stream_hold_or_legacy(cucore_stream *given,
                                                           cucore_location location,
                                                           cucore_stream **stream);

/* Orders one of the library's streams and a numbered one, without blocking. If ours_first is set,
 * the numbered stream waits for the work queued on ours so far. Otherwise ours waits for it. */
CUCOREI_SHARED cucore_status cucorei_stream_order_with_number(cucore_stream *ours, intptr_t number,
                                                              cucore_location location,
                                                              bool ours_first);

/* Waits until the host may read the memory, at this location, that a stream has produced. */
CUCOREI_SHARED cucore_status cucorei_stream_hand_to_host(cucore_stream *stream,
                                                         cucore_location location);

/* Checks that a number from the program is one of the values of cucore_copy_mode. */
static inline cucore_status cucorei_copy_mode_check(cucore_copy_mode mode) {
    if ((unsigned)mode <= CUCORE_COPY_ALWAYS) return CUCORE_OK;
    return CUCOREI_INVALID("%d is no cucore_copy_mode", (int)mode);
}

/* Checks the location at which a tensor is wanted, which may be zero. Its kind is a DLPack device
 * type, so an unknown kind is reported as unsupported rather than invalid. */
static inline cucore_status cucorei_location_check_requested(cucore_location location) {
    if (location.kind && !cucorei_memory_kind_name(location.kind))
        return cucorei_location_refuse_kind(location.kind);
    return cucorei_location_check(location);
}

/* Returns whether memory at `actual` can be handed, without a copy, to someone who wants it at
 * `wanted`. Pinned memory serves as host memory, and managed memory as both host and device
 * memory. */
CUCOREI_SHARED bool cucorei_location_serves_as(cucore_location actual, cucore_location wanted);

/* Copies a valid view into a new buffer at `location`, and makes *copy a row-major view of it with
 * no padding. The caller must release copy->buffer. stream may be NULL only for a copy from host
 * memory to ordinary host memory. */
CUCOREI_SHARED cucore_status cucorei_view_clone_at(const cucore_view *view,
                                                   cucore_location location, cucore_stream *stream,
                                                   cucore_view *copy);

/* Gives the caller a hold on the stream to pass to cucorei_view_clone_at: the given one, or else a
 * legacy default stream. If none is given and the copy needs none, *stream is NULL. */
CUCOREI_SHARED cucore_status cucorei_view_hold_clone_stream(cucore_stream *given,
                                                            cucore_location from,
                                                            cucore_location to,
                                                            cucore_stream **stream);

/* ---- The CUDA array interface and the array interface (array_interface.c) ---- */

/* Checks an array interface, and makes *view a view of its memory. The memory is borrowed, and is
 * taken to be ordinary host memory. */
CUCOREI_SHARED cucore_status cucorei_array_interface_read(const cucore_array_interface *array,
                                                          cucore_view *view);

/* Checks a CUDA array interface, makes *view a view of its borrowed memory, and asks the driver
 * where that is. An empty array has no pointer to ask about, so it is taken to be on the consumer's
 * device, or on device 0 if consumer is NULL. This orders no streams. */
CUCOREI_SHARED cucore_status cucorei_array_interface_read_cuda(const cucore_array_interface *array,
                                                               const cucore_stream *consumer,
                                                               cucore_view *view);

/* Makes the consumer's stream wait for the producer's numbered stream, without blocking. Does
 * nothing if the producer gave no stream. If `given` is NULL, the consumer's stream is the legacy
 * default stream that suits memory at `location`. */
CUCOREI_SHARED cucore_status cucorei_stream_wait_for_producer(cucore_stream *given,
                                                              cucore_location location,
                                                              intptr_t producer);

/* ---- A framework's exchange table (exchange.c) ---- */

/* Looks through a framework's chain of exchange tables, starting at `link`, for one of our major
 * version. Copies that into *table and returns true, or returns false if there is none. `link` may
 * be NULL. */
CUCOREI_SHARED bool cucorei_exchange_find_table(const void *link, cucorei_DLPackExchangeAPI *table);

/* Makes the consumer's stream wait for the framework's current stream for `location`, without
 * blocking. Does nothing for memory on the host. If consumer is NULL, the legacy default stream
 * waits. */
CUCOREI_SHARED cucore_status cucorei_exchange_wait_for_stream(
    const cucorei_DLPackExchangeAPI *table, cucore_location location, cucore_stream *consumer);

/* Asks the framework for a managed tensor of its object `self`, which the caller must consume. This
 * orders no streams. */
CUCOREI_SHARED cucore_status cucorei_exchange_take_tensor(void *self,
                                                          const cucorei_DLPackExchangeAPI *table,
                                                          cucore_dlpack *tensor);

/* ---- What the hardware asks of a tensor map (tensor_map_rules.c) ---- */

/* The arguments of the driver's functions that encode a tensor map. The arrays are in the driver's
 * order of axes, which is the reverse of the view's. */
typedef struct cucorei_tma_layout {
    int type, interleave, swizzle, promotion, fill; /* values of the driver's enums */
    unsigned rank;
    unsigned bits;      /* the size of an element */
    unsigned alignment; /* the address and the strides must be multiples of this many bytes */
    cucorei_cuuint64_t extents[CUCORE_TENSOR_MAP_MAX_DIMS];
    cucorei_cuuint64_t strides[CUCORE_TENSOR_MAP_MAX_DIMS]; /* in bytes, from the second axis on */
    cucorei_cuuint32_t steps[CUCORE_TENSOR_MAP_MAX_DIMS];
    cucorei_cuuint32_t box[CUCORE_TENSOR_MAP_MAX_DIMS]; /* for im2col: channels, then pixels */
    /* The corners of an im2col map, for the axes between the first and the last. */
    int lower[CUCORE_TENSOR_MAP_MAX_DIMS - 2], upper[CUCORE_TENSOR_MAP_MAX_DIMS - 2];
} cucorei_tma_layout;

/* Checks a view and options, which must not be NULL, against the rules for every tensor map. Fills
 * in all of *layout but the box and the corners, which it zeroes. */
CUCOREI_SHARED cucore_status cucorei_tma_layout_init(const cucore_view *view,
                                                     const cucore_tensor_map_options *options,
                                                     cucorei_tma_layout *layout);

/* Checks the box of a tiled map, which is in the view's order of axes, and adds it to a layout from
 * cucorei_tma_layout_init. */
CUCOREI_SHARED cucore_status cucorei_tma_set_box(const unsigned *box, cucorei_tma_layout *layout);

/* Checks the parameters of an im2col map, and adds them to a layout that cucorei_tma_layout_init
 * has filled in. */
CUCOREI_SHARED cucore_status cucorei_tma_set_im2col(const cucore_im2col *im2col,
                                                    cucorei_tma_layout *layout);

/* Checks that the driver and the device support a complete layout, and that one load fits into a
 * block's shared memory. im2col is NULL for a tiled map. */
CUCOREI_SHARED cucore_status cucorei_tma_check_device(int device, const cucorei_tma_layout *layout,
                                                      const cucore_im2col *im2col);
