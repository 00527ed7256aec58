/* A second copy of the library in this process, with objects and state of its own. */
#ifndef TENSOR_TWIN_H
#define TENSOR_TWIN_H

#include "cuda_core.h"

#define TWIN_FUNCTIONS(X) \
    X(release)            \
    X(shutdown)           \
    X(stream_handle)      \
    X(stream_from_object) \
    X(stream_protocols) X(buffer_protocols) X(view_from_object) X(view_copy) X(view_create)

#define TWIN_FIELD(name) __typeof__(cucore_##name) *(name);
extern const struct twin_library { TWIN_FUNCTIONS(TWIN_FIELD) } twin;

#endif
