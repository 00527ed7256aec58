#pragma once
#include "resource.h"
#include "buffer.h"
#include "copy.h"
#include "pools.h"
#include "special.h"
#include "ipc.h"
#include "../base/internal.h"
#include "../driver/internal.h"
#include "../device/internal.h"

/* The memory layer: resources, buffers, and copies between them.
 *
 * A resource is a table of methods, which must say when its memory is ready and how it frees. A
 * buffer is a tracked object whose ownership record gives its resource or its owner. Its destroy
 * step hands the block to cucorei_mr_free, which alone decides when the resource's deallocate may
 * run.
 *
 * Work must not use a buffer's own tracking, but what cucorei_buffer_tracked gives: a sub-buffer is
 * tracked on its root, and borrowed memory is not tracked at all. */

/* ---- Where memory is (location.c) ---- */

/* Makes a location. cucorei_location(0, 0) is the location that is not known yet. */
static inline cucore_location cucorei_location(int32_t kind, int32_t device) {
    cucore_location location = {kind, device};
    return location;
}

/* Returns the word that messages use for a kind of memory, or NULL if the number is not one of the
 * four kinds. */
CUCOREI_SHARED const char *cucorei_memory_kind_name(int32_t kind);

/* Returns whether memory of this kind always stays on the host, being ordinary or pinned. */
static inline bool cucorei_memory_kind_is_host(int32_t kind) {
    return kind == CUCORE_MEMORY_HOST || kind == CUCORE_MEMORY_PINNED;
}

/* Checks a location that the program passed in, without the driver. A kind of zero is accepted. */
CUCOREI_SHARED cucore_status cucorei_location_check(cucore_location location);

/* Asks the driver where a pointer's memory is. This does not load the driver: if it is not running,
 * or the pointer is NULL, the answer is ordinary host memory. */
CUCOREI_SHARED cucore_status cucorei_location_query(const void *pointer, cucore_location *location);

/* Fills in *location from the pointer if its kind is zero, and otherwise leaves it alone. This
 * loads the driver if need be. On a machine that has no driver, the answer is ordinary host
 * memory. */
CUCOREI_SHARED cucore_status cucorei_location_resolve(const void *pointer,
                                                      cucore_location *location);

/* Checks the kind of memory that a resource's options ask for, and stores it in *kind. Zero means
 * device memory, and ordinary host memory is refused. */
CUCOREI_SHARED cucore_status cucorei_memory_kind_choose(int asked, int32_t *kind);

/* Checks the NUMA option of a resource that allocates memory of the given kind. */
CUCOREI_SHARED cucore_status cucorei_numa_check(int32_t kind, cucore_numa numa);

/* Works out where the driver is to put a resource's memory. Pinned memory goes to the NUMA node
 * that was chosen, or else to the node nearest to the device. All other memory goes to the
 * device. */
CUCOREI_SHARED cucore_status cucorei_placement_choose(int32_t kind, int device, cucore_numa numa,
                                                      cucorei_CUmemLocation *place);

/* Turns a driver call's result into a status, as cucorei_result_check does, but explains the error
 * that a missing NUMA node causes. Use it for the first call that passes `place` to the driver. */
CUCOREI_SHARED cucore_status cucorei_placement_check_result(cucorei_CUresult result,
                                                            cucorei_CUmemLocation place,
                                                            const char *what);

/* Makes the driver's description of a device's access to some memory. */
CUCOREI_SHARED cucorei_CUmemAccessDesc cucorei_access_describe(int device, cucore_access access);

/* Checks that a number from the program is one of the values of cucore_access. */
CUCOREI_SHARED cucore_status cucorei_access_check(cucore_access access);

/* Reads one attribute of a pointer. `answer` must have the type that the driver uses for it. */
CUCOREI_SHARED cucore_status cucorei_pointer_get_attribute(const void *pointer,
                                                           cucorei_CUpointer_attribute question,
                                                           void *answer);

/* Sets info->base and info->size to the allocation that contains a pointer. The base is NULL if the
 * driver does not give a usable one. */
CUCOREI_SHARED cucore_status cucorei_pointer_find_allocation(const void *pointer,
                                                             cucore_pointer_info *info);

/* ---- The resource interface, and the host and custom resources (resource.c) ---- */

enum { CUCOREI_ALIGNMENT = 256 };

/* A block is what a resource hands out and takes back. It may be larger than what was asked for. */
typedef struct cucorei_block {
    void *pointer;
    size_t size;
} cucorei_block;

/* When a resource's memory can first be used. There is no default, so zero is not a value. */
typedef enum cucorei_mr_readiness {
    CUCOREI_READY_ON_RETURN = 1,
    CUCOREI_READY_IN_STREAM_ORDER, /* From that point in its stream on. */
    CUCOREI_READY_IN_GRAPH         /* The allocation is a node of the stream's capture. */
} cucorei_mr_readiness;

/* How a resource frees, which decides when a release may call its deallocate. There is no default,
 * because a wrong guess makes a release wait, or frees memory that is in use. */
typedef enum cucorei_mr_freeing {
    /* These three are called once all work on the memory has finished. */
    CUCOREI_FREES_ON_HOST = 1, /* It needs no driver. */
    CUCOREI_FREES_WHEN_IDLE,   /* It runs in a scope of the memory's context, and does not wait. */
    CUCOREI_FREES_BLOCKING,    /* It runs in such a scope too, and waits for unrelated kernels. */
    /* This is called at once, under a claim on the home stream, which follows all other work. */
    CUCOREI_FREES_IN_STREAM_ORDER
} cucorei_mr_freeing;

