#include "internal.h"

/* ---- Element types: names, and NumPy's type strings ---- */

/* The families of types, indexed by cucore_dtype_code. */
static const struct {
    const char *name;
    uint8_t bits; /* 0 if the family has several widths, which then follow the name: "int32" */
    char letter;  /* its letter in NumPy's type strings, or 0 if it has none */
} cucorei_dtype_families[] = {{"int", 0, 'i'},          {"uint", 0, 'u'},
                              {"float", 0, 'f'},        {"handle", 0, 0},
                              {"bfloat", 0, 0},         {"complex", 0, 'c'},
                              {"bool", 8, 'b'},         {"float8_e3m4", 8, 0},
                              {"float8_e4m3", 8, 0},    {"float8_e4m3b11fnuz", 8, 0},
                              {"float8_e4m3fn", 8, 0},  {"float8_e4m3fnuz", 8, 0},
                              {"float8_e5m2", 8, 0},    {"float8_e5m2fnuz", 8, 0},
                              {"float8_e8m0fnu", 8, 0}, {"float6_e2m3fn", 6, 0},
                              {"float6_e3m2fn", 6, 0},  {"float4_e2m1fn", 4, 0},
                              {"bcomplex", 0, 0}};

CUDA_CORE_API const char *cucore_dtype_name(cucore_dtype dtype, char name[CUCORE_DTYPE_NAME_SIZE]) {
    if (!name) return "";
    if (!cucore_dtype_is_known(dtype)) {
        snprintf(name, CUCORE_DTYPE_NAME_SIZE, "(code %d, %d bits, %d lanes)", dtype.code,
                 dtype.bits, dtype.lanes);
        return name;
    }
    snprintf(name, CUCORE_DTYPE_NAME_SIZE, "%s", cucorei_dtype_families[dtype.code].name);
    if (!cucorei_dtype_families[dtype.code].bits)
        cucorei_message_append(name, CUCORE_DTYPE_NAME_SIZE, "%d", dtype.bits);
    if (dtype.lanes > 1) cucorei_message_append(name, CUCORE_DTYPE_NAME_SIZE, "_x%d", dtype.lanes);
    return name;
}

/* Reads the bits and lanes out of the name, and then looks for the family that cucore_dtype_name
 * spells that way with those numbers. */
CUDA_CORE_API cucore_status cucore_dtype_from_name(const char *name, cucore_dtype *dtype) {
    char spelled[CUCORE_DTYPE_NAME_SIZE];
    CUCOREI_ENTER_WITH(dtype);
    CUCOREI_NEED(name);
    const char *suffix = strstr(name, "_x");
    uint8_t bits = (uint8_t)strtoul(name + strcspn(name, "0123456789"), NULL, 10);
    uint16_t lanes = (uint16_t)(suffix ? strtoul(suffix + 2, NULL, 10) : 1);
    for (size_t code = 0; code < CUCOREI_COUNT(cucorei_dtype_families); code++) {
        uint8_t fixed = cucorei_dtype_families[code].bits;
        cucore_dtype guess = cucore_dtype_of((uint8_t)code, fixed ? fixed : bits, lanes);
        if (!cucore_dtype_is_known(guess) || strcmp(cucore_dtype_name(guess, spelled), name) != 0)
            continue;
        *dtype = guess;
        return CUCORE_OK;
    }
    return CUCOREI_FAIL(CUCORE_ERROR_NOT_FOUND,
                        "\"%.64s\" names no dtype; names look like float32, "
                        "bfloat16 or float8_e4m3fn",
                        name);
}

CUCOREI_SHARED cucore_status cucorei_dtype_parse_typestr(const char *typestr, cucore_dtype *dtype) {
    CUCOREI_NEED(typestr);
    bool has_prefix = typestr[0] && strchr("<>|=", typestr[0]) && typestr[1];
    size_t digits = has_prefix ? strspn(typestr + 2, "0123456789") : 0;
    /* These letters stand for objects, strings, raw bytes, dates, durations and bit fields. */
    if (has_prefix && strchr("OSUVMmt", typestr[1]))
        return CUCOREI_UNSUPPORTED("type string \"%.32s\" is not a number type that DLPack has",
                                   typestr);
    if (!digits || digits > 4 || typestr[2 + digits] || !strchr("iufcb", typestr[1]))
        return CUCOREI_INVALID("type string \"%.32s\" is malformed; it should look like \"<f4\"",
                               typestr);
    unsigned long size = strtoul(typestr + 2, NULL, 10);
    uint8_t code = 0;
    while (cucorei_dtype_families[code].letter != typestr[1]) code++;
    *dtype = cucore_dtype_of(code, (uint8_t)(8 * size), 1);
    /* Larger sizes are refused because "<f16" is the x87's long double, not IEEE's 128-bit
     * float. */
    if (size > (typestr[1] == 'c' ? 16u : 8u) || !cucore_dtype_is_known(*dtype))
        return CUCOREI_UNSUPPORTED("type string \"%s\" has a size that DLPack has no such type of",
                                   typestr);
    if (typestr[0] == '>' && size > 1)
        return CUCOREI_UNSUPPORTED("type string \"%s\" has a foreign byte order: big-endian",
                                   typestr);
    return CUCORE_OK;
}

CUCOREI_SHARED cucore_status cucorei_dtype_format_typestr(cucore_dtype dtype, char *typestr,
                                                          size_t capacity) {
    char name[CUCORE_DTYPE_NAME_SIZE];
    CUCOREI_ASSERT(cucore_dtype_is_known(dtype));
    char letter = cucorei_dtype_families[dtype.code].letter;
    bool numpy_has_width = letter == 'c' ? dtype.bits >= 64 : dtype.bits >= 8 && dtype.bits <= 64;
    if (!letter || !numpy_has_width || dtype.lanes != 1)
        return CUCOREI_UNSUPPORTED("an array interface has no type string for %s; use DLPack",
                                   cucore_dtype_name(dtype, name));
    snprintf(typestr, capacity, "%c%c%d", dtype.bits == 8 ? '|' : '<', letter, dtype.bits / 8);
    return CUCORE_OK;
}
