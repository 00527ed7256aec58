#pragma once
#include "batch_abi.h"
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
 * run. The built-in resource and the pinned and managed pools hand out pieces of a heap, which
 * heap.c explains.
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

/* Gives how far an amount is above a limit, or 0 if it is not. */
static inline size_t cucorei_excess(size_t amount, size_t limit) {
    return amount > limit ? amount - limit : 0;
}

/* Rounds a size up to a multiple of a unit. The sum of the two must not wrap around. */
static inline size_t cucorei_round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

/* Whether a size is so large that it must have been a negative number. */
static inline bool cucorei_size_is_negative(size_t size) {
    return size > (size_t)PTRDIFF_MAX;
}

/* A block is what a resource hands out and takes back. It may be larger than what was asked for. */
typedef struct cucorei_block {
    void *pointer;
    size_t size;
    struct cucorei_piece *piece; /* It is NULL unless the block is part of a heap. */
} cucorei_block;

/* What a resource has handed out, in bytes. */
typedef struct cucorei_accounts {
    cucorei_atomic in_use; /* For a heap, this includes what budget.c has granted to the arenas. */
    cucorei_atomic peak;
    cucorei_atomic pending; /* The part of in_use whose buffers wait in the deferred queue. */
    cucorei_atomic bare;    /* The part of in_use that has neither a buffer nor a piece. */
} cucorei_accounts;

static inline void cucorei_accounts_add(cucorei_accounts *accounts, size_t bytes) {
    cucorei_atomic_raise_to(&accounts->peak, cucorei_atomic_add(&accounts->in_use, bytes) + bytes);
}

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
    /* It does not wait. It runs in a scope of the memory's context, unless it is a pool's. */
    CUCOREI_FREES_WHEN_IDLE,
    CUCOREI_FREES_BLOCKING, /* It runs in such a scope too, and waits for unrelated kernels. */
    /* These two are called under a claim on the home stream, once work there follows all other. */
    CUCOREI_FREES_IN_STREAM_ORDER, /* It must get the home stream, and cannot do without. */
    CUCOREI_FREES_TO_POOL          /* It may instead get no stream, once all work has finished. */
} cucorei_mr_freeing;

typedef struct cucorei_mr_methods {
    cucorei_mr_readiness readiness;
    cucorei_mr_freeing freeing;
    /* Allocates a block of at least `size` bytes, which is not 0. The stream may be NULL, and
     * otherwise the thread is in its scope. */
    cucore_status (*allocate)(cucore_mr *mr, size_t size, cucore_stream *stream,
                              cucorei_block *block);
    /* Takes a block back, at the time that `freeing` says. */
    void (*deallocate)(cucore_mr *mr, cucorei_block block, cucore_stream *stream);

    /* The remaining methods may be NULL. This one tries to take back a block that was used only on
     * its home stream, and says whether it did. It runs with no claim and in no scope. */
    bool (*recycle)(cucore_mr *mr, cucorei_block block, cucore_stream *stream);
    /* This gives the size of the block that a request gets, where that is more than was asked and
     * the block is no piece of a heap. */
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
    cucorei_accounts accounts; /* A pool has its own instead, which all its resources share. */
};

/* Destroys a resource. A custom resource's destroy callback is not called here: it is stored as the
 * release of the resource's owner, and so runs after this step. */
CUCOREI_SHARED cucorei_verdict cucorei_mr_destroy(cucorei_object *object);

static const cucorei_class cucorei_mr_class = {"memory resource", cucorei_mr_destroy, NULL, 0,
                                               NULL};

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
    return mr->methods->freeing >= CUCOREI_FREES_IN_STREAM_ORDER;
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
    return CUCOREI_INVALID("stream is NULL, but a resource of device memory needs the stream to "
                           "free it on; " CUCOREI_DEFAULT_STREAM_ADVICE);
}

/* Makes a new wrapper of a context's private stream, and holds it. The thread must be in the
 * context's scope. */
CUCOREI_SHARED cucore_status cucorei_context_hold_private_stream(cucore_context *context,
                                                                 cucore_stream **stream);

/* Gives the accounts of a resource, which are its pool's if it has one. */
CUCOREI_SHARED cucorei_accounts *cucorei_mr_accounts(cucore_mr *mr);

/* Calls a resource's allocate method, and counts the block. */
CUCOREI_SHARED cucore_status cucorei_mr_allocate(cucore_mr *mr, size_t size, cucore_stream *stream,
                                                 cucorei_block *block);

/* Calls a resource's deallocate method, and stops counting the block. */
CUCOREI_SHARED void cucorei_mr_take_back(cucore_mr *mr, cucorei_block block, cucore_stream *stream);

/* Allocates a block for the work's stream. During a capture, a resource that frees in stream order
 * allocates on the private stream instead, so that the allocation does not become a node of the
 * graph. */
CUCOREI_SHARED cucore_status cucorei_mr_allocate_for_work(const cucorei_work *work, cucore_mr *mr,
                                                          size_t size, cucorei_block *block);

/* ---- Giving memory back to its resource, after the work that uses it (free.c) ---- */

/* Gives a tracked object's block back to its resource, in the way that the resource asks for. This
 * is for the object's destroy step, which passes on any verdict but CUCOREI_DONE. `context` is the
 * memory's, for an object with no home, and may be NULL. */
CUCOREI_SHARED cucorei_verdict cucorei_mr_free(cucorei_tracked *tracked, cucore_mr *mr,
                                               cucorei_block block, const cucore_context *context);

/* Begins a visit to the home of a pool's block. The handle of a home that has parted is still valid
 * during the release itself, since the program must keep it for as long as its memory. And no other
 * thread can be blocked in this one's per-thread stream. */
CUCOREI_SHARED bool cucorei_free_try_visit(cucorei_visit *visit, cucorei_tracked *tracked,
                                           cucorei_urgency urgency);

/* Whether a pool's memory cannot wait in the queue. gather.c says when that is. */
CUCOREI_SHARED bool cucorei_free_must_gather(cucorei_tracked *tracked, const cucore_mr *mr,
                                             cucorei_block block);

/* Makes a stream wait for all work on such memory, and frees it there. The result is false if the
 * stream cannot be entered now. */
CUCOREI_SHARED bool cucorei_free_after_gathering(cucorei_tracked *tracked, cucore_mr *mr,
                                                 cucorei_block block);

/* ---- The directory of addresses (directory.c) ---- */

/* A listing is one range of addresses in the directory. It lies inside the segment or the buffer
 * that it stands for. */
typedef struct cucorei_listing {
    uintptr_t start;
    size_t size;
    struct cucorei_listing *next, **link; /* `link` points to what points here. */
    bool is_segment;
} cucorei_listing;

/* Lists a range that is not empty. This cannot fail, but may allocate, so no lock may be held. */
CUCOREI_SHARED void cucorei_directory_add(cucorei_listing *listing, uintptr_t start, size_t size);

/* Takes a listed range out. No search sees it once this has returned. */
CUCOREI_SHARED void cucorei_directory_remove(cucorei_listing *listing);

/* Whether an address lies between the lowest and the highest that have ever been listed. */
static inline bool cucorei_directory_may_have(uintptr_t address) {
    return address >= ~cucorei_atomic_load(&cucorei_globals.directory.not_lowest) &&
           address < cucorei_atomic_load(&cucorei_globals.directory.highest);
}

/* It runs under the lock of the range, and returns false to end the search. */
typedef bool (*cucorei_listing_viewer)(cucorei_listing *listing, void *search);

/* Shows `sees` each range that has an address in it. The result is false if that ended the search.
 */
CUCOREI_SHARED bool cucorei_directory_search(uintptr_t address, cucorei_listing_viewer sees,
                                             void *search);

/* Shows `sees` every range, until it ends the search. One that is listed throughout is seen once.
 */
CUCOREI_SHARED bool cucorei_directory_search_all(cucorei_listing_viewer sees, void *search);

