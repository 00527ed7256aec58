#include "internal.h"

/* ---- The directory of addresses ----
 *
 * The directory finds all the ranges that have an address in them, in a time that does not depend
 * on how many others there are. Ranges may overlap, as two imports of one tensor do.
 *
 * A range's level is the least multiple of 4, from 8 up, for which 2^level is at least its size.
 * Each level divides the addresses into cells of that size, and a range is filed under the cell in
 * which it starts. It can then reach only into the next cell. So a search looks at two cells of
 * each level that is in use.
 *
 * The cells are hashed into shards, and there into chains that are linked through the ranges. A
 * shard gets more chains as it fills, but works without them too, so adding a range cannot fail.
 * Moving a million ranges at once would stall a call, so each later addition moves a few.
 */

enum { CUCOREI_LOWEST_LEVEL = 8, CUCOREI_LEVEL_STEP = 4, CUCOREI_HIGHEST_LEVEL = 60 };
enum { CUCOREI_SHARD_GROWTH = 4 };

static unsigned cucorei_level_of(size_t size) {
    if (size <= (size_t)1 << CUCOREI_LOWEST_LEVEL) return CUCOREI_LOWEST_LEVEL;
    unsigned level = (cucorei_highest_bit(size - 1) / CUCOREI_LEVEL_STEP + 1) * CUCOREI_LEVEL_STEP;
    return CUCOREI_MIN(level, (unsigned)CUCOREI_HIGHEST_LEVEL);
}

static uint64_t cucorei_cell_hash(uint64_t cell, unsigned level) {
    uint64_t once = cucorei_scramble(cell << 6 | level);
    return cucorei_scramble(once ^ once >> 32) >> 24;
}

static uint64_t cucorei_listing_hash(const cucorei_listing *listing) {
    unsigned level = cucorei_level_of(listing->size);
    return cucorei_cell_hash(listing->start >> level, level);
}

static cucorei_directory_shard *cucorei_shard_lock(uint64_t hash) {
    cucorei_directory_shard *shard = &cucorei_globals.directory.shards[hash % CUCOREI_SHARDS];
    cucorei_lock_acquire(&shard->lock, CUCOREI_RANK_DIRECTORY);
    return shard;
}

static size_t cucorei_shard_capacity(const cucorei_directory_shard *shard) {
    return shard->spill ? shard->spill_capacity : (size_t)CUCOREI_FIRST_CHAINS;
}

static cucorei_listing **cucorei_shard_old_chains(cucorei_directory_shard *shard) {
    return shard->old_spill ? shard->old_spill : shard->first_chains;
}

static size_t cucorei_shard_old_index(const cucorei_directory_shard *shard, uint64_t hash) {
    return hash / CUCOREI_SHARDS & (cucorei_shard_capacity(shard) / CUCOREI_SHARD_GROWTH - 1);
}

static cucorei_listing **cucorei_shard_chain(cucorei_directory_shard *shard, uint64_t hash) {
    CUCOREI_ASSERT_HELD(&shard->lock);
    size_t index = hash / CUCOREI_SHARDS & (cucorei_shard_capacity(shard) - 1);
    size_t old_index = cucorei_shard_old_index(shard, hash);
    if (old_index < shard->unmoved) return &cucorei_shard_old_chains(shard)[old_index];
    return shard->spill ? &shard->spill[index] : &shard->first_chains[index];
}

static void cucorei_shard_link(cucorei_directory_shard *shard, cucorei_listing *listing,
                               uint64_t hash) {
    listing->link = cucorei_shard_chain(shard, hash);
    listing->next = *listing->link;
    if (listing->next) listing->next->link = &listing->next;
    *listing->link = listing;
}

static bool cucorei_shard_is_moving(const cucorei_directory_shard *shard) {
    return shard->unmoved || shard->in_transit;
}

/* Takes the next old chain out of use, and clears the new ones that take its place. */
static void cucorei_shard_start_chain(cucorei_directory_shard *shard) {
    size_t old_capacity = shard->spill_capacity / CUCOREI_SHARD_GROWTH;
    shard->unmoved--;
    for (size_t i = shard->unmoved; i < shard->spill_capacity; i += old_capacity)
        shard->spill[i] = NULL;
    shard->in_transit = cucorei_shard_old_chains(shard)[shard->unmoved];
    if (shard->in_transit) shard->in_transit->link = &shard->in_transit;
}

static void cucorei_listing_unlink(const cucorei_listing *listing) {
    *listing->link = listing->next;
    if (listing->next) listing->next->link = listing->link;
}

/* Even one chain can be long, since any number of buffers may wrap one address. */
static CUCOREI_NOINLINE void cucorei_shard_move_some(cucorei_directory_shard *shard) {
    enum { MOST_MOVED = 8 };
    if (!shard->in_transit) cucorei_shard_start_chain(shard);
    for (int moved = 0; moved < MOST_MOVED && shard->in_transit; moved++) {
        cucorei_listing *listing = shard->in_transit;
        cucorei_listing_unlink(listing);
        cucorei_shard_link(shard, listing, cucorei_listing_hash(listing));
    }
}

