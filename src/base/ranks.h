#pragma once
#include "atomic.h"

/* ---- The lock order ----
 *
 * Every lock has a rank, and a thread may take only a lock that comes later in this list than all
 * that it holds. So no two threads can wait for each other's locks. The debug build checks this.
 *
 * The user's code does not run under a lock, with two exceptions. A stream-ordered deallocate
 * runs under its own stream's claim. The hooks that allocate host memory can run under the ranks
 * up to CUCOREI_RANK_LAST_TO_ALLOCATE.
 *
 * A launch at home and an allocation from the heap take no global lock while nothing is
 * deferred, and touch no count that all threads share. */

typedef enum cucorei_rank {
    CUCOREI_RANK_NONE,

    /* These are held while other parts of the library run, which may allocate host memory. */
    CUCOREI_RANK_GRAPH,      /* A graph and its relatives: see graph/family.c. */
    CUCOREI_RANK_CLAIM,      /* A claim on a stream: see device/claim.c. */
    CUCOREI_RANK_TRACING,    /* Global: starting and stopping profiles, and CUPTI with them. */
    CUCOREI_RANK_TIMER,      /* One context: the events that time its work. */
    CUCOREI_RANK_RECORDING,  /* Global: what profiles have recorded. */
    CUCOREI_RANK_VALIDATION, /* Global: all that validation knows. */

    /* Each of these exists to serialise a call into one of NVIDIA's libraries. */
    CUCOREI_RANK_DRIVER,       /* Global: starting the driver. */
    CUCOREI_RANK_COMPILERS,    /* Global: loading NVRTC, nvJitLink or NVVM. */
    CUCOREI_RANK_NVML,         /* Global: loading NVML. */
    CUCOREI_RANK_CODE,         /* One code object: loading it. */
    CUCOREI_RANK_SHARED_LIMIT, /* Global: raising a kernel's limit of shared memory. */
    CUCOREI_RANK_SHARED_POOLS, /* Global: the pools that have a UUID, and importing them. */
    CUCOREI_RANK_IPC_MAPPINGS, /* Global: other processes' memory, and mapping it. */
    CUCOREI_RANK_GRAPH_MEMORY, /* One graph resource: its allocations, and capturing them. */

    /* The rest guard a few fields for a moment. */
    CUCOREI_RANK_POOL,         /* One pool: its budget, and its heap's arenas and swing. */
    CUCOREI_RANK_ARENA,        /* One arena: its segments and pieces. */
    CUCOREI_RANK_BARE_PIECES,  /* One shard of a heap's table of bare pointers. */
    CUCOREI_RANK_HOLDINGS,     /* One set of holdings: its members. */
    CUCOREI_RANK_CAPTURES,     /* Global: the holdings of the open captures. */
    CUCOREI_RANK_USES,         /* One tracked object: its uses. */
    CUCOREI_RANK_DEPUTY,       /* One lease or ledger: its markers. */
    CUCOREI_RANK_STREAM,       /* One stream: its fence, its leases and its open capture. */
    CUCOREI_RANK_CONTEXTS,     /* Global: the lists of context states and of heap resources. */
    CUCOREI_RANK_STOCK,        /* One context: its pinned blocks for staging. */
    CUCOREI_RANK_SPARE_EVENTS, /* One shard of a context's spare events. */
    CUCOREI_RANK_SCRAP,        /* One context: the handles that wait to be destroyed. */
    CUCOREI_RANK_FAMILIES,     /* Global: merging families of graphs. */
    CUCOREI_RANK_SETTINGS,     /* Global: the process's settings from before a compiler ran. */
    CUCOREI_RANK_CLAIM_LIST,   /* One bucket of the claims on streams. */

    /* A forked child goes on using what these guard, so a fork waits for them. They are also the
     * only ones that a host callback may take, since their holders never call the driver. Any other
     * holder might be waiting there, behind a thread that waits for that very callback. */
    CUCOREI_RANK_DIRECTORY,  /* One shard of the directory of addresses. */
    CUCOREI_RANK_WATCHES,    /* Global: the buffers that are kept for open captures. */
    CUCOREI_RANK_EXCHANGE,   /* Global: the tensors that frameworks have allocated for us. */
    CUCOREI_RANK_PUBLISH,    /* Global: writing a value of several words that others may read. */
    CUCOREI_RANK_QUEUE,      /* Global: the deferred queue. */
    CUCOREI_RANK_SLOT_TABLE, /* Global: the slots that have never been used. */
    CUCOREI_RANK_FREE_SLOTS, /* One shard of the free slots. */

    CUCOREI_RANK_COUNT,
    CUCOREI_RANK_LAST_TO_ALLOCATE = CUCOREI_RANK_VALIDATION,
    CUCOREI_RANK_FIRST_AT_FORK = CUCOREI_RANK_DIRECTORY,
    CUCOREI_RANK_FIRST_WITHOUT_DRIVER = CUCOREI_RANK_DIRECTORY
} cucorei_rank;

/* A lock is free when it is zeroed. lock.c explains how it works. */
typedef struct cucorei_lock {
    cucorei_atomic taken;
    cucorei_atomic heir; /* When the longest waiter began to starve, or 0 if none does. */
#if defined(CUCOREI_DEBUG)
    cucorei_rank rank; /* The rank that it was first taken with, which must never change. */
#endif
} cucorei_lock;
