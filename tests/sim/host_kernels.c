/* The test kernels compiled for the host, and the table that describes them. */
#include "code.h"

/* The lock is held while a kernel runs, so one set of these is enough. */
static struct dimensions { unsigned x, y, z; } gridDim, blockDim, blockIdx, threadIdx;
static unsigned char dynamic_shared[256 << 10];
static size_t dynamic_shared_size;

#define KERNEL static void
#define __shared__ static
#define DYNAMIC_SHARED(name) unsigned char *name = dynamic_shared
#include "../kernels/kernels.cu"

static void call_saxpy(const union argument *a) {
    saxpy(a[0].f, a[1].pointer, a[2].pointer, a[3].i);
}

static void call_fill_u32(const union argument *a) {
    fill_u32(a[0].pointer, a[1].u, a[2].i);
}

static void call_copy_u32(const union argument *a) {
    copy_u32(a[0].pointer, a[1].pointer, a[2].i);
}

static void call_add_u32(const union argument *a) {
    add_u32(a[0].pointer, a[1].u, a[2].i);
}

/* This is the library's own kernel for loops and branches, which it has only as PTX. */
static void call_set_condition(const union argument *a) {
    condition_set((uint64_t)a[0].ll, (*(const unsigned *)a[1].pointer & a[2].u) != 0);
}

static void call_empty(const union argument *a) {
    (void)a;
    empty();
}

static void call_fault(const union argument *a) {
    (void)a;
    process.fatal_error = DRV_ERROR_ILLEGAL_ADDRESS;
}

static void call_report_dims(const union argument *a) {
    report_dims(a[0].pointer);
}

static void call_use_shared(const union argument *a) {
    if (a[1].i > 0 && (size_t)a[1].i > dynamic_shared_size) {
        violation(0, "use_shared touches %d shared bytes of %zu", a[1].i, dynamic_shared_size);
        return;
    }
    use_shared(a[0].pointer, a[1].i);
}

static void call_every_type(const union argument *a) {
    struct by_value value;
    memcpy(&value, a[7].bytes, sizeof value);
    every_type(a[0].c, a[1].s, a[2].i, a[3].ll, a[4].f, a[5].d, a[6].b, value, a[8].pointer);
}

static void call_sum32(const union argument *a) {
    sum32(a[0].pointer, a[1].i, a[2].i, a[3].i, a[4].i, a[5].i, a[6].i, a[7].i, a[8].i, a[9].i,
          a[10].i, a[11].i, a[12].i, a[13].i, a[14].i, a[15].i, a[16].i, a[17].i, a[18].i, a[19].i,
          a[20].i, a[21].i, a[22].i, a[23].i, a[24].i, a[25].i, a[26].i, a[27].i, a[28].i, a[29].i,
          a[30].i, a[31].i);
}

static void call_sum40(const union argument *a) {
    sum40(a[0].pointer, a[1].i, a[2].i, a[3].i, a[4].i, a[5].i, a[6].i, a[7].i, a[8].i, a[9].i,
          a[10].i, a[11].i, a[12].i, a[13].i, a[14].i, a[15].i, a[16].i, a[17].i, a[18].i, a[19].i,
          a[20].i, a[21].i, a[22].i, a[23].i, a[24].i, a[25].i, a[26].i, a[27].i, a[28].i, a[29].i,
          a[30].i, a[31].i, a[32].i, a[33].i, a[34].i, a[35].i, a[36].i, a[37].i, a[38].i, a[39].i);
}

/* The kernel of tests/cases/graph_conditionals.c. */
static void call_count_down(const union argument *a) {
    unsigned *count = a[1].pointer;
    condition_set((uint64_t)a[0].ll, --*count);
}

/* The kernel of examples/mpi_stencil.c. */
static void call_jacobi(const union argument *a) {
    float *next = a[0].pointer;
    const float *now = a[1].pointer;
    int i = (int)(blockIdx.x * blockDim.x + threadIdx.x), width = a[2].i;
    if (i % width == 0 || i % width == width - 1) return;
    next[i] = (now[i - 1] + now[i + 1] + now[i - width] + now[i + width]) / 4;
}

/* The kernel of the README's program. */
static void call_square(const union argument *a) {
    float *x = a[0].pointer;
    int i = (int)(blockIdx.x * blockDim.x + threadIdx.x);
    if (i < a[1].i) x[i] *= x[i];
}

/* The kernel of tests/cases/validation_overruns.c. */
static void call_poke(const union argument *a) {
    ((unsigned char *)a[0].pointer)[a[1].i] = 0;
}

