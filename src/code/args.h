#pragma once
#include "../memory/copy.h"

/* ---- Kernel arguments ----
 *
 * In C11 and C++11, CUCORE_ARGS(2.0f, buffer, span, &view, pointer, n) makes the arguments of a
 * launch. It takes up to 32 arguments, evaluates each once, and keeps the size of each. Its result
 * lasts to the end of the block in C, but only to the end of the statement in C++.
 *
 * The kernel receives a buffer, span or view as a pointer, a texture or surface as its handle, and
 * a tensor map by value. The memory behind each of these is kept alive until the launch has
 * finished. To pass a struct, write CUCORE_BY_VALUE(lvalue). CUCORE_ARG(x) makes one argument, and
 * CUCORE_NO_ARGS is the empty list.
 *
 * In C99, or for a longer list, fill an array using the constructors below and pass
 * cucore_args_of(count, array). */

typedef enum cucore_arg_kind {
    CUCORE_ARG_UNSET = 0,
    CUCORE_ARG_SCALAR,
    CUCORE_ARG_BYTES,
    CUCORE_ARG_BUFFER,
    CUCORE_ARG_SPAN,
    CUCORE_ARG_HOST_SPAN, /* made from a view of host memory, with or without a buffer */
    CUCORE_ARG_DEAD       /* made from an object that is NULL or was released */
} cucore_arg_kind;

typedef enum cucorei_form {
    CUCOREI_FORM_UNKNOWN = 0,
    CUCOREI_FORM_INTEGER,
    CUCOREI_FORM_FLOAT,
    CUCOREI_FORM_POINTER
} cucorei_form;

enum { CUCOREI_VIEW_READ_ONLY = 1, CUCOREI_VIEW_HAS_GAPS = 2, CUCOREI_VIEW_IS_REORDERED = 4 };

/* What validation needs to know of an argument's type. Zero means that nothing is known. */
typedef struct cucorei_arg_note {
    unsigned char form; /* a cucorei_form; the rest is for a view */
    unsigned char element_form, element_size, flags;
    unsigned pitch; /* the bytes after which its innermost gap repeats, if it does */
} cucorei_arg_note;

/* One argument of a kernel. Make it with a constructor below, and do not use its fields. */
typedef struct cucore_arg {
    cucore_arg_kind kind;
    size_t size;
    union {
        uint64_t scalar; /* the value is in the first `size` bytes */
        const volatile void *pointer;
    } as;
    const cucore_buffer *buffer;
    cucorei_arg_note note;
} cucore_arg;

typedef struct cucore_args {
    size_t count;
    const struct cucore_arg *items;
} cucore_args;

CUCOREI_API_INLINE cucore_args cucore_args_of(size_t count, const cucore_arg *items) {
    cucore_args args = {count, items};
    return args;
}

#define CUCORE_NO_ARGS cucore_args_of(0, NULL)

static inline cucore_arg cucorei_arg(cucore_arg_kind kind, const volatile void *pointer,
                                     size_t size, const cucore_buffer *buffer) {
    cucore_arg arg = {kind, size, {0}, buffer, {CUCOREI_FORM_UNKNOWN, 0, 0, 0, 0}};
    arg.as.pointer = pointer;
    return arg;
}

/* Passes a value of any type. The bytes are read during the call that launches the kernel. */
CUCOREI_API_INLINE cucore_arg cucore_arg_bytes(const void *value, size_t size) {
    return cucorei_arg(CUCORE_ARG_BYTES, value, size, NULL);
}
#define CUCORE_BY_VALUE(...) cucore_arg_bytes(&(__VA_ARGS__), sizeof(__VA_ARGS__))

/* Passes a bare address. You must keep its memory alive until the kernel has finished. */
CUCOREI_API_INLINE CUCOREI_ADDRESS_ONLY cucore_arg
cucore_arg_pointer(const volatile void *pointer) {
    cucore_arg arg = cucorei_arg(CUCORE_ARG_SCALAR, NULL, sizeof pointer, NULL);
    arg.as.pointer = pointer;
    arg.note.form = CUCOREI_FORM_POINTER;
    return arg;
}
CUCOREI_API_INLINE cucore_arg cucore_arg_buffer(const cucore_buffer *buffer) {
    return cucorei_arg(CUCORE_ARG_BUFFER, NULL, 0, buffer);
}
CUCOREI_API_INLINE cucore_arg cucore_arg_span(cucore_span span) {
    return cucorei_arg(CUCORE_ARG_SPAN, span.data, span.size, span.buffer);
}
struct cucore_view;

