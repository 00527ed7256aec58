/* Jacobi iteration on a grid that is cut into one strip of rows for each rank.
 *
 *     mpirun -n 4 mpi_stencil [ipc | mpi]
 *
 * With ipc, the default, a rank writes its edges straight into the halos of neighbours on its node.
 * Between nodes, or everywhere with mpi, they go through pinned memory, so any MPI will do.
 * ipc needs the devices of a node to be peers. The Makefile builds this with Open MPI, which is
 * Debian's libopenmpi-dev. */
#include <mpi.h>

#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"

#include "example.h"

/* A strip has ROWS rows of its own between two halos. The border of the whole grid is fixed. */
enum { WIDTH = 128, ROWS = 32, STEPS = 50, STRIP = (ROWS + 2) * WIDTH };
enum { ABOVE, BELOW, SIDES };
static const size_t row_size = WIDTH * sizeof(float);
static const int edge_row[SIDES] = {1, ROWS}, halo_row[SIDES] = {0, ROWS + 1};

static const char source[] =
    "extern \"C\" __global__ void jacobi(float *next, const float *now, int width, int n) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i >= n || i % width == 0 || i % width == width - 1) return;\n"
    "    next[i] = (now[i - 1] + now[i + 1] + now[i - width] + now[i + width]) / 4;\n"
    "}\n";

typedef struct neighbour {
    int rank;                /* MPI_PROC_NULL at the border */
    cucore_buffer *strips;   /* its memory, if that is mapped here */
    cucore_buffer *out, *in; /* a pinned row each */
} neighbour;

static int rank, ranks;
static cucore_context *gpu;
static cucore_stream *stream;
static cucore_buffer *strips; /* two, which take turns as input and output */
static neighbour neighbours[SIDES];

static cucore_span rows_of(cucore_buffer *pair, int turn, int first, int count) {
    size_t offset = (size_t)(turn % 2 * (ROWS + 2) + first) * row_size;
    return cucore_span_slice(cucore_span_of(pair), offset, (size_t)count * row_size);
}

static float initial_value(int cell) {
    return (float)((unsigned)cell * 2654435761u >> 24);
}

/* Spreads a node's ranks over its devices, and names the node by its lowest rank. */
static int choose_device(int *node) {
    MPI_Comm local;
    int local_rank, devices;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local);
    MPI_Comm_rank(local, &local_rank);
    MPI_Allreduce(&rank, node, 1, MPI_INT, MPI_MIN, local);
    MPI_Comm_free(&local);
    return cucore_device_count(&devices) == CUCORE_OK ? local_rank % devices : 0;
}

