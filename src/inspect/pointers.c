#include "checks.h"

/* ---- Checking one pointer that a kernel is to get ----
 *
 * A buffer, a span and a view say which bytes they name. A bare pointer does not, and may well be
 * one of several into the same buffer. So it names only the byte that it points to. */

CUCOREI_SHARED void cucorei_pointer_describe(cucorei_pointer *pointer, const cucore_arg *arg) {
    void *value = NULL;
    if (cucorei_arg_read(arg, &value)) return;
    pointer->input = cucorei_arg_input(arg);
    /* The input holds the memory of its value, but the program may have released the buffer. */
    if (pointer->input) arg = &pointer->input->given;
    pointer->form = arg->note.form;
    if (!cucorei_arg_is_memory(arg)) return;
    pointer->form = CUCOREI_FORM_POINTER;
    if (cucorei_object_is_usable(arg->buffer, &cucorei_buffer_class)) pointer->buffer = arg->buffer;
    pointer->size =
        arg->kind == CUCORE_ARG_BUFFER && pointer->buffer ? arg->buffer->size : arg->size;
    /* A view that has elements has a note, whatever size it gives. */
    pointer->is_empty = !pointer->size && !arg->note.form;
    pointer->is_read_only = (arg->note.flags & CUCOREI_VIEW_READ_ONLY) ||
                            (pointer->buffer && pointer->buffer->read_only);
    pointer->pitch = arg->note.pitch;
    if ((arg->note.flags & CUCOREI_VIEW_HAS_GAPS) && !pointer->pitch) pointer->size = 0;
}

CUCOREI_SHARED cucorei_pointer cucorei_pointer_of_input(const cucore_input *input,
                                                        unsigned argument) {
    cucore_arg arg = cucore_arg_input(input);
    cucorei_pointer pointer;
    memset(&pointer, 0, sizeof pointer);
    memcpy(&pointer.address, input->value, CUCOREI_MIN(input->size, sizeof pointer.address));
    pointer.argument = argument;
    cucorei_pointer_describe(&pointer, &arg);
    return pointer;
}

CUCOREI_SHARED bool cucorei_pointer_get_access(const cucorei_pointer *pointer,
                                               cucorei_access *access) {
    size_t size = pointer->size ? pointer->size : 1;
    bool writes = pointer->place.is_written;
    if (pointer->is_empty && pointer->buffer) return false;
    if (pointer->buffer && cucorei_buffer_contains(pointer->buffer, pointer->address, 1))
        *access = cucorei_access_of(pointer->buffer, pointer->address, size, writes);
    else if (pointer->buffer || !cucorei_access_find(pointer->address, size, writes, access))
        return false;
    access->argument = pointer->argument;
    access->range.combs[0].period = pointer->pitch;
    if (pointer->pitch) access->range.combs[0].width = (size - 1) % pointer->pitch + 1;
    return true;
}

/* Refuses a deed for one of its pointers. The problem is worded to follow "argument 2". */
static CUCOREI_COLD void cucorei_pointer_refuse(cucorei_deed *deed, const cucorei_pointer *pointer,
                                                const char *start, const char *noun,
                                                const char *label, const char *end) {
    char text[sizeof deed->refusal] = "";
    if (pointer->is_in_struct)
        cucorei_message_append(text, sizeof text, ", at byte %u of its struct,",
                               pointer->place.offset);
    cucorei_message_append(text, sizeof text, " %s", start);
    if (noun) cucorei_message_append_object(text, sizeof text, noun, label);
    cucorei_deed_refuse(deed, pointer->argument, "%s%s", text, end);
}

static CUCOREI_COLD void cucorei_pointer_refuse_object(cucorei_deed *deed,
                                                       const cucorei_pointer *pointer) {
    const cucorei_object *object = cucorei_object_find(pointer->address);
    char history[CUCOREI_HISTORY_SIZE] = "";
    cucorei_name label;
    if (!object) {
        cucorei_quarantine_explain(pointer->address, history, sizeof history);
        cucorei_pointer_refuse(deed, pointer, "points into one of the library's own objects", NULL,
                               NULL, history);
        return;
    }
    cucorei_name_set_label(&label, object);
    cucorei_pointer_refuse(deed, pointer, "is the address of the library's own record of ",
                           object->type->name, label.text,
                           ", not of memory; pass a buffer as a cucore_buffer *, and put "
                           "cucore_buffer_handle of it in a struct");
}

/* Refuses an address that is free, or that the driver does not know, which it may be for that. */
static CUCOREI_COLD void
cucorei_pointer_refuse_stray(cucorei_deed *deed, const cucorei_pointer *pointer, bool is_free) {
    char start[96];
    cucorei_name label = {""};
    cucorei_validation_lock();
    const cucorei_freed_buffer *freed = cucorei_freed_buffer_find((uintptr_t)pointer->address);
    if (freed) label = freed->label;
    cucorei_validation_unlock();
    snprintf(start, sizeof start, "is %p, %s", pointer->address,
             freed     ? "which was freed with "
             : is_free ? "which has been freed"
                       : "");
    cucorei_pointer_refuse(
        deed, pointer, start, freed ? "buffer" : NULL, label.text,
        freed || is_free ? "; release a buffer only after the last launch that has its pointer"
                         : "which the device cannot reach: it is ordinary host memory, freed, "
                           "or no address; copy host data to a buffer, and pass a pointer "
                           "itself and not its address");
}

