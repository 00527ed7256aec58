#pragma once
#include "../base/error.h"

/* ---- Element types ---- */

/* An element type, laid out as in DLPack. An element has `lanes` values of `bits` bits each. */
typedef struct cucore_dtype {
    uint8_t code, bits;
    uint16_t lanes;
} cucore_dtype;

typedef enum cucore_dtype_code {
    CUCORE_DTYPE_INT = 0,
    CUCORE_DTYPE_UINT,
    CUCORE_DTYPE_FLOAT,
    CUCORE_DTYPE_HANDLE,
    CUCORE_DTYPE_BFLOAT,
    CUCORE_DTYPE_COMPLEX,
    CUCORE_DTYPE_BOOL,
    CUCORE_DTYPE_FLOAT8_E3M4,
    CUCORE_DTYPE_FLOAT8_E4M3,
    CUCORE_DTYPE_FLOAT8_E4M3B11FNUZ,
    CUCORE_DTYPE_FLOAT8_E4M3FN,
    CUCORE_DTYPE_FLOAT8_E4M3FNUZ,
    CUCORE_DTYPE_FLOAT8_E5M2,
    CUCORE_DTYPE_FLOAT8_E5M2FNUZ,
    CUCORE_DTYPE_FLOAT8_E8M0FNU,
    CUCORE_DTYPE_FLOAT6_E2M3FN,
    CUCORE_DTYPE_FLOAT6_E3M2FN,
    CUCORE_DTYPE_FLOAT4_E2M1FN,
    CUCORE_DTYPE_BCOMPLEX /* a complex number whose parts are bfloat16 */
} cucore_dtype_code;

CUCOREI_API_INLINE cucore_dtype cucore_dtype_of(uint8_t code, uint8_t bits, uint16_t lanes) {
    cucore_dtype dtype = {code, bits, lanes};
    return dtype;
}

/* These macros are function calls, so a static initialiser in C must spell the type out instead:
 * {CUCORE_DTYPE_FLOAT, 32, 1}. */
#define CUCORE_BOOL cucore_dtype_of(CUCORE_DTYPE_BOOL, 8, 1)
#define CUCORE_INT8 cucore_dtype_of(CUCORE_DTYPE_INT, 8, 1)
#define CUCORE_INT16 cucore_dtype_of(CUCORE_DTYPE_INT, 16, 1)
#define CUCORE_INT32 cucore_dtype_of(CUCORE_DTYPE_INT, 32, 1)
#define CUCORE_INT64 cucore_dtype_of(CUCORE_DTYPE_INT, 64, 1)
#define CUCORE_UINT8 cucore_dtype_of(CUCORE_DTYPE_UINT, 8, 1)
#define CUCORE_UINT16 cucore_dtype_of(CUCORE_DTYPE_UINT, 16, 1)
#define CUCORE_UINT32 cucore_dtype_of(CUCORE_DTYPE_UINT, 32, 1)
#define CUCORE_UINT64 cucore_dtype_of(CUCORE_DTYPE_UINT, 64, 1)
#define CUCORE_FLOAT16 cucore_dtype_of(CUCORE_DTYPE_FLOAT, 16, 1)
#define CUCORE_FLOAT32 cucore_dtype_of(CUCORE_DTYPE_FLOAT, 32, 1)
#define CUCORE_FLOAT64 cucore_dtype_of(CUCORE_DTYPE_FLOAT, 64, 1)
#define CUCORE_BFLOAT16 cucore_dtype_of(CUCORE_DTYPE_BFLOAT, 16, 1)
#define CUCORE_COMPLEX32 cucore_dtype_of(CUCORE_DTYPE_COMPLEX, 32, 1)
#define CUCORE_COMPLEX64 cucore_dtype_of(CUCORE_DTYPE_COMPLEX, 64, 1)
#define CUCORE_COMPLEX128 cucore_dtype_of(CUCORE_DTYPE_COMPLEX, 128, 1)
#define CUCORE_BCOMPLEX32 cucore_dtype_of(CUCORE_DTYPE_BCOMPLEX, 32, 1)
#define CUCORE_HANDLE64 cucore_dtype_of(CUCORE_DTYPE_HANDLE, 64, 1)
#define CUCORE_FLOAT8_E3M4 cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E3M4, 8, 1)
#define CUCORE_FLOAT8_E4M3 cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E4M3, 8, 1)
#define CUCORE_FLOAT8_E4M3B11FNUZ cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E4M3B11FNUZ, 8, 1)
#define CUCORE_FLOAT8_E4M3FN cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E4M3FN, 8, 1)
#define CUCORE_FLOAT8_E4M3FNUZ cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E4M3FNUZ, 8, 1)
#define CUCORE_FLOAT8_E5M2 cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E5M2, 8, 1)
#define CUCORE_FLOAT8_E5M2FNUZ cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E5M2FNUZ, 8, 1)
#define CUCORE_FLOAT8_E8M0FNU cucore_dtype_of(CUCORE_DTYPE_FLOAT8_E8M0FNU, 8, 1)
#define CUCORE_FLOAT6_E2M3FN cucore_dtype_of(CUCORE_DTYPE_FLOAT6_E2M3FN, 6, 1)
#define CUCORE_FLOAT6_E3M2FN cucore_dtype_of(CUCORE_DTYPE_FLOAT6_E3M2FN, 6, 1)
#define CUCORE_FLOAT4_E2M1FN cucore_dtype_of(CUCORE_DTYPE_FLOAT4_E2M1FN, 4, 1)

CUCOREI_API_INLINE bool cucore_dtype_equal(cucore_dtype a, cucore_dtype b) {
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

CUCOREI_API_INLINE size_t cucore_dtype_bits(cucore_dtype dtype) {
    return (size_t)dtype.bits * dtype.lanes;
}

/* Returns the size in bytes of one element by itself, rounded up. */
CUCOREI_API_INLINE size_t cucore_dtype_size(cucore_dtype dtype) {
    return (cucore_dtype_bits(dtype) + 7) / 8;
}

CUCOREI_API_INLINE bool cucore_dtype_is_known(cucore_dtype dtype) {
    unsigned bits = dtype.bits;
    bool power_of_two = bits && !(bits & (bits - 1));
    if (!dtype.lanes) return false;
    switch (dtype.code) {
    case CUCORE_DTYPE_INT:
    case CUCORE_DTYPE_UINT: return power_of_two;
    case CUCORE_DTYPE_FLOAT: return power_of_two && bits >= 16;
    case CUCORE_DTYPE_HANDLE: return bits && bits % 8 == 0;
    case CUCORE_DTYPE_BFLOAT: return bits == 16;
    case CUCORE_DTYPE_COMPLEX: return power_of_two && bits >= 32;
    case CUCORE_DTYPE_BCOMPLEX: return bits == 32;
    case CUCORE_DTYPE_FLOAT6_E2M3FN:
    case CUCORE_DTYPE_FLOAT6_E3M2FN: return bits == 6;
    case CUCORE_DTYPE_FLOAT4_E2M1FN: return bits == 4;
    default: return dtype.code <= CUCORE_DTYPE_FLOAT8_E8M0FNU && bits == 8;
    }
}

#define CUCORE_DTYPE_NAME_SIZE 48

/* Writes a name such as "float32", "bool" or "float4_e2m1fn_x2", and returns it. */
CUDA_CORE_API const char *cucore_dtype_name(cucore_dtype dtype, char name[CUCORE_DTYPE_NAME_SIZE]);
/* Finds the dtype that cucore_dtype_name gives this name. */
CUDA_CORE_API cucore_status cucore_dtype_from_name(const char *name, cucore_dtype *dtype);