/* ---- The parts of a heap. heap.c explains how they work together. ---- */

/* A piece is a stretch of one segment, which is either free or handed out. */
typedef struct cucorei_piece {
    uintptr_t address;
    size_t size;
    struct cucorei_segment *segment;     /* It is NULL in a spare record. */
    struct cucorei_piece *below, *above; /* Its neighbours in the segment, or NULL at the ends. */
    /* These link its bin, or the spare records. `link` is the pointer that points to this piece,
     * and is NULL unless the piece is free. */
    struct cucorei_piece *next, **link;
    /* The buffer that has it, or 0. This is not held, and is cleared under the arena's lock. */
    cucorei_atomic buffer;
} cucorei_piece;

/* A segment is one allocation from the pool. It is idle while it is a single free piece. */
typedef struct cucorei_segment {
    cucorei_listing listing; /* It is in the directory for as long as it is in its arena. */
    struct cucorei_arena *arena;
    struct cucorei_bins *bins; /* Where its free pieces are. */
    uintptr_t address;
    size_t size;
    bool is_small;        /* It was made for small pieces. */
    uint64_t released_in; /* Its stream's work on all its free pieces is within this epoch. */
    cucorei_piece *whole; /* Its only piece, while it is idle. */
    /* These link the arena's idle segments. Once it has left the arena, `newer` links a list. */
    struct cucorei_segment *older, *newer;
    /* Signposts shorten the search for a piece by address. There is one for each stretch of
     * 2^stretch_bits bytes, in an array after this struct. Each is NULL, or points to the record of
     * a piece that once began in that stretch. The first never changes, and is always right. */
    unsigned stretch_bits;
} cucorei_segment;

static inline cucorei_piece **cucorei_segment_signposts(cucorei_segment *segment) {
    return (cucorei_piece **)(void *)(segment + 1);
}

/* Pieces under this size have segments of their own, so that they never keep a large one. */
#define CUCOREI_SMALL_PIECE CUCOREI_MIB

/* The driver's pool maps and unmaps this much at a time. */
#define CUCOREI_POOL_CHUNK (32 * CUCOREI_MIB)

/* Segments are sorted into tiers, each with its own bins. Tier 0 is for small pieces. Tier 1 has
 * the other segments of up to one chunk, tier 2 those of up to two, and so on by doubling. */
enum { CUCOREI_TIERS = 18 };

static inline size_t cucorei_tier_limit(unsigned tier) {
    return CUCOREI_POOL_CHUNK << (tier ? tier - 1 : 0);
}

/* Gives the tier of a segment of this size that is not for small pieces. */
static inline unsigned cucorei_tier_of(size_t size) {
    if (size <= CUCOREI_POOL_CHUNK) return 1;
    return cucorei_highest_bit((size - 1) / CUCOREI_POOL_CHUNK) + 2;
}

static inline unsigned cucorei_segment_tier(const cucorei_segment *segment) {
    return segment->is_small ? 0 : cucorei_tier_of(segment->size);
}

/* ---- Free pieces by size (bins.c) ---- */

enum { CUCOREI_BINS_PER_LEVEL = 32, CUCOREI_LEVELS = 32 };

typedef struct cucorei_bins {
    uint32_t filled_levels;               /* A bit for each level that has a piece. */
    uint32_t filled_bins[CUCOREI_LEVELS]; /* For each level, a bit for each bin that has one. */
    cucorei_piece **first;                /* The first piece of each bin. */
} cucorei_bins;

/* Gives empty bins for pieces of up to this size, or NULL with the error set. */
CUCOREI_SHARED cucorei_bins *cucorei_bins_new(size_t largest);

CUCOREI_SHARED void cucorei_bins_add(cucorei_bins *bins, cucorei_piece *piece);
CUCOREI_SHARED void cucorei_bins_remove(cucorei_bins *bins, cucorei_piece *piece);

/* Gives about the smallest piece that has room for `size` bytes, or NULL. So do NULL bins. */
CUCOREI_SHARED cucorei_piece *cucorei_bins_find(const cucorei_bins *bins, size_t size);

#if defined(CUCOREI_DEBUG)
/* Checks that every piece is in its bin and that the bits are right, and counts the pieces. */
CUCOREI_SHARED size_t cucorei_bins_check(const cucorei_bins *bins, size_t largest);
#endif

/* ---- Splitting and merging one stream's segments (arena.c) ---- */

/* An amount of idle segments. */
typedef struct cucorei_idle {
    size_t bytes, segments;
} cucorei_idle;

/* Each segment can keep the chunks at its ends mapped. So the limits on idle memory count this
 * cost, and not only the bytes. */
static inline size_t cucorei_idle_cost(cucorei_idle idle) {
    return idle.bytes + idle.segments * CUCOREI_POOL_CHUNK;
}

typedef struct cucorei_arena {
    cucorei_lock lock; /* It guards all but the last three fields. */
    size_t in_use;     /* The bytes of the pieces that have been handed out. */
    size_t granted;    /* Up to this, in_use may grow without asking the budget. */
    bool is_lender;    /* It is in its pool's list of arenas that may have more than they use. */
    bool is_closed;    /* Its stream has been released, so it keeps no idle segments. */
    bool is_asked;     /* Another stream wants its idle segments. */
    cucorei_idle idle;
    cucorei_idle reported; /* What the heap counts as idle here. It is never less than the truth. */
    cucorei_segment *oldest_idle, *newest_idle;
    cucorei_piece *spare_pieces;
    cucorei_bins *bins[CUCOREI_TIERS]; /* Each is made when it is first needed. */
    size_t small_bytes, large_bytes;   /* The sizes of all its segments, of each kind. */
    struct cucorei_piece_slab *slabs;  /* The memory of its records of pieces. */
    size_t piece_capacity;             /* How many records those have. */
    bool has_given_up;                 /* It has given segments back since it last took one. */
    uint64_t
        proved_until; /* It then needed one again, which counts in its favour until this time. */
    /* It is not held, since the arena goes with it. It is NULL in an orphan, which outlasts its
     * stream only until its last pieces come back. */
    cucore_stream *stream;
    struct cucorei_arena *next_lender;
#if defined(CUCOREI_DEBUG)
    size_t changes_unchecked;
#endif
    struct cucorei_pool *pool; /* It is held, except by an orphan. */
    /* These link the heap's arenas, under the pool's lock. `link` points to what points here. */
    struct cucorei_arena *next, **link;
} cucorei_arena;

static CUCOREI_INLINE void cucorei_arena_lock(cucorei_arena *arena) {
    cucorei_lock_acquire(&arena->lock, CUCOREI_RANK_ARENA);
}

/* Gives a stream's arena, or NULL if it has none. */
static inline cucorei_arena *cucorei_arena_of(const cucore_stream *stream) {
    return (cucorei_arena *)cucorei_atomic_load_pointer(&stream->attachments[CUCOREI_STREAM_ARENA]);
}

/* A piece has strayed if its buffer has moved to another home than its arena's stream. */
static inline bool cucorei_block_has_strayed(cucorei_block block, const cucore_stream *home) {
    return block.piece && block.piece->segment->arena != cucorei_arena_of(home);
}

static inline bool cucorei_arena_has_segments(const cucorei_arena *arena) {
    return arena->small_bytes || arena->large_bytes;
}

/* Locks an arena, once it has the records and the bins to add a segment of this tier and to cut a
 * piece. Without host memory the result is false, with the error set and without the lock. */
CUCOREI_SHARED bool cucorei_arena_lock_with_room(cucorei_arena *arena, unsigned tier);

/* Which segments a piece may be cut from. */
typedef enum cucorei_reach {
    CUCOREI_SUITABLE_SEGMENTS, /* Only those that it is not too small to keep alive. */
    CUCOREI_ANY_SEGMENT
} cucorei_reach;

/* These need the arena's lock. The first cuts a piece of exactly `size` bytes, a multiple of the
 * alignment, out of free memory. It gives NULL if there is none, or no spare record for the rest.
 */