#if !defined(CUDA_CORE_NO_GRAPH)
static bool cucorei_graph_handle_allocates(cucorei_CUgraph graph) {
    cucorei_CUgraphNode *handles = NULL;
    cucore_node_kind kind = CUCORE_NODE_EMPTY;
    size_t count = 0;
    cucore_status status = cucorei_node_ask_all(graph, &handles, &count);
    for (size_t i = 0; status == CUCORE_OK && i < count && kind != CUCORE_NODE_ALLOCATE; i++)
        status = cucorei_node_ask_kind(handles[i], &kind);
    cucorei_alloc_free(handles);
    return kind == CUCORE_NODE_ALLOCATE;
}
#endif

/* The driver does not know the address of a graph's allocation until the graph has run. */
static CUCOREI_COLD bool cucorei_deed_may_use_graph_memory(const cucorei_deed *deed) {
    if (!cucorei_deed_is_in_graph(deed)) return false;
    if (cucorei_atomic_load(&cucorei_validation.has_seen_graph_memory)) return true;
#if !defined(CUDA_CORE_NO_GRAPH)
    cucorei_capture_info info;
    cucorei_scope scope;
    if (!deed->venue.stream || cucorei_scope_enter(deed->state->handle, &scope) != CUCORE_OK)
        return false;
    bool allocates = cucorei_stream_get_capture_info(deed->venue.stream, &info) == CUCORE_OK &&
                     cucorei_graph_handle_allocates(info.graph);
    cucorei_scope_leave(&scope, CUCORE_OK);
    if (allocates) cucorei_atomic_store(&cucorei_validation.has_seen_graph_memory, 1);
    return allocates;
#else
    return true;
#endif
}

static bool cucorei_pool_is_closed_to(const cucorei_pool *pool, int device) {
    cucorei_CUmemAccessDesc grant = cucorei_access_describe(device, CUCORE_ACCESS_NONE);
    cucorei_scope scope;
    if (cucorei_scope_enter(NULL, &scope) != CUCORE_OK) return false;
    cucore_status status =
        CUCOREI_CU(MemPoolGetAccess, (&grant.flags, pool->handle, &grant.location));
    return cucorei_scope_leave(&scope, status) == CUCORE_OK && !grant.flags;
}

/* Refuses another device's memory, if it is sure that this one has no access to that. */
static CUCOREI_COLD void cucorei_pointer_check_peer(cucorei_deed *deed,
                                                    const cucorei_pointer *pointer,
                                                    const cucore_buffer *buffer, int owner) {
    const cucorei_pool *pool = buffer ? cucorei_mr_pool(cucorei_buffer_mr(buffer->root)) : NULL;
    int device = deed->state->device, is_possible = 1;
    char end[160];
    cucorei_name label = {""};
    (void)cucorei_cu.DeviceCanAccessPeer(&is_possible, device, owner);
    if (is_possible && !(pool && pool->handle && cucorei_pool_is_closed_to(pool, device))) return;
    if (buffer) cucorei_name_set_label(&label, buffer);
    snprintf(end, sizeof end, " on device %d, which device %d cannot reach; %s", owner, device,
             is_possible ? "copy it, or call cucore_mr_set_access" : "copy it there first");
    cucorei_pointer_refuse(deed, pointer, buffer ? "is in " : "is memory", buffer ? "buffer" : NULL,
                           label.text, end);
}

/* Whether an address is in a released buffer whose guards are yet to be checked. */
static bool cucorei_address_awaits_check(const void *address) {
    cucorei_validation_lock();
    const cucorei_freed_buffer *freed = cucorei_freed_buffer_find((uintptr_t)address);
    bool is_waiting = freed && freed->waiting;
    cucorei_validation_unlock();
    return is_waiting;
}

/* Whether a byte is in some allocation: a buffer, a bare piece of a heap, or someone else's. */
static CUCOREI_COLD bool cucorei_byte_is_allocated(const void *address) {
    cucore_location location;
    bool is_free = false;
    cucore_buffer *buffer = cucorei_buffer_hold_at((uintptr_t)address, &is_free);
    bool is_inside = buffer && cucorei_buffer_contains(buffer, address, 1);
    cucorei_object_drop(buffer);
    if (buffer || is_free) return is_inside;
    return cucorei_location_query(address, &location) != CUCORE_OK ||
           location.kind != CUCORE_MEMORY_HOST;
}

/* Checks an address that is in none of our buffers. It may be just past the end of an allocation,
 * as an iterator's end is. */
