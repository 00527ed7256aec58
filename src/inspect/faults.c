#include "checks.h"

/* ---- Naming the launch that faulted ----
 *
 * After a fault the driver answers no question, but pinned memory can still be read. So launches
 * are numbered and kept in a ring, and after each its stream writes the number to a word there. In
 * each stream, the first launch whose number has not been written was running, or was next. */

enum {
    CUCOREI_LAUNCHES_KEPT = 4096, /* The driver's queue for a stream holds about a thousand. */
    CUCOREI_PROGRESS_WORDS = 8192,
    CUCOREI_BUFFERS_NAMED = 6,
    CUCOREI_SUSPECTS_NAMED = 3
};

typedef struct cucorei_launch_entry {
    const volatile uint32_t *progress; /* It is NULL in an entry that is not in use. */
    cucorei_CUcontext context;
    uint32_t number;
    cucorei_author author;
    size_t threads[3]; /* They are 0 if the launch gave a grid. */
    unsigned grid[3], block[3];
    size_t buffer_count;
    struct {
        cucorei_name label;
        size_t size;
        unsigned argument;
    } buffers[CUCOREI_BUFFERS_NAMED];
} cucorei_launch_entry;

CUCOREI_SHARED void cucorei_faults_forget(cucorei_CUcontext context) {
    cucorei_validation_lock();
    cucorei_launch_entry *launches = cucorei_validation.launches;
    for (size_t i = 0; launches && i < CUCOREI_LAUNCHES_KEPT; i++)
        if (launches[i].context == context) launches[i].progress = NULL;
    cucorei_validation_unlock();
}

/* Gives a context's words, or NULL if there are none to be had. The context must be current. */
static uint32_t *cucorei_progress_need(cucorei_context_state *state) {
    const size_t size = CUCOREI_PROGRESS_WORDS * sizeof(uint32_t);
    cucorei_post *post = cucorei_post_need(state);
    cucorei_pinned_block *block = NULL;
    if (!post) return NULL;
    if (!cucorei_atomic_load(&post->progress)) {
        if (cucorei_stock_take(state, size, cucorei_no_throttle, &block) != CUCORE_OK || !block)
            return NULL;
        memset(block->memory, 0, size);
        /* After a reset of the device, this handle is a new context's, and the old words are gone.
         */
        cucorei_faults_forget(state->handle);
        if (!cucorei_atomic_compare_swap(&post->progress, 0, (uintptr_t)block))
            cucorei_stock_put(state, block);
    }
    block = (cucorei_pinned_block *)cucorei_atomic_load_pointer(&post->progress);
    return (uint32_t *)(void *)block->memory;
}

static void cucorei_launch_entry_describe(cucorei_launch_entry *entry, const cucorei_deed *deed) {
    const cucore_launch_config *config = deed->config;
    entry->buffer_count = 0;
    if (!config) return;
    entry->threads[0] = config->threads;
    entry->threads[1] = config->rows;
    entry->threads[2] = config->layers;
    memcpy(entry->grid, config->grid, sizeof entry->grid);
    memcpy(entry->block, config->block, sizeof entry->block);
    CUCOREI_BLOB_EACH(const cucorei_access, access, &deed->accesses) {
        size_t i = entry->buffer_count++;
        if (i >= CUCOREI_BUFFERS_NAMED) continue;
        entry->buffers[i].label = access->label;
        entry->buffers[i].size = access->range.size;
        entry->buffers[i].argument = access->argument;
    }
}

/* Puts a launch in the ring, and gives its number. */
static uint32_t cucorei_launch_remember(const cucorei_deed *deed, const cucorei_author *author,
                                        const uint32_t *progress) {
    cucorei_validation_state *all = &cucorei_validation;
    cucorei_validation_lock();
    uint32_t number = ++all->launch_count;
    if (!all->launches)
        all->launches = (cucorei_launch_entry *)cucorei_alloc_zeroed(CUCOREI_LAUNCHES_KEPT *
                                                                     sizeof *all->launches);
    if (all->launches) {
        cucorei_launch_entry *entry = &all->launches[number % CUCOREI_LAUNCHES_KEPT];
        entry->progress = progress;
        entry->context = deed->state->handle;
        entry->number = number;
        entry->author = *author;
        cucorei_launch_entry_describe(entry, deed);
    }
    cucorei_validation_unlock();
    return number;
}

static cucore_status cucorei_launch_mark_end(cucorei_work *work, const cucorei_deed *deed,
                                             const cucorei_author *author) {
    if (work->capture) return CUCORE_OK;
    CUCOREI_TRY(cucorei_work_enter(work));
    uint32_t *words = cucorei_progress_need(deed->state);
    CUCOREI_GOT(words);
    uint32_t *word = &words[cucorei_lane_get_stream_id(deed->venue.lane) % CUCOREI_PROGRESS_WORDS];
    uint32_t number = cucorei_launch_remember(deed, author, word);
    return CUCOREI_CU(StreamWriteValue32, (work->handle, cucorei_to_deviceptr(word), number, 0));
}