/* Gives the shard of a hash this many chains, unless another thread has done so meanwhile. */
static CUCOREI_NOINLINE void cucorei_shard_grow(uint64_t hash, size_t capacity) {
    void *unused = cucorei_alloc_quietly(capacity * sizeof(void *), sizeof(void *));
    if (!unused) return;
    cucorei_directory_shard *shard = cucorei_shard_lock(hash);
    size_t old_capacity = cucorei_shard_capacity(shard);
    if (old_capacity < capacity && !cucorei_shard_is_moving(shard)) {
        cucorei_listing **chains = (cucorei_listing **)unused;
        unused = (void *)shard->old_spill;
        shard->old_spill = shard->spill;
        shard->unmoved = old_capacity;
        shard->spill = chains;
        shard->spill_capacity = capacity;
    }
    cucorei_lock_release(&shard->lock);
    cucorei_alloc_free(unused);
}

CUCOREI_SHARED void cucorei_directory_add(cucorei_listing *listing, uintptr_t start, size_t size) {
    cucorei_directory *directory = &cucorei_globals.directory;
    uint64_t level_bit = UINT64_C(1) << cucorei_level_of(size);
    uint64_t levels = cucorei_atomic_load(&directory->levels);
    while (!(levels & level_bit) &&
           !cucorei_atomic_compare_swap(&directory->levels, levels, levels | level_bit))
        levels = cucorei_atomic_load(&directory->levels);
    cucorei_atomic_raise_to(&directory->not_lowest, ~(uint64_t)start);
    cucorei_atomic_raise_to(&directory->highest, start + size);

    listing->start = start;
    listing->size = size;
    uint64_t hash = cucorei_listing_hash(listing);
    cucorei_directory_shard *shard = cucorei_shard_lock(hash);
    cucorei_shard_link(shard, listing, hash);
    shard->count++;
    if (CUCOREI_RARELY(cucorei_shard_is_moving(shard))) cucorei_shard_move_some(shard);
    size_t capacity = cucorei_shard_capacity(shard);
    bool is_crowded = shard->count > 2 * capacity && !cucorei_shard_is_moving(shard);
    cucorei_lock_release(&shard->lock);
    if (CUCOREI_RARELY(is_crowded)) cucorei_shard_grow(hash, CUCOREI_SHARD_GROWTH * capacity);
}

CUCOREI_SHARED void cucorei_directory_remove(cucorei_listing *listing) {
    cucorei_directory_shard *shard = cucorei_shard_lock(cucorei_listing_hash(listing));
    cucorei_listing_unlink(listing);
    shard->count--;
    cucorei_lock_release(&shard->lock);
}

static bool cucorei_chain_search(cucorei_listing *each, uintptr_t address,
                                 cucorei_listing_viewer sees, void *search) {
    for (; each; each = each->next)
        if (address - each->start < each->size && !sees(each, search)) return false;
    return true;
}

static bool cucorei_cell_search(uint64_t cell, unsigned level, uintptr_t address,
                                cucorei_listing_viewer sees, void *search) {
    uint64_t hash = cucorei_cell_hash(cell, level);
    cucorei_directory_shard *shard = cucorei_shard_lock(hash);
    bool goes_on = cucorei_chain_search(*cucorei_shard_chain(shard, hash), address, sees, search);
    if (goes_on && cucorei_shard_old_index(shard, hash) == shard->unmoved)
        goes_on = cucorei_chain_search(shard->in_transit, address, sees, search);
    cucorei_lock_release(&shard->lock);
    return goes_on;
}

CUCOREI_SHARED bool cucorei_directory_search(uintptr_t address, cucorei_listing_viewer sees,
                                             void *search) {
    uint64_t levels = cucorei_atomic_load(&cucorei_globals.directory.levels);
    for (; levels; levels &= levels - 1) {
        unsigned level = cucorei_lowest_bit(levels);
        uint64_t cell = address >> level;
        if (!cucorei_cell_search(cell, level, address, sees, search)) return false;
        if (!cucorei_cell_search(cell - 1, level, address, sees, search)) return false;
    }
    return true;
}

static bool cucorei_chain_search_all(cucorei_listing *each, cucorei_listing_viewer sees,
                                     void *search) {
    for (; each; each = each->next)
        if (!sees(each, search)) return false;
    return true;
}

static bool cucorei_shard_search_all(cucorei_directory_shard *shard, cucorei_listing_viewer sees,
                                     void *search) {
    for (size_t index = 0; index < cucorei_shard_capacity(shard); index++) {
        uint64_t hash = index * CUCOREI_SHARDS;
        /* An old chain stands for several new ones until it has moved, and is searched only once.
         */
        size_t old_index = cucorei_shard_old_index(shard, hash);
        if (old_index < shard->unmoved && old_index != index) continue;
        if (!cucorei_chain_search_all(*cucorei_shard_chain(shard, hash), sees, search))
            return false;
    }
    return cucorei_chain_search_all(shard->in_transit, sees, search);
}

CUCOREI_SHARED bool cucorei_directory_search_all(cucorei_listing_viewer sees, void *search) {
    bool goes_on = true;
    for (uint64_t hash = 0; goes_on && hash < CUCOREI_SHARDS; hash++) {
        cucorei_directory_shard *shard = cucorei_shard_lock(hash);
        goes_on = cucorei_shard_search_all(shard, sees, search);
        cucorei_lock_release(&shard->lock);
    }
    return goes_on;
}
