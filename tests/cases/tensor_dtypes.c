/* Element types: constants, names and sizes. */
#include "tensor_support.h"

static void check_dtype(cucore_dtype dtype, const char *name, int code, size_t bits) {
    char text[CUCORE_DTYPE_NAME_SIZE];
    cucore_dtype parsed;
    CHECK(cucore_dtype_is_known(dtype));
    CHECK_EQ(dtype.code, code);
    CHECK_EQ(cucore_dtype_bits(dtype), bits);
    if (strcmp(cucore_dtype_name(dtype, text), name) != 0) FAIL("%s is named %s", name, text);
    CHECK_OK(cucore_dtype_from_name(name, &parsed));
    CHECK(cucore_dtype_equal(parsed, dtype));
}

TEST(ordinary_dtypes_have_dlpacks_codes_and_their_names) {
    check_dtype(CUCORE_BOOL, "bool", kDLBool, 8);
    check_dtype(CUCORE_INT8, "int8", kDLInt, 8);
    check_dtype(CUCORE_INT16, "int16", kDLInt, 16);
    check_dtype(CUCORE_INT32, "int32", kDLInt, 32);
    check_dtype(CUCORE_INT64, "int64", kDLInt, 64);
    check_dtype(CUCORE_UINT8, "uint8", kDLUInt, 8);
    check_dtype(CUCORE_UINT16, "uint16", kDLUInt, 16);
    check_dtype(CUCORE_UINT32, "uint32", kDLUInt, 32);
    check_dtype(CUCORE_UINT64, "uint64", kDLUInt, 64);
    check_dtype(CUCORE_FLOAT16, "float16", kDLFloat, 16);
    check_dtype(CUCORE_FLOAT32, "float32", kDLFloat, 32);
    check_dtype(CUCORE_FLOAT64, "float64", kDLFloat, 64);
    check_dtype(CUCORE_BFLOAT16, "bfloat16", kDLBfloat, 16);
    check_dtype(CUCORE_COMPLEX32, "complex32", kDLComplex, 32);
    check_dtype(CUCORE_COMPLEX64, "complex64", kDLComplex, 64);
    check_dtype(CUCORE_COMPLEX128, "complex128", kDLComplex, 128);
    check_dtype(CUCORE_BCOMPLEX32, "bcomplex32", kDLBcomplex, 32);
    check_dtype(CUCORE_HANDLE64, "handle64", kDLOpaqueHandle, 64);
    check_dtype(cucore_dtype_of(CUCORE_DTYPE_FLOAT, 32, 4), "float32_x4", kDLFloat, 128);
}

