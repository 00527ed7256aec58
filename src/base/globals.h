#pragma once
#include "crew.h"
#include "config.h"
#include "object.h"
#include "ranks.h"

/* ---- All that threads share outside of objects ----
 *
 * Every global variable of the library is a field of cucorei_globals, so that fork and shutdown
 * (see process.c) have one place to walk. The only others are the driver layer's tables of entry
 * points, which are written once, before their library's state here says that it is loaded, and
 * the inspect layer's own. */

typedef struct cucorei_object cucorei_object;

/* Threads are dealt out over this many copies of a busy list, so that they seldom contend. */
enum { CUCOREI_SHARDS = 16 };

/* Whether this process can still call the driver. Once it cannot, that never changes. */
typedef enum cucorei_process_phase {
    CUCOREI_PROCESS_RUNNING = 0,
    CUCOREI_PROCESS_FORKED, /* It is a child that was forked after the driver began to start. */
    CUCOREI_PROCESS_EXITING
} cucorei_process_phase;

/* These libraries are loaded on first use. The compilers come first, because the disk cache stores
 * their numbers. */
typedef enum cucorei_library {
    CUCOREI_LIBRARY_NVRTC,
    CUCOREI_LIBRARY_NVJITLINK,
    CUCOREI_LIBRARY_NVVM,
    CUCOREI_TOOL_COUNT,
    CUCOREI_LIBRARY_DRIVER = CUCOREI_TOOL_COUNT,
    CUCOREI_LIBRARY_NVML,
    CUCOREI_LIBRARY_PROFILER,
    CUCOREI_LIBRARY_CUPTI,
    CUCOREI_LIBRARY_COUNT
} cucorei_library;

typedef enum cucorei_library_state {
    CUCOREI_LIBRARY_UNLOADED = 0,
    CUCOREI_LIBRARY_LOADING,
    CUCOREI_LIBRARY_LOADED,
    CUCOREI_LIBRARY_UNUSABLE /* It will not be tried again, as in a child that inherited it. */
} cucorei_library_state;

typedef struct CUCOREI_LINE_ALIGNED cucorei_lone_lock {
    cucorei_lock lock;
} cucorei_lone_lock;

typedef struct CUCOREI_LINE_ALIGNED cucorei_lone_counter {
    cucorei_atomic value;
} cucorei_lone_counter;

typedef struct CUCOREI_LINE_ALIGNED cucorei_free_slots {
    cucorei_lock lock;
    cucorei_object *first, *last;
    cucorei_atomic count; /* It is written under the lock, and may be read without. */
} cucorei_free_slots;

typedef struct CUCOREI_LINE_ALIGNED cucorei_pocket {
    cucorei_object *slot;
} cucorei_pocket;

enum { CUCOREI_POCKETS = 256, CUCOREI_MAX_CHUNKS = 26 };

/* slots.c explains this. */
typedef struct cucorei_slot_table {
    cucorei_free_slots shards[CUCOREI_SHARDS];
    cucorei_pocket pockets[CUCOREI_POCKETS];
    char *chunks[CUCOREI_MAX_CHUNKS];
    cucorei_atomic used; /* This many slots, counted through the chunks, have been handed out. */
} cucorei_slot_table;

/* queue.c explains this. */
typedef struct CUCOREI_LINE_ALIGNED cucorei_deferred_queue {
    cucorei_object *root;
    uint64_t clock;     /* It numbers tickets and arrivals. */
    size_t graph_count; /* How many of its objects keep holdings. */
    cucore_pending pending;
    struct cucorei_flight *flights;
    struct cucorei_collector *collectors;
    /* These count the objects outside the blocking lane, and those in the ready lane. They are
     * written under the lock, and quick calls read them without. */
    cucorei_atomic cheap_count, ready_count;
    cucorei_atomic last_visited; /* The next look, on whichever thread, goes on after this lane. */
} cucorei_deferred_queue;

enum { CUCOREI_CELLS = 512, CUCOREI_CELL_SIZE = 56 };

/* cells.c explains this. The room comes first, so that its address is the cell's. */
typedef struct CUCOREI_LINE_ALIGNED cucorei_cell {
    uint64_t room[CUCOREI_CELL_SIZE / sizeof(uint64_t)];
    cucorei_atomic taken;
} cucorei_cell;

/* device/claim.c explains this. */
typedef struct CUCOREI_LINE_ALIGNED cucorei_claim_list {
    cucorei_lock lock;
    struct cucorei_claim *first;
} cucorei_claim_list;

typedef struct cucorei_table_entry {
    uintptr_t key; /* It is 0 in a vacant entry. */
    void *value;
} cucorei_table_entry;

/* A hash table from addresses to pointers, which is empty when it is zeroed. See table.c. */
typedef struct cucorei_table {
    cucorei_table_entry *entries;
    size_t count, capacity; /* The capacity is a power of two, and at most half of it is used. */
} cucorei_table;

enum { CUCOREI_FIRST_CHAINS = 16 };

/* memory/directory.c explains these two. */
typedef struct CUCOREI_LINE_ALIGNED cucorei_directory_shard {
    cucorei_lock lock;
    size_t count;
    size_t spill_capacity; /* It is 0 while the first chains are enough. */
    struct cucorei_listing **spill;
    struct cucorei_listing **old_spill; /* It is NULL if the old chains are the first ones. */
    size_t unmoved;                     /* The old chains below this index are still in use. */
    struct cucorei_listing *in_transit; /* What is left of the old chain at that index. */
    struct cucorei_listing *first_chains[CUCOREI_FIRST_CHAINS];
} cucorei_directory_shard;