CUCOREI_SHARED cucorei_piece *cucorei_arena_cut(cucorei_arena *arena, size_t size,
                                                cucorei_reach reach);

/* Gives a zeroed segment of this size, or NULL with the error set. This one needs no lock. */
CUCOREI_SHARED cucorei_segment *cucorei_segment_new(size_t size);

/* Gives the piece that has an address, which must lie in the segment. */
CUCOREI_SHARED cucorei_piece *cucorei_segment_find_piece(cucorei_segment *segment,
                                                         uintptr_t address);

/* Adds a segment whose address, size and kind are set, and cuts a piece from its start. */
CUCOREI_SHARED cucorei_piece *cucorei_arena_add_segment(cucorei_arena *arena,
                                                        cucorei_segment *segment, size_t size);

/* Makes a piece free, and says whether its segment has become idle. The stream's work on it is
 * within `epoch`. */
CUCOREI_SHARED bool cucorei_arena_merge(cucorei_arena *arena, cucorei_piece *piece, uint64_t epoch);

/* Takes an idle segment out of the arena, and puts it at the front of a list. */
CUCOREI_SHARED void cucorei_arena_remove_segment(cucorei_arena *arena, cucorei_segment *segment,
                                                 cucorei_segment **list);

/* Frees the host memory of an arena that has no segments, and that no one can reach any more. */
CUCOREI_SHARED void cucorei_arena_free(cucorei_arena *arena);

/* ---- A pool of the driver's (pool.c) ---- */

/* An allocation that waits at a pool's limit, and for which others leave room. See budget.c. */
typedef struct cucorei_precedence {
    cucorei_atomic thread; /* The waiting thread's state, or 0. It may be read without the lock. */
    uint64_t until;        /* The time at which the precedence lapses. */
    size_t most_in_use;    /* Other threads are not charged beyond this. */
} cucorei_precedence;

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
    cucorei_atomic idle_limit; /* The most bytes that it and its heap should keep idle. */
    cucorei_atomic taken;      /* The bytes that we have from the driver, in use or in the heap. */
    cucorei_atomic requests;   /* How many allocations are under way that no free piece served. */
    cucorei_atomic charges;    /* It counts the allocations that have needed a new grant. */
    cucorei_atomic budget;     /* The most that it may hand out, or 0 if there is no limit. */
    cucorei_accounts accounts;
    cucorei_atomic lenders;    /* The first arena that may have been granted more than it uses. */
    struct cucorei_heap *heap; /* It is NULL if each block is one allocation from the driver. */
    /* The number of the first wait for its whole context that comes after all its frees. See
     * cucorei_pool_note_free. */
    cucorei_atomic awaited_sync;
    cucorei_lock lock;  /* It guards what follows, the grants, and the heap's arenas and swing. */
    unsigned waiters;   /* How many allocations are allowing the driver to make streams wait. */
    uint64_t threshold; /* What the driver's release threshold was last set to. */
    cucorei_precedence precedence;
} cucorei_pool;

/* Destroys the driver's pool, if there is one and we own it. It must have no frees pending. An
 * imported pinned pool is parked instead. */
CUCOREI_SHARED void cucorei_pool_close(cucorei_pool *pool);

/* Notes that a free has just been queued on a stream of the context `where`, so that the pool is
 * not destroyed before that free has happened. */
CUCOREI_SHARED void cucorei_pool_note_free(cucorei_pool *pool, const cucorei_context_state *where);

/* How closely the driver's release threshold must follow. */
typedef enum cucorei_precision { CUCOREI_ROUGHLY, CUCOREI_EXACTLY } cucorei_precision;

/* Brings the driver's release threshold up to date. At a synchronisation the driver shrinks a pool
 * to its threshold, which counts memory in use too. So the threshold must follow the memory in use,
 * to keep a fixed allowance idle. The thread must be in relaxed mode. */
CUCOREI_SHARED cucore_status cucorei_pool_tune(cucorei_pool *pool, cucorei_precision precision);

/* Gives a held pool that has no handle yet, or NULL with the error set. */
CUCOREI_SHARED cucorei_pool *cucorei_pool_new(cucorei_context_state *state, int32_t kind);

/* Creates the driver's pool for a new pool object, and tunes it. Its heap, if it is to have one,
 * must be there already. An idle limit of 0 means the default. The thread must be in the scope of
 * the pool's context. */
CUCOREI_SHARED cucore_status cucorei_pool_open(cucorei_pool *pool,
                                               const cucorei_CUmemPoolProps *properties,
                                               size_t idle_limit);

/* Lends a context's built-in pool, or gives NULL if that has not been made yet. */
static inline cucorei_pool *cucorei_pool_built_in(const cucorei_context_state *state) {
    return (cucorei_pool *)cucorei_atomic_load_pointer(&state->attachments[CUCOREI_STATE_POOL]);
}

/* Makes a context's built-in pool, unless it exists. The thread must be in the context's scope. */
CUCOREI_SHARED cucore_status cucorei_pool_need_built_in(cucorei_context_state *state);

/* Asks the driver for a block whose size is set, in order on a stream, and counts it as taken. The
 * thread must be in the scope of the pool's context. */
CUCOREI_SHARED cucorei_CUresult cucorei_pool_take(cucorei_pool *pool, const cucore_stream *stream,
                                                  cucorei_block *block);

/* Frees a block again that the same call has just taken on this stream. */
CUCOREI_SHARED void cucorei_pool_undo_take(cucorei_pool *pool, cucorei_block block,
                                           cucore_stream *stream);

/* Says whether the driver may give a stream memory whose free is still pending on another, by
 * making it wait for that. A heap's pool allows it only when memory has run out. */
CUCOREI_SHARED void cucorei_pool_allow_waits(cucorei_pool *pool, bool allowed);

/* Gives the bytes that the driver has mapped for a pool, or 0 if it does not say. */
CUCOREI_SHARED size_t cucorei_pool_reserved(const cucorei_pool *pool);

/* Gives a block back to the driver's pool, in order on a claimed stream. With no stream, no pending
 * work may use the block. The thread must be in the scope of some context. */
CUCOREI_SHARED void cucorei_pool_free(cucorei_pool *pool, cucorei_block block,
                                      const cucore_stream *stream);

/* ---- Budgets, and counting what a pool has handed out (budget.c) ---- */

/* Counts `size` more bytes as handed out, from this arena or from none. The result is false if the
 * budget has no room for them, or if another thread has precedence for that room. */
CUCOREI_SHARED bool cucorei_budget_charge(cucorei_pool *pool, cucorei_arena *arena, size_t size);

/* Notes that a locked arena uses less than it was granted. */
CUCOREI_SHARED void cucorei_budget_list_lender(cucorei_arena *arena);

/* Takes back all that the arenas were granted and do not use. The caller holds the pool's lock. */
CUCOREI_SHARED void cucorei_budget_recall(cucorei_pool *pool);

/* Gives exactly how many bytes the pool has handed out. */
CUCOREI_SHARED size_t cucorei_budget_in_use(cucorei_pool *pool);

/* Keeps other threads from bringing the pool's use above `most_in_use` before the time `until`,
 * unless one of them has precedence for longer. */
CUCOREI_SHARED void cucorei_precedence_take(cucorei_pool *pool, size_t most_in_use, uint64_t until);

/* Ends this thread's precedence, if it has that. */
CUCOREI_SHARED void cucorei_precedence_end(cucorei_pool *pool);

/* Waits while `size` more bytes would take room for which another thread has precedence. */
CUCOREI_SHARED void cucorei_precedence_yield(cucorei_pool *pool, size_t size);

/* ---- Waiting for room (room.c) ---- */

typedef enum cucorei_limit { CUCOREI_BUDGET, CUCOREI_MAX_SIZE } cucorei_limit;

/* Gives one of a pool's limits in bytes, or SIZE_MAX if it has none. */
CUCOREI_SHARED size_t cucorei_pool_get_limit(const cucorei_pool *pool, cucorei_limit limit);