/* An input is an argument that can change between launches of a graph. It goes into CUCORE_ARGS as
 * it is. An eager launch reads it at the call, and a graph at each cucore_graph_launch. Copies and
 * parents of the graph follow it too, but an executable that you launch yourself does not. It is
 * refused in someone else's capture, and needs driver 12.2 in a graph.
 *
 * Its value is any one argument, such as CUCORE_ARG(7) or CUCORE_ARG(buffer), and is copied. The
 * input holds the memory behind its value, and each graph holds what it was last launched with.
 *
 * A value has at most 32,764 bytes. A replaced buffer goes after the graph's next launch, once
 * the launches that used it have finished. During a captured launch with an input, no other
 * thread may add work to that stream.
 *
 * A graph's launch takes time for each input, and for each node whose input has changed. A node
 * in a child costs the whole child. After an update in place, the first launch with a new value
 * updates the whole executable, and the second instantiates it anew, unless you have asked for
 * the executable. That executable has the values of the graph's latest launch or of
 * cucore_graph_get_executable, and the graph from cucore_graph_handle may have older ones. */
CUDA_CORE_API cucore_status cucore_input_create(cucore_arg value, cucore_input **input);

/* Gives an input a new value of the same size; only validation checks its type. This does
 * not block, and does not affect launches that have been queued. Do not call it while another
 * thread is in a call that reads the input. */
CUDA_CORE_API cucore_status cucore_input_set(cucore_input *input, cucore_arg value);

CUDA_CORE_API cucore_arg cucore_arg_input(const cucore_input *input);

/* These are the arguments that optional layers add. Each is listed as X(name, type). */
#if defined(CUDA_CORE_NO_TENSOR)
#define CUCOREI_TENSOR_ARGUMENTS(X)
#else
CUDA_CORE_API cucore_arg cucore_arg_view(const struct cucore_view *view);
CUDA_CORE_API cucore_arg cucore_arg_tensor_map(const cucore_tensor_map *map);
#define CUCOREI_TENSOR_ARGUMENTS(X) X(view, struct cucore_view) X(tensor_map, cucore_tensor_map)
#endif
#if defined(CUDA_CORE_NO_GRAPHICS)
#define CUCOREI_GRAPHICS_ARGUMENTS(X)
#else
CUDA_CORE_API cucore_arg cucore_arg_texture(const cucore_texture *texture);
CUDA_CORE_API cucore_arg cucore_arg_surface(const cucore_surface *surface);
#define CUCOREI_GRAPHICS_ARGUMENTS(X) X(texture, cucore_texture) X(surface, cucore_surface)
#endif
#define CUCOREI_OBJECT_ARGUMENTS(X) \
    X(buffer, cucore_buffer)        \
    X(input, cucore_input) CUCOREI_TENSOR_ARGUMENTS(X) CUCOREI_GRAPHICS_ARGUMENTS(X)

/* Each X(name, type) in this list defines a constructor, such as cucore_arg_int or
 * cucore_arg_float. */
/* clang-format off */
#define CUCOREI_SCALARS(X) X(char, char) CUCOREI_SCALARS_BUT_CHAR(X)
#define CUCOREI_SCALARS_BUT_CHAR(X)                                                             \
    X(bool, bool) X(schar, signed char) X(uchar, unsigned char) X(short, short)                 \
    X(ushort, unsigned short) X(int, int) X(uint, unsigned) X(long, long) X(ulong, unsigned long) \
    X(llong, long long) X(ullong, unsigned long long) X(float, float) X(double, double)
/* clang-format on */

#define CUCOREI_SCALAR_CONSTRUCTOR(name, type)                                             \
    CUCOREI_API_INLINE cucore_arg cucore_arg_##name(type value) {                          \
        uint64_t bits = 0;                                                                 \
        memcpy(&bits, &value, sizeof value);                                               \
        cucore_arg arg = {CUCORE_ARG_SCALAR, sizeof value, {bits}, NULL, {0, 0, 0, 0, 0}}; \
        arg.note.form = (type)1 / 2 * 2 > 0 ? CUCOREI_FORM_FLOAT : CUCOREI_FORM_INTEGER;   \
        return arg;                                                                        \
    }
CUCOREI_SCALARS(CUCOREI_SCALAR_CONSTRUCTOR)
CUCOREI_SCALAR_CONSTRUCTOR(size, size_t)

/* Before version 13, GCC describes _Float16 to C++ on processors where only C has the type. */
#if defined(__FLT16_MANT_DIG__) && !defined(__CUDACC__) && \
    (!defined(__cplusplus) || defined(__clang__) || defined(__x86_64__) || __GNUC__ >= 13)
