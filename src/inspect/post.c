#include "checks.h"
#include "timing.h"

/* ---- What this layer has in one context ---- */

/* A post is its context's first attachment to go, so the stock is still there. */
static cucorei_verdict cucorei_post_destroy(cucorei_object *object) {
    cucorei_post *post = (cucorei_post *)object;
    cucorei_pinned_block *progress =
        (cucorei_pinned_block *)cucorei_atomic_load_pointer(&post->progress);
    cucorei_timer *timer = (cucorei_timer *)cucorei_atomic_load_pointer(&post->timer);
    if (timer) cucorei_timer_destroy(timer);
    if (!progress) return CUCOREI_DONE;
    cucorei_faults_forget(post->state->handle);
    cucorei_stock_put(post->state, progress);
    return CUCOREI_DONE;
}

static const cucorei_class cucorei_post_class = {"observer's post", cucorei_post_destroy, NULL,
                                                 CUCOREI_INTERNAL, NULL};

CUCOREI_SHARED cucorei_post *cucorei_post_need(cucorei_context_state *state) {
    cucorei_post *post = cucorei_post_find(state);
    if (post) return post;
    post = CUCOREI_NEW(cucorei_post, cucorei_post_class, NULL, NULL);
    if (!post) return NULL;
    post->state = state;
    return (cucorei_post *)cucorei_object_publish(&state->attachments[CUCOREI_STATE_OBSERVER],
                                                  post);
}
