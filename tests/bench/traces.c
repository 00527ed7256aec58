/* Allocation traces on our heap, on the driver's pool, and on PyTorch's and RMM's allocators.
 *
 * Each allocator gets a process of its own, one after another. So none meets the memory that
 * another has kept, and one that crashes or hangs loses only its own remaining figures. */
#define _GNU_SOURCE
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "outside.h"
#include "traces.h"

enum { OURS, DRIVER_POOL, PYTORCH, RMM_POOL, RMM_ARENA, CONTENDER_COUNT };
enum { SECONDS_FOR_EACH = 20, GIB_NEEDED = 16 };

typedef struct contender {
    const char *name;
    const char *symbol;
    const char *plug_in; /* It is NULL for an allocator that is part of this program. */
    bool is_present;
    int finished; /* So many traces have a result. */
    trace_result results[TRACE_COUNT];
} contender;

static trace traces[TRACE_COUNT];
static contender contenders[CONTENDER_COUNT] = {
    [OURS] = {.name = "ours", .symbol = "our_allocator"},
    [DRIVER_POOL] = {.name = "the driver", .symbol = "driver_allocator"},
    [PYTORCH] = {.name = "PyTorch", .symbol = "pytorch_allocator", .plug_in = "pytorch.so"},
    [RMM_POOL] = {.name = "RMM's pool", .symbol = "rmm_pool_allocator", .plug_in = "rmm.so"},
    [RMM_ARENA] = {.name = "RMM's arena", .symbol = "rmm_arena_allocator", .plug_in = "rmm.so"},
};

/* ---- Running the children ---- */

/* This is also true when the child has ended. */
static bool is_readable_by(int descriptor, double deadline) {
    struct pollfd wanted = {.fd = descriptor, .events = POLLIN};
    double milliseconds = fmax((deadline - now()) / 1e6, 0);
    return poll(&wanted, 1, (int)milliseconds) == 1;
}

/* A child that is stuck in the driver may outlive even SIGKILL, so the wait has a limit. */
static void end_child(pid_t child) {
    double deadline = now() + 5e9;
    kill(child, SIGKILL);
    while (waitpid(child, NULL, WNOHANG) == 0 && now() < deadline) usleep(10000);
}

static void run_contender(contender *self) {
    char plug_in[PATH_MAX] = "";
    const char *arguments[] = {THIS_PROGRAM, TRACES_CHILD, self->symbol, plug_in, NULL};
    pid_t child;
    self->is_present = !self->plug_in || find_built_file("peers", self->plug_in, plug_in);
    if (!self->is_present) return;
    double deadline = now() + SECONDS_FOR_EACH * 1e9;
    int descriptor = start_child(arguments, RESULT_DESCRIPTOR, &child);
    bool is_in_time = true;
    while (self->finished < TRACE_COUNT) {
        trace_result *result = &self->results[self->finished];
        is_in_time = is_readable_by(descriptor, deadline);
        if (!is_in_time || read(descriptor, result, sizeof *result) != sizeof *result) break;
        self->finished++;
    }
    end_child(child);
    close(descriptor);
    if (self->finished < TRACE_COUNT)
        printf("The replay on %s %s in the trace %s\n", self->name,
               is_in_time ? "failed" : "ran out of time", traces[self->finished].name);
}

/* ---- Reporting ---- */

static void print_table(void) {
    puts("Traces: ns for an allocation or a free (peak reserved over peak live)");
    printf("%20s", "");
    for (const contender *each = contenders; each < contenders + CONTENDER_COUNT; each++)
        if (each->is_present) printf(" %15s", each->name);
    putchar('\n');
    for (int i = 0; i < TRACE_COUNT; i++) {
        printf("  %-18s", traces[i].name);
        for (const contender *each = contenders; each < contenders + CONTENDER_COUNT; each++) {
            const trace_result *result = &each->results[i];
            if (i < each->finished)
                printf(" %8.0f (%4.2f)", result->time,
                       (double)result->peak_reserved / (double)traces[i].peak_live);
            else if (each->is_present)
                printf(" %15s", "none");
        }
        putchar('\n');
    }
}

/* A target of 0 makes its row only inform. */
typedef struct targets {
    double mean_speedup, worst_speedup;
    const char *exempt_trace; /* This one, if any, does not count for the worst speedup. */
    double mean_memory, worst_memory;
} targets;

static pairing pairing_on(int index, const contender *rival) {
    double ours = contenders[OURS].results[index].time;
    double theirs = rival->results[index].time;
    return (pairing){ours, theirs, theirs / ours};
}

/* The mean is geometric, and starts with ones. */
static void add_to_mean(pairing *mean, pairing each) {
    mean->ours *= pow(each.ours, 1.0 / TRACE_COUNT);
    mean->driver *= pow(each.driver, 1.0 / TRACE_COUNT);
    mean->speedup = mean->driver / mean->ours;
}