#define CUCOREI_HAS_FLOAT16
__extension__ typedef _Float16 cucorei_float16;

static inline cucore_arg cucorei_arg_float16(cucorei_float16 value) {
    unsigned short bits = 0;
    memcpy(&bits, &value, sizeof bits);
    cucore_arg arg = cucore_arg_ushort(bits);
    arg.note.form = CUCOREI_FORM_FLOAT;
    return arg;
}
#endif

struct cucore_profile;

/* An argument of one of these types would reach the kernel as the address of a host object, so
 * passing one does not compile. */
/* clang-format off */
#define CUCOREI_NOT_ARGUMENTS(X)                                                             \
    X(cucore_buffer **) X(cucore_buffer *const *) X(const cucore_buffer **) X(cucore_span *) \
    X(const cucore_span *) X(struct cucore_view **) X(const struct cucore_view **)           \
    X(cucore_texture **) X(cucore_surface **) X(cucore_tensor_map **) X(cucore_input **)     \
    CUCOREI_BOTH(X, cucore_context) CUCOREI_BOTH(X, cucore_stream) CUCOREI_BOTH(X, cucore_event) \
    CUCOREI_BOTH(X, cucore_mr) CUCOREI_BOTH(X, cucore_code) CUCOREI_BOTH(X, cucore_kernel)   \
    CUCOREI_BOTH(X, cucore_graph) CUCOREI_BOTH(X, cucore_array) CUCOREI_BOTH(X, cucore_graphics) \
    CUCOREI_BOTH(X, cucore_semaphore) CUCOREI_BOTH(X, cucore_external_memory)                \
    CUCOREI_BOTH(X, struct cucore_profile)
#define CUCOREI_BOTH(X, type) X(type *) X(const type *)
/* clang-format on */

static inline cucore_arg cucorei_arg_itself(cucore_arg arg) {
    return arg;
}

#if defined(__cplusplus)
extern "C++" {
/* Without an unnamed namespace, the linker would let one static copy of the library use the
 * templates of another. */
namespace {
#define CUCOREI_OVERLOAD(name, type)                      \
    static inline cucore_arg cucorei_to_arg(type value) { \
        return cucore_arg_##name(value);                  \
    }
#define CUCOREI_OBJECT_OVERLOAD(name, type) CUCOREI_OVERLOAD(name, const type *)
#define CUCOREI_FORBID(type) cucore_arg cucorei_to_arg(type) = delete;
CUCOREI_SCALARS(CUCOREI_OVERLOAD)
CUCOREI_OVERLOAD(ushort, char16_t)
CUCOREI_OVERLOAD(pointer, const volatile void *)
CUCOREI_OVERLOAD(pointer, decltype(nullptr))
CUCOREI_OVERLOAD(span, cucore_span)
CUCOREI_OBJECT_ARGUMENTS(CUCOREI_OBJECT_OVERLOAD)
CUCOREI_NOT_ARGUMENTS(CUCOREI_FORBID)
#if defined(CUCOREI_HAS_FLOAT16)
static inline cucore_arg cucorei_to_arg(cucorei_float16 value) {
    return cucorei_arg_float16(value);
}
#endif

/* The second of these is chosen only if the first does not compile. It says so in a sentence, where
 * the compiler would list every overload above. */
template <typename T>
static inline auto cucorei_try_to_arg(const T &value, int) -> decltype(cucorei_to_arg(value)) {
    return cucorei_to_arg(value);
}
template <typename T> static inline cucore_arg cucorei_try_to_arg(const T &, long) {
    static_assert(sizeof(T) == 0,
                  "this type is no kernel argument: pass a struct as CUCORE_BY_VALUE(x), a view as "
                  "&view, and a buffer, span, texture or surface itself");
    return cucore_arg();
}

template <typename T, bool is_enum = __is_enum(T)> struct cucorei_converter {
    static cucore_arg convert(const T &value) {
        return cucorei_try_to_arg(value, 0);
    }
};
/* An enum is passed as its underlying type, so that it keeps its size and is not promoted. */
template <typename T> struct cucorei_converter<T, true> {
    static cucore_arg convert(T value) {
        return cucorei_to_arg(static_cast<__underlying_type(T)>(value));
    }
};
template <> struct cucorei_converter<cucore_arg, false> {
    static cucore_arg convert(cucore_arg arg) {
        return cucorei_arg_itself(arg);
    }
};

template <size_t N> struct cucorei_arg_list {
    cucore_arg items[N > 0 ? N : 1];
    cucore_args args() const {
        return cucore_args_of(N, items);
    }
};
template <typename... T> static inline cucorei_arg_list<sizeof...(T)> cucorei_pack(T... values) {
    return {{cucorei_converter<T>::convert(values)...}};
}
} // namespace
}
#define CUCORE_ARGS(...) cucorei_pack(__VA_ARGS__).args()
#define CUCORE_ARG(...) cucore_arg(cucorei_pack(__VA_ARGS__).items[0])

