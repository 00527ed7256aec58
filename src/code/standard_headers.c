#include "internal.h"

/* ---- The standard headers that NVRTC lacks ----
 *
 * With these, a kernel can share a header with its C or C++ host. NVRTC itself declares size_t,
 * NULL, assert, printf, malloc, memcpy and the mathematical functions, so they add only the rest.
 *
 * Where libcu++ defines the same macros, a header includes that, since the two would otherwise
 * disagree. Its own definitions are for when libcu++ is not installed, or the standard is too old
 * for it. As there, the 64-bit integers are long long. <cmath> does not use libcu++, which would
 * add a second to each compilation. Names come into std one by one, since a using-directive would
 * make sqrt and move ambiguous in code that says "using namespace std". */

/* clang-format off */
static const cucore_header cucorei_standard_header_table[] = {
    {"stddef.h",
     "#pragma once\n"
     "#undef offsetof /* That of libcu++ is no constant. */\n"
     "#define offsetof(type, member) ((size_t)__INTADDR__(&((type *)0)->member))\n"
     "#if __cplusplus >= 201103L\n"
     "typedef decltype(nullptr) nullptr_t;\n"
     "#endif\n"},

    {"stdbool.h",
     "#pragma once\n"
     "#define _Bool bool\n"
     "#define __bool_true_false_are_defined 1\n"},

    {"limits.h",
     "#pragma once\n"
     "#if __cplusplus >= 201703L && __has_include(<cuda/std/climits>)\n"
     "#include <cuda/std/climits>\n"
     "#else\n"
     "#define CHAR_BIT 8\n"
     "#define SCHAR_MIN (-128)\n"
     "#define SCHAR_MAX 127\n"
     "#define UCHAR_MAX 255\n"
     "#define CHAR_MIN ((char)-1 < 0 ? SCHAR_MIN : 0)\n"
     "#define CHAR_MAX ((char)-1 < 0 ? SCHAR_MAX : UCHAR_MAX)\n"
     "#define SHRT_MIN (-32768)\n"
     "#define SHRT_MAX 32767\n"
     "#define USHRT_MAX 65535\n"
     "#define INT_MIN (-INT_MAX - 1)\n"
     "#define INT_MAX 2147483647\n"
     "#define UINT_MAX 4294967295U\n"
     "#define LONG_MIN (-LONG_MAX - 1)\n"
     "#ifdef __LP64__\n"
     "#define LONG_MAX 9223372036854775807L\n"
     "#else\n"
     "#define LONG_MAX 2147483647L\n"
     "#endif\n"
     "#define ULONG_MAX (2UL * LONG_MAX + 1)\n"
     "#define LLONG_MIN (-LLONG_MAX - 1)\n"
     "#define LLONG_MAX 9223372036854775807LL\n"
     "#define ULLONG_MAX 18446744073709551615ULL\n"
     "#endif\n"},

    {"stdint.h",
     "#pragma once\n"
     "#if __cplusplus >= 201703L && __has_include(<cuda/std/cstdint>)\n"
     "#include <cuda/std/cstdint>\n"
     "#else\n"
     "#include <limits.h>\n"
     "typedef signed char int8_t, int_least8_t, int_fast8_t;\n"
     "typedef unsigned char uint8_t, uint_least8_t, uint_fast8_t;\n"
     "typedef signed short int16_t, int_least16_t, int_fast16_t;\n"
     "typedef unsigned short uint16_t, uint_least16_t, uint_fast16_t;\n"
     "typedef signed int int32_t, int_least32_t, int_fast32_t;\n"
     "typedef unsigned int uint32_t, uint_least32_t, uint_fast32_t;\n"
     "typedef signed long long int64_t, int_least64_t, int_fast64_t;\n"
     "typedef unsigned long long uint64_t, uint_least64_t, uint_fast64_t;\n"
     "typedef int64_t intptr_t, intmax_t;\n"
     "typedef uint64_t uintptr_t, uintmax_t;\n"
     "#define INT8_MIN SCHAR_MIN\n"
     "#define INT8_MAX SCHAR_MAX\n"
     "#define UINT8_MAX UCHAR_MAX\n"
     "#define INT16_MIN SHRT_MIN\n"
     "#define INT16_MAX SHRT_MAX\n"
     "#define UINT16_MAX USHRT_MAX\n"
     "#define INT32_MIN INT_MIN\n"
     "#define INT32_MAX INT_MAX\n"
     "#define UINT32_MAX UINT_MAX\n"
     "#define INT64_MIN LLONG_MIN\n"
     "#define INT64_MAX LLONG_MAX\n"
     "#define UINT64_MAX ULLONG_MAX\n"
     "#define INTPTR_MIN LLONG_MIN\n"
     "#define INTPTR_MAX LLONG_MAX\n"
     "#define UINTPTR_MAX ULLONG_MAX\n"
     "#define INTMAX_MIN LLONG_MIN\n"
     "#define INTMAX_MAX LLONG_MAX\n"
     "#define UINTMAX_MAX ULLONG_MAX\n"
     "#endif\n"
     "/* Those of libcu++ are casts, which #if cannot take. */\n"
     "#undef INT8_C\n"
     "#undef UINT8_C\n"
     "#undef INT16_C\n"
     "#undef UINT16_C\n"
     "#undef INT32_C\n"
     "#undef UINT32_C\n"
     "#undef INT64_C\n"
     "#undef UINT64_C\n"
     "#define INT8_C(value) value\n"
     "#define UINT8_C(value) value\n"
     "#define INT16_C(value) value\n"
     "#define UINT16_C(value) value\n"
     "#define INT32_C(value) value\n"
     "#define UINT32_C(value) value##U\n"
     "#define INT64_C(value) value##LL\n"
     "#define UINT64_C(value) value##ULL\n"
     "#ifndef SIZE_MAX\n"
     "#define SIZE_MAX UINT64_MAX\n"
     "#endif\n"
     "#ifndef PTRDIFF_MAX\n"
     "#define PTRDIFF_MIN INT64_MIN\n"
     "#define PTRDIFF_MAX INT64_MAX\n"
     "#endif\n"},

    {"inttypes.h",
     "#pragma once\n"
     "#include <stdint.h>\n"
     "#define PRId32 \"d\"\n"
     "#define PRIu32 \"u\"\n"
     "#define PRIx32 \"x\"\n"
     "#define PRId64 \"lld\"\n"
     "#define PRIu64 \"llu\"\n"
     "#define PRIx64 \"llx\"\n"},

    {"float.h",
     "#pragma once\n"
     "#define FLT_RADIX 2\n"
     "#define FLT_MANT_DIG 24\n"
     "#define FLT_DIG 6\n"
     "#define FLT_MIN_EXP (-125)\n"
     "#define FLT_MAX_EXP 128\n"
     "#define FLT_MIN_10_EXP (-37)\n"
     "#define FLT_MAX_10_EXP 38\n"
     "#define FLT_EPSILON 1.19209289550781250e-7F\n"
     "#define FLT_MIN 1.17549435082228751e-38F\n"
     "#define FLT_MAX 3.40282346638528860e+38F\n"
     "#define FLT_TRUE_MIN 1.40129846432481707e-45F\n"
     "#define DBL_MANT_DIG 53\n"
     "#define DBL_DIG 15\n"
     "#define DBL_MIN_EXP (-1021)\n"
     "#define DBL_MAX_EXP 1024\n"
     "#define DBL_MIN_10_EXP (-307)\n"
     "#define DBL_MAX_10_EXP 308\n"
     "#define DBL_EPSILON 2.22044604925031308e-16\n"
     "#define DBL_MIN 2.22507385850720138e-308\n"
     "#define DBL_MAX 1.79769313486231571e+308\n"
     "#define DBL_TRUE_MIN 4.94065645841246544e-324\n"},

    {"math.h",
     "#pragma once\n"
     "#ifndef M_PI\n"
     "#define M_PI 3.14159265358979323846\n"
     "#endif\n"
     "#define M_PI_2 1.57079632679489661923\n"
     "#define M_PI_4 0.78539816339744830962\n"
     "#define M_1_PI 0.31830988618379067154\n"
     "#define M_2_PI 0.63661977236758134308\n"
     "#define M_2_SQRTPI 1.12837916709551257390\n"
     "#define M_SQRT2 1.41421356237309504880\n"
     "#define M_SQRT1_2 0.70710678118654752440\n"
     "#define M_E 2.7182818284590452354\n"
     "#define M_LOG2E 1.4426950408889634074\n"
     "#define M_LOG10E 0.43429448190325182765\n"
     "#define M_LN2 0.69314718055994530942\n"
     "#define M_LN10 2.30258509299404568402\n"
     "#define HUGE_VAL ((double)__INFINITY__)\n"
     "#define HUGE_VALF ((float)__INFINITY__)\n"
     "#if __cplusplus >= 201103L\n"
     "/* libcu++ defines these two as macros without looking, so here they are constants. */\n"
     "#ifndef INFINITY\n"
     "static constexpr float INFINITY = __INFINITY__;\n"
     "#endif\n"
     "#ifndef NAN\n"
     "static constexpr float NAN = __NAN__;\n"
     "#endif\n"
     "template <class T> struct cucore_real {};\n"
     "#define CUCORE_REAL(T) template <> struct cucore_real<T> { typedef double type; };\n"
     "CUCORE_REAL(int) CUCORE_REAL(long) CUCORE_REAL(long long) CUCORE_REAL(float)\n"
     "CUCORE_REAL(unsigned) CUCORE_REAL(unsigned long) CUCORE_REAL(unsigned long long)\n"
     "CUCORE_REAL(double)\n"
     "/* NVRTC has each function for float and for double. Like C, these take integers too. */\n"
     "#define CUCORE_UNARY(name) template <class T> __device__ inline \\\n"
     "    auto name(T x) -> typename cucore_real<decltype(~T())>::type { return name((double)x); }\n"
     "template <class A, class B, class C> __device__ inline\n"
     "auto fma(A a, B b, C c) -> typename cucore_real<decltype(A() * B() * C())>::type\n"
     "{ return fma((double)a, (double)b, (double)c); }\n"
     "#define CUCORE_BINARY(name) template <class A, class B> __device__ inline \\\n"
     "    auto name(A a, B b) -> typename cucore_real<decltype(A() * B())>::type \\\n"
     "    { return name((double)a, (double)b); }\n"
     "CUCORE_UNARY(sqrt) CUCORE_UNARY(cbrt) CUCORE_UNARY(exp) CUCORE_UNARY(exp2)\n"
     "CUCORE_UNARY(expm1) CUCORE_UNARY(log) CUCORE_UNARY(log2) CUCORE_UNARY(log10)\n"
     "CUCORE_UNARY(log1p) CUCORE_UNARY(sin) CUCORE_UNARY(cos) CUCORE_UNARY(tan)\n"
     "CUCORE_UNARY(asin) CUCORE_UNARY(acos) CUCORE_UNARY(atan) CUCORE_UNARY(sinh)\n"
     "CUCORE_UNARY(cosh) CUCORE_UNARY(tanh) CUCORE_UNARY(asinh) CUCORE_UNARY(acosh)\n"
     "CUCORE_UNARY(atanh) CUCORE_UNARY(erf) CUCORE_UNARY(erfc) CUCORE_UNARY(tgamma)\n"
     "CUCORE_UNARY(lgamma) CUCORE_UNARY(floor) CUCORE_UNARY(ceil) CUCORE_UNARY(trunc)\n"
     "CUCORE_UNARY(round) CUCORE_UNARY(rint) CUCORE_UNARY(nearbyint) CUCORE_UNARY(fabs)\n"
     "CUCORE_BINARY(pow) CUCORE_BINARY(atan2) CUCORE_BINARY(fmod) CUCORE_BINARY(hypot)\n"
     "CUCORE_BINARY(fmin) CUCORE_BINARY(fmax) CUCORE_BINARY(fdim) CUCORE_BINARY(copysign)\n"
     "CUCORE_BINARY(remainder) CUCORE_BINARY(nextafter)\n"
     "#endif\n"},

    {"stdio.h",
     "#pragma once\n"
     "#include <stddef.h>\n"
     "typedef struct cucore_host_file FILE;\n"},

    {"stdlib.h",
     "#pragma once\n"
     "#include <stddef.h>\n"
     "#ifdef __LP64__ /* Windows has no such types here. */\n"
     "#include <sys/types.h>\n"
     "#endif\n"
     "#define EXIT_SUCCESS 0\n"
     "#define EXIT_FAILURE 1\n"},

    {"string.h",
     "#pragma once\n"
     "#include <stddef.h>\n"
     "__device__ inline size_t strlen(const char *text) {\n"
     "    size_t length = 0;\n"
     "    while (text[length]) length++;\n"
     "    return length;\n"
     "}\n"
     "__device__ inline int memcmp(const void *a, const void *b, size_t size) {\n"
     "    const unsigned char *x = (const unsigned char *)a, *y = (const unsigned char *)b;\n"
     "    for (size_t i = 0; i < size; i++)\n"
     "        if (x[i] != y[i]) return x[i] - y[i];\n"
     "    return 0;\n"
     "}\n"
     "__device__ inline int strcmp(const char *a, const char *b) {\n"
     "    return memcmp(a, b, strlen(a) + 1);\n"
     "}\n"
     "__device__ inline void *memmove(void *target, const void *source, size_t size) {\n"
     "    char *to = (char *)target;\n"
     "    const char *from = (const char *)source;\n"
     "    for (size_t i = 0; i < size; i++) {\n"
     "        size_t at = to < from ? i : size - 1 - i;\n"
     "        to[at] = from[at];\n"
     "    }\n"
     "    return target;\n"
     "}\n"},

    {"assert.h",
     "#undef assert\n"
     "#ifdef NDEBUG\n"
     "#define assert(condition) ((void)0)\n"
     "#else\n"
     "#define assert(condition) \\\n"
     "    ((condition) ? (void)0 : __assertfail(#condition, __FILE__, __LINE__, __func__, 1))\n"
     "#endif\n"
     "#ifndef _Static_assert\n"
     "#define _Static_assert static_assert\n"
     "#endif\n"},

    {"cuda.h",
     "#pragma once\n"
     "#include <stdint.h>\n"
     "#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)\n"
     "typedef uint32_t cuuint32_t;\n"
     "typedef uint64_t cuuint64_t;\n"
     "typedef unsigned long long CUdeviceptr, CUtexObject, CUsurfObject;\n"
     "typedef struct __align__(__CUDACC_VER_MAJOR__ < 13 ? 64 : 128) CUtensorMap_st {\n"
     "    cuuint64_t opaque[16];\n"
     "} CUtensorMap;\n"},

    {"cstddef",
     "#pragma once\n"
     "#include <stddef.h>\n"
     "namespace std {\n"
     "using ::size_t; using ::ptrdiff_t;\n"
     "}\n"
     "#if __cplusplus >= 201103L\n"
     "namespace std {\n"
     "using ::nullptr_t;\n"
     "}\n"
     "#endif\n"},

    {"cstdint",
     "#pragma once\n"
     "#include <stdint.h>\n"
     "#include <cstddef>\n"
     "namespace std {\n"
     "using ::int8_t; using ::uint8_t; using ::int16_t; using ::uint16_t; using ::int32_t;\n"
     "using ::uint32_t; using ::int64_t; using ::uint64_t; using ::int_least8_t;\n"
     "using ::uint_least8_t; using ::int_least16_t; using ::uint_least16_t;\n"
     "using ::int_least32_t; using ::uint_least32_t; using ::int_least64_t;\n"
     "using ::uint_least64_t; using ::int_fast8_t; using ::uint_fast8_t;\n"
     "using ::int_fast16_t; using ::uint_fast16_t; using ::int_fast32_t;\n"
     "using ::uint_fast32_t; using ::int_fast64_t; using ::uint_fast64_t;\n"
     "using ::intptr_t; using ::uintptr_t; using ::intmax_t; using ::uintmax_t;\n"
     "}\n"},

    {"climits",
     "#pragma once\n"
     "#include <limits.h>\n"},

    {"cfloat",
     "#pragma once\n"
     "#include <float.h>\n"},

    {"cassert",
     "#include <assert.h>\n"},

    {"cmath",
     "#pragma once\n"
     "#include <math.h>\n"
     "namespace std {\n"
     "using ::sqrt; using ::cbrt; using ::exp; using ::exp2; using ::expm1; using ::log;\n"
     "using ::log2; using ::log10; using ::log1p; using ::sin; using ::cos; using ::tan;\n"
     "using ::asin; using ::acos; using ::atan; using ::sinh; using ::cosh; using ::tanh;\n"
     "using ::asinh; using ::acosh; using ::atanh; using ::erf; using ::erfc;\n"
     "using ::tgamma; using ::lgamma; using ::floor; using ::ceil; using ::trunc;\n"
     "using ::round; using ::rint; using ::nearbyint; using ::fabs; using ::pow;\n"
     "using ::atan2; using ::fmod; using ::hypot; using ::fmin; using ::fmax;\n"
     "using ::fdim; using ::copysign; using ::remainder; using ::nextafter; using ::abs;\n"
     "using ::fma; using ::ldexp; using ::frexp; using ::modf; using ::scalbn;\n"
     "using ::ilogb; using ::logb; using ::lround; using ::llround; using ::lrint;\n"
     "using ::llrint; using ::isnan; using ::isinf; using ::isfinite; using ::signbit;\n"
     "using ::sqrtf; using ::expf; using ::logf; using ::powf; using ::sinf; using ::cosf;\n"
     "using ::fabsf; using ::floorf; using ::ceilf; using ::fminf; using ::fmaxf;\n"
     "}\n"},

    {"cstdio",
     "#pragma once\n"
     "#include <stdio.h>\n"
     "#include <cstddef>\n"
     "namespace std {\n"
     "using ::printf;\n"
     "}\n"},

    {"cstdlib",
     "#pragma once\n"
     "#include <stdlib.h>\n"
     "#include <cstddef>\n"
     "namespace std {\n"
     "using ::malloc; using ::free; using ::abs; using ::labs; using ::llabs;\n"
     "}\n"},

    {"cstring",
     "#pragma once\n"
     "#include <string.h>\n"
     "#include <cstddef>\n"
     "namespace std {\n"
     "using ::memcpy; using ::memset; using ::memcmp; using ::memmove; using ::strlen;\n"
     "using ::strcmp;\n"
     "}\n"},

    {"type_traits",
     "#pragma once\n"
     "#include <cuda/std/type_traits>\n"
     "#include <cstddef>\n"
     "#if __cplusplus >= 201703L\n"
     "#define CUCORE_TEST(name) using ::cuda::std::name; using ::cuda::std::name##_v;\n"
     "#define CUCORE_TYPE(name) using ::cuda::std::name; using ::cuda::std::name##_t;\n"
     "namespace std {\n"
     "using ::cuda::std::integral_constant; using ::cuda::std::bool_constant;\n"
     "using ::cuda::std::true_type; using ::cuda::std::false_type;\n"
     "using ::cuda::std::void_t;\n"
     "CUCORE_TEST(is_same) CUCORE_TEST(is_void) CUCORE_TEST(is_integral)\n"
     "CUCORE_TEST(is_floating_point) CUCORE_TEST(is_arithmetic) CUCORE_TEST(is_signed)\n"
     "CUCORE_TEST(is_unsigned) CUCORE_TEST(is_array) CUCORE_TEST(is_enum)\n"
     "CUCORE_TEST(is_union) CUCORE_TEST(is_class) CUCORE_TEST(is_function)\n"
     "CUCORE_TEST(is_pointer) CUCORE_TEST(is_reference) CUCORE_TEST(is_lvalue_reference)\n"
     "CUCORE_TEST(is_rvalue_reference) CUCORE_TEST(is_fundamental) CUCORE_TEST(is_scalar)\n"
     "CUCORE_TEST(is_object) CUCORE_TEST(is_const) CUCORE_TEST(is_volatile)\n"
     "CUCORE_TEST(is_empty) CUCORE_TEST(is_standard_layout)\n"
     "CUCORE_TEST(is_trivially_copyable) CUCORE_TEST(is_base_of)\n"
     "CUCORE_TEST(is_convertible) CUCORE_TEST(is_constructible)\n"
     "CUCORE_TEST(is_default_constructible) CUCORE_TEST(is_copy_constructible)\n"
     "CUCORE_TEST(is_move_constructible) CUCORE_TEST(is_assignable)\n"
     "CUCORE_TEST(is_destructible) CUCORE_TEST(is_trivially_destructible)\n"
     "CUCORE_TEST(alignment_of) CUCORE_TEST(rank) CUCORE_TEST(extent)\n"
     "CUCORE_TEST(conjunction) CUCORE_TEST(disjunction) CUCORE_TEST(negation)\n"
     "CUCORE_TYPE(enable_if) CUCORE_TYPE(conditional) CUCORE_TYPE(decay)\n"
     "CUCORE_TYPE(common_type) CUCORE_TYPE(underlying_type) CUCORE_TYPE(remove_const)\n"
     "CUCORE_TYPE(remove_volatile) CUCORE_TYPE(remove_cv) CUCORE_TYPE(remove_reference)\n"
     "CUCORE_TYPE(remove_pointer) CUCORE_TYPE(remove_extent)\n"
     "CUCORE_TYPE(remove_all_extents) CUCORE_TYPE(add_const) CUCORE_TYPE(add_pointer)\n"
     "CUCORE_TYPE(add_lvalue_reference) CUCORE_TYPE(add_rvalue_reference)\n"
     "CUCORE_TYPE(make_signed) CUCORE_TYPE(make_unsigned) CUCORE_TYPE(invoke_result)\n"
     "}\n"
     "#else\n"
     "namespace std { using namespace ::cuda::std; }\n"
     "#endif\n"},

    {"utility",
     "#pragma once\n"
     "#include <cuda/std/utility>\n"
     "#include <type_traits>\n"
     "namespace std {\n"
     "using ::cuda::std::pair; using ::cuda::std::make_pair; using ::cuda::std::get;\n"
     "using ::cuda::std::swap; using ::cuda::std::declval;\n"
     "#if __cplusplus >= 201402L\n"
     "using ::cuda::std::exchange; using ::cuda::std::integer_sequence;\n"
     "using ::cuda::std::index_sequence; using ::cuda::std::make_integer_sequence;\n"
     "using ::cuda::std::make_index_sequence; using ::cuda::std::index_sequence_for;\n"
     "#endif\n"
     "}\n"},

    {"limits",
     "#pragma once\n"
     "#include <cuda/std/limits>\n"
     "#include <cstddef>\n"
     "namespace std { using ::cuda::std::numeric_limits; }\n"},

    {"cstdbool",
     "#include <stdbool.h>\n"},

    {"cinttypes",
     "#include <inttypes.h>\n"
     "#include <cstdint>\n"},

    {"sys/types.h",
     "#pragma once\n"
     "typedef unsigned short ushort;\n"
     "typedef unsigned int uint;\n"
     "typedef unsigned long ulong;\n"
     "typedef ptrdiff_t ssize_t;\n"},

    {"algorithm",
     "#pragma once\n"
     "namespace std {\n"
     "template <class T> __device__ constexpr const T &min(const T &a, const T &b)\n"
     "{ return b < a ? b : a; }\n"
     "template <class T> __device__ constexpr const T &max(const T &a, const T &b)\n"
     "{ return a < b ? b : a; }\n"
     "template <class T> __device__ constexpr const T &clamp(const T &x, const T &low, const T &high)\n"
     "{ return x < low ? low : high < x ? high : x; }\n"
     "}\n"},

    {NULL, NULL}};
/* clang-format on */

CUCOREI_SHARED const cucore_header *cucorei_standard_headers(void) {
    return cucorei_standard_header_table;
}

CUCOREI_SHARED const char *cucorei_standard_header_find(const char *name) {
    const cucore_header *header = cucorei_standard_header_table;
    while (header->name && strcmp(header->name, name) != 0) header++;
    return header->source;
}

CUCOREI_SHARED bool cucorei_toolkit_may_have(const cucorei_toolkit_headers *toolkit,
                                             const char *name) {
    return !toolkit->is_among_system_headers || strcmp(name, "cuda.h") == 0;
}
