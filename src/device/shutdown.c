#include "internal.h"

/* ---- Shutdown ---- */

static bool cucorei_shutdown_needs_contexts(cucorei_object *object) {
    return !object->host_only && !object->hidden;
}

static bool cucorei_shutdown_report_leak(cucorei_object *object) {
    unsigned references = cucorei_object_references(object);
    if (object->hidden || cucorei_object_counter(object) != object) return false;
    /* Once the driver has gone, releases leave their objects where they are. */
    if (!references && cucorei_driver_is_gone()) return false;
    const char *label = object->label ? object->label : "";
    if (references)
        cucorei_log_complain(CUCORE_LOG_WARNING, "leak: %s \"%s\" still has %u reference%s",
                             object->type->name, label, references, references > 1 ? "s" : "");
    else
        cucorei_log_complain(CUCORE_LOG_WARNING,
                             "leak: %s \"%s\" is still held by another object, a tensor or a graph",
                             object->type->name, label);
    return true;
}

/* Reports someone else's graph that captured our work. It calls into this copy of the library when
 * it runs or is destroyed, even if it holds none of the program's objects. */
static bool cucorei_shutdown_report_foreign_graph(cucorei_object *object) {
    if (object->type != &cucorei_holdings_class || !((cucorei_holdings *)object)->foreign)
        return false;
    cucorei_log_complain(CUCORE_LOG_WARNING,
                         "leak: a graph that captured this library's work lives on");
    return true;
}

/* Drops the holds that the list of states has. The states are destroyed after the unlock. */
static void cucorei_shutdown_release_primary_contexts(void) {
    cucorei_global_lock_acquire(CUCOREI_RANK_CONTEXTS);
    for (cucorei_context_state *state = cucorei_globals.context_states; state;
         state = state->next) {
        if (state->held_by_list) cucorei_object_drop(state);
        state->held_by_list = false;
    }
    cucorei_global_lock_release(CUCOREI_RANK_CONTEXTS);
    cucorei_collect_all(CUCOREI_LAST_CHANCE, true);
}

CUDA_CORE_API size_t cucore_shutdown(void) {
    CUCOREI_ENTER();
    if (!cucorei_collect_is_allowed() || cucorei_me.in_shortage_hook) {
        cucorei_log_complain(CUCORE_LOG_ERROR, "cannot shut down from inside a callback; ignored");
        return 0;
    }
    cucorei_collect_all(CUCOREI_LAST_CHANCE, true);
    cucorei_notify(CUCOREI_SHUTS_DOWN, NULL, NULL, NULL);
    cucorei_scrap_destroy_everywhere();
    size_t leaks = cucorei_object_count(cucorei_shutdown_report_leak);
    if (!leaks && cucorei_driver_in_reach())
        leaks = cucorei_object_count(cucorei_shutdown_report_foreign_graph);
    /* What has leaked may still be used, and needs its contexts, its slots and the driver. */
    if (cucorei_driver_in_reach() && !cucorei_object_count(cucorei_shutdown_needs_contexts))
        cucorei_shutdown_release_primary_contexts();
    cucorei_nvml_stop();
    cucorei_crew_dismiss();
    cucorei_globals_reset();
    return leaks;
}
