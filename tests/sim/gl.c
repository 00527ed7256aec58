/* Stand-ins for GL objects, and their registration and mapping. A map copies the contents to a new
 * allocation in stream order, and the unmap copies them back and frees that. */
#include "graphics.h"

enum { MAX_GL_NAMES = 1024 };

struct gl_object {
    sim_gl_object facts;
    char *bytes;
    bool deleted; /* but still registered */
    struct registration *registration;
    struct op *last_unmap; /* which later GL work follows */
};

struct registration {
    drv_graphics handle;
    struct gl_object *object;
    struct context *context;
    unsigned flags;
    struct allocation *mapped; /* held; NULL unless it is mapped */
    struct mipmap *image;
};

static struct gl_object *objects[MAX_GL_NAMES];

static struct gl_object *object_required(unsigned name) {
    if (name >= MAX_GL_NAMES || !objects[name]) fatal("there is no GL object %u", name);
    return objects[name];
}

unsigned gl_create(const sim_gl_object *facts) {
    struct gl_object *object = new_zeroed(sizeof *object);
    unsigned name = 1;
    while (objects[name])
        if (++name == MAX_GL_NAMES) fatal("too many GL objects");
    object->facts = *facts;
    if (facts->target && mipmap_measure(&facts->shape, facts->levels, &object->facts.size))
        object->facts.size = 0;
    object->bytes = new_zeroed(object->facts.size + 1);
    objects[name] = object;
    process.live[SIM_GL_OBJECTS]++;
    return name;
}

static void free_if_unused(struct gl_object *object) {
    if (!object->deleted || object->registration) return;
    op_wait(object->last_unmap);
    op_assign(&object->last_unmap, NULL);
    free(object->bytes);
    free(object);
}

void gl_delete(unsigned name) {
    struct gl_object *object = object_required(name);
    if (object->registration && !process.call_was_failed)
        violation(0, "GL object %u is deleted while it is registered", name);
    objects[name] = NULL;
    process.live[SIM_GL_OBJECTS]--;
    object->deleted = true;
    free_if_unused(object);
}

void gl_transfer(unsigned name, void *bytes, size_t size, bool writes) {
    struct gl_object *object = object_required(name);
    if (size > object->facts.size) fatal("GL object %u has no %zu bytes", name, size);
    if (object->registration && object->registration->mapped)
        violation(0, "GL uses object %u while it is mapped", name);
    op_wait(object->last_unmap);
    memcpy(writes ? object->bytes : bytes, writes ? bytes : object->bytes, size);
}

unsigned gl_register_flags(unsigned name) {
    const struct registration *registration = object_required(name)->registration;
    return registration ? registration->flags : ~0u;
}

static int need_gl_context(void) {
    bool usable = this_thread.gl_context >= SIM_GL_ON_DEVICE_0;
    return usable ? DRV_SUCCESS : DRV_ERROR_INVALID_GRAPHICS_CONTEXT;
}

int sim_cuGLGetDevices_v2(unsigned *count, int *found, unsigned capacity, int list) {
    if (list < 1 || list > 3) return DRV_ERROR_INVALID_VALUE;
    if (this_thread.gl_context == SIM_GL_ON_NO_DEVICE) return DRV_ERROR_NO_DEVICE;
    TRY(need_gl_context());
    *count = 1;
    if (capacity) *found = (int)this_thread.gl_context - SIM_GL_ON_DEVICE_0;
    return DRV_SUCCESS;
}

static int register_object(drv_graphics *handle, unsigned name, unsigned target, unsigned flags) {
    TRY(need_gl_context());
    if (flags > (target ? 15u : 3u) || (flags & 3) == 3) return DRV_ERROR_INVALID_VALUE;
    struct gl_object *object = name < MAX_GL_NAMES ? objects[name] : NULL;
    if (!object || !object->facts.target != !target) return DRV_ERROR_INVALID_HANDLE;
    if (target != object->facts.target) return DRV_ERROR_INVALID_VALUE;
    if (!object->facts.size) return target ? DRV_ERROR_INVALID_VALUE : DRV_ERROR_OUT_OF_MEMORY;
    if (object->registration)
        return violation(DRV_ERROR_INVALID_VALUE, "GL object %u is registered twice", name);
    TRY(queue_wait_for_context(context_current()));
    struct registration *made = object->registration = new_zeroed(sizeof *made);
    *made = (struct registration){.object = object, .context = context_current(), .flags = flags};
    *handle = made->handle = handle_open(HANDLE_GRAPHICS, made, made->context);
    return DRV_SUCCESS;
}