TEST(narrow_dtypes_have_dlpacks_codes_and_their_names) {
    check_dtype(CUCORE_FLOAT8_E3M4, "float8_e3m4", kDLFloat8_e3m4, 8);
    check_dtype(CUCORE_FLOAT8_E4M3, "float8_e4m3", kDLFloat8_e4m3, 8);
    check_dtype(CUCORE_FLOAT8_E4M3B11FNUZ, "float8_e4m3b11fnuz", kDLFloat8_e4m3b11fnuz, 8);
    check_dtype(CUCORE_FLOAT8_E4M3FN, "float8_e4m3fn", kDLFloat8_e4m3fn, 8);
    check_dtype(CUCORE_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", kDLFloat8_e4m3fnuz, 8);
    check_dtype(CUCORE_FLOAT8_E5M2, "float8_e5m2", kDLFloat8_e5m2, 8);
    check_dtype(CUCORE_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", kDLFloat8_e5m2fnuz, 8);
    check_dtype(CUCORE_FLOAT8_E8M0FNU, "float8_e8m0fnu", kDLFloat8_e8m0fnu, 8);
    check_dtype(CUCORE_FLOAT6_E2M3FN, "float6_e2m3fn", kDLFloat6_e2m3fn, 6);
    check_dtype(CUCORE_FLOAT6_E3M2FN, "float6_e3m2fn", kDLFloat6_e3m2fn, 6);
    check_dtype(CUCORE_FLOAT4_E2M1FN, "float4_e2m1fn", kDLFloat4_e2m1fn, 4);
    check_dtype(cucore_dtype_of(kDLFloat4_e2m1fn, 4, 2), "float4_e2m1fn_x2", kDLFloat4_e2m1fn, 8);
    check_dtype(cucore_dtype_of(CUCORE_DTYPE_INT, 4, 1), "int4", kDLInt, 4);
}

TEST(the_size_of_a_dtype_is_rounded_up_once) {
    CHECK_EQ(cucore_dtype_size(CUCORE_FLOAT4_E2M1FN), 1);
    CHECK_EQ(cucore_dtype_size(cucore_dtype_of(CUCORE_DTYPE_FLOAT4_E2M1FN, 4, 3)), 2);
    CHECK_EQ(cucore_dtype_size(cucore_dtype_of(CUCORE_DTYPE_FLOAT6_E2M3FN, 6, 4)), 3);
    CHECK_EQ(cucore_dtype_size(cucore_dtype_of(CUCORE_DTYPE_COMPLEX, 128, 65535)), 16 * 65535);
}

TEST(dtypes_are_equal_only_in_all_three_parts) {
    CHECK(!cucore_dtype_equal(CUCORE_INT32, CUCORE_UINT32));
    CHECK(!cucore_dtype_equal(CUCORE_INT32, CUCORE_INT64));
    CHECK(!cucore_dtype_equal(CUCORE_INT32, cucore_dtype_of(CUCORE_DTYPE_INT, 32, 2)));
}

static void check_round_trip(cucore_dtype dtype, bool legacy) {
    static char memory[256];
    char name[CUCORE_DTYPE_NAME_SIZE];
    cucore_view view = host_view(memory, dtype, 1, LIST(3), NULL), back;
    cucore_dlpack tensor;
    cucore_buffer *buffer;
    CHECK_OK(
        cucore_view_to_dlpack(&view, NULL, &(cucore_dlpack_request){.legacy = legacy}, &tensor));
    CHECK_OK(cucore_view_from_dlpack(&tensor, NULL, &back, &buffer));
    CHECK(cucore_dtype_equal(back.dtype, dtype));
    CHECK_EQ(cucore_buffer_size(buffer), (3 * cucore_dtype_bits(dtype) + 7) / 8);
    cucore_release(buffer);
    CHECK_OK(cucore_dtype_from_name(cucore_dtype_name(dtype, name), &back.dtype));
    CHECK(cucore_dtype_equal(back.dtype, dtype));
}

TEST(every_known_dtype_survives_dlpack_and_its_name) {
    int known = 0;
    for (unsigned i = 0; i < 256 * 256; i++) {
        cucore_dtype dtype = cucore_dtype_of((uint8_t)(i >> 8), (uint8_t)i, 1);
        if (!cucore_dtype_is_known(dtype)) continue;
        for (; dtype.lanes <= 2; dtype.lanes++) check_round_trip(dtype, dtype.lanes == 2);
        known++;
    }
    /* Integers, floats, handles, bfloat16, complex numbers, bcomplex32, and those of one width. */
    CHECK_EQ(known, 2 * 8 + 4 + 31 + 1 + 3 + 1 + 12);
}

TEST(unknown_dtypes_are_refused_by_their_numbers) {
    const cucore_dtype unknown[] = {
        {kDLInt, 0, 1},       {kDLInt, 24, 1},    {kDLInt, 8, 0},     {kDLFloat, 8, 1},
        {kDLBool, 1, 1},      {kDLBfloat, 32, 1}, {kDLComplex, 8, 1}, {kDLFloat4_e2m1fn, 8, 1},
        {kDLBcomplex, 64, 1}, {19, 8, 1}};
    char name[CUCORE_DTYPE_NAME_SIZE];
    cucore_view view;
    for (size_t i = 0; i < LENGTH(unknown); i++)
        CHECK_UNSUPPORTED(cucore_view_from_pointer(name, ON_HOST, unknown[i], 0, NULL, NULL, &view),
                          "unknown dtype");
    CHECK_CONTAINS(cucore_dtype_name((cucore_dtype){255, 255, 65535}, name),
                   "(code 255, 255 bits, 65535 lanes)");
    CHECK_EQ(*cucore_dtype_name(CUCORE_BOOL, NULL), '\0');
}

TEST(names_of_no_dtype_are_not_found) {
    const char *names[] = {"",        "float",   "float8",      "float288", "Float32", "float32 ",
                           "int8_x0", "int8_x1", "int8_x65538", "float032", "bool8",   "_x"};
    cucore_dtype dtype;
    for (size_t i = 0; i < LENGTH(names); i++) {
        dtype = CUCORE_BOOL;
        CHECK_FAILS(cucore_dtype_from_name(names[i], &dtype), CUCORE_ERROR_NOT_FOUND,
                    "names no dtype");
        CHECK(is_zeroed(&dtype, sizeof dtype));
    }
    CHECK_INVALID(cucore_dtype_from_name(NULL, &dtype), "name");
    CHECK_INVALID(cucore_dtype_from_name("bool", NULL), "dtype");
}
