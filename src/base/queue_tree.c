#include "internal.h"

/* ---- The search tree behind the deferred queue ----
 *
 * Waiting objects are sorted by lane and then by order. The tree is a treap: it is also a heap by a
 * hash of each object's address, which keeps it balanced with no further bookkeeping. It is linked
 * through the objects, so it never allocates, and every operation takes logarithmic time. */

static bool cucorei_tree_is_before(const cucorei_object *a, const cucorei_object *b) {
    if (a->place.lane != b->place.lane) return a->place.lane < b->place.lane;
    if (a->place.order != b->place.order) return a->place.order < b->place.order;
    if (a->place.ticket != b->place.ticket) return a->place.ticket < b->place.ticket;
    return (uintptr_t)a < (uintptr_t)b;
}

/* Slots are evenly spaced, and one multiplication would leave a pattern in their priorities. */
static uint64_t cucorei_tree_priority(const cucorei_object *object) {
    uint64_t once = cucorei_scramble((uintptr_t)object);
    return cucorei_scramble(once ^ once >> 32);
}

CUCOREI_SHARED void cucorei_tree_insert(cucorei_object **root, cucorei_object *object) {
    cucorei_object **link = root;
    while (*link && cucorei_tree_priority(*link) > cucorei_tree_priority(object))
        link = cucorei_tree_is_before(object, *link) ? &(*link)->place.left : &(*link)->place.right;

    /* The object takes the place of this subtree, which is split to become its two children. */
    cucorei_object *rest = *link;
    cucorei_object **before = &object->place.left;
    cucorei_object **after = &object->place.right;
    *link = object;
    while (rest) {
        if (cucorei_tree_is_before(rest, object)) {
            *before = rest;
            before = &rest->place.right;
            rest = *before;
        } else {
            *after = rest;
            after = &rest->place.left;
            rest = *after;
        }
    }
    *before = NULL;
    *after = NULL;
}

CUCOREI_SHARED void cucorei_tree_remove(cucorei_object **link) {
    cucorei_object *before = (*link)->place.left;
    cucorei_object *after = (*link)->place.right;
    while (before && after) {
        if (cucorei_tree_priority(before) > cucorei_tree_priority(after)) {
            *link = before;
            link = &before->place.right;
            before = *link;
        } else {
            *link = after;
            link = &after->place.left;
            after = *link;
        }
    }
    *link = before ? before : after;
}

CUCOREI_SHARED cucorei_object **cucorei_tree_first_from(cucorei_object **root, uint64_t lane) {
    cucorei_object **found = NULL;
    for (cucorei_object **link = root; *link;) {
        if ((*link)->place.lane >= lane) {
            found = link;
            link = &(*link)->place.left;
        } else {
            link = &(*link)->place.right;
        }
    }
    return found;
}

CUCOREI_SHARED uint64_t cucorei_tree_last_order(const cucorei_object *root, uint64_t lane) {
    uint64_t order = 0;
    for (const cucorei_object *at = root; at;) {
        if (at->place.lane == lane) order = at->place.order;
        at = at->place.lane <= lane ? at->place.right : at->place.left;
    }
    return order;
}
