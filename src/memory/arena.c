#include "internal.h"

/* ---- Splitting and merging one stream's segments ----
 *
 * This file is only the bookkeeping, which is done under the arena's lock and calls no driver. The
 * host cannot read device memory, so the records of the pieces are kept apart from it, in slabs.
 * cucorei_arena_check states all that must be true of an arena. */

/* Its records follow it in memory. */
typedef struct cucorei_piece_slab {
    struct cucorei_piece_slab *next;
    size_t count;
} cucorei_piece_slab;

static cucorei_piece *cucorei_slab_pieces(cucorei_piece_slab *slab) {
    return (cucorei_piece *)(void *)(slab + 1);
}

#if defined(CUCOREI_DEBUG)
/* What a walk over all of an arena's records has found. */
typedef struct cucorei_census {
    size_t spare_records, free_pieces, bytes_out, small_bytes, large_bytes;
    cucorei_idle idle;
} cucorei_census;

static void cucorei_piece_check(const cucorei_arena *arena, const cucorei_piece *piece,
                                cucorei_census *census) {
    const cucorei_segment *segment = piece->segment;
    const cucorei_piece *above = piece->above;
    uintptr_t end = piece->address + piece->size;
    CUCOREI_ASSERT(segment->arena == arena);
    CUCOREI_ASSERT(segment->bins == arena->bins[cucorei_segment_tier(segment)]);
    CUCOREI_ASSERT(piece->size && piece->size % CUCOREI_ALIGNMENT == 0);
    /* The pieces of a segment cover it exactly, and no two free ones are neighbours. */
    CUCOREI_ASSERT(piece->below ? piece->below->above == piece
                                : piece->address == segment->address);
    CUCOREI_ASSERT(end == (above ? above->address : segment->address + segment->size));
    CUCOREI_ASSERT(!above || (above->segment == segment && above->below == piece));
    CUCOREI_ASSERT(!above || !above->link || !piece->link);
    bool is_idle = piece->link && piece->size == segment->size;
    CUCOREI_ASSERT(segment->whole == (is_idle ? piece : NULL));
    census->idle.segments += is_idle;
    census->idle.bytes += is_idle ? piece->size : 0;
    census->free_pieces += piece->link != NULL;
    census->bytes_out += piece->link ? 0 : piece->size;
    *(segment->is_small ? &census->small_bytes : &census->large_bytes) += piece->size;
}

static void cucorei_arena_check(const cucorei_arena *arena) {
    cucorei_census census = {0, 0, 0, 0, 0, {0, 0}};
    size_t spare_records = 0, binned = 0, listed_idle = 0;
    for (cucorei_piece_slab *slab = arena->slabs; slab; slab = slab->next)
        for (size_t i = 0; i < slab->count; i++) {
            const cucorei_piece *piece = cucorei_slab_pieces(slab) + i;
            if (piece->segment) cucorei_piece_check(arena, piece, &census);
            census.spare_records += !piece->segment;
        }
    for (const cucorei_piece *spare = arena->spare_pieces; spare; spare = spare->next)
        spare_records++;
    for (unsigned tier = 0; tier < CUCOREI_TIERS; tier++)
        if (arena->bins[tier])
            binned += cucorei_bins_check(arena->bins[tier], cucorei_tier_limit(tier));
    for (const cucorei_segment *each = arena->oldest_idle; each; each = each->newer) {
        CUCOREI_ASSERT(each->whole &&
                       each == (each->newer ? each->newer->older : arena->newest_idle));
        listed_idle++;
    }
    CUCOREI_ASSERT(spare_records == census.spare_records && binned == census.free_pieces);
    CUCOREI_ASSERT(arena->small_bytes == census.small_bytes &&
                   arena->large_bytes == census.large_bytes);
    CUCOREI_ASSERT(arena->idle.bytes == census.idle.bytes);
    CUCOREI_ASSERT(arena->idle.segments == census.idle.segments &&
                   listed_idle == census.idle.segments);
    /* A piece that has just been cut may not have been charged yet. */
    CUCOREI_ASSERT(arena->in_use <= census.bytes_out && arena->in_use <= arena->granted);
    CUCOREI_ASSERT(arena->in_use == arena->granted || arena->is_lender);
}