typedef struct cucorei_mr_methods {
    cucorei_mr_readiness readiness;
    cucorei_mr_freeing freeing;
    /* Allocates a block of at least `size` bytes, which is not 0. The stream may be NULL, and
     * otherwise the thread is in its scope. With `exact`, the block must have the size that
     * block_size gives, since the caller will not remember any other. */
    cucore_status (*allocate)(cucore_mr *mr, size_t size, bool exact, cucore_stream *stream,
                              cucorei_block *block);
    /* Takes a block back, at the time that `freeing` says. */
    void (*deallocate)(cucore_mr *mr, cucorei_block block, cucore_stream *stream);

    /* The remaining methods may be NULL. This one tries to take back a block that was used only on
     * its home stream, and says whether it did. It runs with no claim and in no scope. */
    bool (*recycle)(cucore_mr *mr, cucorei_block block, cucore_stream *stream);
    /* This gives the size of the block that a request gets, where that is more than was asked. */
    size_t (*block_size)(const cucore_mr *mr, size_t size);
    /* This says whether the calling thread may free. If not, the free is left to another. */
    bool (*can_free_here)(const cucore_mr *mr);
} cucorei_mr_methods;

struct cucore_mr {
    /* If cucorei_mr_new_in_context made the resource, the parent is a context's anchor. */
    cucorei_object object;
    const cucorei_mr_methods *methods;
    cucore_location location;        /* Its kind is 0 if each allocation must be looked up. */
    void *self;                      /* The methods' own data. */
    void (*close)(cucore_mr *mr);    /* It lets go of that data, and may be NULL. */
    cucore_mr_custom_options custom; /* It is zero for the library's own resources. */
};

/* Destroys a resource. A custom resource's destroy callback is not called here: it is stored as the
 * release of the resource's owner, and so runs after this step. */
CUCOREI_SHARED cucorei_verdict cucorei_mr_destroy(cucorei_object *object);

static const cucorei_class cucorei_mr_class = {"memory resource", cucorei_mr_destroy, NULL, 0};

/* Gives a borrowed resource, or NULL with the error set. The parent may be NULL. */
CUCOREI_SHARED cucore_mr *cucorei_mr_new(const cucorei_mr_methods *methods,
                                         cucore_location location, cucore_context *parent,
                                         const char *label);

/* Gives a borrowed resource that keeps a context alive, or NULL with the error set. */
CUCOREI_SHARED cucore_mr *cucorei_mr_new_in_context(cucore_context *context, int32_t kind,
                                                    const cucorei_mr_methods *methods,
                                                    const char *label);

/* Gives the state of the context that a resource from cucorei_mr_new_in_context belongs to. */
CUCOREI_SHARED cucorei_context_state *cucorei_mr_state(const cucore_mr *mr);

static inline bool cucorei_mr_is_stream_ordered(const cucore_mr *mr) {
    return mr->methods->freeing == CUCOREI_FREES_IN_STREAM_ORDER;
}

/* Whether a resource's methods call the user's code. */
static inline bool cucorei_mr_is_custom(const cucore_mr *mr) {
    return mr->custom.deallocate != NULL;
}

/* Does the work of cucore_mr_create_custom. With `ready_in_order`, the memory is ready only in
 * stream order even if the resource does not free in that order, as with a framework's allocator.
 */
CUCOREI_SHARED cucore_status cucorei_mr_create_custom(const cucore_mr_custom_options *options,
                                                      bool ready_in_order, cucore_mr **mr);

/* Checks that memory in this location can be freed with this home stream, which may be NULL. Only
 * device memory must have one. */
static inline cucore_status cucorei_location_check_home(cucore_location location,
                                                        const cucore_stream *stream) {
    if (stream || location.kind != CUCORE_MEMORY_DEVICE) return CUCORE_OK;
    return CUCOREI_INVALID("stream is NULL, but a resource that frees device memory "
                           "(mr_deallocates) needs the stream to free it on");
}

/* Makes a new wrapper of a context's private stream, and holds it. The thread must be in the
 * context's scope. */
CUCOREI_SHARED cucore_status cucorei_context_hold_private_stream(cucore_context *context,
                                                                 cucore_stream **stream);

/* Allocates a block for the work's stream. `size` and `exact` are as for a resource's allocate
 * method. During a capture, a resource that frees in stream order allocates on the private stream
 * instead, so that the allocation does not become a node of the graph. */
CUCOREI_SHARED cucore_status cucorei_mr_allocate_for_work(const cucorei_work *work, cucore_mr *mr,
                                                          size_t size, bool exact,
                                                          cucorei_block *block);

/* ---- Giving memory back to its resource, after the work that uses it (free.c) ---- */

/* Gives a tracked object's block back to its resource, in the way that the resource asks for. This
 * is for the object's destroy step, which passes on any verdict but CUCOREI_DONE. `context` is the
 * memory's, for an object with no home, and may be NULL. */
CUCOREI_SHARED cucorei_verdict cucorei_mr_free(cucorei_tracked *tracked, cucore_mr *mr,
                                               cucorei_block block, const cucore_context *context);

/* ---- One stream's idle blocks, by size class (cache.c) ---- */

enum {
    /* There are 8 classes to each doubling of the size, so rounding wastes an eighth at most. */
    CUCOREI_SIZE_CLASSES = 120,
    /* A request also takes a block from this many classes above its own. Classes then lend to each
     * other, which halves the idle memory needed for the same hit rate. */
    CUCOREI_CLASS_REACH = 4,
    /* A cache keeps this many eighths of what its stream has in use, or CUCOREI_CACHE_FLOOR bytes
     * if that is more. */
    CUCOREI_IDLE_EIGHTHS = 3
};

/* Larger blocks are neither rounded up nor cached. The driver's pool grows in steps of this size,
 * so rounding a smaller request up never makes it too large to fit. */
#define CUCOREI_LARGEST_CACHED (32 * CUCOREI_MIB)

/* A node records one idle block, or else is spare. */
typedef struct cucorei_cache_node {
    void *pointer;
    uint32_t next; /* The index of the next node in its list, or 0 at the end. */
} cucorei_cache_node;

/* A bin lists the idle blocks of one size class. */
typedef struct cucorei_cache_bin {
    uint32_t first, count;
    uint64_t last_taken; /* The cache's clock when a block was last taken from here. */
} cucorei_cache_bin;

