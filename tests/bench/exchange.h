/* How a peer takes part in the part `exchange`. Its plug-in exports one of these by name. */
#ifndef BENCH_EXCHANGE_H
#define BENCH_EXCHANGE_H

struct DLManagedTensorVersioned;

typedef struct exchanger {
    void (*open)(struct DLManagedTensorVersioned *tensor); /* This takes the tensor over. */
    /* Exports, imports and releases it `count` times, and returns the last address seen. */
    void *(*exchange)(int count);
    void (*close)(void);
} exchanger;

#endif