/* A check takes time in proportion to the arena's size, so a large one is checked less often. */
static void cucorei_arena_check_now_and_then(cucorei_arena *arena) {
    arena->changes_unchecked++;
    if (arena->changes_unchecked < 32 + arena->piece_capacity) return;
    arena->changes_unchecked = 0;
    cucorei_arena_check(arena);
}
#endif

static CUCOREI_INLINE void cucorei_arena_spare_record(cucorei_arena *arena, cucorei_piece *piece) {
    piece->segment = NULL;
    piece->next = arena->spare_pieces;
    arena->spare_pieces = piece;
}

static CUCOREI_INLINE cucorei_piece *cucorei_arena_take_record(cucorei_arena *arena) {
    cucorei_piece *piece = arena->spare_pieces;
    arena->spare_pieces = piece->next;
    return piece;
}

/* Each slab is as large as all before it, within bounds. */
static bool cucorei_arena_add_slab(cucorei_arena *arena, size_t capacity) {
    enum { FEWEST_RECORDS = 8, MOST_RECORDS = 4096 };
    size_t count = CUCOREI_MIN(CUCOREI_MAX(capacity, (size_t)FEWEST_RECORDS), (size_t)MOST_RECORDS);
    cucorei_piece_slab *slab =
        (cucorei_piece_slab *)cucorei_alloc_zeroed(sizeof *slab + count * sizeof(cucorei_piece));
    if (!slab) return false;
    slab->count = count;
    cucorei_arena_lock(arena);
    slab->next = arena->slabs;
    arena->slabs = slab;
    arena->piece_capacity += count;
    for (size_t i = count; i-- > 0;)
        cucorei_arena_spare_record(arena, cucorei_slab_pieces(slab) + i);
    cucorei_lock_release(&arena->lock);
    return true;
}

static bool cucorei_arena_add_bins(cucorei_arena *arena, unsigned tier) {
    cucorei_bins *bins = cucorei_bins_new(cucorei_tier_limit(tier));
    if (!bins) return false;
    cucorei_arena_lock(arena);
    bool is_first = !arena->bins[tier];
    if (is_first) arena->bins[tier] = bins;
    cucorei_lock_release(&arena->lock);
    if (!is_first) cucorei_alloc_free(bins);
    return true;
}

CUCOREI_SHARED bool cucorei_arena_lock_with_room(cucorei_arena *arena, unsigned tier) {
    for (;;) {
        cucorei_arena_lock(arena);
        bool has_records = arena->spare_pieces && arena->spare_pieces->next;
        if (has_records && arena->bins[tier]) return true;
        size_t capacity = arena->piece_capacity;
        cucorei_lock_release(&arena->lock);
        bool added = has_records ? cucorei_arena_add_bins(arena, tier)
                                 : cucorei_arena_add_slab(arena, capacity);
        if (!added) return false;
    }
}

static CUCOREI_INLINE void cucorei_arena_list_idle(cucorei_arena *arena, cucorei_piece *whole) {
    cucorei_segment *segment = whole->segment;
    segment->whole = whole;
    segment->older = arena->newest_idle;
    segment->newer = NULL;
    *(segment->older ? &segment->older->newer : &arena->oldest_idle) = segment;
    arena->newest_idle = segment;
    arena->idle.bytes += segment->size;
    arena->idle.segments++;
}

static CUCOREI_INLINE void cucorei_arena_unlist_idle(cucorei_arena *arena,
                                                     cucorei_segment *segment) {
    *(segment->older ? &segment->older->newer : &arena->oldest_idle) = segment->newer;
    *(segment->newer ? &segment->newer->older : &arena->newest_idle) = segment->older;
    segment->whole = NULL;
    arena->idle.bytes -= segment->size;
    arena->idle.segments--;
}