typedef struct cucorei_cache {
    cucorei_lock lock;         /* It guards the fields from here to the bins. */
    size_t idle;               /* The bytes in the bins. */
    size_t live;               /* An estimate of the bytes that the stream has in use. */
    size_t granted;            /* Its share of the pool's idle limit. */
    uint64_t clock;            /* It counts the blocks that have been taken. */
    cucorei_cache_node *nodes; /* Node 0 is never used. */
    uint32_t node_capacity;
    uint32_t spare_node; /* The first in the list of spare nodes, or 0. */
    cucorei_cache_bin bins[CUCOREI_SIZE_CLASSES];
    struct cucorei_pool *pool; /* It is held. */
    cucore_stream *stream;     /* It is not held, since the cache goes with it. */
    /* These link the pool's list of caches, which holds nothing. `link` is the pointer that points
     * to this cache. */
    struct cucorei_cache *next, **link;
} cucorei_cache;

static CUCOREI_INLINE void cucorei_cache_lock(cucorei_cache *cache) {
    cucorei_lock_acquire(&cache->lock, CUCOREI_RANK_CACHE);
}

/* Gives the class of a size, which must be from 1 to CUCOREI_LARGEST_CACHED. */
static inline unsigned cucorei_cache_size_class(size_t size) {
    size_t units = (size - 1) / CUCOREI_ALIGNMENT;
    unsigned shift = cucorei_highest_bit(units | 8) - 3;
    return 8 * shift + (unsigned)(units >> shift);
}

/* Gives the size in bytes of every block in a class. */
static inline size_t cucorei_cache_class_size(unsigned size_class) {
    unsigned shift = size_class < 16 ? 0 : size_class / 8 - 1;
    return ((size_t)(size_class - 8 * shift + 1) << shift) * CUCOREI_ALIGNMENT;
}

/* Takes an idle block that has room for `size` bytes out of a locked cache, and says whether there
 * was one. With `exact`, only a block of that size's own class will do. */
CUCOREI_SHARED bool cucorei_cache_take(cucorei_cache *cache, size_t size, bool exact,
                                       cucorei_block *block);

/* Gives the number of bytes that a locked cache would keep idle if its pool had no limit. */
CUCOREI_SHARED size_t cucorei_cache_wants(const cucorei_cache *cache);

/* Gives the number of bytes that a locked cache may keep idle now. */
static inline size_t cucorei_cache_limit(const cucorei_cache *cache) {
    return CUCOREI_MIN(cache->granted, cucorei_cache_wants(cache));
}

/* Notes in a locked cache that its stream has fewer bytes in use. A block may be freed on another
 * stream than it was allocated on, so the count stops at zero. */
static inline void cucorei_cache_note_free(cucorei_cache *cache, size_t size) {
    cache->live -= CUCOREI_MIN(size, cache->live);
}

/* Adds an idle block to a locked cache. The result is false if the cache has no spare node, or if
 * the block would take it over its limit. */
CUCOREI_SHARED bool cucorei_cache_put(cucorei_cache *cache, cucorei_block block);

/* Gives a locked cache more nodes, and lets go of the lock while the allocator runs. If there is no
 * memory for them, the next block is simply not cached. */
CUCOREI_SHARED void cucorei_cache_add_nodes(cucorei_cache *cache);

/* Takes a block out of a locked cache, which must not be empty. It chooses the class that has kept
 * most bytes idle for longest. */
CUCOREI_SHARED cucorei_block cucorei_cache_evict(cucorei_cache *cache);

/* ---- A pool of the driver's, and how much it keeps (pool.c) ---- */

typedef struct cucorei_pool {
    /* The parent is its context's anchor. It has none if it is the built-in pool, or if the context
     * is borrowed. */
    cucorei_object object;
    cucorei_CUmemoryPool handle; /* It is NULL on a device without pools. */
    /* The state may be gone once the resource is, so the pool's destroy step goes by the id. */
    cucorei_context_state *state;
    unsigned long long context_id;
    int32_t kind;  /* A cucore_memory_kind. */
    int device;    /* Where device memory is. It is the state's, unless the pool was imported. */
    bool caching;  /* Its small blocks are rounded up to a size class, and cached when freed. */
    bool foreign;  /* The program gave us the handle, so others may allocate from it too. */
    bool imported; /* It comes from another process, which alone can allocate from it. */
    bool owns_handle;
    size_t max_size; /* It is 0 if there is no limit. */
    /* Pinned and managed memory must be ready on return, so it is allocated and freed on this
     * stream. The resource holds it. A pool of device memory has none. */
    cucore_stream *own_stream;
    /* Its entry in the list of shared pools, if it was created with ipc or imported. */
    struct cucorei_shared_pool *shared;
    cucorei_atomic peers;      /* A bit for each other device that this process has given access. */
    cucorei_atomic tuned;      /* We have set its release threshold, and so keep that up to date. */
    cucorei_atomic idle_limit; /* The most bytes that it and its caches should keep idle. */
    cucorei_atomic granted;    /* The sum of its caches' shares of that limit. */
    cucorei_atomic taken;      /* The bytes that we have from the driver, in use or cached. */
    cucorei_atomic taken_when_tuned; /* What `taken` was when the threshold was last set. */
    /* The number of the first wait for its whole context that comes after all its frees. See
     * cucorei_pool_note_free. */
    cucorei_atomic awaited_sync;
    cucorei_lock lock; /* It guards the list of caches. */
    cucorei_cache *caches;
} cucorei_pool;

/* Destroys the driver's pool, if there is one and we own it. It must have no frees pending. */
CUCOREI_SHARED void cucorei_pool_close(cucorei_pool *pool);

/* Notes that a free has just been queued on a stream of the context `where`, so that the pool is
 * not destroyed before that free has happened. */
CUCOREI_SHARED void cucorei_pool_note_free(cucorei_pool *pool, const cucorei_context_state *where);

/* Sets the driver's release threshold from the idle limit. At a synchronisation the driver shrinks
 * a pool to its threshold, which counts memory in use too. So the threshold must follow the memory
 * in use, to keep a fixed allowance idle. The thread must be in relaxed mode. */
