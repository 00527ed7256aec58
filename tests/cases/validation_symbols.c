/* The types that validation reads from mangled symbols, against those in the source. The kernels
 * have random signatures, so that every kind of type comes before and after every other. */
#include "compile_support.h"
#include "validation_support.h"

enum { KERNELS = 400, PARAMETERS = 4 };

/* What launches can find out about a parameter of 8 bytes. */
enum {
    INTEGER = 1,
    DOUBLE = 2,
    POINTER = 4,
    WRITTEN = 8,
    TO_FLOAT = 16,
    TO_DOUBLE = 32,
    TO_INT = 64,
    OUTPUT = POINTER | WRITTEN
};

static const char declarations[] =
    "struct pair { int a, b; };\n"
    "typedef void action(int *);\n"
    "enum class wide : long long {};\n"
    "template <class T, int N> struct box { T *item; struct part { T *item; }; };\n"
    "template <class... T> struct list { void *items; };\n"
    "template <template <class, int> class B, bool F> struct holder { void *item; };\n"
    "template <wide W> struct tagged { void *item; };\n"
    "namespace geo { struct point { float x, y; }; namespace deep { struct point { double x; }; } "
    "}\n"
    "namespace std { template <class T> struct cell { T *item; }; struct plain { double x; }; }\n";

/* T is float and U is const double *, as a template's parameters or as aliases. */
static const struct {
    const char *text;
    unsigned traits;
} types[] = {
    {"long long", INTEGER},
    {"unsigned long long", INTEGER},
    {"size_t", INTEGER},
    {"double", DOUBLE},
    {"const double", DOUBLE},
    {"float *", OUTPUT | TO_FLOAT},
    {"const float *", POINTER | TO_FLOAT},
    {"float *__restrict__", OUTPUT | TO_FLOAT},
    {"volatile float *", OUTPUT | TO_FLOAT},
    {"const volatile float *", POINTER | TO_FLOAT},
    {"double *", OUTPUT | TO_DOUBLE},
    {"const double *", POINTER | TO_DOUBLE},
    {"int *", OUTPUT | TO_INT},
    {"const unsigned *", POINTER | TO_INT},
    {"void *", OUTPUT},
    {"const void *", POINTER},
    {"const char *", POINTER},
    {"const float **", OUTPUT},
    {"float *const *", POINTER},
    {"float (*)[4]", OUTPUT | TO_FLOAT},
    {"const float (*)[2][3]", POINTER | TO_FLOAT},
    {"float (*)(float *, const pair &)", 0},
    {"void (*)()", 0},
    {"action *", 0},
    {"list<action> *", OUTPUT},
    {"float2", 0},
    {"const float4 *", POINTER},
    {"pair", 0},
    {"pair *", OUTPUT},
    {"const pair *", POINTER},
    {"wide", 0},
    {"geo::point", 0},
    {"const geo::point *", POINTER},
    {"geo::deep::point *", OUTPUT},
    {"box<float, 3>", 0},
    {"box<const float *, -1> *", OUTPUT},
    {"box<geo::point, 3>::part", 0},
    {"list<>", 0},
    {"list<float *, pair, const float *>", 0},
    {"holder<box, true>", 0},
    {"tagged<wide(2)>", 0},
    {"std::cell<double>", 0},
    {"const std::plain *", POINTER},
    {"T *", OUTPUT | TO_FLOAT},
    {"const T *", POINTER | TO_FLOAT},
    {"U", POINTER | TO_DOUBLE},
    {"U *", OUTPUT},
    {"box<T, 2>", 0},
    {"const std::cell<U> *", POINTER},
};

typedef struct signature {
    size_t types[PARAMETERS];
    char name[96];
} signature;

static const char *const template_heads[] = {
    "using T = float; using U = const double *;", "template <class T, class U>",
    "template <int N, class U, class V, class T>", "template <class T, class U, class... V>"};
static const char *const template_arguments[] = {"", "<float, const double *>",
                                                 "<7, const double *, box<pair, 1>, float>",
                                                 "<float, const double *, geo::point, int *>"};