int sim_cuGraphicsGLRegisterBuffer(drv_graphics *handle, unsigned name, unsigned flags) {
    return register_object(handle, name, 0, flags);
}

int sim_cuGraphicsGLRegisterImage(drv_graphics *handle, unsigned name, unsigned target,
                                  unsigned flags) {
    return target ? register_object(handle, name, target, flags) : DRV_ERROR_INVALID_VALUE;
}

static void forget_mapping(struct registration *registration) {
    if (registration->image) mipmap_close(registration->image);
    allocation_release(registration->mapped);
    registration->image = NULL;
    registration->mapped = NULL;
}

static void unmap_without_order(struct registration *registration) {
    if (!registration->mapped) return;
    allocation_free(registration->mapped);
    forget_mapping(registration);
}

static void destroy_registration(void *object) {
    struct registration *registration = object;
    unmap_without_order(registration);
    registration->object->registration = NULL;
    handle_close(registration->handle);
    free_if_unused(registration->object);
    free(registration);
}

int sim_cuGraphicsUnregisterResource(drv_graphics handle) {
    struct registration *registration = handle_find(handle, HANDLE_GRAPHICS);
    if (!registration) return DRV_ERROR_INVALID_HANDLE;
    TRY(need_gl_context());
    TRY(queue_wait_for_context(registration->context));
    if (registration->mapped && !process.call_was_failed)
        violation(0, "the resource is unregistered while it is mapped");
    destroy_registration(registration);
    return DRV_SUCCESS;
}

size_t registrations_destroy_all(struct context *context) {
    return handles_destroy_owned(context, HANDLE_GRAPHICS, destroy_registration);
}

struct handover {
    struct work work;
    struct allocation *memory; /* held */
    char *bytes;
    unsigned flags;
};

static void run_map(struct work *work) {
    const struct handover *map = (struct handover *)work;
    if (map->memory->state == MEMORY_FREED) return;
    map->memory->state = MEMORY_LIVE;
    if (!(map->flags & DRV_REGISTER_DISCARD))
        memcpy(drv_pointer_to(map->memory->start), map->bytes, map->memory->size);
}

static void run_unmap(struct work *work) {
    const struct handover *unmap = (struct handover *)work;
    const void *contents = drv_pointer_to(unmap->memory->start);
    if (unmap->flags & DRV_REGISTER_READ_ONLY &&
        memcmp(unmap->bytes, contents, unmap->memory->size) != 0)
        violation(0, "a resource that was registered read-only was written");
    memcpy(unmap->bytes, contents, unmap->memory->size);
    allocation_free(unmap->memory);
}

static void dispose_handover(struct work *work) {
    allocation_release(((struct handover *)work)->memory);
}

static struct work *handover_create(const struct registration *registration, const char *name,
                                    void (*run)(struct work *)) {
    struct handover *handover = work_create(sizeof *handover, name, run);
    handover->work.dispose = dispose_handover;
    handover->memory = registration->mapped;
    handover->memory->references++;
    handover->bytes = registration->object->bytes;
    handover->flags = registration->flags;
    return &handover->work;
}

