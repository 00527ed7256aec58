/* The disk cache against compiling. Each figure is the first call of a fresh process, which is this
 * program again; loading NVRTC is part of that call, and starting the process is not. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench.h"
#include "outside.h"

enum { HIT_ROUNDS = 9, MISS_ROUNDS = 25 };

#define ARCH "sm_90"

static const char source[] =
    "extern \"C\" __global__ void saxpy(float a, const float *x, float *y, int n) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < n) y[i] = a * x[i] + y[i];\n"
    "}\n";

static const char cub_source[] = "#include <cub/block/block_radix_sort.cuh>\n"
                                 "__global__ void sort(int *x) {\n"
                                 "    using Sort = cub::BlockRadixSort<int, 128, 1>;\n"
                                 "    __shared__ Sort::TempStorage room;\n"
                                 "    int items[1] = {x[threadIdx.x]};\n"
                                 "    Sort(room).Sort(items);\n"
                                 "    x[threadIdx.x] = items[0];\n"
                                 "}\n";

static void need(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "the compile benchmark expected %s\n", what);
    exit(1);
}

/* ---- In the child ---- */

typedef struct outcome {
    double time;
    uint64_t digest; /* of the cubin */
} outcome;

static uint64_t digest_of(const unsigned char *bytes, size_t size) {
    uint64_t digest = size;
    for (size_t i = 0; i < size; i++) digest = digest * 1000003 + bytes[i];
    return digest;
}

static cucore_status compile_with_library(const char *text, const char *cache_dir, bool hit,
                                          outcome *result) {
    cucore_compile_options options = {.arch = ARCH, .cache_dir = cache_dir};
    cucore_code *code;
    size_t size;
    double start = now();
    cucore_status status = cucore_code_compile(NULL, text, &options, &code);
    result->time = now() - start;
    if (status != CUCORE_OK) return status;
    need(cucore_code_was_cached(code) == hit, hit ? "a hit" : "a miss");
    const void *cubin = cucore_code_bytes(code, &size);
    result->digest = digest_of(cubin, size);
    cucore_release(code);
    return CUCORE_OK;
}

typedef struct nvrtc_calls {
    int (*Version)(int *, int *);
    int (*CreateProgram)(void **, const char *, const char *, int, const char **, const char **);
    int (*CompileProgram)(void *, int, const char **);
    int (*GetCUBINSize)(void *, size_t *);
    int (*GetCUBIN)(void *, void *);
    int (*DestroyProgram)(void **);
} nvrtc_calls;

static void find_call(void *library, const char *name, void *call) {
    void *symbol = dlsym(library, name);
    need(symbol != NULL, name);
    memcpy(call, &symbol, sizeof symbol);
}

static nvrtc_calls load_nvrtc(const char *path) {
    nvrtc_calls nvrtc;
    void *library = dlopen(path, RTLD_LAZY);
    need(library != NULL, "NVRTC to load");
#define FIND(name) find_call(library, "nvrtc" #name, &nvrtc.name)
    FIND(Version), FIND(CreateProgram), FIND(CompileProgram);
    FIND(GetCUBINSize), FIND(GetCUBIN), FIND(DestroyProgram);
    return nvrtc;
}

/* The library's flags, but for the toolkit's include folders: this source includes nothing. */
static outcome compile_with_nvrtc(const char *path) {
    static unsigned char cubin[1 << 16];
    const char *flags[] = {"--gpu-architecture=" ARCH, "--no-cache"};
    char builtins[PATH_MAX];
    void *program = NULL;
    int major = 0, minor = 0;
    size_t size = 0;
    double start = now();
    nvrtc_calls nvrtc = load_nvrtc(path);
    nvrtc.Version(&major, &minor);
    snprintf(builtins, sizeof builtins, "%.*slibnvrtc-builtins.so.%d.%d",
             (int)(basename(path) - path), path, major, minor);
    dlopen(builtins, RTLD_LAZY); /* NVRTC finds it by itself only on the loader's path */
    need(!nvrtc.CreateProgram(&program, source, "source", 0, NULL, NULL) &&
             !nvrtc.CompileProgram(program, 100 * major + minor >= 1209 ? 2 : 1, flags) &&
             !nvrtc.GetCUBINSize(program, &size) && size <= sizeof cubin &&
             !nvrtc.GetCUBIN(program, cubin) && !nvrtc.DestroyProgram(&program),
         "NVRTC to compile");
    double time = now() - start;
    return (outcome){time, digest_of(cubin, size)};
}