typedef struct cucorei_directory {
    /* These three only grow, and let a search pass over what has never been listed. They are a bit
     * for each level, the highest end, and the complement of the lowest start. */
    cucorei_atomic levels, highest, not_lowest;
    cucorei_directory_shard shards[CUCOREI_SHARDS];
} cucorei_directory;

/* memory/watch.c explains these two. The lock of watches guards what is not atomic. */
typedef struct cucorei_kept_buffers {
    cucorei_object *first, *last;
} cucorei_kept_buffers;

typedef struct CUCOREI_LINE_ALIGNED cucorei_watches {
    cucorei_atomic newest;  /* The first of the list of open watches, or 0. */
    cucorei_atomic begun;   /* How many there have been. */
    cucorei_atomic leaving; /* How many buffers have left their list, and have yet to be dropped. */
    cucorei_atomic dropped; /* How many have been dropped after that. */
    struct cucorei_watch *oldest;
    cucorei_kept_buffers likely, unlikely;
} cucorei_watches;

/* This identifies a process for good. A field that cannot be found out is 0. */
typedef struct cucorei_identity {
    uint64_t boot;  /* This machine, since it was started. */
    uint64_t realm; /* The namespace in which the pid is valid. */
    uint64_t pid, started;
} cucorei_identity;

/* These mirror struct sigaction and struct rlimit, which a strict -std= option hides. */
typedef struct cucorei_signal_action {
    const void *handler;
    uint64_t rest[31];
} cucorei_signal_action;

typedef struct cucorei_resource_limit {
    uint64_t soft, hard;
} cucorei_resource_limit;

/* What the process had before the compilers that are running now began. See settings.c. */
typedef struct cucorei_saved_settings {
    unsigned compilers; /* How many are running. */
    cucorei_signal_action actions[3];
    cucorei_resource_limit limits[2];
    char numeric_locale[128]; /* It is "" unless one of them is known to reset it. */
} cucorei_saved_settings;

/* An imported pool that no resource uses, and that the driver cannot destroy: see
 * memory/shared_pools.c. */
typedef struct cucorei_parked_pool {
    unsigned char uuid[16];
    void *handle; /* It is NULL if this place is free. */
} cucorei_parked_pool;

typedef struct cucorei_global_state {
    /* Every call reads these, and they seldom change. */
    cucore_config config;
    cucorei_atomic in_use;    /* It is set from first use until shutdown, and bars cucore_init. */
    cucorei_atomic observers; /* While it is not 0, the observer gets its notices. */
    cucorei_atomic process;   /* A cucorei_process_phase. */
    cucorei_atomic libraries[CUCOREI_LIBRARY_COUNT]; /* A cucorei_library_state for each. */
    cucorei_atomic host_mr; /* The host resource, which is the one object without a slot. */

    /* These are facts about the process, which outlast a shutdown. */
    cucorei_atomic driver_started;     /* Some thread has started the driver. */
    cucorei_atomic driver_starters;    /* This many threads are trying to at the moment. */
    cucorei_atomic watches_for_fork;   /* The fork handlers are installed. */
    cucorei_atomic threads_seen;       /* It numbers the threads. */
    cucorei_atomic serial;             /* It makes names and numbers unique. */
    cucorei_atomic quota_cores;        /* What the container pays for, once that is known. */
    cucorei_atomic environment_values; /* On Windows, the values that have been read. */
    cucorei_identity identity;         /* It is zero until it is needed. */

    /* The global lock of each rank that has one. */
    cucorei_lone_lock locks[CUCOREI_RANK_COUNT];

    cucorei_saved_settings settings;
    cucorei_atomic pch_slot; /* The folder for precompiled headers that this process used last. */
    cucorei_slot_table slots;
    cucorei_deferred_queue queue;
    cucorei_cell cells[CUCOREI_CELLS];
    cucorei_crew crew;

    /* The rest belongs to higher layers. The lists are weak, unless their owners say otherwise. */
    cucorei_claim_list claims[CUCOREI_BUCKETS];
    cucorei_lone_counter marker_orders[CUCOREI_BUCKETS];
    struct cucorei_context_state *context_states;
    struct cucorei_holdings *captures[CUCOREI_BUCKETS];
    cucorei_watches watches;
    cucorei_directory directory;
    cucorei_atomic heap_resources; /* The first of the pool resources that have a heap. */
    /* The bytes in the heaps' idle segments, for each device. Beyond 16, devices share a count. */
    cucorei_lone_counter hidden_bytes[16];
    struct cucorei_shared_pool *shared_pools;
    cucorei_parked_pool parked_pools[256];
    cucorei_table ipc_mappings;
    struct cucorei_storage *array_storage; /* That of owned arrays, under the lock to publish. */
} cucorei_global_state;

CUCOREI_SHARED cucorei_global_state cucorei_globals;

/* Whether the process has forked or begun to exit, so that the driver must not be called again. */
static CUCOREI_INLINE bool cucorei_driver_is_gone(void) {
    return cucorei_atomic_load(&cucorei_globals.process) != CUCOREI_PROCESS_RUNNING;
}

/* Whether any capture that this library began is open, in any context. */
static CUCOREI_INLINE bool cucorei_watch_is_open(void) {
    return cucorei_atomic_load(&cucorei_globals.watches.newest) != 0;
}

static CUCOREI_INLINE bool cucorei_library_is_loaded(cucorei_library library) {
    return cucorei_atomic_load(&cucorei_globals.libraries[library]) == CUCOREI_LIBRARY_LOADED;
}

static inline void cucorei_library_set_state(cucorei_library library, cucorei_library_state state) {
    cucorei_atomic_store(&cucorei_globals.libraries[library], state);
}

/* Gives a number that no earlier call in this process gave. */
static inline uint64_t cucorei_serial_next(void) {
    return cucorei_atomic_add(&cucorei_globals.serial, 1);
}
