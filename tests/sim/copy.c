/* Copies and fills. Each is a rectangle; a plain one has a single row. */
#include "graph.h"
#include "graphics.h"

struct rows {
    drv_address start;
    size_t pitch;
};

struct shape {
    size_t width, height; /* in bytes, in rows */
};

static char *row_at(struct rows rows, size_t y) {
    return drv_pointer_to(rows.start + y * rows.pitch);
}

/* Gives NULL for pageable memory. */
static int locate(struct rows rows, struct shape shape, struct allocation **allocation) {
    if (!rows.start) return DRV_ERROR_INVALID_VALUE;
    if (shape.height > 1 &&
        (rows.pitch < shape.width || rows.pitch > (SIZE_MAX - shape.width) / (shape.height - 1)))
        return DRV_ERROR_INVALID_VALUE;
    *allocation = allocation_overlapping(rows.start, 1);
    size_t extent = rows.pitch * (shape.height - 1) + shape.width;
    if (*allocation && !allocation_covers(*allocation, rows.start, extent))
        return log_reason(DRV_ERROR_INVALID_VALUE, "The range reaches past its allocation");
    return DRV_SUCCESS;
}

static void copy_rows(struct rows target, struct rows source, struct shape shape) {
    for (size_t y = 0; y < shape.height; y++)
        memmove(row_at(target, y), row_at(source, y), shape.width);
}

struct copy {
    struct work work;
    struct rows target, source;
    struct shape shape;
    char staged[]; /* a pageable source, as it was at the call */
};

static void run_copy(struct work *work) {
    struct copy *copy = (struct copy *)work;
    copy_rows(copy->target, copy->source, copy->shape);
}

static struct work *copy_create(struct rows target, struct rows source, struct shape shape,
                                bool stage) {
    size_t staged_size = stage ? shape.width * shape.height : 0;
    struct copy *copy = work_create(sizeof *copy + staged_size, "a copy", run_copy);
    copy->target = target;
    copy->source = stage ? (struct rows){drv_address_of(copy->staged), shape.width} : source;
    copy->shape = shape;
    if (stage) copy_rows(copy->source, source, shape);
    return &copy->work;
}

void copy_describe(const struct work *work, drv_copy_3d *params) {
    const struct copy *copy = (const struct copy *)work;
    *params = (drv_copy_3d){
        .source = {.memory_type = DRV_MEMORYTYPE_UNIFIED, .device = copy->source.start},
        .target = {.memory_type = DRV_MEMORYTYPE_UNIFIED, .device = copy->target.start},
        .width_bytes = copy->shape.width,
        .height = copy->shape.height,
        .depth = 1};
    params->source.pitch = copy->source.pitch;
    params->target.pitch = copy->target.pitch;
}

/* Plain memory on another device is reached through the host if need be; no other kind is. */
static bool can_copy(const struct stream *stream, const struct allocation *to,
                     const struct allocation *from) {
    if (!to || !from || to->kind != MEMORY_DEVICE || from->kind != MEMORY_DEVICE ||
        to->device == from->device)
        return true;
    return (!to->pool || context_reaches(stream->context, to, to->start, 1)) &&
           (!from->pool || context_reaches(stream->context, from, from->start, 1));
}

/* A copy looks its pointers up in the current context, and not in its stream's (NVIDIA/cccl#9615
 * and #9997). So it cannot find the memory of its stream's device while another's is current. */
static bool current_context_finds(const struct stream *stream, const struct allocation *memory) {
    const struct context *current = context_current();
    if (!current || current->device == stream->context->device) return true;
    if (!memory || memory->kind != MEMORY_DEVICE) return true;
    return context_reaches(current, memory, memory->start, 1);
}

static int check_reach(const struct stream *stream, const struct allocation *to,
                       const struct allocation *from) {
    bool found = current_context_finds(stream, to) && current_context_finds(stream, from);
    return found && can_copy(stream, to, from) ? DRV_SUCCESS : DRV_ERROR_INVALID_VALUE;
}

