#include "timing.h"

/* ---- What a profile has learnt ----
 *
 * The table counts all the work of a run of any length. The timeline keeps only the latest, and
 * names, labels and streams are limited too, so a recording never takes much over 30 MiB. */

enum {
    CUCOREI_MOST_SPANS = 250000,
    CUCOREI_MOST_SAMPLES = 60000,
    CUCOREI_MOST_NAMES = 16384, /* Of rows, of labels and of streams, each. */
    CUCOREI_LONGEST_NAME = 160
};

CUCOREI_SHARED void cucorei_recordings_lock(void) {
    cucorei_global_lock_acquire(CUCOREI_RANK_RECORDING);
}

CUCOREI_SHARED void cucorei_recordings_unlock(void) {
    cucorei_global_lock_release(CUCOREI_RANK_RECORDING);
}

CUCOREI_SHARED cucorei_recording *cucorei_recording_new(const char *label, bool zones_only) {
    cucorei_recording *recording = (cucorei_recording *)cucorei_alloc_zeroed(sizeof *recording);
    if (!recording) return NULL;
    cucorei_name_set(&recording->label, label);
    recording->zones_only = zones_only;
    return recording;
}

CUCOREI_SHARED void cucorei_recording_free(cucorei_recording *recording) {
    if (!recording) return;
    cucorei_table_free_values(&recording->tallies);
    cucorei_table_free_values(&recording->tracks);
    cucorei_table_free_values(&recording->labels);
    cucorei_alloc_free(recording->spans.elements.data);
    cucorei_alloc_free(recording->samples.elements.data);
    cucorei_alloc_free(recording);
}

/* Adds an element in place of the oldest, once there are `most`, or as many as memory allows. */
static void cucorei_ring_add(cucorei_ring *ring, const void *element, size_t size, size_t most) {
    cucorei_blob *elements = &ring->elements;
    size_t count = elements->size / size;
    if (count < most) cucorei_blob_append(elements, element, size);
    if (count && elements->size == count * size)
        memcpy(elements->data + ring->added % count * size, element, size);
    ring->added++;
}

/* Gives a key's value. If that is new, it is zeroed, or NULL if there can be no more. */
static void *cucorei_recording_intern(cucorei_table *table, cucorei_hash key, size_t size,
                                      size_t most) {
    uintptr_t word = cucorei_hash_to_key(key);
    return table->count < most ? cucorei_table_need_value(table, word, size)
                               : cucorei_table_find(table, word);
}

static cucorei_tally *cucorei_recording_get_tally(cucorei_recording *recording,
                                                  cucorei_span_kind kind, const char *name,
                                                  const char *symbol, size_t most) {
    cucorei_hash key = {0, 0};
    size_t size = cucorei_text_fit(name, CUCOREI_LONGEST_NAME) + 1;
    cucorei_hash_word(&key, (uint64_t)kind);
    cucorei_hash_text(&key, symbol ? symbol : name);
    cucorei_tally *tally = (cucorei_tally *)cucorei_recording_intern(&recording->tallies, key,
                                                                     sizeof *tally + size, most);
    if (!tally || tally->row.name) return tally;
    tally->row.name = (const char *)memcpy(tally + 1, name, size - 1);
    tally->row.is_zone = kind == CUCOREI_SPAN_ZONE;
    tally->kind = kind;
    tally->index = recording->tallies.count - 1;
    return tally;
}

static const cucorei_track *cucorei_recording_get_track(cucorei_recording *recording,
                                                        const cucorei_report *report) {
    cucorei_hash key = {0, 0};
    size_t count = recording->tracks.count;
    cucorei_hash_word(&key, report->context_id);
    cucorei_hash_word(&key, report->stream_id);
    cucorei_hash_word(&key, report->branch);
    cucorei_track *track = (cucorei_track *)cucorei_recording_intern(
        &recording->tracks, key, sizeof *track, CUCOREI_MOST_NAMES);
    if (!track) return NULL;
    if (recording->tracks.count > count) track->index = count;
    track->device = report->device;
    track->stream_id = report->stream_id;
    track->branch = report->branch;
    if (*report->stream_label) cucorei_name_set(&track->label, report->stream_label);
    return track;
}

static const char *cucorei_recording_get_label(cucorei_recording *recording, const char *text) {
    cucorei_hash key = {0, 0};
    if (!*text) return "";
    cucorei_hash_text(&key, text);
    cucorei_name *label = (cucorei_name *)cucorei_recording_intern(
        &recording->labels, key, sizeof *label, CUCOREI_MOST_NAMES);
    if (label && !label->text[0]) cucorei_name_set(label, text);
    return label ? label->text : NULL;
}

static void cucorei_tally_add(cucorei_tally *tally, const cucorei_report *report) {
    cucore_profile_row *row = &tally->row;
    double seconds = (double)report->duration / (double)CUCOREI_NANOSECONDS_PER_SECOND;
    row->min_seconds = row->calls ? CUCOREI_MIN(row->min_seconds, seconds) : seconds;
    row->max_seconds = CUCOREI_MAX(row->max_seconds, seconds);
    row->latest_seconds = seconds;
    row->total_seconds += seconds;
    row->calls++;
    /* The bytes of only some calls, beside the time of all, would suggest a wrong bandwidth. */
    if (report->lacks_bytes) tally->lacks_bytes = true;
    row->bytes = tally->lacks_bytes ? 0 : row->bytes + report->bytes;
}

