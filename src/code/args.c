#include "internal.h"

/* ---- Checking a kernel's arguments ---- */

/* The kind of an argument that points to a cucorei_object_argument. It is not one of the public
 * values of cucore_arg_kind. */
#define CUCOREI_ARG_OBJECT ((cucore_arg_kind)(CUCORE_ARG_DEAD + 1))

CUCOREI_SHARED cucore_arg cucorei_arg_of_object(const cucorei_object_argument *argument,
                                                size_t size) {
    return cucorei_arg(CUCOREI_ARG_OBJECT, argument, size, NULL);
}

static const cucorei_object_argument *cucorei_arg_object(const cucore_arg *arg) {
    return (const cucorei_object_argument *)(uintptr_t)arg->as.pointer;
}

CUCOREI_SHARED inline cucorei_tracked *cucorei_arg_tracked(const cucore_arg *arg) {
    if (arg->kind == CUCOREI_ARG_OBJECT) return cucorei_arg_object(arg)->tracked;
    return cucorei_buffer_tracked(arg->buffer);
}

static const void *cucorei_arg_address(const cucore_arg *arg) {
    return (const void *)(uintptr_t)arg->as.pointer;
}

static cucore_span cucorei_arg_span(const cucore_arg *arg) {
    return cucorei_span(cucorei_arg_address(arg), arg->size,
                        (cucore_buffer *)(uintptr_t)arg->buffer);
}

/* Returns whether a buffer argument is a live buffer, or whether a span argument is valid. */
static inline bool cucorei_arg_has_valid_memory(const cucore_arg *arg) {
    if (arg->kind == CUCORE_ARG_BUFFER)
        return cucorei_object_is_usable(arg->buffer, &cucorei_buffer_class);
    cucore_span span = cucorei_arg_span(arg);
    return cucorei_span_is_valid(&span);
}

/* A bare pointer is the program's own business, unless it is being validated. */
static bool cucorei_arg_is_object_as_data(const cucore_arg *arg) {
    return arg->kind == CUCORE_ARG_BYTES && cucorei_address_is_in_object(cucorei_arg_address(arg));
}

CUCOREI_SHARED cucore_input *cucorei_arg_input(const cucore_arg *arg) {
    return arg->kind == CUCOREI_ARG_OBJECT ? cucorei_arg_object(arg)->input : NULL;
}

CUCOREI_SHARED size_t cucorei_arg_size(const cucore_arg *arg) {
    return cucorei_arg_is_memory(arg) ? sizeof(void *) : arg->size;
}

CUCOREI_SHARED const char *cucorei_arg_read(const cucore_arg *arg, void **value) {
    *value = (void *)(uintptr_t)&arg->as;
    if (cucorei_arg_is_object_as_data(arg)) return "points to an object, and not to data";
    if (arg->kind == CUCORE_ARG_SCALAR) return NULL;
    if (arg->kind == CUCORE_ARG_BYTES) {
        *value = (void *)(uintptr_t)arg->as.pointer;
        return *value ? NULL : "has its value at NULL";
    }
    if (arg->kind == CUCOREI_ARG_OBJECT && arg->as.pointer) {
        *value = (void *)(uintptr_t)cucorei_arg_object(arg)->value;
        return NULL;
    }
    if (arg->kind == CUCORE_ARG_DEAD) return "is a NULL or released object";
    if (!cucorei_arg_is_memory(arg)) return "was not made by a cucore_arg constructor";
    if (!cucorei_arg_has_valid_memory(arg)) return "is not a valid buffer or span";
    if (arg->kind == CUCORE_ARG_BUFFER) *value = (void *)(uintptr_t)&arg->buffer->pointer;
    return NULL;
}

CUCOREI_SHARED CUCOREI_COLD void
cucorei_arg_describe_flaw(const cucore_arg *arg, const char *problem, char *text, size_t capacity) {
    if (cucorei_arg_is_object_as_data(arg)) {
        cucorei_object_describe_as_data(cucorei_arg_address(arg), text, capacity);
    } else if (!cucorei_arg_is_memory(arg)) {
        cucorei_message_append(text, capacity, "%s", problem);
    } else if (arg->kind != CUCORE_ARG_BUFFER) {
        cucore_span span = cucorei_arg_span(arg);
        cucorei_span_describe_flaw(&span, text, capacity);
    } else if (arg->buffer) {
        cucorei_message_append(text, capacity, "is ");
        cucorei_object_describe_stranger(arg->buffer, &cucorei_buffer_class, text, capacity);
    } else {
        cucorei_message_append(text, capacity, "is a NULL buffer");
    }
}

CUCOREI_SHARED bool cucorei_arg_is_on_host(const cucore_arg *arg) {
    if (cucorei_arg_input(arg)) return cucorei_arg_input(arg)->is_on_host;
    if (!cucorei_arg_is_memory(arg)) return false;
    return arg->kind == CUCORE_ARG_HOST_SPAN ||
           (arg->buffer && arg->buffer->location.kind == CUCORE_MEMORY_HOST);
}