CUCOREI_SHARED cucore_status cucorei_pool_tune(cucorei_pool *pool);

/* Adds `change` to the bytes taken from the driver, and tunes the pool again if they have moved
 * far. For memory that was given back, pass the negated size, which wraps around. The thread must
 * be in relaxed mode. */
CUCOREI_SHARED void cucorei_pool_note_taken(cucorei_pool *pool, uint64_t change);

/* Gives a held pool that has no handle yet, or NULL with the error set. */
CUCOREI_SHARED cucorei_pool *cucorei_pool_new(cucorei_context_state *state, int32_t kind);

/* Whether caches are on. The configuration or CUDA_CORE_NO_CACHE can turn them off. */
CUCOREI_SHARED bool cucorei_cache_is_wanted(void);

/* Creates the driver's pool for a new pool object, and tunes it. An idle limit of 0 means the
 * default. The thread must be in the scope of the pool's context. */
CUCOREI_SHARED cucore_status cucorei_pool_open(cucorei_pool *pool,
                                               const cucorei_CUmemPoolProps *properties,
                                               size_t idle_limit);

/* Lends a context's built-in pool, or gives NULL if that has not been made yet. */
static inline cucorei_pool *cucorei_pool_built_in(const cucorei_context_state *state) {
    return (cucorei_pool *)cucorei_atomic_load_pointer(&state->attachments[CUCOREI_STATE_POOL]);
}

/* Makes a context's built-in pool, unless it exists. The thread must be in the context's scope. */
CUCOREI_SHARED cucore_status cucorei_pool_need_built_in(cucorei_context_state *state);

/* Gives a block back to the driver's pool, in order on a claimed stream. */
CUCOREI_SHARED void cucorei_pool_free(cucorei_pool *pool, cucorei_block block,
                                      const cucore_stream *stream);

/* Frees a block that no pending work uses. That does not wait, and it leaves no free pending, which
 * would keep the pool from being destroyed. */
CUCOREI_SHARED void cucorei_pool_free_unused(cucorei_pool *pool, cucorei_block block);

/* ---- The caches in front of a pool (pool_caches.c) ---- */

/* Gives the stream's cache, or NULL if it has none yet. */
static inline cucorei_cache *cucorei_cache_of_stream(const cucore_stream *stream) {
    return (cucorei_cache *)cucorei_atomic_load_pointer(&stream->attachments[CUCOREI_STREAM_CACHE]);
}

/* Tries to cache a freed block that did not fit at first, by asking for a larger share and freeing
 * a few other blocks. It says whether the block was kept. The cache's stream must be claimed. */
CUCOREI_SHARED bool cucorei_cache_make_room(cucorei_cache *cache, cucorei_block block);

/* Gives the stream's cache for this pool, and makes it if need be. The result is NULL, with no
 * error set, if the stream cannot have one. */
CUCOREI_SHARED cucorei_cache *cucorei_cache_need(cucorei_pool *pool, cucore_stream *stream);

/* Empties all of a pool's caches, except those whose streams cannot be used now. With `waits`, it
 * also waits for the frees to happen. It goes stream by stream, since waiting for the whole context
 * would break other threads' captures. */
CUCOREI_SHARED void cucorei_pool_flush_caches(cucorei_pool *pool, bool waits);

/* Gives the bytes that are idle in all of a pool's caches. */
CUCOREI_SHARED size_t cucorei_pool_cached_bytes(cucorei_pool *pool);

/* Gives all of a pool's idle memory back to the device, and waits for the streams that have caches.
 * The thread must be in relaxed mode. */
CUCOREI_SHARED cucore_status cucorei_pool_trim(cucorei_pool *pool);

/* ---- Running out of memory (shortage.c) ---- */

/* Waits for deferred frees, and gives back what the context's built-in pool keeps idle. An
 * allocator calls this in the context's scope, before it tries a second time. */
CUCOREI_SHARED cucore_status cucorei_shortage_reclaim(const cucorei_context_state *state);

/* Sets and returns the error for an allocation of `size` bytes that found no memory. `pool` is the
 * pool that was asked, or NULL. The thread must be in the context's scope. */
CUCOREI_SHARED cucore_status cucorei_shortage_refuse(const cucorei_context_state *state,
                                                     int32_t kind, cucorei_pool *pool, size_t size);

/* Makes an allocation that is not stream-ordered, by calling attempt(mr, size, result). If memory
 * runs out, it reclaims all that it can and tries once more. It may block. The thread must be in
 * the scope of the resource's context. */
CUCOREI_SHARED cucore_status cucorei_shortage_allocate_or_retry(
    const cucore_mr *mr, cucorei_CUresult (*attempt)(const cucore_mr *, size_t, void *),
    size_t size, void *result);

/* ---- Allocating from a pool (pooled.c) ---- */

/* Gives the size of the block that a pool's resource hands out for a request of this size. */
CUCOREI_SHARED size_t cucorei_pooled_block_size(const cucore_mr *mr, size_t size);

/* Gives the stream's cache if that could keep a block of this size from this resource, and
 * otherwise NULL. It accepts any resource, and never makes a cache. */
CUCOREI_SHARED cucorei_cache *cucorei_cache_for_block(const cucore_mr *mr, size_t size,
                                                      const cucore_stream *stream);

/* Allocates device memory in stream order, from the stream's cache or else from the driver. */
CUCOREI_SHARED cucore_status cucorei_pooled_allocate(cucore_mr *mr, size_t size, bool exact,
                                                     cucore_stream *stream, cucorei_block *block);

/* Puts a block that has just been freed into a locked cache, and says whether it fitted. */
static CUCOREI_INLINE bool cucorei_cache_keep(cucorei_cache *cache, cucorei_block block) {
    bool kept = cucorei_cache_put(cache, block);
    if (kept) cucorei_cache_note_free(cache, block.size);
    return kept;
}

/* Puts a freed block into the stream's cache if that needs no driver call, and says whether it
 * did. */