/* Waits for as many of the pool's pending frees as it takes for `size` more bytes to fit under the
 * limit. The result is false if they could not make room. Otherwise the thread may have
 * precedence, which the caller ends once it has been charged. */
CUCOREI_SHARED bool cucorei_pool_await_room(cucorei_pool *pool, size_t size, cucorei_limit limit);

/* ---- A pool's heap (heap.c) ---- */

typedef struct CUCOREI_LINE_ALIGNED cucorei_bare_pieces {
    cucorei_lock lock;
    cucorei_table by_address;
} cucorei_bare_pieces;

/* A tiny segment costs far more than its size. So those are counted apart, or giving back a
 * thousand of them would make the next large peak seem to recur. */
enum { CUCOREI_TINY_SEGMENTS, CUCOREI_OTHER_SEGMENTS, CUCOREI_SEGMENT_CLASSES };

/* The cost of some segments, as in cucorei_idle_cost, for each class. */
typedef struct cucorei_swing_amount {
    size_t cost[CUCOREI_SEGMENT_CLASSES];
} cucorei_swing_amount;

static const cucorei_swing_amount cucorei_no_swing = {{0, 0}};

static inline void cucorei_swing_amount_add(cucorei_swing_amount *amount, size_t segment_size) {
    cucorei_idle segment = {segment_size, 1};
    bool is_tiny = segment_size < CUCOREI_POOL_CHUNK / 4;
    amount->cost[is_tiny ? CUCOREI_TINY_SEGMENTS : CUCOREI_OTHER_SEGMENTS] +=
        cucorei_idle_cost(segment);
}

/* The segments of one class that a heap has lately given back and then needed again. See swing.c.
 * The amounts are costs, and each pair is for this window of time and the one before. */
typedef struct cucorei_swing {
    size_t dropped[2]; /* It was given back, and has not been taken again. */
    size_t climb;      /* So much of that has been taken again in one go. */
    size_t height[2];  /* The longest such climb. */
} cucorei_swing;

typedef struct cucorei_heap {
    /* These are the sums of what the arenas have reported as idle. */
    cucorei_atomic idle_bytes, idle_segments;
    cucorei_atomic allowance; /* What the arenas' idle segments may cost past a synchronisation. */
    cucorei_atomic expires;   /* When the swing next gets older, or 0 if there is none. */
    cucorei_atomic is_strict; /* The program has set the idle limit. */
    cucorei_atomic has_freed; /* It has freed segments since it last had the pool shrink. */
    cucorei_swing swings[CUCOREI_SEGMENT_CLASSES];
    uint64_t window_began;
    size_t warm; /* The bytes that cucore_context_warm_up has asked to keep mapped. */
    cucorei_arena *arenas;
    /* For a pool that the program created, this is its resource, and the link in the global list of
     * those. Neither is held. */
    cucore_mr *mr;
    struct cucorei_heap *next;
    /* The pieces that were handed out with no buffer, and so come back as mere addresses. */
    cucorei_bare_pieces bare[CUCOREI_SHARDS];
} cucorei_heap;

/* Whether heaps are on. The configuration or CUDA_CORE_NO_CACHE can turn them off. */
CUCOREI_SHARED bool cucorei_heap_is_wanted(void);

/* Gives a pool that has no handle yet its heap. */
CUCOREI_SHARED cucore_status cucorei_heap_create(cucorei_pool *pool);

/* Frees a dying pool's heap, if it has one. */
CUCOREI_SHARED void cucorei_heap_destroy(cucorei_pool *pool);

/* Gives the stream's arena in the pool's heap, and makes it if need be. *arena is NULL if the
 * stream cannot have one for a block of this size. */
CUCOREI_SHARED cucore_status cucorei_heap_need_arena(cucorei_pool *pool, cucore_stream *stream,
                                                     size_t size, cucorei_arena **arena);

/* Takes an arena that has no segments and no stream out of its heap, and frees it. */
CUCOREI_SHARED void cucorei_heap_remove_arena(cucorei_arena *arena);

/* The largest piece. A larger block is one allocation from the driver. */
#define CUCOREI_LARGEST_PIECE (CUCOREI_POOL_CHUNK << (CUCOREI_TIERS - 2))

static inline size_t cucorei_piece_size_for(size_t size) {
    return cucorei_round_up(size, CUCOREI_ALIGNMENT);
}

static inline cucorei_block cucorei_piece_block(cucorei_piece *piece) {
    cucorei_block block = {(void *)piece->address, piece->size, piece};
    return block;
}

/* Hands out a piece for `size` bytes if that needs no driver and no waiting, and else gives NULL.
 */
CUCOREI_SHARED cucorei_piece *cucorei_heap_take(cucorei_arena *arena, size_t size);

/* Gives a piece for `size` bytes, from a new segment if need be. It is not charged to the budget
 * yet. A failure of the driver is left in *result, with no error set. */
CUCOREI_SHARED cucore_status cucorei_heap_find_piece(cucorei_arena *arena, size_t size,
                                                     cucorei_piece **piece,
                                                     cucorei_CUresult *result);

/* Takes back a piece that was handed out. Its arena's stream has used it only within `epoch`, and
 * all other work on it is over. This never waits. */
CUCOREI_SHARED void cucorei_heap_put(cucorei_piece *piece, uint64_t epoch);

/* Does the same for a caller that has locked the piece's arena. */
CUCOREI_SHARED void cucorei_heap_put_and_unlock(cucorei_piece *piece, uint64_t epoch);

/* Takes back a piece that cucorei_heap_find_piece gave, and that the budget has refused. */
CUCOREI_SHARED void cucorei_heap_put_uncharged(cucorei_piece *piece);

/* ---- Giving idle segments back to the pool (retention.c) ---- */

/* Tells the heap exactly what a locked arena has idle. */
CUCOREI_SHARED void cucorei_heap_report_exactly(cucorei_arena *arena);

/* Whether a locked arena has lately had to take a segment after it had given some back. */
static inline bool cucorei_arena_has_proved_its_need(const cucorei_arena *arena) {
    return arena->proved_until > cucorei_os_time();
}

/* Gives the cost of the fewest of a locked arena's oldest idle segments that have so many bytes. */
CUCOREI_SHARED size_t cucorei_arena_cost_of_oldest(const cucorei_arena *arena, size_t bytes);

/* Takes settled segments out of a locked arena, until they cost at least `cost`, and adds them to a
 * list. It gives what they did cost. */
CUCOREI_SHARED size_t cucorei_arena_give_up_settled(cucorei_arena *arena, size_t cost,
                                                    cucorei_segment **list);

/* Why segments go back to the pool. */
typedef enum cucorei_return {
    CUCOREI_DROPPED, /* They are not needed now, and may be unmapped. */
    CUCOREI_TRADED   /* Their memory is to serve a segment that is about to be taken. */
} cucorei_return;

/* Frees a list of segments in order on a claimed stream. If that is NULL, they must be settled. */
CUCOREI_SHARED void cucorei_segments_free(cucorei_pool *pool, cucorei_segment *list,
                                          cucore_stream *stream, cucorei_return how);

/* Frees idle segments that cost about `cost` from the arena of a claimed and eager stream. */
CUCOREI_SHARED void cucorei_arena_pay(cucore_stream *stream, size_t cost, cucorei_return how);

/* Does what a release must do about a locked arena that has more idle than it has reported, and
 * unlocks it. */
CUCOREI_SHARED void cucorei_heap_shed_and_unlock(cucorei_arena *arena);

/* ---- Sharing one allowance among all arenas (levy.c) ---- */

typedef struct cucorei_levy {
    cucorei_pool *pool;
    size_t goal;                /* What the idle segments that are left may cost. */
    const cucorei_arena *taker; /* It is for this arena's new segment, or else this is NULL. */
    const void *waited_for; /* The caller has just waited for this stream, or else it is NULL. */
    cucorei_urgency urgency;
    size_t visits_left;
} cucorei_levy;