CUCOREI_SHARED bool cucorei_arg_may_be_out_of_reach(const cucore_arg *arg,
                                                    const cucorei_context_state *state) {
    if (cucorei_arg_is_on_host(arg)) return true;
    if (state->keeps_host_addresses) return false;
    if (cucorei_arg_input(arg)) return cucorei_arg_is_memory(&cucorei_arg_input(arg)->given);
    return cucorei_arg_is_memory(arg) &&
           (!arg->buffer || arg->buffer->location.kind == CUCORE_MEMORY_PINNED);
}

CUCOREI_SHARED CUCOREI_COLD cucore_status cucorei_value_is_out_of_reach(
    const void *value, const cucorei_context_state *state, bool *is_out_of_reach) {
    const void *address = *(void *const *)value;
    cucore_location location;
    *is_out_of_reach = false;
    CUCOREI_TRY(cucorei_address_need_same_on_device(state, address, "a kernel"));
    if (state->reads_host_memory || !address) return CUCORE_OK;
    CUCOREI_TRY(cucorei_location_query(address, &location));
    *is_out_of_reach = location.kind == CUCORE_MEMORY_HOST;
    return CUCORE_OK;
}

CUCOREI_SHARED CUCOREI_COLD cucore_status cucorei_arg_refuse(const cucore_kernel *kernel,
                                                             size_t position, const char *problem) {
    return CUCOREI_INVALID("kernel %s: argument %zu %s", kernel->name, position, problem);
}

static CUCOREI_COLD cucore_status cucorei_arg_refuse_unreadable(const cucore_kernel *kernel,
                                                                size_t position,
                                                                const cucore_arg *arg,
                                                                const char *problem) {
    char flaw[CUCOREI_FLAW_SIZE] = "";
    cucorei_arg_describe_flaw(arg, problem, flaw, sizeof flaw);
    return cucorei_arg_refuse(kernel, position, flaw);
}

/* Gives the end of the message about an argument of the wrong size: the likely mistake, if any. */
static const char *cucorei_arg_size_hint(const cucore_arg *arg, size_t expected) {
    if (arg->kind != CUCORE_ARG_SCALAR || arg->note.form == CUCOREI_FORM_POINTER) return "";
    if (arg->size == 8 && expected == 4)
        return "; is it a double for a float, or a size_t for an int?";
    if (arg->size == 4 && expected == 8)
        return "; is it a float for a double, or an int for a size_t or a pointer?";
    if (arg->size == 4 && expected == 1)
        return "; is it an int for a bool or a char? In C, true and 'x' are ints, so cast it, as "
               "in (bool)true";
    return "; cast it to the parameter's type";
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status
cucorei_arg_check(const cucore_kernel *kernel, const cucorei_kernel_binding *binding,
                  const cucorei_context_state *state, cucore_args args, size_t i, void **value) {
    const cucore_arg *arg = &args.items[i];
    const char *problem = cucorei_arg_read(arg, value);
    bool is_out_of_reach = false;
    if (problem) return cucorei_arg_refuse_unreadable(kernel, i + 1, arg, problem);
    if (cucorei_arg_may_be_out_of_reach(arg, state))
        CUCOREI_TRY(cucorei_value_is_out_of_reach(*value, state, &is_out_of_reach));
    if (is_out_of_reach)
        return cucorei_arg_refuse(kernel, i + 1,
                                  "is ordinary host memory, which this device cannot reach; copy "
                                  "it to a device buffer");
    size_t size = cucorei_arg_size(arg);
    size_t expected = binding->parameters_known ? binding->parameters[i].size : size;
    if (size == expected) return CUCORE_OK;
    return CUCOREI_INVALID(
        "kernel %s: argument %zu of %zu has %zu bytes, but the kernel takes %zu there%s",
        kernel->name, i + 1, args.count, size, expected, cucorei_arg_size_hint(arg, expected));
}

CUCOREI_SHARED cucore_status cucorei_args_read(const cucore_kernel *kernel,
                                               const cucorei_kernel_binding *binding,
                                               const cucorei_context_state *state, cucore_args args,
                                               void **values) {
    if (binding->parameters_known && args.count != binding->parameter_count)
        return CUCOREI_INVALID("kernel %s takes %zu arguments, but %zu were given", kernel->name,
                               binding->parameter_count, args.count);
    for (size_t i = 0; i < args.count; i++)
        CUCOREI_TRY(cucorei_arg_check(kernel, binding, state, args, i, &values[i]));
    return CUCORE_OK;
}

CUCOREI_SHARED inline cucore_status cucorei_args_check_count(cucore_args args) {
    if (args.count) CUCOREI_NEED(args.items);
    if (args.count <= CUCOREI_MAX_ARGUMENT_BYTES) return CUCORE_OK;
    return CUCOREI_INVALID("%zu arguments are past the limit of %d", args.count,
                           CUCOREI_MAX_ARGUMENT_BYTES);
}
