/* What the versions on the CUDA runtime share. Each includes this once. */
#ifndef PROGRAM_ON_RUNTIME_H
#define PROGRAM_ON_RUNTIME_H

#include <initializer_list>

#include "program.h"

static cudaStream_t stream;

void start_device(void) {
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
}

void wait_for_stream(void) {
    MUST(cudaStreamSynchronize(stream));
    MUST(cudaGetLastError());
}

/* By default, the pool would give its idle memory back at each wait. */
static void keep_pool_memory(void) {
    cudaMemPool_t pool;
    uint64_t keep_all = UINT64_MAX;
    MUST(cudaDeviceGetDefaultMemPool(&pool, 0));
    MUST(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
}

template <class T> static T *allocate(size_t count = 1) {
    T *pointer;
    MUST(cudaMallocAsync(&pointer, count * sizeof(T), stream));
    return pointer;
}

static void deallocate(std::initializer_list<void *> pointers) {
    for (void *pointer : pointers) MUST(cudaFreeAsync(pointer, stream));
}

static void queue_copy(void *target, const void *source, size_t size) {
    MUST(cudaMemcpyAsync(target, source, size, cudaMemcpyDefault, stream));
}

#endif
