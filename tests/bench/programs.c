/* The whole programs of programs/, on this library and on the CUDA runtime. Each run is a fresh
 * process, and the two versions take turns. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench.h"
#include "outside.h"
#include "programs/outcome.h"

enum { ON_LIBRARY, ON_RUNTIME, VERSION_COUNT };
enum { JOB, MAIN_LOOP, PROCESS, MEASURE_COUNT };
enum { ROUNDS = 5, GIB_NEEDED = 2 };

static char model_path[PATH_MAX];

static void remove_model(void) {
    remove(model_path);
}

static bool write_model(const char *writer) {
    const char *arguments[] = {writer, model_path, NULL};
    const char *folder = getenv("TMPDIR");
    snprintf(model_path, sizeof model_path, "%s/cuda_core_model_XXXXXX", folder ? folder : "/tmp");
    int descriptor = mkstemp(model_path);
    if (descriptor < 0) return false;
    close(descriptor);
    if (atexit(remove_model) != 0) abort(); /* A failed check exits. */
    return ask_child(arguments, NULL, 0);
}

/* Returns the digest of the result. */
static uint64_t run_version(const char *folder, int version, int round,
                            double times[MEASURE_COUNT][VERSION_COUNT][ROUNDS]) {
    char name[64], path[PATH_MAX];
    const char *arguments[] = {path, model_path, NULL};
    program_outcome outcome = {0};
    snprintf(name, sizeof name, "%s/%s", folder, version == ON_LIBRARY ? "library" : "runtime");
    find_built_file("programs", name, path);
    double start = now();
    expect_result(ask_child(arguments, &outcome, sizeof outcome), name, "it has failed");
    times[PROCESS][version][round] = now() - start;
    times[JOB][version][round] = outcome.job;
    times[MAIN_LOOP][version][round] = outcome.main_loop;
    return outcome.digest;
}

static pairing summarise(double times[VERSION_COUNT][ROUNDS]) {
    double ratios[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) ratios[i] = times[ON_RUNTIME][i] / times[ON_LIBRARY][i];
    return (pairing){median(times[ON_LIBRARY], ROUNDS), median(times[ON_RUNTIME], ROUNDS),
                     median(ratios, ROUNDS)};
}

static void report_program(const char *folder) {
    double times[MEASURE_COUNT][VERSION_COUNT][ROUNDS];
    char work[96];
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t first = run_version(folder, round % 2, round, times);
        uint64_t second = run_version(folder, 1 - round % 2, round, times);
        expect_result(first == second, folder, "the two versions give different results");
    }
    snprintf(work, sizeof work, "Program %s, against the CUDA runtime", folder);
    report(work, summarise(times[JOB]), 0);
    report("  its main loop", summarise(times[MAIN_LOOP]), 0);
    report("  its whole process", summarise(times[PROCESS]), 0);
}

void bench_programs(void) {
    char writer[PATH_MAX];
    if (!find_built_file("programs", "write_model", writer)) {
        puts("The programs are left out: they need nvcc, cuBLAS and cuSPARSE of CUDA 13 or later");
        return;
    }
    if (!has_free_memory("The programs are", GIB_NEEDED)) return;
    if (write_model(writer)) {
        report_program("solver");
        report_program("decoder");
        report_program("frames");
    } else {
        puts("The programs are left out: the decoder's model cannot be written in TMPDIR");
    }
    remove_model();
}
