#include "checks.h"

/* ---- Checking a launch ----
 *
 * What the code layer refuses by itself, such as a wrong number or size of arguments, is left to
 * it. The rest is refused only where the library can be sure, and otherwise gets a warning. */

typedef struct cucorei_launch_check {
    cucorei_deed *deed;
    const cucorei_launch_request *request;
    const cucorei_kernel_binding *binding;
    const cucorei_kernel_types *known;
    const cucorei_pointer_place *place, *end; /* The pointers that are yet to be checked. */
} cucorei_launch_check;

CUCOREI_SHARED CUCOREI_COLD CUCOREI_PRINTF(3) void cucorei_deed_refuse(cucorei_deed *deed,
                                                                       unsigned argument,
                                                                       const char *format, ...) {
    va_list arguments;
    if (deed->refusal[0]) return;
    size_t used = (size_t)snprintf(deed->refusal, sizeof deed->refusal,
                                   "kernel %.100s: argument %u", deed->name, argument);
    va_start(arguments, format);
    cucorei_message_format(deed->refusal + used, sizeof deed->refusal - used, format, arguments);
    va_end(arguments);
}

static const char *cucorei_form_describe(unsigned form, size_t size) {
    if (form == CUCOREI_FORM_POINTER) return "a pointer";
    if (form == CUCOREI_FORM_INTEGER) return "an integer";
    if (size == sizeof(double)) return "a double";
    return size == sizeof(float) ? "a float" : "a 16-bit float";
}

/* Gives an argument as the program wrote it. For an input, that is its latest value. */
static const cucore_arg *cucorei_arg_get_given(const cucore_arg *arg) {
    return cucorei_arg_input(arg) ? &cucorei_arg_input(arg)->given : arg;
}

static bool cucorei_arg_is_pointer(const cucore_arg *arg) {
    return cucorei_arg_is_memory(arg) || arg->note.form == CUCOREI_FORM_POINTER;
}

/* An integer may stand for a pointer, and the other way round, since a CUdeviceptr is one. */
static void cucorei_arg_check_form(cucorei_deed *deed, unsigned argument, const cucore_arg *arg,
                                   cucorei_type type) {
    unsigned form = cucorei_arg_is_pointer(arg) ? (unsigned)CUCOREI_FORM_POINTER : arg->note.form;
    if (!form || !type.form || cucorei_arg_size(arg) != type.size) return;
    if ((form == CUCOREI_FORM_FLOAT) == (type.form == CUCOREI_FORM_FLOAT)) return;
    const char *cure = "are the arguments in the right order?";
    if (form == CUCOREI_FORM_INTEGER)
        cure = type.size == sizeof(float) ? "write 2.0f for 2, or cast it to float"
                                          : "write 2.0 for 2, or cast it";
    if (type.form == CUCOREI_FORM_INTEGER)
        cure = "cast it, or are the arguments in the right order?";
    cucorei_deed_refuse(deed, argument, " is %s, but the kernel takes %s there; %s",
                        cucorei_form_describe(form, type.size),
                        cucorei_form_describe(type.form, type.size), cure);
}

/* Kernels often read bytes as wider types, and floats or pairs of halves as integers. Those pass.
 */
static void cucorei_view_check_elements(cucorei_deed *deed, unsigned argument,
                                        cucorei_arg_note note, cucorei_type type) {
    bool is_float = note.element_form == CUCOREI_FORM_FLOAT;
    bool takes_floats = type.pointee_form == CUCOREI_FORM_FLOAT;
    bool takes_integers = type.pointee_form == CUCOREI_FORM_INTEGER;
    bool differs_in_size = note.element_size != type.pointee_size;
    bool is_wrong = takes_floats ? !is_float || differs_in_size
                                 : takes_integers && !is_float && differs_in_size &&
                                       CUCOREI_MIN(note.element_size, type.pointee_size) >= 4;
    if (!note.element_form || note.element_size < 2 || !is_wrong) return;
    cucorei_deed_refuse(deed, argument,
                        " is a view of %d-bit %s, but the kernel takes a pointer to %d-bit %s; "
                        "cucore_view_convert converts it, and cucore_view_span passes it as it is",
                        8 * note.element_size, is_float ? "floats" : "integers",
                        8 * type.pointee_size, takes_floats ? "floats" : "integers");
}