static int submit_copy(struct rows target, struct rows source, struct shape shape, drv_stream on,
                       bool between_peers) {
    struct stream *stream;
    struct allocation *to, *from;
    TRY(stream_find_for_work(on, &stream));
    if (shape.width == 0 || shape.height == 0) return DRV_SUCCESS;
    target.start = registered_host_address(target.start);
    source.start = registered_host_address(source.start);
    TRY(locate(target, shape, &to));
    TRY(locate(source, shape, &from));
    if (!between_peers) TRY(check_reach(stream, to, from));
    bool pageable = !stream->capture && (!to || !from); /* a graph just keeps the addresses */
    if (pageable) note_wait("a copy of pageable memory");
    bool is_upload = pageable && to && (to->kind == MEMORY_DEVICE || to->kind == MEMORY_MANAGED);
    struct work *work = copy_create(target, source, shape, is_upload);
    work_use(work, to);
    work_use(work, from);
    stream_submit(stream, work);
    return pageable && !is_upload ? op_wait(stream->tail) : DRV_SUCCESS;
}

int sim_cuMemcpyAsync(drv_address target, drv_address source, size_t size, drv_stream on) {
    return submit_copy((struct rows){target, size}, (struct rows){source, size},
                       (struct shape){size, 1}, on, false);
}

int sim_cuMemcpyPeerAsync(drv_address target, drv_context to, drv_address source, drv_context from,
                          size_t size, drv_stream on) {
    struct stream *stream;
    if (!handle_find(to, HANDLE_CONTEXT) || !handle_find(from, HANDLE_CONTEXT))
        return DRV_ERROR_INVALID_CONTEXT;
    TRY(stream_find_for_work(on, &stream));
    TRY(capture_refuse(stream));
    return submit_copy((struct rows){target, size}, (struct rows){source, size},
                       (struct shape){size, 1}, on, true);
}

int sim_cuMemcpyBatchAsync_v2(drv_address *targets, drv_address *sources, size_t *sizes,
                              size_t count, drv_copy_attributes *attributes, size_t *firsts,
                              size_t attribute_count, drv_stream on) {
    struct stream *stream;
    TRY(stream_find(on, &stream));
    if (stream->legacy || count == 0 || attribute_count == 0 || firsts[0] != 0)
        return DRV_ERROR_INVALID_VALUE;
    if (stream->capture) return DRV_ERROR_STREAM_CAPTURE_UNSUPPORTED; /* the capture survives */
    if (attribute_count > 1 || attributes->source_order != DRV_MEMCPY_SRC_ACCESS_ORDER_STREAM)
        return not_simulated("a batch that is not all in stream order");
    for (size_t i = count; i-- > 0;) { /* backwards, since no order is promised */
        if (sizes[i] == 0) return DRV_ERROR_INVALID_VALUE;
        TRY(registered_check_device_use(targets[i], "a batch"));
        TRY(registered_check_device_use(sources[i], "a batch"));
        TRY(sim_cuMemcpyAsync(targets[i], sources[i], sizes[i], on));
    }
    return DRV_SUCCESS;
}

int sim_cuMemcpy(drv_address target, drv_address source, size_t size) {
    struct stream *legacy;
    TRY(sim_cuMemcpyAsync(target, source, size, DRV_STREAM_LEGACY));
    TRY(stream_find(DRV_STREAM_LEGACY, &legacy));
    return op_wait(legacy->tail);
}

static int rows_of_side(const drv_copy_side *side, const drv_copy_3d *copy, size_t z,
                        struct rows *rows) {
    int type = side->memory_type;
    if (type != DRV_MEMORYTYPE_HOST && type != DRV_MEMORYTYPE_DEVICE &&
        type != DRV_MEMORYTYPE_UNIFIED)
        return DRV_ERROR_INVALID_VALUE;
    if (copy->height > 1 && side->pitch > INT32_MAX) return DRV_ERROR_INVALID_VALUE;
    if (copy->depth > 1 && side->height < side->y + copy->height) return DRV_ERROR_INVALID_VALUE;
    size_t y = (side->z + z) * side->height + side->y;
    drv_address base = type == DRV_MEMORYTYPE_HOST ? drv_address_of(side->host) : side->device;
    *rows = (struct rows){base + y * side->pitch + side->x_bytes, side->pitch};
    return DRV_SUCCESS;
}