CUCOREI_SHARED void cucorei_recording_add(cucorei_recording *recording,
                                          const cucorei_report *report) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_RECORDING);
    cucorei_tally *tally = cucorei_recording_get_tally(recording, report->kind, report->name,
                                                       report->symbol, CUCOREI_MOST_NAMES);
    const cucorei_track *track = cucorei_recording_get_track(recording, report);
    const char *label = cucorei_recording_get_label(recording, report->label);
    if (!tally || !track || !label) recording->unnamed++;
    if (!tally)
        tally = cucorei_recording_get_tally(recording, report->kind, "(others)", NULL, SIZE_MAX);
    if (tally) cucorei_tally_add(tally, report);
    if (!tally || !track) return;
    cucorei_timed_span span = {tally,           label ? label : "", (uint32_t)track->index,
                               report->depth,   report->bytes,      0,
                               report->duration};
    /* The clocks agree only to some microseconds. */
    if (report->start > recording->began) span.start = report->start - recording->began;
    cucorei_ring_add(&recording->spans, &span, sizeof span, CUCOREI_MOST_SPANS);
}

CUCOREI_SHARED void cucorei_recording_add_memory(cucorei_recording *recording, size_t bytes,
                                                 bool is_taken) {
    CUCOREI_ASSERT_GLOBAL_HELD(CUCOREI_RANK_RECORDING);
    recording->memory =
        is_taken ? recording->memory + bytes : cucorei_excess(recording->memory, bytes);
    recording->peak_memory = CUCOREI_MAX(recording->peak_memory, recording->memory);
    cucorei_memory_sample sample = {cucorei_os_fine_time() - recording->began, recording->memory};
    cucorei_ring_add(&recording->samples, &sample, sizeof sample, CUCOREI_MOST_SAMPLES);
}

static int cucorei_tally_compare(const void *a, const void *b) {
    const cucorei_tally *first = (const cucorei_tally *)a, *second = (const cucorei_tally *)b;
    if (first->row.total_seconds > second->row.total_seconds) return -1;
    if (first->row.total_seconds < second->row.total_seconds) return 1;
    return first->index < second->index ? -1 : 1;
}

/* Of two that start together, the outer comes first, as a viewer expects. */
static int cucorei_timed_span_compare(const void *a, const void *b) {
    const cucorei_timed_span *first = (const cucorei_timed_span *)a;
    const cucorei_timed_span *second = (const cucorei_timed_span *)b;
    if (first->start != second->start) return first->start < second->start ? -1 : 1;
    return (first->depth > second->depth) - (first->depth < second->depth);
}

/* Copies a ring's elements, oldest first. */
static void *cucorei_ring_copy(const cucorei_ring *ring, size_t size, size_t *count) {
    const cucorei_blob *elements = &ring->elements;
    char *copy = (char *)cucorei_alloc_aligned(elements->size, sizeof(uint64_t));
    *count = copy ? elements->size / size : 0;
    if (!*count) return copy;
    size_t oldest = ring->added % *count * size;
    memcpy(copy, elements->data + oldest, elements->size - oldest);
    memcpy(copy + elements->size - oldest, elements->data, oldest);
    return copy;
}

static cucore_status cucorei_snapshot_copy(const cucorei_recording *recording, bool with_timeline,
                                           cucorei_snapshot *snapshot) {
    const cucorei_table *tallies = &recording->tallies, *tracks = &recording->tracks;
    snapshot->totals = *recording;
    snapshot->tallies =
        (cucorei_tally *)cucorei_alloc_zeroed(tallies->count * sizeof(cucorei_tally));
    CUCOREI_GOT(snapshot->tallies);
    CUCOREI_TABLE_EACH(const cucorei_tally, tally, tallies)
        snapshot->tallies[snapshot->tally_count++] = *tally;
    if (!with_timeline) return CUCORE_OK;
    snapshot->tracks = (cucorei_track *)cucorei_alloc_zeroed(tracks->count * sizeof(cucorei_track));
    CUCOREI_GOT(snapshot->tracks);
    snapshot->track_count = tracks->count;
    CUCOREI_TABLE_EACH(const cucorei_track, track, tracks) snapshot->tracks[track->index] = *track;
    snapshot->spans = (cucorei_timed_span *)cucorei_ring_copy(
        &recording->spans, sizeof *snapshot->spans, &snapshot->span_count);
    CUCOREI_GOT(snapshot->spans);
    snapshot->samples = (cucorei_memory_sample *)cucorei_ring_copy(
        &recording->samples, sizeof *snapshot->samples, &snapshot->sample_count);
    CUCOREI_GOT(snapshot->samples);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_snapshot_take(const cucorei_recording *recording,
                                                   bool with_timeline, cucorei_snapshot *snapshot) {
    memset(snapshot, 0, sizeof *snapshot);
    cucorei_recordings_lock();
    cucore_status status = cucorei_snapshot_copy(recording, with_timeline, snapshot);
    cucorei_recordings_unlock();
    CUCOREI_TRY(status);
    qsort(snapshot->tallies, snapshot->tally_count, sizeof *snapshot->tallies,
          cucorei_tally_compare);
    if (with_timeline)
        qsort(snapshot->spans, snapshot->span_count, sizeof *snapshot->spans,
              cucorei_timed_span_compare);
    return CUCORE_OK;
}

CUCOREI_SHARED void cucorei_snapshot_free(const cucorei_snapshot *snapshot) {
    cucorei_alloc_free(snapshot->tallies);
    cucorei_alloc_free(snapshot->tracks);
    cucorei_alloc_free(snapshot->spans);
    cucorei_alloc_free(snapshot->samples);
}
