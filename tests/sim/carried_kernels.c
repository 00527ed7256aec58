/* The library's own kernels, compiled for the host from the text that their PTX is made of. Every
 * access is checked for its bounds and its alignment. */
#include "code.h"

#include "../../src/tensor/element.h"
#include "../../src/tensor/kernel_abi.h"

#define HELPER static inline
#define UNROLLED
#define ROLLED

typedef struct vector {
    unsigned words[4];
} vector;

/* What the running kernel may touch. Kernels run one at a time. */
enum { SHARED_START = 1024, SHARED_LIMIT = 48 * 1024 };
static unsigned char shared_memory[SHARED_LIMIT];
static unsigned shared_size;
static const char *view_start, *view_end; /* Those of a tile's source, or NULL. */
static const struct allocation *last_read, *last_written;

static void start_kernel(const drv_launch_config *config) {
    if (config->shared_bytes > SHARED_LIMIT) fatal("a carried kernel has too much shared memory");
    shared_size = config->shared_bytes;
    view_start = view_end = NULL;
    last_read = last_written = NULL;
}

static void check_access(const char *at, int size, const struct allocation **last) {
    drv_address address = drv_address_of(at);
    if (!*last || !allocation_covers(*last, address, (size_t)size))
        *last = allocation_overlapping(address, 1);
    if (!*last || !allocation_covers(*last, address, (size_t)size))
        fatal("a carried kernel reaches outside every allocation");
    if (address & (unsigned)(size - 1)) fatal("a carried kernel makes a misaligned access");
}

HELPER vector load(const char *at, int size) {
    vector value = {{0}};
    check_access(at, size, &last_read);
    if (view_start && (at < view_start || at + size > view_end))
        fatal("a tile is read from outside its view");
    memcpy(&value, at, (size_t)size);
    return value;
}

HELPER void store(char *at, vector value, int size) {
    check_access(at, size, &last_written);
    memcpy(at, &value, (size_t)size);
}

HELPER unsigned shared_start(void) {
    return SHARED_START;
}

static unsigned char *shared_at(unsigned at, int size) {
    unsigned offset = at - SHARED_START;
    if (offset > shared_size || (unsigned)size > shared_size - offset || at & (unsigned)(size - 1))
        fatal("a carried kernel misses its shared memory, or is misaligned there");
    return shared_memory + offset;
}

HELPER vector load_shared(unsigned at, int size) {
    vector value = {{0}};
    memcpy(&value, shared_at(at, size), (size_t)size);
    return value;
}

HELPER void store_shared(unsigned at, vector value, int size) {
    memcpy(shared_at(at, size), &value, (size_t)size);
}

HELPER unsigned multiply_high(unsigned a, unsigned b) {
    return (unsigned)((uint64_t)a * b >> 32);
}

/* What the GPU leaves undefined is spoilt here. */
HELPER unsigned join(unsigned low, unsigned high, int size) {
    return size == 1 ? (low & 0xFF) | (high & 0xFF) << 8 | 0xEEEE0000 : (low & 0xFFFF) | high << 16;
}

/* This touches only the byte that holds the bit, which is all that lies inside the allocation. */
HELPER void set_bits(char *word, unsigned bits, bool on) {
    for (int i = 0; i < 4; i++) {
        unsigned mask = bits >> 8 * i & 0xFF;
        if (!mask) continue;
        vector byte = load(word + i, 1);
        byte.words[0] = on ? byte.words[0] | mask : byte.words[0] & ~mask;
        store(word + i, byte, 1);
    }
}

#include "../../src/tensor/word_kernels.cu"

#include "../../src/tensor/tile_kernels.cu"

static void run_words(const union argument *a, const drv_launch_config *config) {
    start_kernel(config);
    for (unsigned block = 0; block < config->grid[0]; block++)
        for (unsigned thread = 0; thread < config->block[0]; thread++)
            copy_words(a[0].pointer, a[1].pointer, a[2].pointer, block, thread);
}

static void run_anything(const union argument *a, const drv_launch_config *config) {
    const cucorei_plan *plan = a[2].pointer;
    start_kernel(config);
    for (long long index = 0; index < plan->count; index++)
        copy_anything(a[0].pointer, a[1].pointer, plan, index);
}

/* A batch's pointers are in memory, where the launch could not check or translate them. */
static bool resolve_entry(cucorei_batch_entry *entry) {
    if (registered_check_device_use(entry->target, "a batch") != DRV_SUCCESS) return false;
    if (registered_check_device_use(entry->source, "a batch") != DRV_SUCCESS) return false;
    entry->target = registered_host_address(entry->target);
    entry->source = registered_host_address(entry->source);
    return true;
}

static void run_batch(const union argument *a, const drv_launch_config *config) {
    const cucorei_batch_entry *entries = a[0].pointer;
    start_kernel(config);
    for (unsigned block = 0; block < config->grid[0]; block++) {
        cucorei_batch_entry entry = entries[block];
        if (!resolve_entry(&entry)) return;
        for (unsigned thread = 0; thread < config->block[0]; thread++) copy_entry(entry, thread);
    }
}

/* All threads finish a phase before any begins the next, as the barriers see to on a GPU. */
static void run_tiles(const union argument *a, const drv_launch_config *config) {
    const cucorei_tile_plan *plan = a[2].pointer;
    bool converts = plan->source_type != plan->target_type;
    int source_log = converts ? cucorei_element_log(plan->source_type) : plan->log;
    unsigned threads = config->block[0];
    if (threads > CUCOREI_TILE_MOST_THREADS) fatal("a tile has too many threads");
    start_kernel(config);
    view_start = a[1].pointer;
    if (view_start) view_end = view_start + plan->reading.end;
    for (unsigned block = 0; block < config->grid[0]; block++) {
        tile self = find_tile(a[0].pointer, a[1].pointer, plan, source_log, plan->log, block);
        memset(shared_memory, 0xEE, shared_size);
        for (unsigned thread = 0; thread < threads; thread++)
            read_tile(self, converts, thread, threads);
        for (unsigned thread = 0; converts && thread < threads; thread++)
            convert_tile(plan, plan->source_type, plan->target_type, thread, threads);
        for (unsigned thread = 0; thread < threads; thread++) write_tile(self, thread, threads);
    }
}

/* Each pointer is checked for its first byte, which ties the launch to that allocation. */
#define COPY_KERNEL(name, run, plan)             \
    {                                            \
        name, .run_grid = (run), .parameters = { \
            {sizeof(void *), 1},                 \
            {sizeof(void *), BYTE_OR_NULL},      \
            {sizeof(plan), 0}                    \
        }                                        \
    }

const struct host_kernel *carried_kernel_named(const char *name) {
    static const struct host_kernel kernels[] = {
        COPY_KERNEL("cucorei_copy_words", run_words, cucorei_word_plan),
        COPY_KERNEL("cucorei_copy_anything", run_anything, cucorei_plan),
        COPY_KERNEL("cucorei_copy_tiles", run_tiles, cucorei_tile_plan),
        COPY_KERNEL("cucorei_convert_tiles", run_tiles, cucorei_tile_plan),
        {"cucorei_copy_batch", .run_grid = run_batch, .parameters = {{sizeof(void *), 1}}},
    };
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        if (strcmp(kernels[i].name, name) == 0) return &kernels[i];
    }
    return NULL;
}