CUCOREI_SHARED bool cucorei_pooled_recycle(cucore_mr *mr, cucorei_block block,
                                           cucore_stream *stream);

/* Frees a block in order on a claimed stream, into its cache or else to the driver's pool. */
CUCOREI_SHARED void cucorei_pooled_deallocate(cucore_mr *mr, cucorei_block block,
                                              cucore_stream *stream);

/* Frees a block of the built-in resource on a device without pools. This waits for kernels. */
CUCOREI_SHARED void cucorei_unpooled_deallocate(cucore_mr *mr, cucorei_block block,
                                                cucore_stream *stream);

/* These are the methods of a pool of device memory. */
static const cucorei_mr_methods cucorei_pooled_methods = {CUCOREI_READY_IN_STREAM_ORDER,
                                                          CUCOREI_FREES_IN_STREAM_ORDER,
                                                          cucorei_pooled_allocate,
                                                          cucorei_pooled_deallocate,
                                                          cucorei_pooled_recycle,
                                                          cucorei_pooled_block_size,
                                                          NULL};

/* These are the methods of the built-in resource on a device without pools. */
static const cucorei_mr_methods cucorei_unpooled_methods = {CUCOREI_READY_ON_RETURN,
                                                            CUCOREI_FREES_BLOCKING,
                                                            cucorei_pooled_allocate,
                                                            cucorei_unpooled_deallocate,
                                                            NULL,
                                                            NULL,
                                                            NULL};

/* Allocates pinned or managed memory that is ready on return. It ignores `stream`, and uses the
 * pool's own. */
CUCOREI_SHARED cucore_status cucorei_host_pool_allocate(cucore_mr *mr, size_t size, bool exact,
                                                        cucore_stream *stream,
                                                        cucorei_block *block);

/* Frees a pinned or managed block that no work uses any more. It ignores `stream`, and uses the
 * pool's own. */
CUCOREI_SHARED void cucorei_host_pool_deallocate(cucore_mr *mr, cucorei_block block,
                                                 cucore_stream *stream);

/* These are the methods of a pool of pinned or managed memory. */
static const cucorei_mr_methods cucorei_host_pool_methods = {CUCOREI_READY_ON_RETURN,
                                                             CUCOREI_FREES_WHEN_IDLE,
                                                             cucorei_host_pool_allocate,
                                                             cucorei_host_pool_deallocate,
                                                             NULL,
                                                             cucorei_pooled_block_size,
                                                             NULL};

/* Lends the pool behind a resource. The result is NULL if mr is NULL or has no pool. */
CUCOREI_SHARED cucorei_pool *cucorei_mr_pool(const cucore_mr *mr);

/* ---- A context's default resource (default_resource.c) ---- */

/* Lends the resource that the program chose for a context, or else the built-in one. */
CUCOREI_SHARED cucore_status cucorei_context_default_mr(cucore_context *context, cucore_mr **mr);

/* ---- The list of shared pools (shared_pools.c) ---- */

/* An entry in the global list of pools that other processes can refer to by UUID. */
typedef struct cucorei_shared_pool {
    unsigned char uuid[16];
    cucore_mr *mr; /* It is not held. It takes the entry out when it is destroyed. */
    struct cucorei_shared_pool *next;
} cucorei_shared_pool;

/* Gives the newest entry with this UUID, or NULL. Its resource may be on its way out. The caller
 * holds the list's lock. */
CUCOREI_SHARED cucorei_shared_pool *cucorei_shared_pool_find(const void *uuid);

/* Adds an entry to the list. The caller holds the list's lock. */
CUCOREI_SHARED void cucorei_shared_pool_list(cucorei_shared_pool *entry);

/* Holds the resource whose pool has this UUID. If there is none, or it is on its way out, the
 * result is NULL and no error is set. */
CUCOREI_SHARED cucore_mr *cucorei_shared_pool_try_hold(const void *uuid);

/* Gives a resource's pool an entry with this UUID, and does not list it yet. */
CUCOREI_SHARED cucore_status cucorei_shared_pool_create(cucore_mr *mr, const void *uuid);

/* Takes a pool's entry out of the list, if it is there, and frees it. An imported pool is closed at
 * the same moment. */
CUCOREI_SHARED void cucorei_shared_pool_unlist(cucorei_pool *pool);

/* ---- Resources over pools that the program creates or wraps (own_pools.c) ---- */

/* Makes a borrowed resource with a new pool, which has no handle yet. The thread must be in the
 * context's scope. */
CUCOREI_SHARED cucore_status cucorei_pool_mr_new(cucore_context *context, int32_t kind,
                                                 const char *label, cucore_mr **created);

/* Gives a device full access to a pool. A pinned or imported pool starts out of every device's
 * reach. The thread must be in relaxed mode. */
CUCOREI_SHARED cucore_status cucorei_pool_admit_device(const cucorei_pool *pool, int device);

/* Gives a new file descriptor for a pool that was created with ipc. The caller must close it. */
CUCOREI_SHARED cucore_status cucorei_pool_export_fd(const cucorei_pool *pool, int *fd);

/* ---- A pool's statistics and idle memory (pool_controls.c) ---- */

/* Checks that an argument is a resource with a pool and that the driver is in reach, and lends the
 * pool. */
CUCOREI_SHARED cucore_status cucorei_pool_expect(const cucore_mr *mr, cucorei_pool **pool);

/* ---- Which devices can reach which memory (peers.c) ---- */

/* Fails with CUCORE_ERROR_UNSUPPORTED unless `device` can be given access to the memory of
 * `peer`. */
CUCOREI_SHARED cucore_status cucorei_peers_need(int device, int peer);

/* Sets what a device may do with all of a pool's memory. A pool of device memory refuses to give
 * its own device less than full access. */
CUCOREI_SHARED cucore_status cucorei_pool_set_access(cucorei_pool *pool, int device,
                                                     cucore_access access);

/* ---- Making and destroying buffers (buffer.c) ---- */

