/* Memory that graphs allocate. Its address lasts as long as a node names it or it is outstanding,
 * but it can be used only between its allocation and its free. */
#include "graph.h"

static struct graph_memory {
    size_t references;
    struct allocation *allocation;
    size_t pending;   /* launched allocations that have not run */
    bool outstanding; /* once the launches so far have run; holds a reference */
    bool has_free_node;
    struct graph_memory *next;
} * memories;

static uint64_t reserved[MAX_DEVICES], peak[MAX_DEVICES];

/* The latest address to go, which the next allocation of its size gets. */
static struct allocation *spare;

static void set_aside(struct allocation *allocation) {
    if (spare) {
        memory_count(MEMORY_DEVICE, spare->device, spare->size);
        allocation_free(spare);
    }
    spare = allocation;
}

static struct allocation *take_address(int device, size_t size) {
    struct allocation *allocation = spare;
    if (spare && spare->device == device && spare->size == size) {
        spare = NULL;
        return allocation;
    }
    allocation = allocation_create(MEMORY_DEVICE, device, size, BACKING_ANY);
    if (allocation) memory_count(MEMORY_DEVICE, device, 0 - size); /* until it is outstanding */
    return allocation;
}

struct change {
    struct work work;
    struct graph_memory *memory;
};

static struct graph_memory *memory_at(drv_address address) {
    struct graph_memory *memory = memories;
    while (memory && memory->allocation->start != address) memory = memory->next;
    return memory;
}

static void memory_release(struct graph_memory *memory) {
    if (--memory->references > 0) return;
    struct graph_memory **link = &memories;
    while (*link != memory) link = &(*link)->next;
    *link = memory->next;
    set_aside(memory->allocation);
    free(memory);
}

static void set_outstanding(struct graph_memory *memory, bool outstanding) {
    if (memory->outstanding == outstanding) return;
    size_t size = memory->allocation->size;
    memory->outstanding = outstanding;
    memory_count(MEMORY_DEVICE, memory->allocation->device, outstanding ? size : 0 - size);
    if (outstanding) {
        memory->references++;
    } else {
        memory_release(memory);
    }
}

static uint64_t used_on(int device) {
    uint64_t used = 0;
    for (const struct graph_memory *memory = memories; memory; memory = memory->next) {
        const struct allocation *allocation = memory->allocation;
        if (allocation->device == device && allocation->state == MEMORY_LIVE)
            used += allocation->size;
    }
    return used;
}

static void run_allocation(struct work *work) {
    struct graph_memory *memory = ((struct change *)work)->memory;
    int device = memory->allocation->device;
    memory->pending--;
    memory->allocation->state = MEMORY_LIVE;
    allocation_paint(memory->allocation, SIM_UNINITIALISED);
    if (reserved[device] < used_on(device)) reserved[device] = used_on(device);
    if (peak[device] < reserved[device]) peak[device] = reserved[device];
}

static void unmap(struct allocation *allocation) {
    if (allocation->state != MEMORY_LIVE)
        violation(0, "the free of %#llx is not ordered after its allocation", allocation->start);
    allocation->state = MEMORY_PROMISED;
    allocation_paint(allocation, SIM_POISON);
}

static void run_free(struct work *work) {
    unmap(((struct change *)work)->memory->allocation);
}

static void dispose_change(struct work *work) {
    memory_release(((struct change *)work)->memory);
}

static struct action change_create(struct graph_memory *memory, int type) {
    struct change *change = work_create(sizeof *change, "a graph's allocation or free",
                                        type == DRV_NODE_FREE ? run_free : run_allocation);
    change->work.dispose = dispose_change;
    change->memory = memory;
    memory->references++;
    return (struct action){.type = type, .work = &change->work};
}

int graph_memory_create(int device, size_t size, struct action *action, drv_address *address) {
    if (size == 0 || device_check(device)) return DRV_ERROR_INVALID_VALUE;
    TRY(support_require(device, DRV_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED));
    struct allocation *allocation = take_address(device, size);
    if (!allocation) return DRV_ERROR_OUT_OF_MEMORY;
    allocation->state = MEMORY_PROMISED;
    struct graph_memory *memory = new_zeroed(sizeof *memory);
    *memory = (struct graph_memory){.allocation = allocation, .next = memories};
    memories = memory;
    *action = change_create(memory, DRV_NODE_ALLOCATE);
    *address = allocation->start;
    return DRV_SUCCESS;
}

int graph_memory_create_free(drv_address address, struct action *action) {
    struct graph_memory *memory = memory_at(address);
    if (!memory || memory->has_free_node) return DRV_ERROR_INVALID_VALUE;
    memory->has_free_node = true;
    *action = change_create(memory, DRV_NODE_FREE);
    return DRV_SUCCESS;
}

bool graph_memory_is_outstanding(const struct work *work) {
    return ((const struct change *)work)->memory->outstanding;
}

void graph_memory_note_launch(const struct action *action) {
    struct graph_memory *memory = ((struct change *)action->work)->memory;
    if (action->type == DRV_NODE_ALLOCATE) memory->pending++;
    set_outstanding(memory, action->type == DRV_NODE_ALLOCATE);
}

bool graph_memory_is_at(drv_address address) {
    return memory_at(address) != NULL;
}

int graph_memory_free(drv_address address) {
    struct graph_memory *memory = memory_at(address);
    if (!memory->outstanding) return DRV_ERROR_INVALID_VALUE;
    if (memory->pending)
        violation(0, "%#llx is freed before the launch that allocates it", address);
    unmap(memory->allocation);
    set_outstanding(memory, false);
    return DRV_SUCCESS;
}

int capture_allocate(struct stream *stream, int device, size_t size, drv_address *address) {
    struct action action;
    TRY(graph_memory_create(device, size, &action, address));
    capture_add_action(stream, action);
    return DRV_SUCCESS;
}

/* Older memory is refused, and the capture survives. */
int capture_free(struct stream *stream, drv_address address) {
    struct action action;
    TRY(graph_memory_create_free(address, &action));
    capture_add_action(stream, action);
    return DRV_SUCCESS;
}

int sim_cuDeviceGetGraphMemAttribute(int device, int attribute, void *value) {
    TRY(device_check(device));
    switch (attribute) {
    case DRV_GRAPH_MEMORY_USED: *(uint64_t *)value = used_on(device); break;
    case DRV_GRAPH_MEMORY_RESERVED: *(uint64_t *)value = reserved[device]; break;
    case DRV_GRAPH_MEMORY_PEAK: *(uint64_t *)value = peak[device]; break;
    default: return not_simulated("this attribute of graph memory");
    }
    return DRV_SUCCESS;
}

int sim_cuDeviceGraphMemTrim(int device) {
    TRY(device_check(device));
    reserved[device] = used_on(device);
    return DRV_SUCCESS;
}
