#pragma once
#include "holdings.c"
#include "../driver/compilers.c"
#include "../driver/nvml.c"

/* ---- Shutdown ---- */

static bool cucorei_is_live(cucorei_object *object) {
    return object->type != NULL;
}

static bool cucorei_needs_contexts(cucorei_object *object) {
    return !object->host_only && !object->hidden;
}

/* What is left behind once the driver has gone never lets go of an owner that is one of our own
 * objects. As a hold, that reference is not taken for the program's. */
static bool cucorei_hold_owner(cucorei_object *object) {
    const cucore_ownership *record = &object->ownership;
    if (record->kind != CUCORE_OWNER_REF || record->as.owner.release != cucore_release)
        return false;
    cucorei_object *owner = cucorei_find_object(record->as.owner.object);
    if (!owner || !owner->counter || cucorei_load(&owner->counter->counts) % CUCOREI_HOLD == 0)
        return false;
    cucorei_keep_private(owner->counter);
    object->ownership = cucorei_held_by(owner);
    return true;
}

static bool cucorei_report_leak(cucorei_object *object) {
    uint64_t references = cucorei_load(&object->counts) % CUCOREI_HOLD;
    if (object->hidden || object->counter != object) return false;
    /* Once the driver has gone, releases leave their objects where they are. */
    if (!references && cucorei_load(&cucorei_driver_gone)) return false;
    const char *label = object->label ? object->label : "";
    if (references)
        cucorei_complain(CUCORE_LOG_WARNING, "leak: %s \"%s\" still has %u reference%s",
                         object->type->name, label, (unsigned)references,
                         references > 1 ? "s" : "");
    else
        cucorei_complain(CUCORE_LOG_WARNING,
                         "leak: %s \"%s\" is still held by another object, a tensor or a graph",
                         object->type->name, label);
    return true;
}

/* Such a graph calls into this copy of the library when it runs or goes, even if it holds none of
 * the program's objects. */
static bool cucorei_report_foreign_graph(cucorei_object *object) {
    if (object->type != &cucorei_holdings_class || !((cucorei_holdings *)object)->foreign)
        return false;
    cucorei_complain(CUCORE_LOG_WARNING,
                     "leak: a graph that captured this library's work lives on");
    return true;
}

static void cucorei_release_primary_contexts(void) {
    for (cucorei_state *state = cucorei_states.first, *next; state; state = next) {
        next = state->next;
        if (state->primary) cucorei_drop(state);
    }
    cucorei_collect_all(CUCOREI_WAITS_FOR_WORK, true);
}

CUDA_CORE_API size_t cucore_shutdown(void) {
    CUCOREI_ENTER();
    if (!cucorei_is_outermost()) {
        cucorei_complain(CUCORE_LOG_ERROR, "cannot shut down from inside a callback; ignored");
        return 0;
    }
    cucorei_me.shutting_down = true;
    cucorei_collect_all(CUCOREI_WAITS_FOR_WORK, true);
    cucorei_me.shutting_down = false;
    if (cucorei_load(&cucorei_driver_gone)) cucorei_count_objects(cucorei_hold_owner);
    size_t leaks = cucorei_count_objects(cucorei_report_leak);
    if (!leaks && cucorei_driver_in_reach())
        leaks = cucorei_count_objects(cucorei_report_foreign_graph);
    /* What has leaked may still be used, and needs its contexts, its slots and the driver. */
    if (cucorei_driver_in_reach() && !cucorei_count_objects(cucorei_needs_contexts))
        cucorei_release_primary_contexts();
    if (!cucorei_count_objects(cucorei_is_live)) {
        cucorei_free_chunks();
        cucorei_store(&cucorei_driver.loaded, 0);
        cucorei_store(&cucorei_exchange_capture_mode, 0);
    }
    for (int tool = 0; tool < CUCOREI_TOOLS; tool++) cucorei_store(&cucorei_tools[tool].loaded, 0);
    cucorei_stop_nvml();
    cucorei_store(&cucorei_in_use, 0);
    return leaks;
}