/* Appends one kernel's source. Types come back often, since that is what makes substitutions. */
static char *write_kernel(char *end, signature *kernel, int number, uint64_t *seed) {
    size_t form = next_random(seed) % LENGTH(template_heads);
    const char *outer = next_random(seed) % 2 ? "geo" : "other";
    end += sprintf(end, "namespace %s { namespace k%d { %s __global__ void take_words(", outer,
                   number, template_heads[form]);
    for (size_t i = 0; i < PARAMETERS; i++) {
        bool repeats = i && next_random(seed) % 3 == 0;
        kernel->types[i] =
            repeats ? kernel->types[next_random(seed) % i] : next_random(seed) % LENGTH(types);
        end += sprintf(end, "%s, ", types[kernel->types[i]].text);
    }
    snprintf(kernel->name, sizeof kernel->name, "%s::k%d::take_words%s", outer, number,
             template_arguments[form]);
    return end + sprintf(end, "int) {} } }\n");
}

/* Gives the message that an argument is refused with, or "". The others say nothing of their type.
 */
static const char *refusal(const scene *s, cucore_kernel *kernel, size_t index, cucore_arg arg) {
    static const uint64_t zero = 0;
    cucore_arg args[PARAMETERS + 1] = {[PARAMETERS] = CUCORE_ARG(0)};
    for (size_t i = 0; i < PARAMETERS; i++) args[i] = i == index ? arg : CUCORE_BY_VALUE(zero);
    cucore_args all = cucore_args_of(LENGTH(args), args);
    if (cucore_launch(s->home, kernel, cucore_cover(0), all) == CUCORE_OK) return "";
    return cucore_last_error()->message;
}

static unsigned find_traits(const scene *s, cucore_kernel *kernel, size_t index,
                            cucore_buffer *constants) {
    cucore_view longs = matrix_of(s->result, CUCORE_INT64, 1, 1);
    unsigned traits = 0;
    const char *text = refusal(s, kernel, index, CUCORE_ARG(0.0));
    if (strstr(text, "takes an integer")) traits |= INTEGER;
    if (strstr(text, "takes a pointer")) traits |= POINTER;
    if (strstr(refusal(s, kernel, index, CUCORE_ARG(constants)), "not const")) traits |= WRITTEN;
    text = refusal(s, kernel, index, CUCORE_ARG(&longs));
    if (strstr(text, "takes a double")) traits |= DOUBLE;
    if (strstr(text, "to 32-bit floats")) traits |= TO_FLOAT;
    if (strstr(text, "to 64-bit floats")) traits |= TO_DOUBLE;
    if (strstr(text, "to 32-bit integers")) traits |= TO_INT;
    return traits;
}

typedef struct library {
    signature kernels[KERNELS];
    char symbols[KERNELS][512];
    void *cubin;
    size_t size;
} library;

/* This is done without validation, so that the symbols are all that it gets. */
static void compile_library(library *self) {
    static char source[KERNELS * 512];
    const char *names[KERNELS + 1] = {NULL};
    char *end = source + sprintf(source, "%s", declarations);
    uint64_t seed = 1;
    cucore_code *code;
    rig r = rig_open();
    for (int i = 0; i < KERNELS; i++) {
        end = write_kernel(end, &self->kernels[i], i, &seed);
        names[i] = self->kernels[i].name;
    }
    CHECK_OK(cucore_code_compile(r.context, source, &OPTIONS(.name_expressions = names), &code));
    for (int i = 0; i < KERNELS; i++)
        snprintf(self->symbols[i], sizeof *self->symbols, "%s",
                 cucore_code_lowered_name(code, names[i]));
    const void *bytes = cucore_code_bytes(code, &self->size);
    CHECK((self->cubin = malloc(self->size)) != NULL);
    memcpy(self->cubin, bytes, self->size);
    cucore_release(code);
    rig_close(&r);
}

TEST(validation_reads_the_types_of_random_signatures_from_their_symbols) {
    static library all;
    cucore_code *code;
    NEEDS_NVRTC();
    compile_library(&all);
    scene s = validated_scene_open();
    cucore_buffer *constants = read_only_buffer(&s, "constants");
    CHECK_OK(cucore_code_from_image(all.cubin, all.size, NULL, &code));
    free(all.cubin);
    for (size_t k = 0; k < KERNELS; k++) {
        cucore_kernel *kernel = kernel_in(&s, code, all.symbols[k]);
        for (size_t i = 0; i < PARAMETERS; i++) {
            unsigned found = find_traits(&s, kernel, i, constants);
            size_t type = all.kernels[k].types[i];
            if (found != types[type].traits)
                FAIL("parameter %zu of %s is %s, with traits %u and not %u", i + 1, all.symbols[k],
                     types[type].text, types[type].traits, found);
        }
    }
    cucore_release(code);
    validated_scene_close(&s);
}
