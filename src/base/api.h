#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* ---- The version, the linkage and the object types ---- */

#define CUCORE_VERSION_MAJOR 0
#define CUCORE_VERSION_MINOR 2
#define CUCORE_VERSION_PATCH 0

/* For version 1.2.3, CUCORE_VERSION is 10203, which #if can compare, and CUCORE_VERSION_STRING is
 * "1.2.3". */
#define CUCORE_VERSION \
    (CUCORE_VERSION_MAJOR * 10000 + CUCORE_VERSION_MINOR * 100 + CUCORE_VERSION_PATCH)
#define CUCORE_VERSION_STRING \
    CUCOREI_DOTTED_VALUES(CUCORE_VERSION_MAJOR, CUCORE_VERSION_MINOR, CUCORE_VERSION_PATCH)
#define CUCOREI_DOTTED_VALUES(major, minor, patch) CUCOREI_DOTTED(major, minor, patch)
#define CUCOREI_DOTTED(major, minor, patch) #major "." #minor "." #patch

#if defined(CUDA_CORE_API)
#elif defined(CUDA_CORE_STATIC) && defined(__GNUC__)
#define CUDA_CORE_API static __attribute__((unused))
#elif defined(CUDA_CORE_STATIC)
#define CUDA_CORE_API static
#elif defined(__cplusplus)
#define CUDA_CORE_API extern "C"
#else
#define CUDA_CORE_API extern
#endif

/* Marks the small public functions that this header defines. Other languages cannot call an inline
 * function, so CUDA_CORE_EXPORT_INLINE has the implementation export them like the rest. They stay
 * inline in every other file. */
#if defined(CUDA_CORE_EXPORT_INLINE) && defined(CUDA_CORE_IMPLEMENTATION)
#define CUCOREI_API_INLINE CUDA_CORE_API
#else
#define CUCOREI_API_INLINE static inline
#endif

/* The graphics layer is built on the tensor layer's views, so it is left out with that layer. */
#if defined(CUDA_CORE_NO_TENSOR) && !defined(CUDA_CORE_NO_GRAPHICS)
#define CUDA_CORE_NO_GRAPHICS
#endif

/* With CUDA_CORE_NODISCARD, a call that ignores a status gets a warning. The mark is on the type,
 * so it covers every function that returns one. GCC takes the standard spelling in any version of
 * C, and CUCOREI_EXTENSION keeps it from saying that this spelling is too new. */
#if !defined(CUDA_CORE_NODISCARD)
#define CUCOREI_NODISCARD
#elif defined(__clang__)
#define CUCOREI_NODISCARD __attribute__((warn_unused_result))
#elif defined(__cplusplus)
#define CUCOREI_NODISCARD [[nodiscard]]
#elif !defined(__has_c_attribute)
#define CUCOREI_NODISCARD
#elif __has_c_attribute(nodiscard)
#define CUCOREI_NODISCARD [[nodiscard]]
#else
#define CUCOREI_NODISCARD
#endif
#if defined(CUDA_CORE_NODISCARD) && defined(__GNUC__)
#define CUCOREI_EXTENSION __extension__
#else
#define CUCOREI_EXTENSION
#endif

/* Tells GCC that a function uses its first argument only as an address. Without this, GCC warns
 * when the argument points to memory that is not initialised yet. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__) && !defined(__CUDACC__)
#define CUCOREI_ADDRESS_ONLY __attribute__((access(none, 1)))
#else
#define CUCOREI_ADDRESS_ONLY
#endif

/* The driver's handles are declared by their struct tags, so you can pass a CUstream or a
 * cudaStream_t without a cast. */
struct CUctx_st;
struct CUgreenCtx_st;
struct CUstream_st;
struct CUevent_st;
struct CUlib_st;
struct CUkern_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUmemPoolHandle_st;
struct CUarray_st;
struct CUmipmappedArray_st;
struct CUgraphicsResource_st;
struct CUextMemory_st;
struct CUextSemaphore_st;

typedef struct cucore_context cucore_context;
typedef struct cucore_stream cucore_stream;
typedef struct cucore_event cucore_event;
typedef struct cucore_mr cucore_mr; /* memory resource */
typedef struct cucore_buffer cucore_buffer;
typedef struct cucore_code cucore_code; /* object code */
typedef struct cucore_kernel cucore_kernel;
typedef struct cucore_graph cucore_graph;
typedef struct cucore_array cucore_array;
typedef struct cucore_texture cucore_texture;
typedef struct cucore_surface cucore_surface;
typedef struct cucore_graphics cucore_graphics; /* a registered buffer or image */
typedef struct cucore_external_memory cucore_external_memory;
typedef struct cucore_semaphore cucore_semaphore;
typedef struct cucore_tensor_map cucore_tensor_map;
typedef struct cucore_input cucore_input;