/* Makes a levy that is for no stream in particular, and may make any number of visits. */
CUCOREI_SHARED cucorei_levy cucorei_levy_of(cucorei_pool *pool, size_t goal,
                                            cucorei_urgency urgency);

/* Its failures go to the log, since the caller's own work does not depend on it. */
CUCOREI_SHARED void cucorei_levy_run(cucorei_levy levy);

/* Holds the stream of a heap's next arena, and drops `after`. That is NULL to begin with. With a
 * levy, it passes over the arenas that need not pay, and asks the one that it gives. */
CUCOREI_SHARED cucore_stream *
cucorei_heap_hold_next_stream(cucorei_pool *pool, cucore_stream *after, const cucorei_levy *levy);

/* Gives the pool at least so many bytes of an arena's idle segments, if it has them, for an
 * allocation on the arena's stream. */
CUCOREI_SHARED void cucorei_arena_trade_in(cucorei_arena *arena, size_t bytes);

/* Frees the idle segments that are of no use where they are, before an arena takes a new one of
 * this size. The thread must be in the scope of the pool's context. */
CUCOREI_SHARED void cucorei_heap_make_way(cucorei_arena *arena, size_t size, bool is_small);

/* ---- What synchronising and trimming do to the heaps (settle.c) ---- */

/* Lists a pool's resource, so that the synchronisations of its context see to its heap. */
CUCOREI_SHARED void cucorei_heap_list(cucorei_heap *heap, cucore_mr *mr);

/* Takes it out of that list, if it is there. */
CUCOREI_SHARED void cucorei_heap_unlist(cucorei_heap *heap);

/* Brings a heap within its idle limit now, and forgets its swing. */
CUCOREI_SHARED cucore_status cucorei_heap_limit(cucorei_pool *pool);

/* Gives all of a pool's idle memory back to the device, and waits for the streams whose segments it
 * frees. The thread must be in the scope of the pool's context. */
CUCOREI_SHARED cucore_status cucorei_pool_trim(cucorei_pool *pool);

/* Trims the built-in pools of the other contexts on a context's device, and all the pinned or
 * managed heaps of one kind. */
CUCOREI_SHARED void cucorei_heaps_trim_others(cucorei_context_state *own, int32_t kind);

/* ---- Telling a peak that recurs from one that does not (swing.c) ---- */

/* Notes the cost of segments that a heap has taken and given back, and lets the swing age. */
CUCOREI_SHARED void cucorei_swing_note(cucorei_pool *pool, cucorei_swing_amount taken,
                                       cucorei_swing_amount dropped);

/* Forgets the swing, and any amount that a warm-up asked for. */
CUCOREI_SHARED void cucorei_swing_forget(cucorei_pool *pool);

/* Keeps so many bytes mapped until the swing is forgotten, unless the program has set a limit. */
CUCOREI_SHARED void cucorei_swing_warm_up(cucorei_pool *pool, size_t bytes);

/* Gives the bytes that the driver's pool should keep mapped for the swing, beyond its share of the
 * idle limit. The caller holds the pool's lock. */
CUCOREI_SHARED size_t cucorei_swing_in_pool(const cucorei_pool *pool);

/* How long a window lasts, in nanoseconds. A need is remembered for one to two of them. */
#define CUCOREI_SWING_WINDOW UINT64_C(10000000000)

static inline cucorei_idle cucorei_heap_idle(const cucorei_heap *heap) {
    cucorei_idle idle = {cucorei_atomic_load(&heap->idle_bytes),
                         cucorei_atomic_load(&heap->idle_segments)};
    return idle;
}

/* Gives the half of the idle limit that belongs to a pool's arenas. */
static inline size_t cucorei_heap_share_of_limit(const cucorei_pool *pool) {
    return cucorei_atomic_load(&pool->idle_limit) / 2;
}

/* Gives the count of the bytes in all heaps' idle segments on a pool's device. */
static inline cucorei_atomic *cucorei_hidden_bytes(int device) {
    return &cucorei_globals
                .hidden_bytes[(size_t)device % CUCOREI_COUNT(cucorei_globals.hidden_bytes)]
                .value;
}

/* ---- Running out of memory (shortage.c) ---- */

/* Gives how many of the buffers that were kept for captures have gone so far. */
static inline uint64_t cucorei_watch_count_dropped(void) {
    return cucorei_atomic_load(&cucorei_globals.watches.dropped);
}

/* One allocation's attempts to get memory that has run out. */
typedef struct cucorei_shortage {
    cucore_mr *mr;                /* It is NULL for an array. */
    cucorei_context_state *state; /* It is NULL if the memory belongs to no context. */
    size_t size;
    uint64_t dropped;      /* So many kept buffers had gone before the latest try. */
    unsigned kept_retries; /* How many tries since the hook were for kept buffers. */
    bool has_reclaimed;
    bool hook_is_spent; /* The program's hook has been asked, and released nothing. */
    bool is_at_limit;   /* The pool's budget or max_size is in the way, and not the device. */
} cucorei_shortage;

static inline cucorei_shortage cucorei_shortage_of(cucore_mr *mr, cucorei_context_state *state,
                                                   size_t size) {
    uint64_t dropped = cucorei_watch_count_dropped();
    cucorei_shortage shortage = {mr, state, size, dropped, 0, false, false, false};
    return shortage;
}

/* Whether the program has an on_shortage that may be asked now. */
CUCOREI_SHARED bool cucorei_shortage_may_ask(const cucorei_shortage *shortage);

/* Calls that on_shortage, if there is one, and says whether to try again. */
CUCOREI_SHARED bool cucorei_shortage_call_hook(cucorei_shortage *shortage);

/* Makes captures give up what they keep, or else calls the hook, and says whether to try again. */
CUCOREI_SHARED bool cucorei_shortage_ask_program(cucorei_shortage *shortage);

/* Says whether to reclaim and try again. That is so the first time, and later if the program says.
 */
static inline bool cucorei_shortage_goes_on(cucorei_shortage *shortage) {
    return !shortage->has_reclaimed || cucorei_shortage_ask_program(shortage);
}

/* Waits for deferred frees, and gives back what the context's built-in pool keeps idle. The thread
 * must be in the context's scope. */
CUCOREI_SHARED cucore_status cucorei_shortage_reclaim(cucorei_shortage *shortage);

/* Sets and returns the error for an allocation from a resource that found no memory. The thread
 * must be in the context's scope. */
CUCOREI_SHARED cucore_status cucorei_shortage_refuse(const cucorei_shortage *shortage);

/* Does the same for a size that no memory of that kind could ever fit. The program still hears of
 * it.
 */
CUCOREI_SHARED cucore_status cucorei_shortage_refuse_size(cucore_mr *mr,
                                                          cucorei_context_state *state,
                                                          size_t size);

/* Makes an allocation that is not stream-ordered, by calling attempt(mr, size, result). If memory
 * runs out, it reclaims all that it can and tries again. It may block. The thread must be in the
 * scope of the resource's context. */
CUCOREI_SHARED cucore_status cucorei_shortage_allocate_or_retry(
    cucore_mr *mr, cucorei_CUresult (*attempt)(const cucore_mr *, size_t, void *), size_t size,
    void *result);

/* ---- Allocating from a pool (pooled.c) ---- */

/* Allocates device memory in stream order. */
CUCOREI_SHARED cucore_status cucorei_pooled_allocate(cucore_mr *mr, size_t size,
                                                     cucore_stream *stream, cucorei_block *block);

/* Frees a block in order on a claimed stream. With no stream, no work uses it any more. */
CUCOREI_SHARED void cucorei_pooled_deallocate(cucore_mr *mr, cucorei_block block,
                                              cucore_stream *stream);

/* Frees a block that no work uses any more, and so ignores `stream`. On a device without pools this
 * waits for kernels. */
