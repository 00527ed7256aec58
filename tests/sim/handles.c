/* A handle is the address of a slot in one table, so any value can be checked without following
 * it, and an object can outlive its handle. */
#include "internal.h"

enum { MAX_HANDLES = 1 << 20, QUARANTINED_HANDLES = 1 << 14 };

struct slot {
    enum handle_kind kind;
    union {
        void *object;
        struct slot *next_dead;
    };
    struct context *owner;
};

static const char *const kind_names[HANDLE_KIND_COUNT] = {
    [HANDLE_CONTEXT] = "context",
    [HANDLE_GREEN] = "green context",
    [HANDLE_STREAM] = "stream",
    [HANDLE_EVENT] = "event",
    [HANDLE_POOL] = "pool",
    [HANDLE_PHYSICAL] = "physical memory",
    [HANDLE_LIBRARY] = "library",
    [HANDLE_MODULE] = "module",
    [HANDLE_LIBRARY_MODULE] = "library's module",
    [HANDLE_LINKER] = "linker",
    [HANDLE_ARRAY] = "array",
    [HANDLE_MIPMAP] = "mipmapped array",
    [HANDLE_LEVEL] = "level",
    [HANDLE_TEXTURE] = "texture",
    [HANDLE_SURFACE] = "surface",
    [HANDLE_GRAPHICS] = "graphics resource",
    [HANDLE_EXTERNAL] = "external memory",
    [HANDLE_SEMAPHORE] = "semaphore",
    [HANDLE_KERNEL] = "kernel",
    [HANDLE_FUNCTION] = "function",
    [HANDLE_GRAPH] = "graph",
    [HANDLE_GRAPH_NODE] = "node",
    [HANDLE_GRAPH_EXEC] = "executable graph",
    [HANDLE_USER_OBJECT] = "user object",
};

static struct slot slots[MAX_HANDLES];
static size_t slots_used;

static struct kind_state {
    size_t live, dead;
    struct slot *first_dead, *last_dead;
} kinds[HANDLE_KIND_COUNT];

/* Streams and contexts get a dead handle back at once, to catch code that takes the value for an
 * identity. The rest stay dead for long, to catch their use. */
static bool is_reused_at_once(enum handle_kind kind) {
    return kind == HANDLE_STREAM || kind == HANDLE_CONTEXT;
}

static struct slot *take_slot(enum handle_kind kind) {
    struct kind_state *state = &kinds[kind];
    if (state->dead > (is_reused_at_once(kind) ? 0 : QUARANTINED_HANDLES)) {
        struct slot *slot = state->first_dead;
        state->first_dead = slot->next_dead;
        state->dead--;
        return slot;
    }
    if (slots_used == MAX_HANDLES) fatal("more than %d handles", MAX_HANDLES);
    return &slots[slots_used++];
}

void *handle_open(enum handle_kind kind, void *object, struct context *owner) {
    struct slot *slot = take_slot(kind);
    *slot = (struct slot){.kind = kind, .object = object, .owner = owner};
    kinds[kind].live++;
    if (owner) owner->owned_handles++;
    return slot;
}

void handle_close(void *handle) {
    struct slot *slot = handle;
    struct kind_state *state = &kinds[slot->kind];
    bool to_front = is_reused_at_once(slot->kind);
    if (slot->owner) slot->owner->owned_handles--;
    *slot = (struct slot){.kind = HANDLE_DEAD};
    if (state->dead == 0) {
        state->first_dead = state->last_dead = slot;
    } else if (to_front) {
        slot->next_dead = state->first_dead;
        state->first_dead = slot;
    } else {
        state->last_dead->next_dead = slot;
        state->last_dead = slot;
    }
    state->live--;
    state->dead++;
}

void *handle_peek(const void *handle, enum handle_kind kind) {
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)slots;
    if (offset >= sizeof slots || offset % sizeof *slots != 0) return NULL;
    const struct slot *slot = handle;
    return slot->kind == kind ? slot->object : NULL;
}

void *handle_find(const void *handle, enum handle_kind kind) {
    void *object = handle_peek(handle, kind);
    if (!object) violation(0, "dead or invalid %s handle %p", kind_names[kind], handle);
    return object;
}

size_t handle_count(enum handle_kind kind) {
    return kinds[kind].live;
}

size_t handles_destroy_owned(struct context *owner, enum handle_kind kind,
                             void (*destroy)(void *)) {
    size_t count = 0;
    for (size_t i = 0; i < slots_used && owner->owned_handles > 0; i++) {
        if (slots[i].kind != kind || slots[i].owner != owner) continue;
        destroy(slots[i].object);
        count++;
    }
    return count;
}
