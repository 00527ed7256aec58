/* Exporting a tensor through DLPack, importing it and releasing the import, against tvm-ffi. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>

#include "bench.h"
#include "exchange.h"
#include "outside.h"

enum { EXCHANGES = 10000, ROUNDS = 101 };

/* tvm-ffi's calls order no streams, so ours are asked to order none. */
static const cucore_dlpack_request request = {.stream = -1};

typedef struct job {
    cucore_view source;
    const exchanger *peer;
} job;

static double finish(const job *self, double start, const void *seen) {
    double each = (now() - start) / EXCHANGES;
    expect_result(seen == self->source.data, "DLPack exchange", "the address has changed");
    return each;
}

static double our_exchanges(void *argument) {
    const job *self = argument;
    cucore_view imported = {0};
    double start = now();
    for (int i = 0; i < EXCHANGES; i++) {
        cucore_dlpack exported;
        cucore_buffer *buffer;
        CUCORE_CHECK(cucore_view_to_dlpack(&self->source, NULL, &request, &exported));
        CUCORE_CHECK(cucore_view_from_dlpack(&exported, NULL, &imported, &buffer));
        cucore_release(buffer);
    }
    return finish(self, start, imported.data);
}

static double their_exchanges(void *argument) {
    const job *self = argument;
    double start = now();
    return finish(self, start, self->peer->exchange(EXCHANGES));
}

static const exchanger *load_peer(void) {
    char path[PATH_MAX];
    find_built_file("peers", "tvm_ffi.so", path);
    void *plug_in = dlopen(path, RTLD_NOW);
    return plug_in ? dlsym(plug_in, "tvm_ffi_exchanger") : NULL;
}

void bench_exchange(void) {
    const int64_t shape[] = {2, 3, 4, 5};
    job self = {.peer = load_peer()};
    cucore_stream *stream;
    cucore_buffer *buffer;
    cucore_dlpack exported;
    if (!self.peer) {
        puts("tvm-ffi is left out: its plug-in needs apache-tvm-ffi in PYTHON");
        return;
    }
    CUCORE_CHECK(cucore_stream_create(context, NULL, &stream));
    CUCORE_CHECK(cucore_view_create(NULL, CUCORE_FLOAT32, 4, shape, stream, &self.source, &buffer));
    CUCORE_CHECK(cucore_view_to_dlpack(&self.source, NULL, &request, &exported));
    self.peer->open(exported.versioned);
    report("DLPack exchange, 4-D, against tvm-ffi",
           run_pairs(our_exchanges, their_exchanges, &self, ROUNDS), 0);
    self.peer->close();
    CUCORE_RELEASE(buffer, stream);
}