CUCOREI_SHARED void cucorei_pooled_deallocate_unused(cucore_mr *mr, cucorei_block block,
                                                     cucore_stream *stream);

/* Allocates pinned or managed memory that is ready on return. It ignores `stream`, and uses the
 * pool's own. */
CUCOREI_SHARED cucore_status cucorei_host_pool_allocate(cucore_mr *mr, size_t size,
                                                        cucore_stream *stream,
                                                        cucorei_block *block);

/* These are the methods of a pool of device memory. */
static const cucorei_mr_methods cucorei_pooled_methods = {CUCOREI_READY_IN_STREAM_ORDER,
                                                          CUCOREI_FREES_TO_POOL,
                                                          cucorei_pooled_allocate,
                                                          cucorei_pooled_deallocate,
                                                          NULL,
                                                          NULL,
                                                          NULL};

/* These are the methods of the built-in resource on a device without pools. */
static const cucorei_mr_methods cucorei_unpooled_methods = {CUCOREI_READY_ON_RETURN,
                                                            CUCOREI_FREES_BLOCKING,
                                                            cucorei_pooled_allocate,
                                                            cucorei_pooled_deallocate_unused,
                                                            NULL,
                                                            NULL,
                                                            NULL};

/* These are the methods of a pool of pinned or managed memory. */
static const cucorei_mr_methods cucorei_host_pool_methods = {CUCOREI_READY_ON_RETURN,
                                                             CUCOREI_FREES_WHEN_IDLE,
                                                             cucorei_host_pool_allocate,
                                                             cucorei_pooled_deallocate_unused,
                                                             NULL,
                                                             NULL,
                                                             NULL};

/* Lends the pool behind a resource. The result is NULL if mr is NULL or has no pool. */
CUCOREI_SHARED cucorei_pool *cucorei_mr_pool(const cucore_mr *mr);

/* ---- A context's default resource (default_resource.c) ---- */

/* Lends a context's built-in resource, which is made on first use. */
CUCOREI_SHARED cucore_status cucorei_context_built_in_mr(cucore_context *context, cucore_mr **mr);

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

/* Keeps an imported pool's handle for a later import of the same pool. If there is no room for it,
 * another is forgotten. The caller holds the list's lock. */
CUCOREI_SHARED void cucorei_shared_pool_park(const cucorei_pool *pool);

/* Takes the parked handle of the pool with this UUID, or gives NULL. The caller holds the list's
 * lock. */
CUCOREI_SHARED cucorei_CUmemoryPool cucorei_shared_pool_unpark(const void *uuid);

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

/* Opens a pinned pool to the other devices too, as plain pinned memory is, so that copies need no
 * set-up. A device that refuses is left out, since the program may never use it. */
CUCOREI_SHARED void cucorei_pool_admit_others(cucorei_pool *pool);

/* Remembers that a device has been given access, so that cucorei_pool_close can take it away. Only
 * the first 64 devices have a bit. */
CUCOREI_SHARED void cucorei_pool_note_peer(cucorei_pool *pool, int device);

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

/* A list of memory reads a listed buffer's label, home, sizes and location from any thread. So
 * those change only under the lock of CUCOREI_RANK_PUBLISH. */
struct cucore_buffer {
    cucorei_tracked tracked;
    void *pointer;
    size_t size;
    size_t block_size;    /* The size as its resource knows it. */
    cucorei_piece *piece; /* It is NULL unless the memory is part of a heap. */
    /* The buffer that a sub-buffer's chain of owners ends in, or else itself. */
    cucore_buffer *root;
    cucore_location location;
    /* The context that it was given, or that cucorei_buffer_context or a change of home found for
     * it. It is held. While this is 0, the buffer's context is that of its home. */
    cucorei_atomic context;
    /* This is the resource that frees it, held. It is NULL if that is a part of the home's context,
     * which the home holds anyway: a hold of its own would be a count that all threads share. */
    cucore_mr *held_mr;
    cucorei_atomic is_used_at_home; /* cucore_use has given it to its present home. */
    bool moved;                     /* It has moved to a home that its owner knows nothing of. */
    bool read_only;
    bool is_pending;  /* It is deferred, and its resource's accounts say so. */
    bool is_listed;   /* It can be found by its address, through its piece or else its listing. */
    bool was_listed;  /* It has been, so the observer has heard of its memory. */
    uint16_t guard;   /* Its block has so many more bytes at each end, which are the observer's. */
    bool is_kept;     /* It is in a list for the open captures, whose lock guards this. */
    bool is_import;   /* It is another process's, and is mapped only for its context. */
    bool has_grown;   /* It is virtual memory in more than one mapping. */
    bool is_exported; /* It is virtual memory that another process may have. */
    /* How many watches had begun when it was listed or, if it has been kept, at its latest release.
     */
    cucorei_atomic watches_begun;
    uint64_t kept_since; /* How many had begun when it joined the end of its list. */
    cucorei_listing listing;
};

/* Lends the resource that frees this very buffer. The result is NULL if it has none, as a
 * sub-buffer never does. */
CUCOREI_SHARED cucore_mr *cucorei_buffer_mr(const cucore_buffer *buffer);

/* Gives the object on which to note work that uses a buffer, which is its root. The result is NULL
 * if the buffer is NULL, or if its memory is borrowed and so has no free to put off. */
CUCOREI_SHARED cucorei_tracked *cucorei_buffer_tracked(const cucore_buffer *buffer);

static inline cucorei_block cucorei_buffer_block(const cucore_buffer *buffer) {
    void *start = (void *)((uintptr_t)buffer->pointer - buffer->guard);
    cucorei_block block = {start, buffer->block_size, buffer->piece};
    return block;
}

CUCOREI_SHARED cucorei_verdict cucorei_buffer_destroy(cucorei_object *object);

/* Gives the size of the memory that the buffer keeps alive itself, so 0 for a sub-buffer. */
CUCOREI_SHARED size_t cucorei_buffer_bytes(const cucorei_object *object);

static const cucorei_class cucorei_buffer_class = {"buffer", cucorei_buffer_destroy, NULL,
                                                   CUCOREI_TRACKED | CUCOREI_HAS_DEPUTIES,
                                                   cucorei_buffer_bytes};

/* Gives a borrowed buffer that has no memory yet, or NULL with the error set. It holds `home`,
 * which may be NULL. */
CUCOREI_SHARED cucore_buffer *cucorei_buffer_new(size_t size, cucore_stream *home,
                                                 const char *label);

/* Gives a new buffer its block, and keeps the resource alive. From here on, the buffer's release
 * frees the block. */
CUCOREI_SHARED void cucorei_buffer_own_block(cucore_buffer *buffer, cucore_mr *mr,
                                             cucorei_block block);

/* Checks the resource and the stream of an allocation. If *chosen is NULL, it is set to the default
 * resource of the stream's context, which is lent. */
CUCOREI_SHARED cucore_status cucorei_mr_choose(cucore_mr **chosen, cucore_stream *stream);

/* Does all that cucore_buffer_create does, but reports errors under the name of the public function
 * that is in progress. */
CUCOREI_SHARED cucore_status cucorei_buffer_create(cucore_mr *mr, size_t size,
                                                   cucore_stream *stream, cucore_buffer **buffer);

/* Gives the state of a buffer's context, or NULL if that has not been needed yet. */
CUCOREI_SHARED cucorei_context_state *cucorei_buffer_known_state(const cucore_buffer *buffer);

/* Tells the observer that a buffer takes or frees so many bytes, if they are a device's. */
CUCOREI_SHARED void cucorei_buffer_notify(const cucore_buffer *buffer, cucorei_notice_kind kind,
                                          size_t bytes);

/* ---- Memory without a buffer (bare_memory.c) ---- */

/* Gives the block behind a pointer that the program says is `size` bytes from this resource, and is
 * about to get a buffer. It may come from cucore_mr_allocate, or from the resource's source. */
CUCOREI_SHARED cucorei_block cucorei_mr_adopt(cucore_mr *mr, void *pointer, size_t size);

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

