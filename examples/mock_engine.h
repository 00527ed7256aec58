/* A stand-in for a host program with CUDA code of its own: a context, a stream, a module, an arena
 * of device memory, a heap and a log. It knows nothing of cuda_core.h, and loads the driver itself
 * only so that the example builds without a toolkit. */
#ifndef MOCK_ENGINE_H
#define MOCK_ENGINE_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "saxpy_kernel.h"

enum { ARENA_SIZE = 1 << 20 };

typedef struct engine {
    void *driver;
    struct CUctx_st *context;
    struct CUstream_st *stream;
    struct CUmod_st *module;
    struct CUfunc_st *saxpy;
    unsigned long long arena;
    size_t arena_used;
    int arena_blocks, heap_blocks, module_users, errors_logged;
} engine;

/* Calls a driver function of the given parameter types, and is true if that succeeded. */
#define ENGINE_CALL(self, name, types, ...) \
    (((int(*) types)engine_function(self, #name))(__VA_ARGS__) == 0)

static void (*engine_function(const engine *self, const char *name))(void) {
    void *symbol = dlsym(self->driver, name);
    void (*function)(void);
    memcpy(&function, &symbol, sizeof function);
    return function;
}

static bool engine_start(engine *self) {
    memset(self, 0, sizeof *self);
    return (self->driver = dlopen("libcuda.so.1", RTLD_NOW)) != NULL &&
           ENGINE_CALL(self, cuInit, (unsigned), 0) &&
           ENGINE_CALL(self, cuCtxCreate_v2, (struct CUctx_st **, unsigned, int), &self->context, 0,
                       0) &&
           ENGINE_CALL(self, cuStreamCreate, (struct CUstream_st **, unsigned), &self->stream, 0) &&
           ENGINE_CALL(self, cuMemAlloc_v2, (unsigned long long *, size_t), &self->arena,
                       ARENA_SIZE) &&
           ENGINE_CALL(self, cuModuleLoadData, (struct CUmod_st **, const void *), &self->module,
                       SAXPY_PTX) &&
           ENGINE_CALL(self, cuModuleGetFunction,
                       (struct CUfunc_st **, struct CUmod_st *, const char *), &self->saxpy,
                       self->module, "saxpy");
}

static struct CUctx_st *engine_current_context(const engine *self) {
    struct CUctx_st *current = NULL;
    return ENGINE_CALL(self, cuCtxGetCurrent, (struct CUctx_st **), &current) ? current : NULL;
}

/* Fails if any of its handles was destroyed behind its back. */
static bool engine_stop(const engine *self) {
    return ENGINE_CALL(self, cuStreamSynchronize, (struct CUstream_st *), self->stream) &&
           ENGINE_CALL(self, cuModuleUnload, (struct CUmod_st *), self->module) &&
           ENGINE_CALL(self, cuMemFree_v2, (unsigned long long), self->arena) &&
           ENGINE_CALL(self, cuStreamDestroy_v2, (struct CUstream_st *), self->stream) &&
           ENGINE_CALL(self, cuCtxDestroy_v2, (struct CUctx_st *), self->context);
}

#endif
