/* What the versions on this library share. */
#ifndef PROGRAM_ON_LIBRARY_H
#define PROGRAM_ON_LIBRARY_H

#include "cuda_core.h"

#include "program.h"

extern cucore_stream *stream;

/* Opens the program's kernels.cu, which the build has compiled and embedded. */
cucore_code *open_kernels(void);
cucore_kernel *find_kernel(cucore_code *code, const char *name);
cucore_buffer *create_buffer(size_t size);

#endif