int bench_compile_child(const char *way, const char *path) {
    outcome result = {0, 0};
    if (strcmp(way, "nvrtc") == 0)
        result = compile_with_nvrtc(path);
    else if (strcmp(way, "cub") == 0)
        CUCORE_CHECK(compile_with_library(cub_source, path, true, &result));
    else
        CUCORE_CHECK(compile_with_library(source, path, strcmp(way, "hit") == 0, &result));
    return fwrite(&result, sizeof result, 1, stdout) != 1;
}

/* ---- In the parent ---- */

typedef struct trial {
    char folder[PATH_MAX];
    const char *nvrtc;
    uint64_t digest;
} trial;

static double time_child(const trial *self, const char *way, const char *path) {
    const char *arguments[] = {THIS_PROGRAM, COMPILE_CHILD, way, path, NULL};
    outcome result = {0, 0};
    need(ask_child(arguments, &result, sizeof result), "the child to succeed");
    need(result.digest == self->digest, "the same cubin every way");
    return result.time;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind;
    return place->level ? remove(path) : 0;
}

static void empty_folder(const char *folder) {
    need(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0, "to empty its cache");
}

static double time_hit(void *argument) {
    const trial *self = argument;
    return time_child(self, "hit", self->folder);
}

static double time_miss(void *argument) {
    const trial *self = argument;
    empty_folder(self->folder);
    return time_child(self, "miss", self->folder);
}

static double time_nvrtc(void *argument) {
    const trial *self = argument;
    return time_child(self, "nvrtc", self->nvrtc);
}

/* The file that the library has loaded. */
static const char *loaded_nvrtc(void) {
    Dl_info info = {0};
    void *library = dlopen("libnvrtc.so.13", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) library = dlopen("libnvrtc.so.12", RTLD_LAZY | RTLD_NOLOAD);
    need(library && dladdr(dlsym(library, "nvrtcVersion"), &info), "NVRTC to be loaded");
    return info.dli_fname;
}

/* A hit for CUB checks about a thousand headers. */
static void report_cub(trial *self) {
    outcome miss = {0, 0};
    double total = 0;
    if (compile_with_library(cub_source, self->folder, false, &miss) != CUCORE_OK) {
        printf("CUB is left out: %s\n", cucore_last_error()->message);
        return;
    }
    self->digest = miss.digest;
    for (int round = 0; round < HIT_ROUNDS; round++) total += time_child(self, "cub", self->folder);
    report_amount("Cache miss for a sort from CUB", miss.time / 1e6, "ms", 0);
    report_amount("  its hit in a fresh process, on average", total / HIT_ROUNDS / 1e6, "ms", 20);
}

void bench_compile(void) {
    const char *temporary = getenv("TMPDIR");
    trial self;
    outcome first = {0, 0};
    cucore_status status = compile_with_library(source, NULL, false, &first);
    if (status == CUCORE_ERROR_NO_COMPILER) {
        printf("Compiling is left out: %s\n", cucore_last_error()->message);
        return;
    }
    CUCORE_CHECK(status);
    self.digest = first.digest;
    self.nvrtc = loaded_nvrtc();
    snprintf(self.folder, sizeof self.folder, "%s/cucore-XXXXXX", temporary ? temporary : "/tmp");
    need(mkdtemp(self.folder) != NULL, "a temporary folder");
    report_cost("Cache miss in a fresh process, against NVRTC",
                run_pairs(time_miss, time_nvrtc, &self, MISS_ROUNDS), 1.05);
    report("Cache hit in a fresh process, against NVRTC",
           run_pairs(time_hit, time_nvrtc, &self, HIT_ROUNDS), 50);
    report_cub(&self);
    empty_folder(self.folder);
    rmdir(self.folder);
}