CUCOREI_SHARED cucorei_segment *cucorei_segment_new(size_t size) {
    /* A segment has at most 512 stretches, and a stretch of a small one at most 256 pieces. */
    enum { LEAST_STRETCH_BITS = 16, MOST_STRETCHES_BITS = 9 };
    unsigned size_bits = cucorei_highest_bit(size - 1) + 1;
    unsigned stretch_bits =
        CUCOREI_MAX(size_bits, (unsigned)LEAST_STRETCH_BITS + MOST_STRETCHES_BITS) -
        MOST_STRETCHES_BITS;
    size_t stretches = ((size - 1) >> stretch_bits) + 1;
    cucorei_segment *segment =
        (cucorei_segment *)cucorei_alloc_zeroed(sizeof *segment + stretches * sizeof(void *));
    if (!segment) return NULL;
    segment->size = size;
    segment->stretch_bits = stretch_bits;
    segment->listing.is_segment = true;
    return segment;
}

static CUCOREI_INLINE size_t cucorei_segment_stretch(const cucorei_segment *segment,
                                                     uintptr_t address) {
    return (address - segment->address) >> segment->stretch_bits;
}

/* Points the signpost of a piece's stretch to it. */
static CUCOREI_INLINE void cucorei_piece_set_signpost(cucorei_piece *piece) {
    size_t stretch = cucorei_segment_stretch(piece->segment, piece->address);
    if (stretch) cucorei_segment_signposts(piece->segment)[stretch] = piece;
}

/* A signpost is not updated when its piece merges, so its record may be spare or reused by now. */
static bool cucorei_signpost_is_right(cucorei_segment *segment, size_t stretch) {
    const cucorei_piece *piece = cucorei_segment_signposts(segment)[stretch];
    return piece && piece->segment == segment &&
           cucorei_segment_stretch(segment, piece->address) == stretch;
}

CUCOREI_SHARED cucorei_piece *cucorei_segment_find_piece(cucorei_segment *segment,
                                                         uintptr_t address) {
    CUCOREI_ASSERT_HELD(&segment->arena->lock);
    size_t stretch = cucorei_segment_stretch(segment, address);
    while (!cucorei_signpost_is_right(segment, stretch)) stretch--;
    cucorei_piece *piece = cucorei_segment_signposts(segment)[stretch];
    while (address < piece->address) piece = piece->below;
    while (address - piece->address >= piece->size) {
        piece = piece->above;
        cucorei_piece_set_signpost(piece);
    }
    return piece;
}

/* Keeps the start of a piece that is in no bin, and makes the rest a free piece. */
static CUCOREI_INLINE void cucorei_arena_split(cucorei_arena *arena, cucorei_piece *piece,
                                               size_t size) {
    if (piece->size == size) return;
    cucorei_piece *rest = cucorei_arena_take_record(arena);
    rest->address = piece->address + size;
    rest->size = piece->size - size;
    rest->segment = piece->segment;
    rest->below = piece;
    rest->above = piece->above;
    if (rest->above) rest->above->below = rest;
    piece->above = rest;
    piece->size = size;
    cucorei_piece_set_signpost(rest);
    cucorei_bins_add(rest->segment->bins, rest);
}

/* A piece keeps its whole segment mapped. So a large one suits only the next two tiers above its
 * own, whose segments are under eight times its size, or four chunks at most. */
static CUCOREI_INLINE cucorei_piece *cucorei_arena_find(const cucorei_arena *arena, size_t size,
                                                        cucorei_reach reach) {
    enum { TIERS_ABOVE = 2 };
    cucorei_piece *best = NULL;
    if (size < CUCOREI_SMALL_PIECE) {
        best = cucorei_bins_find(arena->bins[0], size);
        if (best || reach == CUCOREI_SUITABLE_SEGMENTS) return best;
    }
    unsigned tier = cucorei_tier_of(size);
    unsigned last = CUCOREI_TIERS - 1;
    if (reach == CUCOREI_SUITABLE_SEGMENTS) last = CUCOREI_MIN(tier + TIERS_ABOVE, last);
    for (; tier <= last; tier++) {
        cucorei_piece *piece = cucorei_bins_find(arena->bins[tier], size);
        if (piece && piece->size == size) return piece;
        if (piece && (!best || piece->size < best->size)) best = piece;
    }
    if (!best && reach == CUCOREI_ANY_SEGMENT && size <= cucorei_tier_limit(0))
        best = cucorei_bins_find(arena->bins[0], size);
    return best;
}

