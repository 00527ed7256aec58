/* What the files about images, libraries, kernels and launches share. */
#ifndef SIM_CODE_H
#define SIM_CODE_H

#include "internal.h"

#pragma GCC visibility push(hidden)

/* ---- host_kernels.c: the test kernels, compiled for the host ---- */

enum {
    MAX_PARAMETERS = 40,
    PER_ELEMENT = -1,
    TEXTURE_ROW = -2,
    SURFACE_ROW = -3,
    BYTE_OR_NULL = -4
};

struct parameter {
    size_t size; /* 0 ends the list */
    /* For a pointer, the bytes touched, or PER_ELEMENT for 4 each; else 0. With one of the ROWs it
     * is a handle, and the host kernel gets a pointer to the first row. */
    int reach;
};

/* A value too large for this is kept elsewhere, and pointed to. */
union argument {
    char bytes[24];
    void *pointer;
    char c;
    short s;
    int i;
    unsigned u;
    long long ll;
    float f;
    double d;
    bool b;
};

struct host_kernel {
    const char *name;
    void (*call)(const union argument *); /* runs one thread */
    struct parameter parameters[MAX_PARAMETERS + 1];
    bool per_element; /* its last argument counts the threads that act; else only the first does */
    bool is_gate;
    int static_shared;
    /* In place of call: runs the whole grid. */
    void (*run_grid)(const union argument *, const drv_launch_config *);
};

const struct host_kernel *host_kernel_named(const char *name);    /* or NULL */
const struct host_kernel *carried_kernel_named(const char *name); /* in carried_kernels.c */
extern const struct host_kernel load_box_kernel;                  /* in tensor_map.c */
size_t host_kernel_parameter_offset(const struct host_kernel *kernel, size_t index);
size_t host_kernel_parameter_count(const struct host_kernel *kernel);
void host_kernel_run(const struct host_kernel *kernel, const drv_launch_config *config,
                     const union argument *arguments, size_t threads);

/* ---- image.c ---- */

struct image {
    char *bytes; /* a copy, with a NUL after it */
    size_t size;
    bool is_text;
};

/* The caller's buffer, which the driver writes to whenever it assembles. */
struct jit_log {
    char *text;
    size_t size;
};

int jit_log_find(struct jit_log *log, const int *options, void *const *values, unsigned count);
struct image image_copy(const void *bytes);
int image_check(const struct image *image, struct jit_log log);
/* What using the image gives if it is for other GPUs than the device, or else success. */
int image_check_arch(const struct image *image, int device);
bool image_has_kernel(const struct image *image, const char *name);
/* The next kernel's name from *position on, or NULL. It can give one name twice. Free it. */
char *image_next_kernel(const struct image *image, size_t *position);
/* Whether a kernel in PTX has a directive. Reads the numbers after it; those left out are 1. */
bool image_kernel_directive(const struct image *image, const char *name, const char *directive,
                            int values[3]);

/* ---- library.c ---- */

/* A library or a module. Launches hold references, to notice when it is unloaded under them. */
struct library {
    size_t references;
    void *handle;            /* NULL once unloaded */
    struct context *context; /* a module's */
    struct image image;
    struct jit_log log;
    struct kernel *kernels;
    struct variable *variables;
    unsigned long long loaded_in; /* the id of the latest context to load it whole */
    drv_module module;            /* a library's, once asked for; it is good for nothing */
};

struct kernel {
    drv_kernel handle;
    struct library *library;
    const struct host_kernel *host;
    struct host_kernel stand_in; /* the host of one that can only be listed */
    char *symbol;
    struct function *functions;
    struct kernel *next;
};

struct function { /* a kernel in one context */
    drv_function handle;
    struct kernel *kernel;
    struct context *context;
    unsigned long long context_id;
    int attributes[DRV_FUNC_ATTRIBUTE_MAX];
    /* No query tells these two. */
    int required_block[3];
    bool counts_clusters;
    struct function *next;
};

void library_release(struct library *library);
struct function *function_find(drv_function handle); /* NULL is a violation */
/* Whether the context's device can run a kernel. Any other handle passes. */
int kernel_check_arch(const void *handle, const struct context *context);
/* The handle may be a kernel's. Can wait, on a library's first use in the context. */
struct function *function_find_in(struct context *context, void *handle);
/* Can wait, on a library's first use in the current context. */
int library_find_loaded(drv_library handle, struct library **library);

/* ---- variables.c ---- */

void variables_free(struct library *library);

/* ---- occupancy.c ---- */

int blocks_per_multiprocessor(const struct function *function, int threads, size_t shared);
unsigned largest_cluster(const struct function *function);

#pragma GCC visibility pop

#endif