struct cucore_buffer {
    cucorei_tracked tracked;
    void *pointer;
    size_t size;
    size_t block_size; /* The size as its resource knows it. */
    /* The buffer that a sub-buffer's chain of owners ends in, or else itself. */
    cucore_buffer *root;
    cucore_location location;
    /* The context that it was given, or that cucorei_buffer_context or a change of home found for
     * it. It is held. While this is 0, the buffer's context is that of its home. */
    cucorei_atomic context;
    /* This is the resource that frees it, held. It is NULL if that is a part of the home's context,
     * which the home holds anyway: a hold of its own would be a count that all threads share. */
    cucore_mr *held_mr;
    bool moved; /* It has moved to a home that its owner knows nothing of. */
    bool read_only;
};

/* Lends the resource that frees this very buffer. The result is NULL if it has none, as a
 * sub-buffer never does. */
CUCOREI_SHARED cucore_mr *cucorei_buffer_mr(const cucore_buffer *buffer);

/* Gives the object on which to note work that uses a buffer, which is its root. The result is NULL
 * if the buffer is NULL, or if its memory is borrowed and so has no free to put off. */
CUCOREI_SHARED cucorei_tracked *cucorei_buffer_tracked(const cucore_buffer *buffer);

static inline cucorei_block cucorei_buffer_block(const cucore_buffer *buffer) {
    cucorei_block block = {buffer->pointer, buffer->block_size};
    return block;
}

CUCOREI_SHARED cucorei_verdict cucorei_buffer_destroy(cucorei_object *object);

static const cucorei_class cucorei_buffer_class = {"buffer", cucorei_buffer_destroy, NULL,
                                                   CUCOREI_TRACKED};

/* Gives a borrowed buffer that has no memory yet, or NULL with the error set. It holds `home`,
 * which may be NULL. */
CUCOREI_SHARED cucore_buffer *cucorei_buffer_new(size_t size, cucore_stream *home,
                                                 const char *label);

/* Gives a new buffer its block, and keeps the resource alive. From here on, the buffer's release
 * frees the block. */
CUCOREI_SHARED void cucorei_buffer_own_block(cucore_buffer *buffer, cucore_mr *mr,
                                             cucorei_block block);

/* Gives the block behind a pointer that a resource allocated, with `exact`, for `size` bytes. */
static inline cucorei_block cucorei_mr_block_at(const cucore_mr *mr, void *pointer, size_t size) {
    cucorei_block block = {pointer,
                           mr->methods->block_size ? mr->methods->block_size(mr, size) : size};
    return block;
}

/* Checks the resource and the stream of an allocation. If *chosen is NULL, it is set to the default
 * resource of the stream's context, which is lent. */
CUCOREI_SHARED cucore_status cucorei_mr_choose(cucore_mr **chosen, cucore_stream *stream);

/* Does all that cucore_buffer_create does, but reports errors under the name of the public function
 * that is in progress. */
CUCOREI_SHARED cucore_status cucorei_buffer_create(cucore_mr *mr, size_t size,
                                                   cucore_stream *stream, cucore_buffer **buffer);

/* ---- Asking about a buffer (buffer_getters.c) ---- */

/* Lends a buffer's context. If it was given neither a context nor a home, that is the primary
 * context of its device, or NULL for ordinary host memory. The primary context is retained only
 * now, so that merely wrapping a pointer does not start one. */
CUCOREI_SHARED cucore_status cucorei_buffer_context(cucore_buffer *buffer,
                                                    cucore_context **context);

/* ---- Buffers over memory that exists already (wrap.c) ---- */

/* Checks that a pointer and a size from the program make a valid range of addresses. */
CUCOREI_SHARED cucore_status cucorei_range_check(const void *data, size_t size);

/* Points a new buffer at memory that exists already. This does not change who owns the memory. */
CUCOREI_SHARED void cucorei_buffer_set_memory(cucore_buffer *buffer, void *pointer,
                                              cucore_location location, bool read_only);

/* Does the work of cucore_buffer_from_handle. It checks the options, but the caller must have
 * checked the range and the kind of ownership. */
CUCOREI_SHARED cucore_status cucorei_buffer_wrap(void *pointer, size_t size,
                                                 cucore_ownership ownership,
                                                 cucore_buffer_options options,
                                                 cucore_buffer **buffer);

/* Gives a copy of the options, or the defaults if `given` is NULL. */
CUCOREI_SHARED cucore_buffer_options cucorei_buffer_options(const cucore_buffer_options *given);

/* Moves a pointer by some bytes. It works on integers, since adding even 0 to NULL is undefined. */
static inline void *cucorei_pointer_offset(const void *pointer, int64_t bytes) {
    return (void *)((uintptr_t)pointer + (uint64_t)bytes);
}

/* ---- Telling a buffer about streams (home.c) ---- */

/* Notes that the work queued on a stream so far uses a tracked object, which may be NULL. `home` is
 * the stream that the memory is at home on, if any. */
CUCOREI_SHARED cucore_status cucorei_tracked_mark_used(cucorei_tracked *tracked,
                                                       const cucore_stream *home,
                                                       cucore_stream *stream);

/* ---- Virtual memory (virtual.c) ---- */

/* Does the work of cucore_mr_create_virtual, once the options have been checked. `kind` is device
 * or pinned memory, and takes the place of options->kind. */
CUCOREI_SHARED cucore_status cucorei_virtual_mr_create(cucore_context *context, int32_t kind,
                                                       const cucore_mr_virtual_options *options,
                                                       cucore_mr **created);

/* ---- Plain resources: one driver allocation for each buffer (plain.c) ---- */

/* Creates a plain resource for a checked kind of memory, with no choice of NUMA node. */
CUCOREI_SHARED cucore_status cucorei_plain_mr_create(cucore_context *context, int32_t kind,
                                                     const char *label, cucore_mr **mr);

/* ---- Spans, and the operands of copies and fills (span.c) ---- */

/* Makes a span without checking it. buffer is NULL for borrowed memory. */
static inline cucore_span cucorei_span(const void *data, size_t size, cucore_buffer *buffer) {
    cucore_span span = {(void *)(uintptr_t)data, size, buffer};
    return span;
}

