/* The map from addresses to allocations. Freed memory stays in it for a while, poisoned, so that a
 * stale pointer is recognised and does not land in someone else's memory. */
#include "internal.h"

enum { PAINTED_WHOLE = 64 << 10, PAINTED_EDGE = 4 << 10, QUARANTINE_COUNT = 4096 };
#define QUARANTINE_BYTES ((size_t)16 << 30) /* of addresses: large blocks give their pages back */

/* A treap: ordered by address, balanced by a hash of it. It holds a reference to each. */
static struct allocation *root;

static struct {
    struct allocation *oldest, *newest;
    size_t count, bytes;
} quarantine;

static drv_address rank(const struct allocation *allocation) {
    drv_address mixed = allocation->start * 0x9E3779B97F4A7C15u;
    return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93u;
}

static struct allocation *tree_with(struct allocation *tree, struct allocation *added) {
    if (!tree) return added;
    bool side = added->start > tree->start;
    struct allocation *child = tree->children[side] = tree_with(tree->children[side], added);
    if (rank(child) < rank(tree)) return tree;
    tree->children[side] = child->children[!side];
    child->children[!side] = tree;
    return child;
}

static struct allocation *tree_joined(struct allocation *low, struct allocation *high) {
    if (!low || !high) return low ? low : high;
    if (rank(low) > rank(high)) {
        low->children[1] = tree_joined(low->children[1], high);
        return low;
    }
    high->children[0] = tree_joined(low, high->children[0]);
    return high;
}

static void remove_from_map(struct allocation *allocation) {
    struct allocation **link = &root;
    while (*link != allocation) link = &(*link)->children[allocation->start > (*link)->start];
    *link = tree_joined(allocation->children[0], allocation->children[1]);
    allocation_release(allocation);
}

struct allocation *allocation_overlapping(drv_address start, size_t size) {
    struct allocation *node = root;
    while (node && (start >= node->start + node->size || start + size <= node->start))
        node = node->children[start > node->start];
    return node;
}

bool allocation_covers(const struct allocation *allocation, drv_address start, size_t size) {
    drv_address offset = start - allocation->start;
    return offset <= allocation->size && size <= allocation->size - offset;
}

void allocation_release(struct allocation *allocation) {
    if (--allocation->references > 0) return;
    free(allocation->advice);
    free(allocation);
}

/* Only the ends of a large block, which must stay cheap. */
void allocation_paint(const struct allocation *allocation, int byte) {
    char *bytes = drv_pointer_to(allocation->start);
    if (allocation->size <= PAINTED_WHOLE) {
        memset(bytes, byte, allocation->size);
        return;
    }
    memset(bytes, byte, PAINTED_EDGE);
    memset(bytes + allocation->size - PAINTED_EDGE, byte, PAINTED_EDGE);
}

static size_t *live_bytes(enum memory_kind kind) {
    if (kind == MEMORY_DEVICE) return &process.live[SIM_DEVICE_BYTES];
    return &process.live[kind == MEMORY_MANAGED ? SIM_MANAGED_BYTES : SIM_PINNED_BYTES];
}

void memory_count(enum memory_kind kind, int device, size_t change) {
    *live_bytes(kind) += change;
    if (kind == MEMORY_DEVICE) devices[device].memory_used += change;
}

/* The exporter and the physical handles count for the others. */
static bool is_counted(const struct allocation *allocation) {
    return allocation->backing != BACKING_IMPORTED && allocation->backing != BACKING_VIRTUAL;
}

struct allocation *allocation_add(enum memory_kind kind, int device, void *pointer, size_t size,
                                  enum backing backing) {
    struct allocation *allocation = new_zeroed(sizeof *allocation);
    *allocation = (struct allocation){.references = 1,
                                      .start = drv_address_of(pointer),
                                      .device_start = drv_address_of(pointer),
                                      .size = size,
                                      .kind = kind,
                                      .state = MEMORY_LIVE,
                                      .backing = backing,
                                      .device = device};
    root = tree_with(root, allocation);
    if (is_counted(allocation)) memory_count(kind, device, size);
    return allocation;
}