static void cucorei_pointer_check_foreign(cucorei_deed *deed, const cucorei_pointer *pointer,
                                          bool is_free) {
    const void *before = cucorei_pointer_offset(pointer->address, -1);
    cucore_location location;
    if (is_free ? !cucorei_byte_is_allocated(before)
                : cucorei_address_awaits_check(pointer->address)) {
        cucorei_pointer_refuse_stray(deed, pointer, true);
        return;
    }
    if (cucorei_location_query(pointer->address, &location) != CUCORE_OK) return;
    if (location.kind == CUCORE_MEMORY_HOST &&
        cucorei_location_query(before, &location) != CUCORE_OK)
        return;
    if (location.kind == CUCORE_MEMORY_DEVICE && location.device != deed->state->device)
        cucorei_pointer_check_peer(deed, pointer, NULL, location.device);
    if (location.kind == CUCORE_MEMORY_HOST && !deed->state->reads_host_memory &&
        !cucorei_deed_may_use_graph_memory(deed))
        cucorei_pointer_refuse_stray(deed, pointer, false);
}

static void cucorei_pointer_check_buffer(cucorei_deed *deed, const cucorei_pointer *pointer,
                                         const cucore_buffer *buffer) {
    cucore_location location = buffer->location;
    bool is_out_of_reach = false;
    cucorei_name label;
    if (location.kind == CUCORE_MEMORY_DEVICE && location.device != deed->state->device)
        cucorei_pointer_check_peer(deed, pointer, buffer, location.device);
    if (location.kind == CUCORE_MEMORY_HOST)
        (void)cucorei_value_is_out_of_reach(&pointer->address, deed->state, &is_out_of_reach);
    if (!is_out_of_reach) return;
    cucorei_name_set_label(&label, buffer);
    cucorei_pointer_refuse(deed, pointer, "is in ", "buffer", label.text,
                           ", of ordinary host memory, which this device cannot reach; copy it to "
                           "a device buffer");
}

static CUCOREI_COLD void cucorei_pointer_refuse_read_only(cucorei_deed *deed,
                                                          const cucorei_pointer *pointer) {
    cucorei_name label = {""};
    if (pointer->buffer) cucorei_name_set_label(&label, pointer->buffer);
    cucorei_pointer_refuse(
        deed, pointer, "is read-only memory of ", "buffer", label.text,
        pointer->place.is_declared
            ? ", but the kernel's pointer is not const; make it so, or pass a copy"
            : ", but the kernel writes through that pointer; pass a copy");
}

/* In a graph, it is not known yet which memory an input will have, only that it is the same. */
static cucorei_access cucorei_access_of_input(const cucorei_pointer *pointer) {
    cucorei_access access;
    memset(&access, 0, sizeof access);
    access.memory = pointer->input;
    access.is_input = true;
    access.range.size = 1;
    access.argument = pointer->argument;
    access.writes = pointer->place.is_written;
    cucorei_name_set_label(&access.label, pointer->input);
    return access;
}

/* Whether a word that is in none of our buffers may be right even if it points to nothing. An
 * integer is how a program passes a pointer that is biased, or is a mere token. And a word that
 * only the kernel's code shows to be a pointer may be in a union, with a number in it just now. */
static bool cucorei_pointer_is_taken_on_trust(const cucorei_pointer *pointer) {
    uint64_t word = (uintptr_t)pointer->address;
    bool is_like_address = word > UINT32_MAX && word < UINT64_C(1) << 57;
    if (pointer->form == CUCOREI_FORM_INTEGER)
        return is_like_address || !pointer->place.is_declared;
    return pointer->form != CUCOREI_FORM_POINTER && !pointer->place.is_declared && !is_like_address;
}

CUCOREI_SHARED void cucorei_pointer_validate(cucorei_deed *deed, const cucorei_pointer *given) {
    cucorei_pointer pointer = *given;
    cucore_buffer *found = NULL;
    cucorei_access access;
    bool is_free = false;
    if (pointer.input && cucorei_deed_is_in_graph(deed)) {
        access = cucorei_access_of_input(&pointer);
        cucorei_deed_add(deed, &access);
        pointer.place.is_written &= pointer.is_read_only;
    }
    if (!pointer.address) return;
    if (cucorei_slot_around(pointer.address)) cucorei_pointer_refuse_object(deed, &pointer);
    if (!pointer.buffer) found = cucorei_buffer_hold_at((uintptr_t)pointer.address, &is_free);
    if (found) pointer.buffer = found;
    if (pointer.buffer)
        cucorei_pointer_check_buffer(deed, &pointer, pointer.buffer);
    else if (!cucorei_pointer_is_taken_on_trust(&pointer))
        cucorei_pointer_check_foreign(deed, &pointer, is_free);
    if (pointer.is_read_only && pointer.place.is_written)
        cucorei_pointer_refuse_read_only(deed, &pointer);
    bool is_settled = !pointer.input || !cucorei_deed_is_in_graph(deed);
    if (is_settled && pointer.buffer && cucorei_pointer_get_access(&pointer, &access))
        cucorei_deed_add(deed, &access);
    cucorei_object_drop(found);
}
