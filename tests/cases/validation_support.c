#include "validation_support.h"

#include "launch_support.h"

/* ---- Warnings ---- */

static struct {
    size_t count, counted_before;
    char texts[WARNINGS_KEPT][1024];
} warnings;

static void (*harness_log)(void *user, cucore_log_level level, const cucore_error *error);

static void keep_warning(void *user, cucore_log_level level, const cucore_error *error) {
    harness_log(user, level, error);
    if (level != CUCORE_LOG_WARNING) return;
    harness_os_lock();
    if (warnings.count < WARNINGS_KEPT)
        snprintf(warnings.texts[warnings.count], sizeof *warnings.texts, "%s: %s", error->function,
                 error->message);
    warnings.count++;
    harness_os_unlock();
}

size_t warning_count(void) {
    return warnings.count;
}

const char *warning_text(size_t index) {
    CHECK(index < warnings.count && index < WARNINGS_KEPT);
    return warnings.texts[index];
}

void forget_warnings(void) {
    warnings.count = 0;
    warnings.counted_before = cucore_validation_count();
}

static bool some_warning_has(const char *part) {
    for (size_t i = 0; i < warnings.count && i < WARNINGS_KEPT; i++)
        if (strstr(warnings.texts[i], part)) return true;
    return false;
}

void check_warnings(harness_place place, size_t count, const char *const *parts) {
    size_t counted = cucore_validation_count() - warnings.counted_before;
    if (warnings.count != count || counted != count)
        harness_fail(place, "%zu warning(s) were logged and %zu counted, not %zu", warnings.count,
                     counted, count);
    for (; *parts; parts++)
        if (!some_warning_has(*parts)) harness_fail(place, "no warning has '%s'", *parts);
    forget_warnings();
}

/* ---- Turning it on ---- */

cucore_config validating_config(void) {
    cucore_config config = harness_config();
    harness_log = config.log;
    config.log = keep_warning;
    config.validate = true;
    forget_warnings();
    return config;
}

void restart_validating(void) {
    cucore_config config = validating_config();
    harness_restart(&config);
}

scene validated_scene_open(void) {
    restart_validating();
    scene s = scene_open();
    labelled(s.home, "home");
    labelled(s.other, "other");
    labelled(s.result, "result");
    return s;
}

void validated_scene_close(scene *s) {
    scene_close(s);
    CHECK_QUIET();
}

/* ---- Launches ---- */

void check_refused(harness_place place, cucore_status status, const char *const *parts) {
    for (; *parts; parts++)
        harness_check_status(place, "the call", status, CUCORE_ERROR_INVALID_ARGUMENT, *parts);
}

void needs_host_memory_out_of_reach(void) {
    enum { PAGEABLE_MEMORY_ACCESS = 88 };
    NEEDS_DEVICE();
    if (device_attribute(PAGEABLE_MEMORY_ACCESS)) SKIP("this device reaches ordinary host memory");
}

/* ---- Things that the scene lends ---- */

void *labelled(void *object, const char *label) {
    CHECK_OK(cucore_set_label(object, label));
    return object;
}

cucore_buffer *named_buffer(scene *s, const char *label) {
    return labelled(rig_buffer(&s->rig, SMALL), label);
}

cucore_buffer *pinned_buffer(scene *s, const char *label) {
    return labelled(rig_buffer_of(&s->rig, PLAIN_PINNED, SMALL), label);
}

cucore_buffer *read_only_buffer(scene *s, const char *label) {
    cucore_buffer *buffer;
    cucore_buffer_options options = {.label = label, .read_only = true};
    void *memory = rig_memory(&s->rig, CUCORE_MEMORY_DEVICE, SMALL);
    CHECK_OK(cucore_buffer_from_handle(memory, SMALL, cucore_borrowed(), &options, &buffer));
    return rig_keep(&s->rig, buffer);
}

cucore_stream *named_stream(scene *s, const char *label) {
    return labelled(rig_stream(&s->rig), label);
}

cucore_event *kept_event(scene *s) {
    cucore_event *event;
    CHECK_OK(cucore_event_create(s->context, &(cucore_event_options){.timing = true}, &event));
    return rig_keep(&s->rig, event);
}

cucore_input *kept_input(scene *s, cucore_arg value) {
    cucore_input *input;
    CHECK_OK(cucore_input_create(value, &input));
    return rig_keep(&s->rig, input);
}

cucore_kernel *kernel_in(scene *s, cucore_code *code, const char *name) {
    cucore_kernel *kernel;
    CHECK_OK(cucore_kernel_from_code(code, name, &kernel));
    return rig_keep(&s->rig, kernel);
}

static const char further_ptx[] =
    PTX_HEAD ".visible .entry take_struct(.param .align 8 .b8 words[32], .param .u32 n) {\n"
             "    .reg .pred idle;\n"
             "    .reg .b32 count, value;\n"
             "    .reg .b64 source, index, target;\n"
             "    ld.param.u32 count, [n];\n"
             "    setp.eq.u32 idle, count, 0;\n"
             "    @idle bra done;\n"
             "    ld.param.u64 source, [words];\n"
             "    ld.param.u64 index, [words+8];\n"
             "    ld.param.u64 target, [words+24];\n"
             "    cvta.to.global.u64 source, source;\n"
             "    add.s64 source, index, source;\n"
             "    ld.global.u32 value, [source];\n"
             "    st.u32 [target], value;\n"
             "done:\n"
             "    ret;\n"
             "}\n"
             ".visible .entry poke(.param .u64 bytes, .param .s32 offset) {\n"
             "    .reg .b64 address, distance;\n"
             "    ld.param.u64 address, [bytes];\n"
             "    ld.param.s32 distance, [offset];\n"
             "    cvta.to.global.u64 address, address;\n"
             "    add.s64 address, address, distance;\n"
             "    st.global.u8 [address], 0;\n"
             "    ret;\n"
             "}\n";

cucore_kernel *ptx_kernel(scene *s, const char *name) {
    cucore_code *code;
    CHECK_OK(cucore_code_from_image(further_ptx, sizeof further_ptx - 1, NULL, &code));
    return kernel_in(s, rig_keep(&s->rig, code), name);
}

/* ---- Work ---- */

cucore_span bytes_of(cucore_buffer *buffer, size_t start, size_t end) {
    return cucore_span_slice(cucore_span_of(buffer), start, end - start);
}

cucore_view matrix_of(cucore_buffer *buffer, cucore_dtype dtype, int64_t rows, int64_t columns) {
    cucore_view view;
    CHECK_OK(cucore_view_from_buffer(buffer, 0, dtype, 2, (int64_t[]){rows, columns}, NULL, &view));
    return view;
}

cucore_view sliced(cucore_view view, int axis, int64_t start, int64_t stop, int64_t step) {
    CHECK_OK(cucore_view_slice(&view, axis, start, stop, step, &view));
    return view;
}

void kernel_writes(const scene *s, cucore_stream *stream, cucore_arg target) {
    CHECK_OK(cucore_launch(stream, s->fill, cucore_cover(1), CUCORE_ARGS(target, 0U, 0)));
}

void kernel_reads(const scene *s, cucore_stream *stream, cucore_arg source) {
    CHECK_OK(cucore_launch(stream, s->copy, cucore_cover(1), CUCORE_ARGS(NULL, source, 0)));
}

void start_afresh(const scene *s) {
    static unsigned round;
    char label[32];
    CHECK_OK(cucore_context_sync(s->context));
    snprintf(label, sizeof label, "home %u", ++round);
    labelled(s->home, label);
    snprintf(label, sizeof label, "other %u", round);
    labelled(s->other, label);
}