/* ---- Finding buffers by their addresses (finding.c) ---- */

/* Gives the buffer that a listing lies in, which must not be a segment's. */
static inline cucore_buffer *cucorei_listing_buffer(cucorei_listing *listing) {
    return (cucore_buffer *)(void *)((char *)listing - offsetof(cucore_buffer, listing));
}

/* Lets captures find a buffer that has a resource or an owner. Other threads can hold it from then
 * on, so this comes after all that can fail. */
CUCOREI_SHARED void cucorei_buffer_enlist(cucore_buffer *buffer);

/* Undoes that. It begins the destroy step of a listed buffer. */
CUCOREI_SHARED void cucorei_buffer_unlist(cucore_buffer *buffer);

/* Makes the holdings hold each listed buffer that has this address in it. */
CUCOREI_SHARED cucore_status cucorei_holdings_add_buffers_at(cucorei_holdings *holdings,
                                                             uintptr_t address);

/* Holds a listed buffer that has this address in it, or gives NULL. *is_free says whether the
 * address is in a heap, and in a part of that which no one has. */
CUCOREI_SHARED cucore_buffer *cucorei_buffer_hold_at(uintptr_t address, bool *is_free);

/* ---- Keeping released buffers until the open captures have ended (watch.c) ---- */

/* A watch is the time from the start of a capture of ours until it has been scanned, during which
 * released buffers are kept. */
typedef struct cucorei_watch {
    uint64_t number; /* Watches are numbered from 1. */
    const cucorei_thread *thread;
    const cucore_stream *stream;
    struct cucorei_watch *newer, *older;
    cucorei_kept_buffers own; /* These are at home on its stream, and must go when it ends. */
} cucorei_watch;

CUCOREI_SHARED void cucorei_watch_begin(cucorei_watch *watch, const cucore_stream *stream);

/* Ends a watch, and lets go of the buffers that no other one needs. */
CUCOREI_SHARED void cucorei_watch_end(cucorei_watch *watch);

/* Whether cucorei_hook_give_up_unlikely would find a buffer now, or any kept one has begun to go
 * since cucorei_watch_count_dropped gave this value. */
CUCOREI_SHARED bool cucorei_watch_has_kept_since(uint64_t dropped);

/* Gives other threads time to drop the buffers that they have taken out of the lists. Until then,
 * an allocation could not tell that their memory is on its way back. A drop may run a callback, so
 * the wait ends CUCOREI_CALLBACK_GRACE after the time `since`. */
CUCOREI_SHARED void cucorei_watch_await_leaving(uint64_t since);

/* ---- Work that other libraries queue (use.c) ---- */

/* Notes that the work queued on a stream so far uses a tracked object, which may be NULL. */
CUCOREI_SHARED cucore_status cucorei_tracked_mark_used(cucorei_tracked *tracked,
                                                       cucore_stream *stream);

/* Comes before a buffer moves. If cucore_use has given it to its home, that gets a lease on it. */
CUCOREI_SHARED cucore_status cucorei_buffer_lease_to_home(cucore_buffer *buffer);

/* ---- Noticing marks that come too late (late_marks.c) ---- */

/* Comes before a buffer is marked as used on an eager stream that is not its home. The thread must
 * be in that stream's scope. */
CUCOREI_SHARED void cucorei_late_mark_check(cucorei_tracked *tracked, cucore_stream *stream);

/* ---- Virtual memory (virtual.c) ---- */

/* Gives the most bytes that a buffer can ever have, which is its size unless it can grow. */
CUCOREI_SHARED size_t cucorei_buffer_reach(const cucore_buffer *buffer);

/* Does the work of cucore_mr_create_virtual, once the options have been checked. `kind` is device
 * or pinned memory, and takes the place of options->kind. */
CUCOREI_SHARED cucore_status cucorei_virtual_mr_create(cucore_context *context, int32_t kind,
                                                       const cucore_mr_virtual_options *options,
                                                       cucore_mr **created);

/* Fails unless a device can export and import virtual memory. */
CUCOREI_SHARED cucore_status cucorei_virtual_need_sharing(int device);

/* Whether a resource, which may be NULL, is a virtual one that was created with ipc. */
CUCOREI_SHARED bool cucorei_mr_shares_virtual_memory(const cucore_mr *mr);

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

/* The functions that make spans return no status. They report a bad argument by giving a span that
 * has a size but no data, which cucorei_span_check then refuses. A span of something that is no
 * live buffer has this size, and keeps that pointer as its buffer, for the message. */
#define CUCOREI_SPAN_INVALID_SIZE SIZE_MAX

/* Returns whether a range of bytes lies inside a buffer. An empty range always does. */
static inline bool cucorei_buffer_contains(const cucore_buffer *buffer, const void *data,
                                           size_t size) {
    size_t offset = (uintptr_t)data - (uintptr_t)buffer->pointer;
    return !size || (offset <= buffer->size && size <= buffer->size - offset);
}

/* Whether a span from the program can be used. If it has a buffer, that must be alive and contain
 * it. Otherwise it must be a valid range of addresses, and not one of the library's objects. */
CUCOREI_SHARED bool cucorei_span_is_valid(const cucore_span *span);

/* Appends what is wrong with a span that is not valid, to follow its name. */
CUCOREI_SHARED void cucorei_span_describe_flaw(const cucore_span *span, char *text,
                                               size_t capacity);

/* Refuses a span that is not valid. Messages call it `name`. */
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

/* Gives the address by which a context's kernels know some memory. That is the host's own, but for
 * registered memory under Windows, under WSL2, and on old or integrated devices. */
CUCOREI_SHARED cucore_status cucorei_address_for_device(const cucorei_context_state *state,
                                                        const void *pointer, void **address);

/* Fails if that is another address, for something that cannot translate it, such as "a kernel". */
CUCOREI_SHARED cucore_status cucorei_address_need_same_on_device(const cucorei_context_state *state,
                                                                 const void *pointer,
                                                                 const char *user);

/* Holds a context on the operand's device: its buffer's context, if that is on the device. *context
 * must be NULL on entry. */
CUCOREI_SHARED cucore_status cucorei_operand_hold_context(const cucorei_operand *operand,
                                                          cucore_context **context);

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

/* Waits for an eager stream, which may be NULL, so that the host can use two operands itself. */
CUCOREI_SHARED cucore_status cucorei_operands_await_stream(cucore_stream *stream,
                                                           const cucorei_operand *target,
                                                           const cucorei_operand *source);

/* Returns whether an operand is known to be device memory that the stream's kernels can reach. */
CUCOREI_SHARED bool cucorei_operand_is_local(const cucorei_operand *operand,
                                             const cucore_stream *stream);

/* Describes linear memory as the target or source of the driver's 3-D copy. Its rows are `pitch`
 * bytes apart, and its slices are `height` rows apart. */
CUCOREI_SHARED cucorei_memcpy3d_operand cucorei_pitched_operand(const void *data, int32_t kind,
                                                                long long pitch, long long height);

/* ---- A memcpy for megabytes (bulk_copy.c) ---- */

/* Copies between ranges that do not overlap. It goes through several pages at once, since the
 * processor reads ahead only within each. */
CUCOREI_SHARED void cucorei_bulk_copy(char *target, const char *source, size_t size);

/* Hints that this core has finished with some memory. The GPU writes slowly to memory that cores
 * still have in their own caches. */
CUCOREI_SHARED void cucorei_cache_let_go(const char *bytes, size_t size);

/* ---- A context's stock of pinned blocks, for staging (stock.c) ---- */

typedef struct cucorei_pinned_block {
    struct cucorei_pinned_block *next;
    struct cucorei_slab *slab;
    char *memory;
    cucorei_CUevent event; /* It follows the block's latest crossing, and is NULL before any. */
    uint64_t lane;         /* Where that crossing was queued. */
} cucorei_pinned_block;

