/* Runs the benchmarks named on the command line, or all of them. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

raw_driver cu;
cucore_context *context;
static int targets_met, targets_missed;

/* False for the simulated driver, whose times mean nothing. */
static bool load_real_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *symbol;
#define LOAD(name, since, traits, parameters, arguments) \
    symbol = dlsym(library, #name);                      \
    memcpy(&cu.name, &symbol, sizeof symbol);
    DRV_ENTRY_POINTS(LOAD)
    return !dlsym(library, SIM_CONTROLS_SYMBOL);
}

void check_driver(int result, const char *call) {
    if (result == 0) return;
    fprintf(stderr, "%s gave %d\n", call, result);
    exit(1);
}

void expect_result(bool is_right, const char *work, const char *otherwise) {
    if (is_right) return;
    fprintf(stderr, "%s: %s\n", work, otherwise);
    exit(1);
}

drv_pool create_keeping_pool(void) {
    drv_pool_properties properties = {.allocation_type = DRV_MEM_ALLOCATION_TYPE_PINNED,
                                      .location_type = DRV_MEM_LOCATION_TYPE_DEVICE};
    uint64_t keep_all = UINT64_MAX;
    drv_pool pool;
    DRIVER(cuMemPoolCreate(&pool, &properties));
    DRIVER(cuMemPoolSetAttribute(pool, DRV_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all));
    return pool;
}

bool has_free_memory(const char *subject, size_t gib) {
    size_t available;
    CUCORE_CHECK(cucore_context_trim(context));
    CUCORE_CHECK(cucore_context_get_memory(context, &available, NULL));
    if (available >> 30 >= gib) return true;
    printf("%s left out: the device has less than %zu GiB free\n", subject, gib);
    return false;
}

double finish_launches(drv_stream stream, double start, int count) {
    double each = (now() - start) / count;
    DRIVER(cuStreamSynchronize(stream));
    return each;
}

pairing run_pairs(timed_round ours, timed_round driver, void *argument, int rounds) {
    enum { MOST_ROUNDS = 2001, WARM_UP = 2 };
    static double our_times[MOST_ROUNDS], driver_times[MOST_ROUNDS], ratios[MOST_ROUNDS];
    if (rounds > MOST_ROUNDS) rounds = MOST_ROUNDS;
    for (int round = -WARM_UP; round < rounds; round++) {
        int i = round < 0 ? 0 : round;
        if (i % 2) driver_times[i] = driver(argument);
        our_times[i] = ours(argument);
        if (i % 2 == 0) driver_times[i] = driver(argument);
        ratios[i] = driver_times[i] / our_times[i];
    }
    return (pairing){median(our_times, rounds), median(driver_times, rounds),
                     median(ratios, rounds)};
}

static void print_verdict(const char *relation, double target, bool met) {
    if (target > 0) {
        printf("  %s %g: %s", relation, target, met ? "met" : "MISSED");
        ++*(met ? &targets_met : &targets_missed);
    }
    putchar('\n');
    fflush(stdout);
}

static void print_times(const char *work, pairing result) {
    printf("%-52s %11.0f %11.0f", work, result.ours, result.driver);
}

void report(const char *work, pairing result, double target) {
    print_times(work, result);
    printf(" %8.2fx faster", result.speedup);
    print_verdict("at least", target, result.speedup >= target);
}

void report_cost(const char *work, pairing result, double most) {
    print_times(work, result);
    printf(" %8.3fx as long", 1 / result.speedup);
    print_verdict("at most", most, 1 / result.speedup <= most);
}

void report_amount(const char *what, double amount, const char *unit, double most) {
    printf("%-76s %8.2f %s", what, amount, unit);
    print_verdict("at most", most, amount <= most);
}

void report_unmeasured(const char *what, double target) {
    printf("%s", what);
    print_verdict("at least", target, false);
}

/* The driver's context is kept meanwhile, so it stays current and need not be made again. */
void restart_library(const cucore_config *config) {
    drv_context kept;
    DRIVER(cuDevicePrimaryCtxRetain(&kept, 0));
    cucore_release(context);
    check_driver((int)cucore_shutdown(), "shutting down");
    CUCORE_CHECK(cucore_init(config));
    CUCORE_CHECK(cucore_context_create(NULL, &context));
    DRIVER(cuDevicePrimaryCtxRelease_v2(0));
}

double resident_mib(void) {
    char line[128] = "", *resident = line;
    FILE *status = fopen("/proc/self/statm", "r");
    if (status && fgets(line, sizeof line, status)) (void)strtol(line, &resident, 10);
    if (status) fclose(status);
    return strtod(resident, NULL) * 4096 / MIB;
}

static bool is_wanted(const char *name, int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], name) == 0) return true;
    return argc == 1;
}

/* If there is no GPU, it says why. */
static bool start_gpu(void) {
    cucore_device_info device;
    bool found = cucore_device_get_info(0, &device) == CUCORE_OK;
    if (!found || !load_real_driver()) {
        printf("All benchmarks but compile need a real GPU: %s\n",
               found ? "this is the simulated driver" : cucore_last_error()->message);
        return false;
    }
    CUCORE_CHECK(cucore_context_create(NULL, &context));
    DRIVER(cuCtxSetCurrent(cucore_context_handle(context)));
    return true;
}

static void print_gpu(void) {
    cucore_device_info device;
    int version = 0;
    CUCORE_CHECK(cucore_device_get_info(0, &device));
    CUCORE_CHECK(cucore_driver_version(&version));
    printf("%s, CUDA %d.%d\n", device.name, version / 1000, version % 1000 / 10);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } on_gpu[] = {{"programs", bench_programs},
                  {"launch", bench_launch},
                  {"graphs", bench_graphs},
                  {"uses", bench_uses},
                  {"streams", bench_streams},
                  {"allocation", bench_allocation},
                  {"traces", bench_traces},
                  {"pending", bench_pending_releases},
                  {"memory", bench_memory},
                  {"layouts", bench_layouts},
                  {"copies", bench_copies},
                  {"runtime", bench_runtime},
                  {"exchange", bench_exchange},
                  {"frame_loop", bench_frame_loop},
                  {"gl", bench_gl},
                  {"vulkan", bench_vulkan},
                  {"inspect", bench_inspect},
                  {"tails", bench_latency_tails}};
    if (argc == 4 && strcmp(argv[1], COMPILE_CHILD) == 0)
        return bench_compile_child(argv[2], argv[3]);
    if (argc == 2 && strcmp(argv[1], LIST_LAYOUTS) == 0) {
        bench_list_layouts();
        return 0;
    }
    bool has_gpu = start_gpu();
    if (argc == 4 && strcmp(argv[1], TRACES_CHILD) == 0) {
        if (has_gpu) bench_traces_child(argv[2], argv[3]);
        return 1;
    }
    if (has_gpu) print_gpu();
    printf("%-52s %11s %11s\n", "", "ours, ns", "theirs, ns");
    for (size_t i = 0; has_gpu && i < sizeof on_gpu / sizeof *on_gpu; i++)
        if (is_wanted(on_gpu[i].name, argc, argv)) on_gpu[i].run();
    if (is_wanted("compile", argc, argv)) bench_compile();
    printf("%d targets met, %d missed\n", targets_met, targets_missed);
    cucore_release(context);
    return cucore_shutdown() != 0;
}