/* Whether an integer among the arguments is a view's pitch, in bytes or in elements. */
static bool cucorei_args_give_pitch(cucore_args args, cucorei_arg_note note) {
    for (size_t i = 0; note.pitch && i < args.count; i++) {
        const cucore_arg *arg = &args.items[i];
        if (arg->note.form != CUCOREI_FORM_INTEGER) continue;
        if (arg->as.scalar == note.pitch || arg->as.scalar * note.element_size == note.pitch)
            return true;
    }
    return false;
}

static cucorei_hash cucorei_launch_place(const cucorei_deed *deed, unsigned argument) {
    cucorei_hash place = {0, 0};
    cucorei_hash_text(&place, deed->name);
    cucorei_hash_word(&place, argument);
    return place;
}

static void cucorei_view_check_layout(const cucorei_deed *deed, unsigned argument,
                                      const cucore_arg *arg, bool has_pitch) {
    bool is_reordered = arg->note.flags & CUCOREI_VIEW_IS_REORDERED;
    bool has_gaps = arg->note.flags & CUCOREI_VIEW_HAS_GAPS;
    char buffer[96] = "";
    cucorei_name label = {""};
    if (!is_reordered && (!has_gaps || has_pitch)) return;
    if (cucorei_object_is_usable(arg->buffer, &cucorei_buffer_class))
        cucorei_name_set_label(&label, arg->buffer);
    cucorei_message_append_object(buffer, sizeof buffer, "buffer", label.text);
    cucorei_hash place = cucorei_launch_place(deed, argument);
    cucorei_hash_text(&place, label.text);
    cucorei_hash_word(&place, is_reordered);
    cucorei_validation_lock();
    cucorei_warn_once(
        place,
        "kernel %s: argument %u is a view of %s that is not dense and row-major, as "
        "%s, but the kernel gets only its pointer; pass a dense copy from "
        "cucore_view_copy or, if the kernel knows the layout, cucore_view_span of it, "
        "which begins at its lowest address",
        deed->name, argument, buffer,
        is_reordered ? "its axes are permuted, reversed or broadcast" : "it has gaps");
    cucorei_validation_unlock();
}

static void cucorei_launch_check_shape(const cucorei_deed *deed) {
    if (!cucorei_launch_is_empty(deed->config) || !deed->config->block[0]) return;
    cucorei_validation_lock();
    cucorei_warn_once(cucorei_launch_place(deed, 0),
                      "kernel %s: the config has a block, but neither a grid nor threads, so "
                      "nothing is launched; set one of those, or skip a launch that has no work",
                      deed->kernel->name);
    cucorei_validation_unlock();
}

/* Checks the pointers in one argument. `arg` is NULL in a raw launch. */
static void cucorei_launch_check_pointers(cucorei_launch_check *check, unsigned index,
                                          const cucore_arg *arg, const char *value, size_t size) {
    cucorei_pointer pointer;
    bool is_known = false;
    memset(&pointer, 0, sizeof pointer);
    pointer.argument = index + 1;
    pointer.is_in_struct = size != sizeof(void *);
    if (arg && !pointer.is_in_struct) cucorei_pointer_describe(&pointer, arg);
    for (; check->place != check->end && check->place->parameter <= index; check->place++) {
        if (check->place->parameter < index || check->place->offset + sizeof(void *) > size)
            continue;
        memcpy(&pointer.address, value + check->place->offset, sizeof pointer.address);
        pointer.place = *check->place;
        cucorei_pointer_validate(check->deed, &pointer);
        is_known = true;
    }
    if (is_known || pointer.is_in_struct) return;
    /* Nothing says what the kernel does with this word. If it is a pointer, it counts as read. */
    memcpy(&pointer.address, value, sizeof pointer.address);
    if (pointer.form == CUCOREI_FORM_POINTER || cucorei_object_find(pointer.address))
        cucorei_pointer_validate(check->deed, &pointer);
}

/* Checks an argument, or else the value of the input that it is, against its parameter's type. */
static void cucorei_arg_check_type(cucorei_deed *deed, unsigned argument, const cucore_arg *arg,
                                   cucorei_type type, bool has_pitch) {
    const cucore_arg *given = cucorei_arg_get_given(arg);
    cucorei_arg_check_form(deed, argument, given, type);
    cucorei_view_check_elements(deed, argument, given->note, type);
    cucorei_view_check_layout(deed, argument, given, has_pitch);
}

