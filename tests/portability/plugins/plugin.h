/* What a plug-in exports, under the name "plugin". Its failures end the process. */
#pragma once
#include "cuda_core.h"

typedef struct offer {
    void *stream, *tensor;
    const cucore_protocols *stream_protocols, *tensor_protocols;
    struct CUstream_st *handle;
} offer;

typedef struct plugin_calls {
    /* Gives one reference to each. The tensor's bytes are still waiting to be set to value. */
    offer (*produce)(unsigned char value);
    /* Imports both, gives their references up, and tells whether all bytes have that value. */
    bool (*consume)(offer given, unsigned char value);
    /* Leaves a host call, which adds one to *count, queued on that stream. */
    void (*call_later)(struct CUstream_st *handle, int *count);
    size_t (*shutdown)(void);
} plugin_calls;
