/* What CUCORE_ARGS makes of each kind of argument. This is both C11 and C++11. */
#include <stdio.h>

#include "cuda_core.h"

static int failures;

static void expect(bool holds, const char *what) {
    if (!holds) printf("wrong: %s\n", what);
    failures += !holds;
}

static bool is_scalar(cucore_args args, const void *value, size_t size) {
    const cucore_arg *arg = args.items;
    return args.count == 1 && arg->kind == CUCORE_ARG_SCALAR && arg->size == size &&
           memcmp(&arg->as.scalar, value, size) == 0;
}

static bool refers_to(cucore_args args, cucore_arg_kind kind, const void *pointer, size_t size,
                      const cucore_buffer *buffer) {
    const cucore_arg *arg = args.items;
    return args.count == 1 && arg->kind == kind && arg->as.pointer == pointer &&
           arg->size == size && arg->buffer == buffer;
}

static bool equals(cucore_args args, cucore_arg arg) {
    return refers_to(args, arg.kind, (const void *)arg.as.pointer, arg.size, arg.buffer);
}

#define EXPECT(...) expect(__VA_ARGS__, #__VA_ARGS__)
#define ARRIVES_AS(type, ...)                                                             \
    do {                                                                                  \
        type wanted = __VA_ARGS__;                                                        \
        expect(is_scalar(CUCORE_ARGS(__VA_ARGS__), &wanted, sizeof(type)), #__VA_ARGS__); \
    } while (0)
#define SCALAR(type, value) ARRIVES_AS(type, (type)(value))

typedef enum colour { RED, GREEN } colour;

static void scalars(void) {
    const short constant = -3;
    volatile float changing = 0.5f;
    SCALAR(bool, true);
    SCALAR(char, 'x');
    SCALAR(signed char, -2);
    SCALAR(unsigned char, 200);
    SCALAR(short, -300);
    SCALAR(unsigned short, 60000);
    SCALAR(int, -70000);
    SCALAR(unsigned, 4000000000u);
    SCALAR(long, -5);
    SCALAR(unsigned long, -6);
    SCALAR(long long, INT64_MIN);
    SCALAR(unsigned long long, UINT64_MAX);
    SCALAR(size_t, SIZE_MAX);
    SCALAR(float, 1.5);
    SCALAR(double, 0.1);
    SCALAR(colour, GREEN);
    ARRIVES_AS(colour, GREEN);
    ARRIVES_AS(short, constant);
    ARRIVES_AS(float, changing);
    EXPECT(cucore_arg_schar(1).size == 1 && cucore_arg_uchar(1).size == 1 &&
           cucore_arg_ushort(1).size == 2);
}

static void halves(void) {
#if defined(CUCOREI_HAS_FLOAT16)
    const unsigned short one_and_a_half = 0x3E00;
    const _Float16 half = (_Float16)1.5f;
    EXPECT(is_scalar(CUCORE_ARGS(half), &one_and_a_half, sizeof half));
    EXPECT(CUCORE_ARG(half).note.form == CUCOREI_FORM_FLOAT);
#endif
}

static void pointers(void) {
    float array[3] = {0};
    const int constants[2] = {0};
    ARRIVES_AS(float *, array);
    ARRIVES_AS(float *, &array[1]);
    ARRIVES_AS(const int *, constants);
    SCALAR(void *, array);
    SCALAR(volatile float *, array);
    ARRIVES_AS(void *, NULL);
}

#ifndef __cplusplus
/* The macros look at each argument in a constant expression too, where these must still compile. */
static void only_in_c(int count) {
    float rows[2][count];
    struct {
        unsigned whole : 32;
    } bits = {7};
    ARRIVES_AS(int, ((int[]){count, 2})[0]);
    ARRIVES_AS(void *, rows);
    ARRIVES_AS(unsigned, bits.whole);
    EXPECT(CUCORE_ARGS(CUCORE_BY_VALUE((cucore_dtype){(uint8_t)count, 8, 1})).items->size == 4);
    EXPECT(CUCORE_ARGS(CUCORE_ARG(count)).items->size == sizeof count);
#if defined(__GNUC__)
    ARRIVES_AS(int, __extension__({ count + 1; }));
#endif
}
#else
enum class narrow : uint8_t { value = 200 };
enum wide : int64_t { far_below = INT64_MIN };

struct metres {
    operator float() const {
        return 2.5f;
    }
};

static void only_in_cxx(void) {
    EXPECT(CUCORE_ARGS().count == 0);
    ARRIVES_AS(float, metres());
    ARRIVES_AS(narrow, narrow::value);
    ARRIVES_AS(wide, far_below);
    ARRIVES_AS(void *, nullptr);
    ARRIVES_AS(char, 'x');
    ARRIVES_AS(char16_t, u'x');
    ARRIVES_AS(char32_t, U'x');
    ARRIVES_AS(wchar_t, L'x');
}
#endif

static void memory(void) {
    const cucore_dtype byte = {1, 8, 1};
    const int64_t shape[] = {16};
    struct {
        double x, y, z;
    } point = {1, 2, 3};
    cucore_buffer *buffer;
    cucore_view view;
    CUCORE_CHECK(cucore_buffer_create(cucore_mr_host(), 64, NULL, &buffer));
    CUCORE_CHECK(cucore_view_from_buffer(buffer, 8, byte, 1, shape, NULL, &view));
    const cucore_buffer *constant_buffer = buffer;
    const cucore_view *constant_view = &view;
    const cucore_span span = cucore_span_slice(cucore_span_of(buffer), 4, 12);

    EXPECT(refers_to(CUCORE_ARGS(buffer), CUCORE_ARG_BUFFER, NULL, 0, buffer));
    EXPECT(refers_to(CUCORE_ARGS(constant_buffer), CUCORE_ARG_BUFFER, NULL, 0, buffer));
    EXPECT(refers_to(CUCORE_ARGS(span), CUCORE_ARG_SPAN, span.data, 12, buffer));
    EXPECT(cucore_arg_view(&view).buffer == buffer);
    EXPECT(equals(CUCORE_ARGS(&view), cucore_arg_view(&view)));
    EXPECT(equals(CUCORE_ARGS(constant_view), cucore_arg_view(&view)));
    EXPECT(refers_to(CUCORE_ARGS(CUCORE_BY_VALUE(point)), CUCORE_ARG_BYTES, &point, sizeof point,
                     NULL));
    cucore_release(buffer);
}

/* As plain pointers they would be scalars. */
static void images(void) {
    cucore_texture *texture = NULL;
    cucore_surface *surface = NULL;
    const cucore_texture *constant_texture = NULL;
    const cucore_surface *constant_surface = NULL;
    EXPECT(refers_to(CUCORE_ARGS(texture), CUCORE_ARG_DEAD, NULL, 0, NULL));
    EXPECT(refers_to(CUCORE_ARGS(surface), CUCORE_ARG_DEAD, NULL, 0, NULL));
    EXPECT(equals(CUCORE_ARGS(constant_texture), cucore_arg_texture(texture)));
    EXPECT(equals(CUCORE_ARGS(constant_surface), cucore_arg_surface(surface)));
}

static void inputs(void) {
    cucore_input *input;
    CUCORE_CHECK(cucore_input_create(CUCORE_ARG((short)3), &input));
    const cucore_input *constant_input = input;
    EXPECT(cucore_arg_input(input).size == sizeof(short));
    EXPECT(equals(CUCORE_ARGS(input), cucore_arg_input(input)));
    EXPECT(equals(CUCORE_ARGS(constant_input), cucore_arg_input(input)));
    cucore_release(input);
}

static int evaluations[32];

static int counted(int position) {
    evaluations[position]++;
    return position;
}

static bool in_order_and_evaluated_once(cucore_args args) {
    for (int i = 0; i < 32 && args.count == 32; i++) {
        if (evaluations[i] != 1 || !is_scalar(cucore_args_of(1, args.items + i), &i, sizeof i))
            return false;
    }
    return args.count == 32;
}

#define FOUR(first) counted(first), counted((first) + 1), counted((first) + 2), counted((first) + 3)

int main(void) {
    scalars();
    halves();
    pointers();
    memory();
    images();
    inputs();
#ifdef __cplusplus
    only_in_cxx();
#else
    only_in_c(3);
#endif
    EXPECT(CUCORE_NO_ARGS.count == 0);
    EXPECT(in_order_and_evaluated_once(
        CUCORE_ARGS(FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28))));
    return failures != 0;
}