int sim_cuMemcpy3DAsync_v2(const drv_copy_3d *copy, drv_stream on) {
    drv_copy_side to, from;
    TRY(array_locate(&copy->target, copy, &to));
    TRY(array_locate(&copy->source, copy, &from));
    const drv_copy_side *linear = copy->source.array ? &copy->target : &copy->source;
    if ((copy->source.array || copy->target.array) && !linear->array && copy->depth > 1 &&
        linear->height != copy->height)
        return violation(DRV_ERROR_INVALID_VALUE, "the driver may ignore the gap between slices");
    for (size_t z = 0; z < copy->depth; z++) {
        struct rows target, source;
        TRY(rows_of_side(&to, copy, z, &target));
        TRY(rows_of_side(&from, copy, z, &source));
        TRY(submit_copy(target, source, (struct shape){copy->width_bytes, copy->height}, on,
                        false));
    }
    return DRV_SUCCESS;
}

struct fill {
    struct work work;
    struct rows target;
    struct shape shape;
    char pattern[4];
    size_t pattern_size;
};

static void run_fill(struct work *work) {
    struct fill *fill = (struct fill *)work;
    size_t width = fill->shape.width;
    for (size_t y = 0; y < fill->shape.height; y++) {
        char *row = row_at(fill->target, y);
        memcpy(row, fill->pattern, fill->pattern_size);
        for (size_t done = fill->pattern_size; done < width; done *= 2)
            memcpy(row + done, row, done < width - done ? done : width - done);
    }
}

void fill_describe(const struct work *work, drv_fill_node *params) {
    const struct fill *fill = (const struct fill *)work;
    *params = (drv_fill_node){.target = fill->target.start,
                              .pitch = fill->target.pitch,
                              .element_size = (unsigned)fill->pattern_size,
                              .width = fill->shape.width / fill->pattern_size,
                              .height = fill->shape.height};
    memcpy(&params->value, fill->pattern, fill->pattern_size);
}

static int submit_fill(struct rows target, const void *pattern, size_t pattern_size, size_t count,
                       size_t height, drv_stream on) {
    struct stream *stream;
    struct allocation *allocation;
    struct shape shape = {count * pattern_size, height};
    TRY(stream_find_for_work(on, &stream));
    if (count == 0 || height == 0) return DRV_SUCCESS;
    bool aligned =
        target.start % pattern_size == 0 && (height == 1 || target.pitch % pattern_size == 0);
    if (!aligned || count > SIZE_MAX / pattern_size) return DRV_ERROR_INVALID_VALUE;
    TRY(registered_check_device_use(target.start, "a fill"));
    target.start = registered_host_address(target.start);
    TRY(locate(target, shape, &allocation));
    if (!allocation) return DRV_ERROR_INVALID_VALUE;
    struct fill *fill = work_create(sizeof *fill, "a fill", run_fill);
    fill->target = target;
    fill->shape = shape;
    fill->pattern_size = pattern_size;
    memcpy(fill->pattern, pattern, pattern_size);
    work_use(&fill->work, allocation);
    stream_submit(stream, &fill->work);
    return DRV_SUCCESS;
}

int sim_cuMemsetD8Async(drv_address target, unsigned char value, size_t count, drv_stream on) {
    return submit_fill((struct rows){target, 0}, &value, sizeof value, count, 1, on);
}

int sim_cuMemsetD2D8Async(drv_address target, size_t pitch, unsigned char value, size_t count,
                          size_t rows, drv_stream on) {
    return submit_fill((struct rows){target, pitch}, &value, sizeof value, count, rows, on);
}

int sim_cuMemsetD16Async(drv_address target, unsigned short value, size_t count, drv_stream on) {
    return submit_fill((struct rows){target, 0}, &value, sizeof value, count, 1, on);
}

int sim_cuMemsetD2D16Async(drv_address target, size_t pitch, unsigned short value, size_t count,
                           size_t rows, drv_stream on) {
    return submit_fill((struct rows){target, pitch}, &value, sizeof value, count, rows, on);
}

int sim_cuMemsetD32Async(drv_address target, unsigned value, size_t count, drv_stream on) {
    return submit_fill((struct rows){target, 0}, &value, sizeof value, count, 1, on);
}

int sim_cuMemsetD2D32Async(drv_address target, size_t pitch, unsigned value, size_t count,
                           size_t rows, drv_stream on) {
    return submit_fill((struct rows){target, pitch}, &value, sizeof value, count, rows, on);
}
