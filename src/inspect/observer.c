#include "checks.h"
#include "timing.h"

/* ---- The observer, which hands each notice to validation and to the profiles ---- */

CUCOREI_SHARED void cucorei_hush_begin(cucorei_hush *hush) {
    cucorei_diversion_begin(&hush->diversion, cucorei_me.function);
    hush->was_hushed = cucorei_me.is_hushed;
    cucorei_me.is_hushed = true;
}

CUCOREI_SHARED void cucorei_hush_end(const cucorei_hush *hush) {
    cucorei_me.is_hushed = hush->was_hushed;
    cucorei_diversion_end(&hush->diversion);
}

static void cucorei_deed_free(cucorei_deed *deed) {
    if (!deed) return;
    cucorei_alloc_free(deed->accesses.data);
    cucorei_alloc_free(deed->input_uses.data);
    cucorei_alloc_free(deed);
}

/* Gives the description of a deed that is about to be done, or NULL if there is none to be had. */
static cucorei_deed *cucorei_deed_begin(const cucorei_notice *notice) {
    cucorei_deed *deed = (cucorei_deed *)cucorei_alloc_aligned(sizeof *deed, sizeof(uint64_t));
    bool is_node = notice->kind == CUCOREI_DRAFTS_NODE, is_described = false;
    if (!deed) {
        cucorei_deed_note_loss();
        return NULL;
    }
    memset(deed, 0, offsetof(cucorei_deed, refusal) + 1);
    deed->kind = notice->kind;
    if (!is_node) is_described = cucorei_deed_describe(deed, notice);
#if !defined(CUDA_CORE_NO_GRAPH)
    if (is_node && cucorei_is_validating()) is_described = cucorei_draft_describe(deed, notice);
    if (is_described && notice->kind == CUCOREI_LAUNCHES_GRAPH && cucorei_is_validating())
        cucorei_graph_launch_validate(deed, (cucore_graph *)(uintptr_t)notice->subject);
#endif
    if (deed->accesses.failed) cucorei_deed_note_loss();
    if (!is_described) {
        cucorei_deed_free(deed);
        return NULL;
    }
    if (!deed->refusal[0] && cucorei_is_profiling()) cucorei_profiles_begin_deed(deed, notice);
    return deed;
}

static void cucorei_validation_note_deed(cucorei_deed *deed, const cucorei_notice *notice) {
    bool is_in_graph = cucorei_deed_is_in_graph(deed);
    bool is_graph = deed->kind == CUCOREI_LAUNCHES_GRAPH;
    if (!is_in_graph && (is_graph || deed->kernel))
        cucorei_faults_note_launch(deed, is_graph ? notice->subject : NULL);
    if (!is_in_graph && !is_graph) cucorei_order_note_deed(deed);
#if !defined(CUDA_CORE_NO_GRAPH)
    if (deed->kind == CUCOREI_DRAFTS_NODE) cucorei_draft_note_deed(deed, notice);
    if (deed->venue.is_captured) cucorei_capture_note_deed(deed);
    if (is_graph) cucorei_graph_note_launch(deed, (const cucore_graph *)notice->subject);
#endif
}

static void cucorei_deed_finish(cucorei_deed *deed, const cucorei_notice *notice) {
    bool is_done = notice->status == CUCORE_OK && !deed->is_empty;
    if (deed->timing) cucorei_profiles_end_deed(deed, is_done);
    if (is_done && cucorei_is_validating()) cucorei_validation_note_deed(deed, notice);
    cucorei_deed_free(deed);
}