bool memory_fits(enum memory_kind kind, int ordinal, size_t size) {
    const struct device *device = &devices[ordinal];
    if (kind != MEMORY_DEVICE) return size <= (size_t)128 << 30; /* the simulated host's memory */
    return size <= device->memory_size && device->memory_used <= device->memory_size - size;
}

struct allocation *allocation_create(enum memory_kind kind, int device, size_t size,
                                     enum backing backing) {
    if (!memory_fits(kind, device, size)) return NULL;
    void *pointer = backing == BACKING_ANY ? os_allocate(size) : os_allocate_pages(size);
    if (!pointer) return NULL;
    if (allocation_overlapping(drv_address_of(pointer), size))
        fatal("host memory was freed while it was registered");
    struct allocation *allocation = allocation_add(kind, device, pointer, size, backing);
    allocation_paint(allocation, SIM_UNINITIALISED);
    return allocation;
}

int allocation_find_for_free(drv_address address, struct allocation **allocation) {
    *allocation = allocation_overlapping(address, 1);
    if (!*allocation || (*allocation)->start != address)
        return violation(DRV_ERROR_INVALID_VALUE, "%#llx is not the start of an allocation",
                         address);
    if ((*allocation)->free_requested)
        return violation(DRV_ERROR_INVALID_VALUE, "%#llx is freed twice", address);
    return DRV_SUCCESS;
}

static void evict_oldest(void) {
    struct allocation *oldest = quarantine.oldest;
    quarantine.oldest = oldest->next_quarantined;
    quarantine.count--;
    quarantine.bytes -= oldest->size;
    (oldest->backing == BACKING_ANY ? os_free : os_free_pages)(drv_pointer_to(oldest->start),
                                                               oldest->size);
    remove_from_map(oldest);
}

static void put_in_quarantine(struct allocation *allocation) {
    os_discard(drv_pointer_to(allocation->start), allocation->size);
    allocation_paint(allocation, SIM_POISON);
    while (quarantine.count >= QUARANTINE_COUNT || quarantine.bytes > QUARANTINE_BYTES)
        evict_oldest();
    *(quarantine.count ? &quarantine.newest->next_quarantined : &quarantine.oldest) = allocation;
    quarantine.newest = allocation;
    quarantine.count++;
    quarantine.bytes += allocation->size;
}

void allocation_free(struct allocation *allocation) {
    if (allocation->state == MEMORY_FREED) return; /* its context went first */
    allocation->state = MEMORY_FREED;
    allocation->free_requested = true;
    if (is_counted(allocation))
        memory_count(allocation->kind, allocation->device, 0 - allocation->size);
    if (allocation->backing == BACKING_SHARED || allocation->backing == BACKING_IMPORTED)
        ipc_let_go(allocation);
    if (allocation->pool) pool_take_back(allocation);
    if (allocation->backing == BACKING_EXTERNAL) {
        size_t slack = allocation->start % os_whole_pages(1);
        os_free_pages(drv_pointer_to(allocation->start - slack), slack + allocation->size);
        remove_from_map(allocation);
    } else if (allocation->backing == BACKING_CALLERS || allocation->backing == BACKING_VIRTUAL) {
        remove_from_map(allocation);
    } else {
        put_in_quarantine(allocation);
    }
}

struct allocation_list {
    struct allocation **items;
    size_t count;
};

static void collect_owned(struct allocation *tree, const struct context *context,
                          struct allocation_list *list) {
    if (!tree) return;
    collect_owned(tree->children[0], context, list);
    collect_owned(tree->children[1], context, list);
    if (tree->context != context || tree->state == MEMORY_FREED) return;
    list->items = grow_array(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = tree;
}

size_t allocations_free_all(struct context *context) {
    struct allocation_list owned = {0};
    collect_owned(root, context, &owned);
    for (size_t i = 0; i < owned.count; i++) allocation_free(owned.items[i]);
    free(owned.items);
    return owned.count;
}