/* The functions that make spans return no status. They report a bad argument by giving the span
 * this size, which cucorei_span_check then refuses. */
#define CUCOREI_SPAN_INVALID_SIZE SIZE_MAX

/* Returns whether a range of bytes lies inside a buffer. An empty range always does. */
static inline bool cucorei_buffer_contains(const cucore_buffer *buffer, const void *data,
                                           size_t size) {
    size_t offset = (uintptr_t)data - (uintptr_t)buffer->pointer;
    return !size || (offset <= buffer->size && size <= buffer->size - offset);
}

/* Checks a span from the program: it must be a valid range of addresses and, if it has a buffer,
 * that must be alive and contain it. Messages call the span `name`. */
CUCOREI_SHARED cucore_status cucorei_span_check(const cucore_span *span, const char *name);

/* Checks a span that is about to be written, which must be valid and not in a read-only buffer. */
static inline cucore_status cucorei_span_check_target(const cucore_span *target) {
    CUCOREI_TRY(cucorei_span_check(target, "target"));
    if (!target->buffer || !target->buffer->read_only) return CUCORE_OK;
    return CUCOREI_INVALID("target is read-only");
}

/* The target or the source of a copy, or the target of a fill. */
typedef struct cucorei_operand {
    cucore_span span;
    int32_t kind;   /* The cucore_memory_kind that the memory really has. */
    int32_t device; /* It is CUCOREI_DEVICE_NOT_LOOKED_UP if the driver was not asked. */
    /* The caller takes this for ordinary host memory, so the call must be finished with it on
     * return. This can disagree with `kind`, since a "CPU" tensor may in fact be pinned. */
    bool ordinary;
    cucorei_tracked *tracked; /* What must outlive work on this operand, or NULL if nothing need. */
} cucorei_operand;

/* Makes an operand of a checked span. `location` is where the caller says that the memory is. The
 * driver is asked if that is zero, and also if it is ordinary host memory, which may turn out to be
 * pinned. Managed memory that the caller calls host memory is treated as pinned. */
CUCOREI_SHARED cucore_status cucorei_operand_init_at(const cucore_span *span,
                                                     cucore_location location,
                                                     cucorei_operand *operand);

/* Makes an operand that is treated as device memory, without asking the driver where it is. */
CUCOREI_SHARED cucorei_operand cucorei_operand_on_device(cucore_span span,
                                                         cucorei_tracked *tracked);

/* Makes an operand of a checked span, taking the location from its buffer if it has one. */
static inline cucore_status cucorei_operand_init(const cucore_span *span,
                                                 cucorei_operand *operand) {
    cucore_location location = span->buffer ? span->buffer->location : cucorei_location(0, 0);
    return cucorei_operand_init_at(span, location, operand);
}

/* Sets and returns the error for using ordinary host memory on a stream that is being captured. */
CUCOREI_SHARED cucore_status cucorei_capture_refuse_ordinary_memory(void);

/* Records that the work uses an operand's buffer, so that the buffer outlives the work. Ordinary
 * host memory needs no record, since the call is finished with it on return, but it is refused if
 * the work is being captured. */
static inline cucore_status cucorei_work_uses_operand(cucorei_work *work,
                                                      const cucorei_operand *operand) {
    if (!operand->ordinary) return cucorei_work_uses(work, operand->tracked);
    return work->capture ? cucorei_capture_refuse_ordinary_memory() : CUCORE_OK;
}

/* Begins work on a stream, and records that it uses both operands. After a success the caller must
 * end the work. After a failure there is nothing to end. */
CUCOREI_SHARED cucore_status cucorei_work_begin_copy(cucorei_work *work, cucore_stream *stream,
                                                     const cucorei_operand *target,
                                                     const cucorei_operand *source);

/* Checks an operand of a call whose stream is NULL, which is allowed only for host memory. */
CUCOREI_SHARED cucore_status cucorei_operand_check_without_stream(const cucorei_operand *operand);

/* Blocks until everything queued on the work's stream has run. The work must not be in a
 * capture. */
CUCOREI_SHARED cucore_status cucorei_work_sync_stream(const cucorei_work *work);

/* ---- A memcpy for megabytes (bulk_copy.c) ---- */

/* Copies between ranges that do not overlap. It goes through several pages at once, since the
 * processor reads ahead only within each. */
CUCOREI_SHARED void cucorei_bulk_copy(char *target, const char *source, size_t size);

/* ---- Large copies of ordinary host memory (staging.c) ---- */

/* For a smaller copy, starting the threads costs more than they save. */
#define CUCOREI_SMALLEST_STAGED (16 * CUCOREI_MIB)

/* Frees a context's pinned staging memory, unless a copy is using it. This waits for kernels. */
CUCOREI_SHARED void cucorei_staging_trim(const cucorei_context_state *state);

/* One copy between ordinary host memory and device memory, which several threads share. The caller
 * zeroes it, and fills in host, device, size and upload. */
typedef struct cucorei_staged_copy {
    char *host;
    cucorei_CUdeviceptr device;
    size_t size;
    size_t piece_size; /* How many bytes a thread takes at a time. */
    bool upload;       /* It goes from the host to the device. */
    cucorei_CUstream private_stream;
    cucorei_atomic next;    /* The offset of the first piece that no thread has taken. */
    cucorei_atomic failure; /* The driver's result from a thread that failed, or 0. */
} cucorei_staged_copy;

/* Gives the number of threads that are worth using for a copy of this size. If that is 1, the copy
 * is best left to the driver. */
CUCOREI_SHARED unsigned cucorei_staging_thread_count(size_t size);

/* Waits for an eager stream, and then does the whole copy with up to `threads` threads. It sets
 * *copied, unless it leaves the copy to the driver after all. The thread must be in the scope of
 * the stream's context. */
CUCOREI_SHARED cucore_status cucorei_staging_try_copy(cucore_stream *stream,
                                                      cucorei_staged_copy *copy, unsigned threads,
                                                      bool *copied);