static void cucorei_validation_observe(cucorei_notice *notice) {
    void *subject = (void *)(uintptr_t)notice->subject;
    const cucorei_message *message = (const cucorei_message *)notice->detail;
    switch (notice->kind) {
    case CUCOREI_ALLOCATES: cucorei_guards_note_allocation(notice); break;
    case CUCOREI_RELEASES: notice->answer = cucorei_guards_release((cucore_buffer *)subject); break;
    case CUCOREI_FREES_SLOT:
        notice->answer = cucorei_quarantine_admit((cucorei_object *)subject);
        break;
    case CUCOREI_HAS_RECORDED:
    case CUCOREI_WAITS_FOR_EVENT:
    case CUCOREI_WAITS_FOR_STREAM:
    case CUCOREI_WAITS_FOR_VALUE:
    case CUCOREI_HOST_HAS_ASKED:
    case CUCOREI_HOST_AWAITED: cucorei_order_note(notice); break;
#if !defined(CUDA_CORE_NO_COMPILE)
    case CUCOREI_HAS_COMPILED:
        cucorei_code_learn_types((cucore_code *)subject, (const cucorei_build *)notice->detail);
        break;
#endif
    case CUCOREI_EXPLAINS_STRANGER:
        cucorei_quarantine_explain(subject, message->text, message->capacity);
        break;
    case CUCOREI_SHUTS_DOWN: cucorei_validation_stop(); break;
    default: break;
    }
}

static void cucorei_observers_start(void) {
    if (cucorei_globals.config.validate || cucorei_environment_is_on("CUDA_CORE_VALIDATE"))
        cucorei_validation_start();
    cucorei_process_profile_start();
}

static void cucorei_observe_other(cucorei_notice *notice) {
    cucorei_context_state *state = (cucorei_context_state *)(uintptr_t)notice->subject;
    if (cucorei_is_validating()) cucorei_validation_observe(notice);
    switch (notice->kind) {
    case CUCOREI_STARTS: cucorei_observers_start(); break;
    case CUCOREI_SHUTS_DOWN: cucorei_process_profile_finish(); break;
    case CUCOREI_HOST_AWAITED:
        cucorei_profiles_note_wait((const cucorei_object *)notice->subject);
        break;
    case CUCOREI_TAKES_MEMORY:
    case CUCOREI_FREES_MEMORY:
        if (state && cucorei_is_profiling())
            cucorei_profiles_note_memory(state, *(const size_t *)notice->detail,
                                         notice->kind == CUCOREI_TAKES_MEMORY);
        break;
    case CUCOREI_EXPLAINS_SHORTAGE:
        cucorei_memory_name_largest(state, (const cucorei_message *)notice->detail);
        break;
    default: break;
    }
}

/* This is asked for from inside a failure, under whichever locks, and perhaps by this layer. */
static void cucorei_observe_fault(const cucorei_message *message) {
    if (cucorei_me.is_hushed) return;
    if (cucorei_is_validating())
        cucorei_faults_explain(message);
    else
        cucorei_message_append(message->text, message->capacity,
                               ", and CUDA_CORE_VALIDATE=1 names the launch");
}

CUCOREI_SHARED CUCOREI_NOINLINE cucore_status cucorei_hook_observe(cucorei_notice *notice) {
    cucorei_deed *deed = (cucorei_deed *)notice->answer;
    cucorei_hush hush;
    /* A host function is in its stream's order, and may take none of this layer's locks. */
    if (cucorei_me.in_stream_call) return CUCORE_OK;
    if (notice->kind == CUCOREI_EXPLAINS_FAULT) {
        cucorei_observe_fault((const cucorei_message *)notice->detail);
        return CUCORE_OK;
    }
    cucorei_hush_begin(&hush);
    if (notice->kind > CUCOREI_DRAFTS_NODE) {
        cucorei_observe_other(notice);
    } else if (!notice->is_over) {
        deed = cucorei_deed_begin(notice);
        notice->answer = (uintptr_t)deed;
    } else if (deed) {
        cucorei_deed_finish(deed, notice);
        deed = NULL;
    }
    cucorei_hush_end(&hush);
    if (!deed || !deed->refusal[0]) return CUCORE_OK;
    cucorei_error_set_invalid("%s", deed->refusal);
    cucorei_deed_free(deed);
    return CUCORE_ERROR_INVALID_ARGUMENT;
}