#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
struct cucorei_pass_a_buffer_span_texture_or_surface_itself {
    int unused;
};
cucore_arg cucorei_not_an_argument(struct cucorei_pass_a_buffer_span_texture_or_surface_itself);

/* A type that is not listed below must be a pointer. If it is not, compilers quote the name of this
 * function or of its parameter. */
static inline CUCOREI_ADDRESS_ONLY cucore_arg
cucorei_pass_a_struct_with_CUCORE_BY_VALUE(const volatile void *pointer_or_CUCORE_BY_VALUE) {
    return cucore_arg_pointer(pointer_or_CUCORE_BY_VALUE);
}

/* clang-format off */
/* An error from deep inside the macros below comes with a note for each of them. So where the
 * compiler can tell a struct, the outermost macro reports it, and the inner ones take a null pointer
 * in its place. The classes 12 and 13 are those of structs and unions. Outside sizeof, GCC would warn
 * that a float is promoted. */
#if defined(__GNUC__)
#define CUCOREI_IS_STRUCT(x) _Generic((x), cucore_span: 0, cucore_arg: 0, \
    default: sizeof(char[1 + (__builtin_classify_type(x) / 2 == 6)]) == 2)
#define CUCOREI_UNLESS_STRUCT(x) __builtin_choose_expr(CUCOREI_IS_STRUCT(x), (void *)0, (x))
#else
#define CUCOREI_UNLESS_STRUCT(x) x
#endif

#if defined(CUCOREI_HAS_FLOAT16)
#define CUCOREI_CHOOSE_FLOAT16 cucorei_float16: cucorei_arg_float16,
#else
#define CUCOREI_CHOOSE_FLOAT16
#endif
#define CUCOREI_CHOOSE(name, type) type: cucore_arg_##name,
#define CUCOREI_FORBID(type) type: cucorei_not_an_argument,
#define CUCOREI_CHOOSE_OBJECT(name, type) type *: cucore_arg_##name, const type *: cucore_arg_##name,

/* Most versions of MSVC refuse all three types of char in one _Generic, so plain char has its own. */
#define CUCOREI_ARG(x) _Generic((x),                                                   \
    CUCOREI_SCALARS_BUT_CHAR(CUCOREI_CHOOSE) CUCOREI_NOT_ARGUMENTS(CUCOREI_FORBID)     \
    CUCOREI_OBJECT_ARGUMENTS(CUCOREI_CHOOSE_OBJECT) CUCOREI_CHOOSE_FLOAT16             \
    cucore_span: cucore_arg_span, cucore_arg: cucorei_arg_itself,                      \
    default: _Generic((x), char: cucore_arg_char,                                      \
                      default: cucorei_pass_a_struct_with_CUCORE_BY_VALUE))(CUCOREI_UNLESS_STRUCT(x))
/* clang-format on */