/* clang-format off */
#define VALUE(type) {sizeof(type), 0}
#define POINTER_TO(type) {sizeof(void *), sizeof(type)}
#define ARRAY {sizeof(void *), PER_ELEMENT}
#define TEXTURE {sizeof(drv_texture), TEXTURE_ROW}
#define SURFACE {sizeof(drv_texture), SURFACE_ROW}
#define INT VALUE(int)
#define WORD VALUE(uint64_t)
#define SEVEN_INTS INT, INT, INT, INT, INT, INT, INT
#define EIGHT_INTS INT, SEVEN_INTS

static const struct host_kernel kernels[] = {
    {"saxpy", call_saxpy, .parameters = {VALUE(float), ARRAY, ARRAY, INT}, .per_element = true},
    {"fill_u32", call_fill_u32, .parameters = {ARRAY, INT, INT}, .per_element = true},
    {"copy_u32", call_copy_u32, .parameters = {ARRAY, ARRAY, INT}, .per_element = true},
    {"add_u32", call_add_u32, .parameters = {ARRAY, INT, INT}, .per_element = true},
    {"read_texels", call_copy_u32, .parameters = {ARRAY, TEXTURE, INT}, .per_element = true},
    {"write_texels", call_fill_u32, .parameters = {SURFACE, INT, INT}, .per_element = true},
    {"jacobi", call_jacobi, .parameters = {ARRAY, ARRAY, INT, INT}, .per_element = true},
    {"square", call_square, .parameters = {ARRAY, INT}, .per_element = true},
    {"stamp", call_saxpy, .parameters = {VALUE(float), ARRAY, ARRAY, INT}, .per_element = true},
    {"count_down", call_count_down, .parameters = {VALUE(uint64_t), POINTER_TO(unsigned)}},
    {"cucorei_set_condition", call_set_condition,
     .parameters = {VALUE(uint64_t), POINTER_TO(unsigned), INT}},
    {"poke", call_poke, .parameters = {POINTER_TO(char), INT}},
    /* The cases about validation give these two many signatures, and bodies that never act. */
    {"take_words", call_empty, .parameters = {WORD, WORD, WORD, WORD, INT}},
    {"take_struct", call_empty, .parameters = {VALUE(uint64_t[4]), INT}},
    {"empty", call_empty, .parameters = {{0}}},
    {"gate", call_empty, .parameters = {POINTER_TO(int)}, .is_gate = true},
    {"fault", call_fault, .parameters = {{0}}},
    {"report_dims", call_report_dims, .parameters = {POINTER_TO(unsigned[6])}},
    {"use_shared", call_use_shared, .parameters = {POINTER_TO(unsigned), INT}, .static_shared = 16},
    {"every_type", call_every_type,
     .parameters = {VALUE(char), VALUE(short), INT, VALUE(long long), VALUE(float), VALUE(double),
                    VALUE(bool), VALUE(struct by_value), POINTER_TO(struct every_type_result)}},
    {"sum32", call_sum32,
     .parameters = {POINTER_TO(int), SEVEN_INTS, EIGHT_INTS, EIGHT_INTS, EIGHT_INTS}},
    {"sum40", call_sum40,
     .parameters = {POINTER_TO(int), SEVEN_INTS, EIGHT_INTS, EIGHT_INTS, EIGHT_INTS, EIGHT_INTS}},
};
/* clang-format on */

const struct host_kernel *host_kernel_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        char mangled[64];
        snprintf(mangled, sizeof mangled, "%zu%s", strlen(kernels[i].name), kernels[i].name);
        bool is_cpp_namesake = strncmp(name, "_Z", 2) == 0 && strstr(name, mangled);
        if (is_cpp_namesake || strcmp(kernels[i].name, name) == 0) return &kernels[i];
    }
    return strcmp(name, load_box_kernel.name) == 0 ? &load_box_kernel : carried_kernel_named(name);
}

size_t host_kernel_parameter_count(const struct host_kernel *kernel) {
    size_t count = 0;
    while (kernel->parameters[count].size > 0) count++;
    return count;
}

/* Runs the first threads along x. No test kernel gives the others anything of their own to do. */
void host_kernel_run(const struct host_kernel *kernel, const drv_launch_config *config,
                     const union argument *arguments, size_t threads) {
    if (kernel->run_grid) {
        if (threads) kernel->run_grid(arguments, config);
        return;
    }
    gridDim = (struct dimensions){config->grid[0], config->grid[1], config->grid[2]};
    blockDim = (struct dimensions){config->block[0], config->block[1], config->block[2]};
    dynamic_shared_size = config->shared_bytes;
    for (size_t i = 0; i < threads; i++) {
        blockIdx.x = (unsigned)(i / blockDim.x);
        threadIdx.x = (unsigned)(i % blockDim.x);
        kernel->call(arguments);
    }
}
