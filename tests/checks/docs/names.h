/* What the fragments in the docs take as given. */
#if defined(WITH_PYTHON)
#include "dlpack/cuda_core_python.h"
#else
#define _GNU_SOURCE
#include "cuda_core.h"
#endif

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

extern cucore_context *gpu, *context;
extern cucore_stream *stream, *other;
extern cucore_mr *pool;
extern cucore_buffer *buffer, *out, *x, *y, *bodies, *vertices;
extern cucore_code *code, *linked, *kernel_ltoir, *function_ltoir;
extern cucore_kernel *kernel, *saxpy, *step, *wave, *animate;
extern cucore_graph *graph;
extern cucore_node *upload, *node;
extern cucore_array *array;
extern cucore_profile *profile;
extern cucore_view view, matrix;
extern cucore_launch_config config;
extern cucore_graphics *shared;
extern cucore_semaphore *turn;
extern cucore_ipc_descriptor message;
extern const char *source;
extern void *pixels;
extern size_t size, n;
extern unsigned vbo, count;
extern uint64_t frame;
extern int device, fd, socket, pid;
extern struct CUctx_st *engine_context;
extern struct CUstream_st *engine_stream;
extern const unsigned char *const scale_fatbin;
extern const size_t scale_fatbin_size;

enum { GL_TRIANGLES = 4 };
void glDrawArrays(unsigned mode, int first, unsigned vertex_count);
extern cucore_buffer *workspace, *state;
cucore_status iterate(cucore_stream *on, void *user);

/* These stand for cublas_v2.h, which need not be installed. */
extern struct cublasContext *blas;
enum { CUBLAS_POINTER_MODE_DEVICE = 1 };
int cublasCreate(struct cublasContext **handle);
int cublasSetStream(struct cublasContext *handle, struct CUstream_st *on);
int cublasSetWorkspace(struct cublasContext *handle, void *memory, size_t bytes);
int cublasSetPointerMode(struct cublasContext *handle, int mode);
int cublasDdot(struct cublasContext *handle, unsigned length, const double *a, int a_step,
               const double *b, int b_step, double *result);

/* These stand for cufft.h. */
extern int plan;
enum { CUFFT_D2Z = 0x6a };
int cufftCreate(int *handle);
int cufftSetAutoAllocation(int handle, int allocates);
int cufftMakePlan2d(int handle, int rows, int columns, int type, size_t *work_size);
int cufftSetStream(int handle, struct CUstream_st *on);
int cufftSetWorkArea(int handle, void *memory);

void queue_step(cucore_stream *on);
#if defined(WITH_PYTHON)
extern PyObject *object, *input, *output;
#endif
