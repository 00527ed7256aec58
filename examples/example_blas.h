/* What the examples that use cuBLAS share. Include it after cublas_v2.h and example.h. */
#ifndef EXAMPLE_BLAS_H
#define EXAMPLE_BLAS_H

/* CUCORE_SOURCE leaves macros as they are. This expands one first, so that the host and the kernels
 * can share a definition. */
#define SOURCE_OF(...) CUCORE_SOURCE(__VA_ARGS__)

/* Starts cuBLAS on a stream. Keep the workspace for as long as you call cuBLAS. */
static inline cublasHandle_t start_blas(cucore_stream *stream, cucore_buffer **workspace) {
    const size_t size = 4 << 20;
    cublasHandle_t blas;
    /* NVIDIA's libraries work in the current context. */
    CUCORE_CHECK(cucore_context_make_current(cucore_stream_context(stream)));
    if (cublasCreate(&blas) != CUBLAS_STATUS_SUCCESS) {
        puts("cuBLAS cannot start; it may need a newer driver");
        exit(EXIT_SKIPPED);
    }
    CHECK_LIBRARY(cublasSetStream(blas, cucore_stream_handle(stream)));
    /* Without a workspace, cuBLAS allocates inside a graph, which a loop's body may not do. Setting
     * the stream resets the workspace, so this comes second. */
    CUCORE_CHECK(cucore_buffer_create(NULL, size, stream, workspace));
    CHECK_LIBRARY(cublasSetWorkspace(blas, cucore_use(stream, *workspace), size));
    return blas;
}

#endif