CUCOREI_SHARED void cucorei_input_use_validate(cucorei_deed *deed, const cucorei_input_use *use) {
    cucorei_pointer pointer;
    if (!cucorei_object_is(use->input, &cucorei_input_class)) return;
    const char *name = deed->name;
    cucore_arg arg = cucore_arg_input(use->input);
    deed->name = use->kernel.text;
    /* The other arguments are not at hand, and may well give a view's pitch. */
    cucorei_arg_check_type(deed, use->argument, &arg, use->type, true);
    if (use->type.form == CUCOREI_FORM_POINTER || cucorei_arg_is_pointer(&use->input->given)) {
        pointer = cucorei_pointer_of_input(use->input, use->argument);
        pointer.place.is_declared = use->type.form == CUCOREI_FORM_POINTER;
        pointer.place.is_written = pointer.place.is_declared && !use->type.points_to_const;
        cucorei_pointer_validate(deed, &pointer);
    }
    deed->name = name;
}

static void cucorei_deed_add_input_use(cucorei_deed *deed, const cucore_input *input,
                                       unsigned argument, cucorei_type type) {
    cucorei_input_use use;
    memset(&use, 0, sizeof use);
    use.input = input;
    use.argument = argument;
    use.type = type;
    cucorei_name_set(&use.kernel, deed->name);
    cucorei_blob_append(&deed->input_uses, &use, sizeof use);
}

static void cucorei_launch_check_argument(cucorei_launch_check *check, unsigned index) {
    const cucorei_blob *types = &check->known->types;
    const cucore_arg *arg = &check->request->args.items[index];
    cucorei_type type = cucorei_unknown_type;
    void *value = NULL;
    if (arg->buffer && !cucorei_object_is_usable(arg->buffer, &cucorei_buffer_class)) {
        char history[CUCOREI_HISTORY_SIZE] = "";
        cucorei_quarantine_explain(arg->buffer, history, sizeof history);
        cucorei_deed_refuse(check->deed, index + 1,
                            " is not a live buffer%s; release a buffer only after the last call "
                            "that names it",
                            history);
    }
    if (check->deed->refusal[0] || cucorei_arg_read(arg, &value)) return;
    if (check->binding->parameters_known &&
        cucorei_arg_size(arg) != check->binding->parameters[index].size)
        return;
    if (index < types->size / sizeof type)
        memcpy(&type, types->data + index * sizeof type, sizeof type);
    bool has_pitch =
        cucorei_args_give_pitch(check->request->args, cucorei_arg_get_given(arg)->note);
    cucorei_arg_check_type(check->deed, index + 1, arg, type, has_pitch);
    if (cucorei_arg_input(arg) && cucorei_deed_is_in_graph(check->deed))
        cucorei_deed_add_input_use(check->deed, cucorei_arg_input(arg), index + 1, type);
    cucorei_launch_check_pointers(check, index, arg, (const char *)value, cucorei_arg_size(arg));
}

static void cucorei_launch_check_raw_arguments(cucorei_launch_check *check) {
    const cucorei_launch_request *request = check->request;
    for (unsigned i = 0; i < check->binding->parameter_count && request->parameters[i]; i++)
        cucorei_launch_check_pointers(check, i, NULL, (const char *)request->parameters[i],
                                      check->binding->parameters[i].size);
}

CUCOREI_SHARED void cucorei_launch_validate(cucorei_deed *deed,
                                            const cucorei_launch_request *request) {
    cucorei_launch_check check = {deed, request, NULL, NULL, NULL, NULL};
    cucorei_kernel_binding *binding = NULL;
    deed->kernel = request->kernel;
    deed->name = request->kernel->name;
    deed->config = request->config;
    cucorei_launch_check_shape(deed);
    if (cucorei_kernel_bind(request->kernel, deed->state, &binding) != CUCORE_OK) return;
    check.binding = binding;
    check.known = cucorei_kernel_get_types(request->kernel, binding);
    if (!check.known) return;
    check.place = (const cucorei_pointer_place *)(const void *)check.known->places.data;
    if (check.place) check.end = check.place + check.known->places.size / sizeof *check.place;
    if (request->parameters) cucorei_launch_check_raw_arguments(&check);
    if (binding->parameters_known && request->args.count != binding->parameter_count) return;
    for (unsigned i = 0; i < request->args.count; i++) cucorei_launch_check_argument(&check, i);
}
