/* usage: probe SCENE [LABEL...]
 * Plays a scene, and writes its profile to run.txt, run.json and run.svg. */
#define _POSIX_C_SOURCE 200809L
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static cucore_context *context;
static cucore_stream *stream;
static cucore_buffer *buffer;

static void sleep_for(long milliseconds) {
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
}

static void fill(cucore_stream *on) {
    CUCORE_CHECK(cucore_fill(on, cucore_span_of(buffer), "\1", 1));
}

/* The label goes on a stream, a buffer, a zone and a graph. The sleep makes the zone's bar wide. */
static void use_label(const char *label) {
    cucore_stream *own;
    cucore_graph *graph;
    CUCORE_CHECK(cucore_stream_create(context, &(cucore_stream_options){.label = label}, &own));
    CUCORE_CHECK(cucore_set_label(buffer, label));
    CUCORE_CHECK(cucore_stream_begin_capture(own, &(cucore_capture_options){.label = label}));
    fill(own);
    CUCORE_CHECK(cucore_stream_end_capture(own, &graph));
    cucore_stream_push_zone(own, label);
    fill(own);
    sleep_for(2);
    CUCORE_CHECK(cucore_stream_sync(own));
    CUCORE_CHECK(cucore_graph_launch(own, graph));
    cucore_stream_pop_zone(own);
    CUCORE_CHECK(cucore_stream_sync(own));
    cucore_release(graph);
    cucore_release(own);
}

/* Each frame has five spans. Its zones end together, so any error of rounding shows. */
static void play_frames(int count) {
    for (int frame = 0; frame < count; frame++) {
        cucore_stream_push_zone(stream, "frame");
        for (int pass = 0; pass < 2; pass++) {
            cucore_stream_push_zone(stream, "pass");
            fill(stream);
            cucore_stream_pop_zone(stream);
        }
        cucore_stream_pop_zone(stream);
        if (frame % 20 == 19) CUCORE_CHECK(cucore_stream_sync(stream));
    }
}

/* A wait reads the inner zones, and may then compare the clocks, before the outer one is read. */
static void play_long_frames(void) {
    for (int frame = 0; frame < 4; frame++) {
        sleep_for(260);
        fill(stream);
        cucore_stream_push_zone(stream, "long frame");
        play_frames(1);
        CUCORE_CHECK(cucore_stream_sync(stream));
        cucore_stream_pop_zone(stream);
    }
}

static void *fill_often(void *unused) {
    for (int i = 0; i < 5000; i++) fill(stream);
    return unused;
}

static void share_the_stream(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        if (pthread_create(&threads[i], NULL, fill_often, NULL) != 0) exit(1);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void use_decimal_comma(void) {
    if (setlocale(LC_ALL, "de_DE") && strcmp(localeconv()->decimal_point, ",") == 0) return;
    puts("there is no locale with a decimal comma");
    exit(1);
}

static void play(const char *scene, char **labels) {
    if (strcmp(scene, "comma") == 0) use_decimal_comma();
    if (strcmp(scene, "rounded") == 0) sleep_for(400); /* A float of so many is coarse. */
    if (strcmp(scene, "rounded") == 0 || strcmp(scene, "comma") == 0) play_frames(200);
    if (strcmp(scene, "drifting") == 0) play_long_frames();
    if (strcmp(scene, "shared") == 0) share_the_stream();
    if (strcmp(scene, "long") == 0) play_frames(52000);
    for (; *labels; labels++) use_label(*labels);
}

int main(int count, char **words) {
    cucore_profile *profile;
    if (count < 2) return 2;
    CUCORE_CHECK(cucore_context_create(NULL, &context));
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    CUCORE_CHECK(cucore_buffer_create(NULL, 64, stream, &buffer));
    CUCORE_CHECK(cucore_stream_sync(stream));
    CUCORE_CHECK(
        cucore_profile_create(context, &(cucore_profile_options){.label = words[2]}, &profile));
    play(words[1], words + 2);
    CUCORE_CHECK(cucore_context_sync(context));
    CUCORE_CHECK(cucore_profile_write(profile, "run.txt"));
    CUCORE_CHECK(cucore_profile_write(profile, "run.json"));
    CUCORE_CHECK(cucore_profile_write(profile, "run.svg"));
    cucore_release(profile);
    cucore_release(buffer);
    cucore_release(stream);
    cucore_release(context);
    return cucore_shutdown() != 0;
}
