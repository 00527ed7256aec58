#include "profile_support.h"

void needs_real_cupti(void) {
    cucore_context *context;
    NEEDS_REAL_GPU();
    CHECK_OK(cucore_context_create(NULL, &context));
    cucore_profile *profile = new_profile(context);
    bool has_cupti = strstr(TABLE_OF(profile), "Timed by CUPTI") != NULL;
    cucore_release(profile);
    cucore_release(context);
    if (!has_cupti) SKIP("CUPTI is not installed, or another tool has it");
}

sim_cupti_controls *choose_simulated_cupti(void) {
    NEEDS_SIM();
    void *library = harness_os_open_library(SIM_CUPTI_FILE);
    CHECK(library != NULL);
    sim_cupti_controls *controls = harness_os_symbol(library, SIM_CUPTI_SYMBOL);
    controls->choose();
    return controls;
}

cucore_profile *new_profile(cucore_context *context) {
    cucore_profile *profile;
    CHECK_OK(cucore_profile_create(context, NULL, &profile));
    return profile;
}

cucore_profile *new_zone_profile(cucore_context *context) {
    cucore_profile *profile;
    CHECK_OK(
        cucore_profile_create(context, &(cucore_profile_options){.zones_only = true}, &profile));
    return profile;
}

size_t row_count(cucore_profile *profile) {
    size_t count;
    CHECK_OK(cucore_profile_list_rows(profile, NULL, 0, &count));
    return count;
}

cucore_profile_row row_of(cucore_profile *profile, const char *name) {
    cucore_profile_row found = {0};
    size_t count, capacity = row_count(profile) + 16;
    cucore_profile_row *rows = calloc(capacity, sizeof *rows);
    CHECK_OK(cucore_profile_list_rows(profile, rows, capacity, &count));
    for (size_t i = 0; i < count && i < capacity && !found.name; i++)
        if (strcmp(rows[i].name, name) == 0) found = rows[i];
    free(rows);
    return found;
}

void empty_zone(cucore_stream *stream, const char *name) {
    cucore_stream_push_zone(stream, name);
    cucore_stream_pop_zone(stream);
}

const char *text_in(const char *path) {
    static char *text;
    size_t size;
    free(text);
    text = get_bytes(path, &size);
    CHECK_EQ(strlen(text), size);
    return text;
}

const char *written(cucore_profile *profile, const char *path) {
    scratch_enter();
    CHECK_OK(cucore_profile_write(profile, path));
    const char *text = text_in(path);
    scratch_leave();
    return text;
}

/* A sanitizer's strstr measures the whole text each time, which is too slow for a long trace. */
static const char *find(const char *text, const char *part) {
    size_t length = strlen(part);
    for (; *text; text++)
        if (*text == *part && strncmp(text, part, length) == 0) return text;
    return NULL;
}

size_t occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (const char *at = find(text, part); at; at = find(at + 1, part)) count++;
    return count;
}

void check_each_format_says(cucore_profile *profile, const char *words) {
    CHECK_CONTAINS(TABLE_OF(profile), words);
    CHECK_CONTAINS(TRACE_OF(profile), words);
    CHECK_CONTAINS(PICTURE_OF(profile), words);
}

static double number_after(const char *text, const char *key) {
    const char *at = find(text, key);
    CHECK(at != NULL);
    return strtod(at + strlen(key), NULL);
}

/* A trace has one event on each line. */
slice slice_of(const char *trace, const char *name, size_t index) {
    slice found = {0};
    char key[256];
    snprintf(key, sizeof key, ",\"name\":\"%s\",\"args\":{\"bytes\"", name);
    const char *at = find(trace, key);
    for (size_t i = 0; at && i < index; i++) at = find(at + 1, key);
    if (!at) FAIL("the trace has no slice %zu of \"%s\": %s", index, name, trace);
    while (at[-1] != '\n') at--;
    snprintf(found.text, sizeof found.text, "%.*s", (int)strcspn(at, "\n"), at);
    found.start = number_after(found.text, "\"ts\":");
    found.end = found.start + number_after(found.text, "\"dur\":");
    found.thread = (unsigned)number_after(found.text, "\"tid\":");
    found.process = (unsigned)number_after(found.text, "\"pid\":");
    return found;
}

size_t memory_samples(const char *trace, size_t *bytes, size_t capacity) {
    const char *const key = "\"name\":\"device memory\"";
    size_t count = 0;
    for (const char *at = find(trace, key); at; at = find(at + 1, key), count++)
        if (count < capacity) bytes[count] = (size_t)number_after(at, "\"bytes\":");
    return count;
}
