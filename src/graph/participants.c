#include "internal.h"

/* ---- Taking a capture's streams and events along when it pauses ----
 *
 * When the driver's capture ends, the streams that had joined it become eager, and its events
 * become void. The program knows of no pause, though, and would have such a stream run work that it
 * means for the graph. So they all move on with the capture, and are called its participants. Each
 * stream joins it again, and each event is recorded again, at the point where it goes on.
 *
 * The program need not wait for its other streams at the end of a body, since eagerly it could do
 * so later. The driver does need that, so it is done here. */

/* Lends a participant if it is a stream that can be moved along, or else gives NULL. One that has
 * been released gets no more work, and the per-thread stream may be another thread's. */
static cucore_stream *cucorei_participant_as_stream(void *participant) {
    cucore_stream *stream = (cucore_stream *)participant;
    if (!cucorei_object_is(participant, &cucorei_stream_class)) return NULL;
    return cucorei_object_references(&stream->object) && !stream->per_thread ? stream : NULL;
}

static cucore_status cucorei_participants_gather(const cucorei_table *participants,
                                                 cucore_stream *origin) {
    CUCOREI_TABLE_EACH(void, participant, participants) {
        cucore_stream *stream = cucorei_participant_as_stream(participant);
        if (stream) CUCOREI_TRY(cucorei_stream_wait_stream(origin, stream));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_participant_bring_back(void *participant, cucore_stream *origin) {
    cucore_stream *stream = cucorei_participant_as_stream(participant);
    cucore_event *event = (cucore_event *)participant;
    if (stream) return cucorei_stream_wait_stream(stream, origin);
    if (!cucorei_object_is(participant, &cucorei_event_class)) return CUCORE_OK;
    bool is_void = cucorei_atomic_load(&event->recorded) == CUCOREI_RECORDED_IN_CAPTURE &&
                   cucorei_event_state(event) == origin->state;
    return is_void ? cucorei_event_record(origin, event) : CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_capture_move(cucorei_capture *capture, cucore_graph *into,
                                                  cucore_node *after) {
    cucore_stream *origin = (cucore_stream *)capture->object.parent;
    cucorei_table participants = cucorei_holdings_take_participants(capture->holdings);
    /* If the capture is broken, it is the redirect that says best what has happened. */
    cucore_status gathered = after ? cucorei_participants_gather(&participants, origin) : CUCORE_OK;
    cucore_status status = cucorei_capture_redirect(capture, into, after);
    if (status == CUCORE_OK) status = gathered;
    for (size_t i = 0; i < participants.capacity && status == CUCORE_OK; i++)
        status = cucorei_participant_bring_back(participants.entries[i].value, origin);
    cucorei_participants_drop(participants);
    if (status != CUCORE_OK) cucorei_graph_spoil(into);
    return status;
}