/* Once this many bytes are crossing, a taker waits for those of its own lane rather than pin more.
 */
typedef struct cucorei_throttle {
    size_t bytes;
    uint64_t lane;
} cucorei_throttle;

static const cucorei_throttle cucorei_no_throttle = {SIZE_MAX, 0};

/* This is enough to keep the bus busy, and is the limit for a call that is allowed to block. */
#define CUCOREI_USUAL_IN_FLIGHT (16 * CUCOREI_MIB)

/* Takes a block of at least `size` bytes, which is not 0. It is NULL, with no error set, if no more
 * memory can be pinned. The context must be current. */
CUCOREI_SHARED cucore_status cucorei_stock_take(cucorei_context_state *state, size_t size,
                                                cucorei_throttle throttle,
                                                cucorei_pinned_block **block);

/* These give a block back: one that is idle, and one that will be once its event is reached. */
CUCOREI_SHARED void cucorei_stock_put(cucorei_context_state *state, cucorei_pinned_block *block);
CUCOREI_SHARED void cucorei_stock_put_crossing(cucorei_context_state *state,
                                               cucorei_pinned_block *block);

/* A buffer knows only its memory. So its block is noted as lent, and is given back by that. */
CUCOREI_SHARED cucore_status cucorei_stock_lend(cucorei_context_state *state,
                                                cucorei_pinned_block *block);
CUCOREI_SHARED void cucorei_stock_put_lent(cucorei_context_state *state, const void *memory);

/* Counts a copy that could be staged, and gives the total of those since the last trim. */
CUCOREI_SHARED cucore_status cucorei_stock_count_offer(cucorei_context_state *state, size_t size,
                                                       size_t *total);

/* Unpins all that is idle, which waits for kernels. The context must be current. */
CUCOREI_SHARED cucore_status cucorei_stock_trim(const cucorei_context_state *state);

/* ---- Staging: the way between the GPU and what it cannot reach (staging.c) ---- */

/* For a smaller copy, waking the crew costs more than it saves. */
#define CUCOREI_SMALLEST_STAGED (CUCOREI_MIB / 2)

/* A copy between one range of the GPU's memory, and something on the host. */
typedef struct cucorei_staged_copy {
    /* Moves `size` bytes, from `offset` on, between the host's side and a pinned block. Several
     * threads run it at once. It must not call the library, and may set host_failure. */
    void (*move)(struct cucorei_staged_copy *copy, size_t offset, char *staged, size_t size);
    void *host;
    char *device;
    size_t size; /* It is not 0. */
    bool is_upload;
    bool avoids_waiting;         /* It pins up to CUCORE_MAX_BYTES_IN_FLIGHT rather than wait. */
    bool is_of_file;             /* A move may wait for a disk. */
    cucorei_atomic host_failure; /* Anything but 0 stops the copy, and is the caller's to report. */
} cucorei_staged_copy;

/* Describes a copy of one range of host memory. */
CUCOREI_SHARED cucorei_staged_copy cucorei_staged_copy_of(const void *host, void *device,
                                                          size_t size, bool is_upload);

/* Does a copy in order on a stream, and records that it uses the operand. It is finished with the
 * host's side on return, and refuses a capture. */
CUCOREI_SHARED cucore_status cucorei_stage(cucore_stream *stream, const cucorei_operand *device,
                                           cucorei_staged_copy *copy);

/* Does the same, but sets no error if no memory can be pinned. The caller must then start again. */
CUCOREI_SHARED cucore_status cucorei_stage_if_possible(cucore_stream *stream,
                                                       const cucorei_operand *device,
                                                       cucorei_staged_copy *copy, bool *is_done);

/* Does the same inside eager work, and sets *is_done, unless the driver would be as fast. */
CUCOREI_SHARED cucore_status cucorei_stage_if_faster(const cucorei_work *work,
                                                     cucorei_staged_copy *copy, bool *is_done);

/* Takes a block as cucorei_stock_take does, and makes sure that it has an event. */
CUCOREI_SHARED cucore_status cucorei_work_take_block(const cucorei_work *work, size_t size,
                                                     cucorei_throttle throttle,
                                                     cucorei_pinned_block **block);

/* Records that event after the work so far. If that fails, it waits for the work. */
CUCOREI_SHARED cucore_status cucorei_work_mark_block(const cucorei_work *work,
                                                     const cucorei_pinned_block *block);

/* Sets and returns the error for a copy that could get no block. */
CUCOREI_SHARED cucore_status cucorei_refuse_unpinned(void);

/* Starts the crew, and pins the blocks that copies usually need. The context must be current. */
CUCOREI_SHARED cucore_status cucorei_staging_warm_up(cucorei_context_state *state);

/* ---- Making a buffer from host data, and reading one back (host_data.c) ---- */

/* Makes an operand of memory that the program says is the host's. Messages call it `name`. */
CUCOREI_SHARED cucore_status cucorei_host_operand_init(const void *data, size_t size,
                                                       const char *name, cucorei_operand *operand);

/* Refuses a capture before anything has been added to it. The stream may be NULL. */
CUCOREI_SHARED cucore_status cucorei_host_data_check_stream(cucore_stream *stream,
                                                            const char *what);

/* ---- Copies from and to files (file_copy.c) ---- */

/* Sets and returns the error for a file that could not be opened, read or written, given errno. */
CUCOREI_SHARED cucore_status cucorei_file_fail(const char *verb, const char *path,
                                               uint64_t failure);

/* ---- Batches of copies (batch.c, packing.c) ---- */

enum { CUCOREI_BATCH_CAPACITY = 256 }; /* the most copies that go into one driver call */

/* The copies that have been collected for the next driver call. */
typedef struct cucorei_batch {
    cucorei_work *work;
    cucorei_CUdeviceptr targets[CUCOREI_BATCH_CAPACITY], sources[CUCOREI_BATCH_CAPACITY];
    size_t sizes[CUCOREI_BATCH_CAPACITY], count;
} cucorei_batch;

/* Adds an eager copy within one device, or queues it at once if the driver cannot batch it. */
CUCOREI_SHARED cucore_status cucorei_batch_add(cucorei_batch *batch, cucorei_CUdeviceptr target,
                                               cucorei_CUdeviceptr source, size_t size);

/* Queues the copies that have been collected, and empties the batch. */
CUCOREI_SHARED cucore_status cucorei_batch_flush(cucorei_batch *batch);

typedef enum cucorei_batch_way {
    CUCOREI_NOT_PACKED,
    CUCOREI_PACKED_UPLOAD,
    CUCOREI_PACKED_DOWNLOAD,
    CUCOREI_ALREADY_COPIED
} cucorei_batch_way;

/* A larger item is quicker by itself. */
#define CUCOREI_LARGEST_PACKED (CUCOREI_MIB / 16)

/* Does the items of a batch that go one way, as far as that pays, and changes their ways to say so.
 * The work is eager, has its context current, and has recorded that it uses them. */
CUCOREI_SHARED cucore_status cucorei_batch_pack(cucorei_batch *batch, const cucore_copy_item *items,
                                                size_t count, unsigned char *ways,
                                                cucorei_batch_way way);

/* ---- Fills (fill.c) ---- */

/* Does what cucore_fill does, with arguments that have been checked. The span is not empty. */
CUCOREI_SHARED cucore_status cucorei_fill_span(cucore_stream *stream, cucore_span target,
                                               const void *pattern, size_t pattern_size);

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

/* Does the same for a copy that the program has asked for, which the observer hears of. */
CUCOREI_SHARED cucore_status cucorei_copy_as_deed(cucore_stream *stream,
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
    CUCOREI_IPC_EMPTY_BUFFER,
    CUCOREI_IPC_VIRTUAL_BUFFER
} cucorei_ipc_kind;

/* The contents of a cucore_ipc_descriptor. Other processes read this layout, which docs/formats.md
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
    uint64_t mapped;  /* The size of an allocation of virtual memory. */
    unsigned char reserved[16];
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