CUCOREI_SHARED void cucorei_faults_note_launch(const cucorei_deed *deed, const void *graph) {
    cucorei_author author = cucorei_author_of(deed);
    cucorei_work work;
    /* The words could not be unpinned in time for a context that the program may destroy. */
    if (cucorei_context_may_vanish(cucorei_stream_context(deed->venue.stream))) return;
    if (graph) {
        cucorei_name label;
        cucorei_name_set_label(&label, graph);
        author.work.text[0] = '\0';
        cucorei_message_append_object(author.work.text, sizeof author.work.text, "graph",
                                      label.text);
    }
    if (cucorei_work_begin(&work, deed->venue.stream) != CUCORE_OK) return;
    cucorei_work_end(&work, cucorei_launch_mark_end(&work, deed, &author));
}

static void cucorei_launch_entry_append(const cucorei_launch_entry *entry, char *text,
                                        size_t capacity) {
    cucorei_author_append(&entry->author, 0, text, capacity);
    if (!entry->author.is_kernel) return;
    if (entry->threads[0])
        cucorei_message_append(text, capacity, ", covering %zu x %zu x %zu threads",
                               entry->threads[0], CUCOREI_MAX(entry->threads[1], 1),
                               CUCOREI_MAX(entry->threads[2], 1));
    else
        cucorei_message_append(text, capacity, ", a grid of %u x %u x %u", entry->grid[0],
                               CUCOREI_MAX(entry->grid[1], 1), CUCOREI_MAX(entry->grid[2], 1));
    if (entry->block[0] || !entry->threads[0])
        cucorei_message_append(text, capacity, " in blocks of %u x %u x %u",
                               CUCOREI_MAX(entry->block[0], 1), CUCOREI_MAX(entry->block[1], 1),
                               CUCOREI_MAX(entry->block[2], 1));
    for (size_t i = 0; i < CUCOREI_MIN(entry->buffer_count, (size_t)CUCOREI_BUFFERS_NAMED); i++) {
        cucorei_message_append(text, capacity, ", argument %u ", entry->buffers[i].argument);
        if (entry->buffers[i].size > 1)
            cucorei_message_append(text, capacity, "%zu bytes of ", entry->buffers[i].size);
        else
            cucorei_message_append(text, capacity, "a pointer into ");
        cucorei_message_append_object(text, capacity, "buffer", entry->buffers[i].label.text);
    }
    if (entry->buffer_count > CUCOREI_BUFFERS_NAMED)
        cucorei_message_append(text, capacity, ", and more buffers");
}

/* Goes through the ring from its oldest entry, and names each stream's first unfinished one. */
static void cucorei_faults_name_suspects(char *text, size_t capacity) {
    const volatile uint32_t *named[CUCOREI_SUSPECTS_NAMED] = {NULL};
    size_t count = 0;
    for (uint32_t i = 1; i <= CUCOREI_LAUNCHES_KEPT && count < CUCOREI_SUSPECTS_NAMED; i++) {
        const cucorei_launch_entry *entry =
            &cucorei_validation
                 .launches[(cucorei_validation.launch_count + i) % CUCOREI_LAUNCHES_KEPT];
        /* The numbers wrap around, so it is their difference that tells which is later. */
        bool is_suspect = entry->progress && *entry->progress - entry->number > UINT32_MAX / 2;
        for (size_t k = 0; k < count; k++) is_suspect &= named[k] != entry->progress;
        if (!is_suspect) continue;
        cucorei_message_append(text, capacity, count ? "; and " : ". Running or next to run was ");
        cucorei_launch_entry_append(entry, text, capacity);
        named[count++] = entry->progress;
    }
    if (!count)
        cucorei_message_append(text, capacity, ". All of this library's launches had ended");
}

CUCOREI_SHARED CUCOREI_COLD void cucorei_faults_explain(const cucorei_message *message) {
    enum { MOST_ATTEMPTS = 1000 };
    cucorei_lock *lock = cucorei_global_lock(CUCOREI_RANK_VALIDATION);
    /* The thread may hold a lock of a later rank, so it must be able to give up. */
    for (uint64_t attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        if (!cucorei_lock_try_acquire(lock, CUCOREI_RANK_VALIDATION)) {
            cucorei_thread_back_off(attempt);
            continue;
        }
        if (cucorei_validation.launches)
            cucorei_faults_name_suspects(message->text, message->capacity);
        cucorei_lock_release(lock);
        return;
    }
}
