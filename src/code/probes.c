#include "internal.h"

#include <time.h>

/* ---- Probes: what a cached result depends on, beside its key ----
 *
 * A probe is a path together with what was found there. A cached result is used again only while
 * all its probes still match. What is absent matters too, because a header that appears later in an
 * earlier include folder would change the result.
 *
 * The program's own headers are compared by their contents. The tools and the toolkit's headers are
 * compared by size and time, since reading them all would make a hit several times as slow.
 *
 * A program's headers can be as many, as those of CUTLASS are. So a shortcut may stand before the
 * probe of a header's contents. While that still matches, the file has not been written to, and is
 * not read. If it does not, as after a copy, the contents decide. */

static cucorei_probe cucorei_probe_shortcut(const cucorei_file_info *facts) {
    const uint64_t words[] = {facts->size, facts->changed, facts->touched, facts->identity};
    cucorei_probe probe = {CUCOREI_PROBE_SHORTCUT, {0, 0}};
    cucorei_hash_bytes(&probe.value, words, sizeof words);
    return probe;
}

CUCOREI_SHARED void cucorei_build_add_shortcut(cucorei_build *build, const char *path) {
    /* A file that was written a moment ago could be written again without getting a new time. */
    const uint64_t seconds_to_settle = 10;
    cucorei_file_info facts;
    if (!cucorei_file_get_info(path, &facts) || !facts.touched) return;
    if (facts.touched / CUCOREI_NANOSECONDS_PER_SECOND + seconds_to_settle < (uint64_t)time(NULL))
        cucorei_build_add_probe(build, cucorei_probe_shortcut(&facts), "");
}

CUCOREI_SHARED cucorei_probe cucorei_probe_take(const char *path, uint64_t kind,
                                                cucorei_blob *scratch) {
    cucorei_probe probe = {CUCOREI_PROBE_ABSENT, {0, 0}};
    cucorei_file_info facts;
    if (kind < CUCOREI_TOOL_COUNT || kind == CUCOREI_PROBE_STAMP) {
        if (!cucorei_file_get_info(path, &facts) || !facts.regular) return probe;
        probe.kind = kind;
        probe.value.low = facts.size;
        probe.value.high = facts.changed;
    } else if (kind == CUCOREI_PROBE_NO_FOLDER) {
        if (!cucorei_file_get_info(path, &facts)) probe.kind = kind;
    } else if (kind == CUCOREI_PROBE_STANDARD_HEADERS) {
        probe.kind = kind;
        cucorei_headers_hash(&probe.value, cucorei_standard_headers());
    } else if (cucorei_blob_try_read_file(path, CUCORE_MAX_CODE_SIZE, scratch)) {
        probe.kind = CUCOREI_PROBE_CONTENTS;
        cucorei_hash_bytes(&probe.value, scratch->data, scratch->size);
    }
    return probe;
}

CUCOREI_SHARED void cucorei_build_add_probe(cucorei_build *build, cucorei_probe probe,
                                            const char *path) {
    cucorei_blob_append(&build->probes, &probe, sizeof probe);
    cucorei_blob_append_string(&build->probes, "", path);
}

/* Returns whether a recorded probe still matches its file, given the probe before it. If the probe
 * is of a tool that is already loaded, it is compared with the loaded tool instead, since that is
 * the one that would compile. */
static bool cucorei_probe_matches(cucorei_probe recorded, cucorei_probe previous, const char *path,
                                  cucorei_blob *scratch) {
    cucorei_file_info facts;
    if (recorded.kind == CUCOREI_PROBE_SHORTCUT) return true;
    if (previous.kind == CUCOREI_PROBE_SHORTCUT && cucorei_file_get_info(path, &facts)) {
        cucorei_probe shortcut = cucorei_probe_shortcut(&facts);
        if (memcmp(&shortcut, &previous, sizeof shortcut) == 0) return true;
    }
    if (recorded.kind < CUCOREI_TOOL_COUNT &&
        cucorei_library_is_loaded((cucorei_library)recorded.kind))
        return memcmp(&recorded.value, &cucorei_tools[recorded.kind].stamp,
                      sizeof recorded.value) == 0;
    cucorei_probe now = cucorei_probe_take(path, recorded.kind, scratch);
    return !scratch->failed && memcmp(&now, &recorded, sizeof now) == 0;
}

CUCOREI_SHARED cucore_status cucorei_probes_check(cucorei_bytes probes, bool *all_match) {
    cucorei_blob scratch = {NULL, 0, 0, false};
    cucorei_probe probe, previous = {CUCOREI_PROBE_ABSENT, {0, 0}};
    /* A NUL at the end of the list ensures that every path in it is terminated. */
    *all_match = !probes.size || !probes.data[probes.size - 1];
    for (size_t at = 0; *all_match && at < probes.size;) {
        if (probes.size - at <= sizeof probe) {
            *all_match = false;
            break;
        }
        const char *path = (const char *)probes.data + at + sizeof probe;
        memcpy(&probe, probes.data + at, sizeof probe);
        *all_match = cucorei_probe_matches(probe, previous, path, &scratch);
        previous = probe;
        at += sizeof probe + strlen(path) + 1;
    }
    cucorei_alloc_free(scratch.data);
    return scratch.failed ? CUCORE_ERROR_OUT_OF_MEMORY : CUCORE_OK;
}