/* NULL on every rank if any of them lacks a GPU or NVRTC. */
static cucore_kernel *set_up_gpu(int device) {
    cucore_code *code = NULL;
    cucore_kernel *jacobi = NULL;
    cucore_status status = cucore_context_create(&(cucore_context_options){.device = device}, &gpu);
    if (status == CUCORE_OK) status = cucore_code_compile(gpu, source, NULL, &code);
    int lacking = is_lacking(status);
    if (lacking)
        puts(cucore_last_error()->message);
    else
        CUCORE_CHECK(status);
    MPI_Allreduce(MPI_IN_PLACE, &lacking, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    if (lacking) return NULL;
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    CUCORE_CHECK(cucore_kernel_from_code(code, "jacobi", &jacobi));
    cucore_release(code);
    return jacobi;
}

static void create_strips(void) {
    static float start[2 * STRIP];
    cucore_mr *plain; /* its descriptors need no file descriptor, so MPI can carry them */
    for (int i = 0; i < 2 * STRIP; i++) start[i] = initial_value(rank * ROWS * WIDTH + i % STRIP);
    CUCORE_CHECK(cucore_mr_create_plain(gpu, NULL, &plain));
    CUCORE_CHECK(cucore_buffer_create(plain, sizeof start, stream, &strips));
    CUCORE_CHECK(cucore_copy(stream, cucore_span_of(strips), cucore_span_raw(start, sizeof start)));
    CUCORE_CHECK(cucore_stream_sync(stream));
    cucore_release(plain);
}

static void meet(neighbour *other, int other_rank, int node, bool use_ipc) {
    struct {
        int node;
        cucore_ipc_descriptor strips;
    } mine = {.node = node}, theirs = {.node = -1};
    cucore_mr_plain_options options = {.kind = CUCORE_MEMORY_PINNED};
    cucore_mr *pinned;
    other->rank = other_rank >= 0 && other_rank < ranks ? other_rank : MPI_PROC_NULL;
    if (use_ipc) CUCORE_CHECK(cucore_buffer_to_ipc(strips, &mine.strips));
    MPI_Sendrecv(&mine, sizeof mine, MPI_BYTE, other->rank, 0, &theirs, sizeof theirs, MPI_BYTE,
                 other->rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (use_ipc && theirs.node == node)
        CUCORE_CHECK(
            cucore_buffer_from_ipc(gpu, &theirs.strips, sizeof theirs.strips, &other->strips));
    CUCORE_CHECK(cucore_mr_create_plain(gpu, &options, &pinned));
    CUCORE_CHECK(cucore_buffer_create(pinned, row_size, stream, &other->out));
    CUCORE_CHECK(cucore_buffer_create(pinned, row_size, stream, &other->in));
    cucore_release(pinned);
}

static void exchange_halos(int turn) {
    for (int side = 0; side < SIDES; side++) {
        const neighbour *other = &neighbours[side];
        cucore_span target = other->strips ? rows_of(other->strips, turn, halo_row[!side], 1)
                                           : cucore_span_of(other->out);
        CUCORE_CHECK(cucore_copy(stream, target, rows_of(strips, turn, edge_row[side], 1)));
    }
    CUCORE_CHECK(cucore_stream_sync(stream));
    for (int side = 0; side < SIDES; side++) {
        /* Where the row is in place already, an empty message says so. */
        const neighbour *to = &neighbours[side], *from = &neighbours[!side];
        MPI_Sendrecv(cucore_buffer_handle(to->out), to->strips ? 0 : WIDTH, MPI_FLOAT, to->rank, 0,
                     cucore_buffer_handle(from->in), WIDTH, MPI_FLOAT, from->rank, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (from->rank != MPI_PROC_NULL && !from->strips)
            CUCORE_CHECK(cucore_copy(stream, rows_of(strips, turn, halo_row[!side], 1),
                                     cucore_span_of(from->in)));
    }
}

/* Solves the whole grid on the CPU, adding in the kernel's order, and compares this rank's rows. */
static int count_wrong_cells(void) {
    static float result[ROWS * WIDTH];
    int cells = (ranks * ROWS + 2) * WIDTH, wrong = 0;
    float *grids = calloc(2 * (size_t)cells, sizeof *grids);
    if (!grids) abort();
    float *now = grids, *next = grids + cells;
    for (int i = 0; i < cells; i++) now[i] = next[i] = initial_value(i);
    for (int step = 0; step < STEPS; step++) {
        for (int i = WIDTH; i < cells - WIDTH; i++)
            if (i % WIDTH != 0 && i % WIDTH != WIDTH - 1)
                next[i] = (now[i - 1] + now[i + 1] + now[i - WIDTH] + now[i + WIDTH]) / 4;
        float *done = next;
        next = now, now = done;
    }
    CUCORE_CHECK(cucore_copy(stream, cucore_span_raw(result, sizeof result),
                             rows_of(strips, STEPS, 1, ROWS)));
    for (int i = 0; i < ROWS * WIDTH; i++) wrong += result[i] != now[(rank * ROWS + 1) * WIDTH + i];
    free(grids);
    return wrong;
}

static int solve(bool use_ipc) {
    int node;
    cucore_kernel *jacobi = set_up_gpu(choose_device(&node));
    if (!jacobi) return EXIT_SKIPPED;
    create_strips();
    meet(&neighbours[ABOVE], rank - 1, node, use_ipc);
    meet(&neighbours[BELOW], rank + 1, node, use_ipc);
    for (int step = 0; step < STEPS; step++) {
        cucore_span now = rows_of(strips, step, 1, ROWS), next = rows_of(strips, step + 1, 1, ROWS);
        CUCORE_CHECK(cucore_launch(stream, jacobi, cucore_cover((size_t)ROWS * WIDTH),
                                   CUCORE_ARGS(next, now, WIDTH, ROWS * WIDTH)));
        exchange_halos(step + 1);
    }
    int wrong = count_wrong_cells(), mapped = neighbours[BELOW].strips != NULL;
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &mapped, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("ranks: %d; borders through IPC: %d, through MPI: %d; cells unlike the CPU's: %d\n",
               ranks, mapped, ranks - 1 - mapped, wrong);

    /* Every rank unmaps its imports before any rank frees what it exported. */
    for (int side = 0; side < SIDES; side++) {
        cucore_release(neighbours[side].strips);
        cucore_release(neighbours[side].out);
        cucore_release(neighbours[side].in);
    }
    CUCORE_CHECK(cucore_context_sync(gpu));
    MPI_Barrier(MPI_COMM_WORLD);
    CUCORE_RELEASE(strips, jacobi, stream, gpu);
    return cucore_shutdown() != 0 || wrong != 0;
}

int main(int argc, char **argv) {
    const char *path = argc > 1 ? argv[1] : "ipc";
    if (argc > 2 || (strcmp(path, "ipc") != 0 && strcmp(path, "mpi") != 0)) {
        fprintf(stderr, "usage: %s [ipc | mpi]\n", argv[0]);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int status = solve(strcmp(path, "ipc") == 0);
    MPI_Finalize();
    return status;
}