static void report_speed(const contender *rival, targets wanted) {
    const char *exempt = wanted.exempt_trace ? wanted.exempt_trace : "";
    pairing mean = {1, 1, 1}, worst = {0, 0, INFINITY};
    const char *worst_name = "";
    char what[96];
    for (int i = 0; i < TRACE_COUNT; i++) {
        pairing each = pairing_on(i, rival);
        add_to_mean(&mean, each);
        if (each.speedup >= worst.speedup || strcmp(traces[i].name, exempt) == 0) continue;
        worst = each;
        worst_name = traces[i].name;
    }
    snprintf(what, sizeof what, "Traces, against %s: geometric mean", rival->name);
    report(what, mean, wanted.mean_speedup);
    snprintf(what, sizeof what, "  the worst trace%s%s (%s)", *exempt ? " but " : "", exempt,
             worst_name);
    report(what, worst, wanted.worst_speedup);
}

/* The driver's pool maps 32 MiB at a time, so a ratio says nothing about a trace that needs less.
 */
static bool is_large_enough(int index) {
    return traces[index].peak_live >= (size_t)32 << 20;
}

static void report_memory(const contender *rival, targets wanted) {
    double product = 1, worst = 0;
    int count = 0;
    const char *worst_name = "";
    char what[96];
    for (int i = 0; i < TRACE_COUNT; i++) {
        if (!is_large_enough(i)) continue;
        double ratio = (double)contenders[OURS].results[i].peak_reserved /
                       (double)rival->results[i].peak_reserved;
        product *= ratio;
        count++;
        if (ratio <= worst) continue;
        worst = ratio;
        worst_name = traces[i].name;
    }
    snprintf(what, sizeof what, "  peak reserved, over that of %s: geometric mean", rival->name);
    report_amount(what, pow(product, 1.0 / count), "times", wanted.mean_memory);
    snprintf(what, sizeof what, "  the same for the worst trace (%s)", worst_name);
    report_amount(what, worst, "times", wanted.worst_memory);
}

/* A mean over only some of the traces could pass for the real one, so none is given. */
static void report_against(const contender *rival, targets wanted) {
    if (!rival->is_present) return;
    if (contenders[OURS].finished == TRACE_COUNT && rival->finished == TRACE_COUNT) {
        report_speed(rival, wanted);
        report_memory(rival, wanted);
        return;
    }
    char what[96];
    snprintf(what, sizeof what, "Traces, against %s: not all were finished", rival->name);
    report_unmeasured(what, wanted.mean_speedup);
}

static const contender *fastest_rival_on(int index) {
    const contender *fastest = &contenders[DRIVER_POOL];
    for (const contender *each = fastest + 1; each < contenders + CONTENDER_COUNT; each++)
        if (each->results[index].time < fastest->results[index].time) fastest = each;
    return fastest;
}

static void report_trace(const char *title, int index) {
    const contender *rival = fastest_rival_on(index);
    char what[96];
    snprintf(what, sizeof what, "%s %s, against %s", title, traces[index].name, rival->name);
    report(what, pairing_on(index, rival), 0);
}

/* The fastest of only some of the rivals could pass for the fastest of all, so this needs all. */
static void report_against_fastest(void) {
    pairing mean = {1, 1, 1};
    double least_speedup = INFINITY;
    int worst = 0;
    for (int i = 0; i < CONTENDER_COUNT; i++)
        if (contenders[i].finished < TRACE_COUNT) return;
    puts("Traces, each against the allocator that is fastest on it:");
    for (int i = 0; i < TRACE_COUNT; i++) {
        pairing each = pairing_on(i, fastest_rival_on(i));
        report_trace("Trace", i);
        add_to_mean(&mean, each);
        if (each.speedup >= least_speedup) continue;
        least_speedup = each.speedup;
        worst = i;
    }
    report("Mean trace, against the fastest of each", mean, 0);
    report_trace("Worst trace:", worst);
}

void bench_traces(void) {
    if (!has_free_memory("The traces are", GIB_NEEDED)) return;
    traces_create(traces);
    for (int i = 0; i < CONTENDER_COUNT; i++) run_contender(&contenders[i]);
    if (!contenders[PYTORCH].is_present)
        puts("PyTorch is left out of the traces: its plug-in needs torch, for CUDA, in PYTHON");
    if (!contenders[RMM_POOL].is_present)
        puts("RMM is left out of the traces: its plug-in needs librmm and rapids_logger in PYTHON");
    print_table();
    puts(
        "The ratios of memory leave out traces with under 32 MiB live, the least that a pool maps");
    report_against(&contenders[DRIVER_POOL], (targets){.mean_speedup = 8, .worst_speedup = 1});
    /* job_4G passes the idle limit, so our heap may give memory back there. PyTorch never does. */
    report_against(&contenders[PYTORCH], (targets){.mean_speedup = 3,
                                                   .worst_speedup = 1,
                                                   .exempt_trace = "job_4G",
                                                   .mean_memory = 1.1,
                                                   .worst_memory = 1.35});
    report_against(&contenders[RMM_POOL], (targets){0});
    report_against(&contenders[RMM_ARENA], (targets){0});
    report_against_fastest();
    traces_destroy(traces);
}