static void map_one(struct registration *registration, struct stream *stream) {
    const sim_gl_object *facts = &registration->object->facts;
    struct allocation *memory = registration->mapped =
        allocation_create(MEMORY_DEVICE, stream->context->device, facts->size, BACKING_ANY);
    if (!memory) fatal("no room to map a GL object");
    memory->references++;
    memory->state = MEMORY_PROMISED;
    memory->context = stream->context;
    memory->opens = 1; /* so that cuMemFree refuses it */
    stream_append(stream, handover_create(registration, "a map", run_map),
                  registration->object->last_unmap);
    if (!facts->target) return;
    drv_array_shape shape = facts->shape;
    if (registration->flags & DRV_REGISTER_SURFACE) shape.flags |= DRV_ARRAY_SURFACE;
    if (registration->flags & DRV_REGISTER_GATHER) shape.flags |= DRV_ARRAY_GATHER;
    registration->image = mipmap_create(&shape, facts->levels ? facts->levels : 1, memory);
    registration->image->is_mapped = true;
}

static void unmap_one(struct registration *registration, struct stream *stream) {
    struct work *work = handover_create(registration, "an unmap", run_unmap);
    work_use(work, registration->mapped);
    work->frees_memory = true;
    op_assign(&registration->object->last_unmap, stream_append(stream, work, NULL));
    forget_mapping(registration);
}

static int check_list(unsigned count, drv_graphics *handles, drv_stream on, bool mapped,
                      struct stream **stream) {
    if (!count) return DRV_ERROR_INVALID_VALUE;
    TRY(stream_find_for_work(on, stream));
    TRY(capture_refuse(*stream));
    for (unsigned i = 0; i < count; i++) {
        const struct registration *registration = handle_find(handles[i], HANDLE_GRAPHICS);
        if (!registration) return DRV_ERROR_INVALID_HANDLE;
        if (registration->context != (*stream)->context ||
            registration->context != context_current())
            return violation(DRV_ERROR_INVALID_CONTEXT, "the resource is of another context");
        if (!registration->mapped == mapped)
            return mapped ? DRV_ERROR_NOT_MAPPED : DRV_ERROR_ALREADY_MAPPED;
        for (unsigned k = 0; k < i; k++) {
            if (handles[k] == handles[i]) return DRV_ERROR_INVALID_HANDLE;
        }
    }
    return DRV_SUCCESS;
}

int sim_cuGraphicsMapResources(unsigned count, drv_graphics *handles, drv_stream on) {
    struct stream *stream;
    TRY(check_list(count, handles, on, false, &stream));
    TRY(need_gl_context());
    for (unsigned i = 0; i < count; i++) map_one(handle_peek(handles[i], HANDLE_GRAPHICS), stream);
    return DRV_SUCCESS;
}

int sim_cuGraphicsUnmapResources(unsigned count, drv_graphics *handles, drv_stream on) {
    struct stream *stream;
    TRY(check_list(count, handles, on, true, &stream));
    int result = need_gl_context();
    for (unsigned i = 0; i < count; i++) {
        struct registration *registration = handle_peek(handles[i], HANDLE_GRAPHICS);
        if (result == DRV_SUCCESS) {
            unmap_one(registration, stream);
        } else {
            unmap_without_order(registration);
        }
    }
    return result ? violation(result, "with no GL context it is unmapped, in no order") : result;
}

static int find_mapped(drv_graphics handle, const struct registration **registration) {
    *registration = handle_find(handle, HANDLE_GRAPHICS);
    if (!*registration) return DRV_ERROR_INVALID_HANDLE;
    return (*registration)->mapped ? DRV_SUCCESS : DRV_ERROR_NOT_MAPPED;
}

int sim_cuGraphicsResourceGetMappedPointer_v2(drv_address *address, size_t *size,
                                              drv_graphics handle) {
    const struct registration *registration;
    TRY(find_mapped(handle, &registration));
    if (registration->image) return DRV_ERROR_NOT_MAPPED_AS_POINTER;
    *address = registration->mapped->start;
    *size = registration->mapped->size;
    return DRV_SUCCESS;
}

int sim_cuGraphicsResourceGetMappedMipmappedArray(drv_mipmap *mipmap, drv_graphics handle) {
    const struct registration *registration;
    TRY(find_mapped(handle, &registration));
    if (!registration->image) return DRV_ERROR_NOT_MAPPED_AS_ARRAY;
    *mipmap = registration->image->handle;
    return DRV_SUCCESS;
}