/* Without this, MSVC passes __VA_ARGS__ on as one argument. */
#define CUCOREI_EXPAND(...) __VA_ARGS__
#define CUCOREI_MAP1(F, x) F(x)
#define CUCOREI_MAP2(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP1(F, __VA_ARGS__))
#define CUCOREI_MAP3(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP2(F, __VA_ARGS__))
#define CUCOREI_MAP4(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP3(F, __VA_ARGS__))
#define CUCOREI_MAP5(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP4(F, __VA_ARGS__))
#define CUCOREI_MAP6(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP5(F, __VA_ARGS__))
#define CUCOREI_MAP7(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP6(F, __VA_ARGS__))
#define CUCOREI_MAP8(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP7(F, __VA_ARGS__))
#define CUCOREI_MAP9(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP8(F, __VA_ARGS__))
#define CUCOREI_MAP10(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP9(F, __VA_ARGS__))
#define CUCOREI_MAP11(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP10(F, __VA_ARGS__))
#define CUCOREI_MAP12(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP11(F, __VA_ARGS__))
#define CUCOREI_MAP13(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP12(F, __VA_ARGS__))
#define CUCOREI_MAP14(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP13(F, __VA_ARGS__))
#define CUCOREI_MAP15(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP14(F, __VA_ARGS__))
#define CUCOREI_MAP16(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP15(F, __VA_ARGS__))
#define CUCOREI_MAP17(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP16(F, __VA_ARGS__))
#define CUCOREI_MAP18(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP17(F, __VA_ARGS__))
#define CUCOREI_MAP19(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP18(F, __VA_ARGS__))
#define CUCOREI_MAP20(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP19(F, __VA_ARGS__))
#define CUCOREI_MAP21(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP20(F, __VA_ARGS__))
#define CUCOREI_MAP22(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP21(F, __VA_ARGS__))
#define CUCOREI_MAP23(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP22(F, __VA_ARGS__))
#define CUCOREI_MAP24(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP23(F, __VA_ARGS__))
#define CUCOREI_MAP25(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP24(F, __VA_ARGS__))
#define CUCOREI_MAP26(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP25(F, __VA_ARGS__))
#define CUCOREI_MAP27(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP26(F, __VA_ARGS__))
#define CUCOREI_MAP28(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP27(F, __VA_ARGS__))
#define CUCOREI_MAP29(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP28(F, __VA_ARGS__))
#define CUCOREI_MAP30(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP29(F, __VA_ARGS__))
#define CUCOREI_MAP31(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP30(F, __VA_ARGS__))
#define CUCOREI_MAP32(F, x, ...) F(x) CUCOREI_EXPAND(CUCOREI_MAP31(F, __VA_ARGS__))
#define CUCOREI_33RD(_1, _2, _3, _4, _5, _6, _7, _8, _9, _10, _11, _12, _13, _14, _15, _16, _17,   \
                     _18, _19, _20, _21, _22, _23, _24, _25, _26, _27, _28, _29, _30, _31, _32, n, \
                     ...)                                                                          \
    n
#define CUCOREI_LENGTH(...)                                                                        \
    CUCOREI_EXPAND(CUCOREI_33RD(__VA_ARGS__, 32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20,   \
                                19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, \
                                0))
#define CUCOREI_MAP_PASTED(n) CUCOREI_MAP##n
#define CUCOREI_MAP_FOR(n) CUCOREI_MAP_PASTED(n)

/* Gives F(x) for each x of the list. */
#define CUCOREI_MAP(F, ...) \
    CUCOREI_EXPAND(CUCOREI_MAP_FOR(CUCOREI_LENGTH(__VA_ARGS__))(F, __VA_ARGS__))

/* This is 0, and does not compile if the list has a struct or its text is empty. Counting in an
 * array's length keeps clang from quoting the whole sum. The assertions cannot be in a struct,
 * since clang would then take a compound literal to be at file scope. */
#if defined(__GNUC__)
#define CUCOREI_PLUS_STRUCT(x) +CUCOREI_IS_STRUCT(x)
#define CUCOREI_CHECK_ARGS(text, ...)                                                      \
    __extension__({                                                                        \
        _Static_assert(sizeof(text) > 1, "for no arguments, write CUCORE_NO_ARGS");        \
        _Static_assert(sizeof(char[1 CUCOREI_MAP(CUCOREI_PLUS_STRUCT, __VA_ARGS__)]) == 1, \
                       "pass a struct as CUCORE_BY_VALUE(x), a view as &view");            \
        (size_t)0;                                                                         \
    })
#define CUCORE_ARG(x) ((void)CUCOREI_CHECK_ARGS(#x, x), CUCOREI_ARG(x))
#else
#define CUCOREI_CHECK_ARGS(text, ...) 0
#define CUCORE_ARG(x) CUCOREI_ARG(x)
#endif

/* If the list is empty, this _Generic stops GCC at the first of many syntax errors. */
#define CUCOREI_ITEM(x) _Generic((x), default : CUCOREI_ARG(x)),
#define CUCORE_ARGS(...)                                                                        \
    cucore_args_of(CUCOREI_CHECK_ARGS(#__VA_ARGS__, __VA_ARGS__) + CUCOREI_LENGTH(__VA_ARGS__), \
                   (const cucore_arg[]){CUCOREI_MAP(CUCOREI_ITEM, __VA_ARGS__)})

#else
/* These names are not declared, so the compiler quotes them. */
#define CUCORE_ARG(x) cucorei_before_C11_use_a_constructor_such_as_cucore_arg_int
#define CUCORE_ARGS(...) cucorei_before_C11_fill_an_array_and_use_cucore_args_of
#endif