CUCOREI_SHARED CUCOREI_INLINE cucorei_piece *cucorei_arena_cut(cucorei_arena *arena, size_t size,
                                                               cucorei_reach reach) {
    CUCOREI_ASSERT_HELD(&arena->lock);
    CUCOREI_ASSERT(size && size % CUCOREI_ALIGNMENT == 0 && size <= CUCOREI_LARGEST_PIECE);
    CUCOREI_IN_DEBUG(cucorei_arena_check_now_and_then(arena));
    cucorei_piece *piece = cucorei_arena_find(arena, size, reach);
    if (!piece || (!arena->spare_pieces && piece->size != size)) return NULL;
    cucorei_bins_remove(piece->segment->bins, piece);
    if (piece->segment->whole) cucorei_arena_unlist_idle(arena, piece->segment);
    cucorei_arena_split(arena, piece, size);
    return piece;
}

CUCOREI_SHARED cucorei_piece *cucorei_arena_add_segment(cucorei_arena *arena,
                                                        cucorei_segment *segment, size_t size) {
    CUCOREI_ASSERT_HELD(&arena->lock);
    cucorei_piece *piece = cucorei_arena_take_record(arena);
    memset(piece, 0, sizeof *piece);
    piece->address = segment->address;
    piece->size = segment->size;
    piece->segment = segment;
    cucorei_segment_signposts(segment)[0] = piece;
    segment->arena = arena;
    segment->bins = arena->bins[cucorei_segment_tier(segment)];
    *(segment->is_small ? &arena->small_bytes : &arena->large_bytes) += segment->size;
    cucorei_arena_split(arena, piece, size);
    return piece;
}

/* Makes a piece take in the one above it. Neither is in a bin. */
static CUCOREI_INLINE void cucorei_arena_absorb_above(cucorei_arena *arena, cucorei_piece *piece) {
    cucorei_piece *above = piece->above;
    piece->size += above->size;
    piece->above = above->above;
    if (piece->above) piece->above->below = piece;
    cucorei_arena_spare_record(arena, above);
}

CUCOREI_SHARED CUCOREI_INLINE bool cucorei_arena_merge(cucorei_arena *arena, cucorei_piece *piece,
                                                       uint64_t epoch) {
    cucorei_segment *segment = piece->segment;
    CUCOREI_ASSERT_HELD(&arena->lock);
    CUCOREI_ASSERT(segment->arena == arena && !piece->link);
    segment->released_in = CUCOREI_MAX(segment->released_in, epoch);
    if (piece->above && piece->above->link) {
        cucorei_bins_remove(segment->bins, piece->above);
        cucorei_arena_absorb_above(arena, piece);
    }
    if (piece->below && piece->below->link) {
        piece = piece->below;
        cucorei_bins_remove(segment->bins, piece);
        cucorei_arena_absorb_above(arena, piece);
    }
    cucorei_bins_add(segment->bins, piece);
    bool is_idle = piece->size == segment->size;
    if (is_idle) cucorei_arena_list_idle(arena, piece);
    CUCOREI_IN_DEBUG(cucorei_arena_check_now_and_then(arena));
    return is_idle;
}

CUCOREI_SHARED void cucorei_arena_remove_segment(cucorei_arena *arena, cucorei_segment *segment,
                                                 cucorei_segment **list) {
    cucorei_piece *whole = segment->whole;
    CUCOREI_ASSERT_HELD(&arena->lock);
    cucorei_directory_remove(&segment->listing);
    cucorei_bins_remove(segment->bins, whole);
    cucorei_arena_unlist_idle(arena, segment);
    cucorei_arena_spare_record(arena, whole);
    *(segment->is_small ? &arena->small_bytes : &arena->large_bytes) -= segment->size;
    segment->newer = *list;
    *list = segment;
}

CUCOREI_SHARED void cucorei_arena_free(cucorei_arena *arena) {
    CUCOREI_ASSERT(!cucorei_arena_has_segments(arena));
    CUCOREI_IN_DEBUG(cucorei_arena_check(arena));
    while (arena->slabs) {
        cucorei_piece_slab *slab = arena->slabs;
        arena->slabs = slab->next;
        cucorei_alloc_free(slab);
    }
    for (unsigned tier = 0; tier < CUCOREI_TIERS; tier++) cucorei_alloc_free(arena->bins[tier]);
    cucorei_alloc_free(arena);
}