/* ---- Copies (copy.c) ---- */

/* Queues a copy between two addresses on the work's stream, with no checks. */
static inline cucore_status cucorei_copy_queue_raw(const cucorei_work *work, void *target,
                                                   const void *source, size_t size) {
    return CUCOREI_CU(MemcpyAsync, (cucorei_to_deviceptr(target), cucorei_to_deviceptr(source),
                                    size, work->handle));
}

/* Returns whether the operands are known to be in the memory of two different devices. */
static inline bool cucorei_operands_are_peers(const cucorei_operand *a, const cucorei_operand *b) {
    return a->kind == CUCORE_MEMORY_DEVICE && b->kind == CUCORE_MEMORY_DEVICE &&
           a->device != b->device && a->device >= 0 && b->device >= 0;
}

/* Queues a copy in which neither operand is ordinary host memory. A captured copy between two
 * devices uses the plain driver call, because the driver cannot capture its peer copy. */
CUCOREI_SHARED cucore_status cucorei_copy_queue_direct(const cucorei_work *work,
                                                       const cucorei_operand *target,
                                                       const cucorei_operand *source);

/* Does a copy in which at least one operand is ordinary host memory, and is finished with that
 * memory on return. The caller clears *pending first. It is set if the GPU may still be working on
 * the other operand, after a failure too. */
CUCOREI_SHARED cucore_status cucorei_copy_ordinary(const cucorei_work *work,
                                                   const cucorei_operand *target,
                                                   const cucorei_operand *source, bool *pending);

/* Returns whether two spans that are not empty have a byte in common. */
static inline bool cucorei_spans_overlap(const cucore_span *a, const cucore_span *b) {
    return (uintptr_t)a->data < (uintptr_t)b->data + b->size &&
           (uintptr_t)b->data < (uintptr_t)a->data + a->size;
}

/* Refuses operands that overlap in part. Operands that start at the same address are accepted,
 * since there is nothing to copy. */
CUCOREI_SHARED cucore_status cucorei_copy_check_overlap(const cucorei_operand *target,
                                                        const cucorei_operand *source);

/* Copies between two checked operands of the same size, which is not zero. stream may be NULL if
 * both are host memory. */
CUCOREI_SHARED cucore_status cucorei_copy_operands(cucore_stream *stream,
                                                   const cucorei_operand *target,
                                                   const cucorei_operand *source);

/* Checks that both spans of a copy are valid and of one size, and that the target can be
 * written. */
CUCOREI_SHARED cucore_status cucorei_copy_check(const cucore_span *target,
                                                const cucore_span *source);

/* Does all that cucore_copy does, but reports errors under the name of the public function that is
 * in progress. */
CUCOREI_SHARED cucore_status cucorei_copy_spans(cucore_stream *stream, cucore_span target,
                                                cucore_span source);

#if !defined(CUDA_CORE_NO_IPC)
/* ---- IPC descriptors, and passing them on (ipc_format.c) ---- */

/* What a descriptor describes. The numbers are part of the format, and the kinds of buffer come
 * last. */
typedef enum cucorei_ipc_kind {
    CUCOREI_IPC_POOL = 1,
    CUCOREI_IPC_EVENT,
    CUCOREI_IPC_PLAIN_BUFFER,
    CUCOREI_IPC_POOL_BUFFER,
    CUCOREI_IPC_EMPTY_BUFFER
} cucorei_ipc_kind;

/* The contents of a cucore_ipc_descriptor. Other processes read this layout, which docs/sharing.md
 * gives too. It has no padding. */
typedef struct cucorei_ipc_fields {
    char magic[8];
    uint32_t version;
    uint32_t kind;        /* A cucorei_ipc_kind. */
    uint32_t memory_kind; /* A cucore_memory_kind. */
    uint32_t read_only;
    uint64_t offset, size; /* The buffer's place in its allocation. */
    cucorei_identity exporter;
    unsigned char pool[16]; /* The UUID of the shared pool, if there is one. */
    /* The driver's handle or, for a pool of device memory, the device's UUID. */
    unsigned char handle[64];
    uint64_t address; /* Where the exporter has an allocation from a pool. */
    unsigned char reserved[24];
    uint64_t checksum; /* It covers every byte before it. */
} cucorei_ipc_fields;
CUCOREI_STATIC_ASSERT(ipc_size, sizeof(cucorei_ipc_fields) == CUCORE_IPC_SIZE);

/* Completes *ipc with its magic number, version, kind, exporter and checksum, and copies it to
 * *descriptor. The caller has zeroed it and filled in the other fields. */
CUCOREI_SHARED void cucorei_ipc_encode(cucorei_ipc_fields *ipc, cucorei_ipc_kind kind,
                                       cucore_ipc_descriptor *descriptor);

/* Checks `size` bytes that arrived from another process, and copies them to *ipc. They must be an
 * intact descriptor of the wanted kind, where CUCOREI_IPC_PLAIN_BUFFER accepts every kind of
 * buffer. This does not use the driver. */
CUCOREI_SHARED cucore_status cucorei_ipc_decode(const void *descriptor, size_t size,
                                                cucorei_ipc_kind wanted, cucorei_ipc_fields *ipc);

/* Checks that a descriptor comes from another process on this machine, and that the process has not
 * ended, as far as that can be told. The driver would import some things from a process that has
 * ended, and refuses others without giving a cause. */
CUCOREI_SHARED cucore_status cucorei_ipc_check_exporter(const cucorei_ipc_fields *ipc);

/* ---- Sharing pools (ipc_pools.c) ---- */

/* Lends a resource's pool if that was created with ipc or imported. Otherwise, or if mr is NULL,
 * the result is NULL. */
CUCOREI_SHARED cucorei_pool *cucorei_mr_shared_pool(const cucore_mr *mr);

/* Holds the resource whose pool has this UUID, or fails with CUCORE_ERROR_NOT_FOUND. */
CUCOREI_SHARED cucore_status cucorei_shared_pool_hold(const void *uuid, cucore_mr **mr);
#endif
