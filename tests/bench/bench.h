/* What the benchmarks share. Each times the library and the driver in alternating rounds of one
 * run, and reports the median of the rounds' ratios. */
#ifndef BENCH_H
#define BENCH_H

#include "cuda_core.h"

#include "../harness/raw.h"
#include "measure.h"

#define MIB ((size_t)1 << 20)
#define DRIVER(call) check_driver(cu.call, #call)

extern raw_driver cu;
extern cucore_context *context; /* current on the main thread, as driver code needs */

void check_driver(int result, const char *call);
/* Ends the program if a result is wrong, since its time would mean nothing. */
void expect_result(bool is_right, const char *work, const char *otherwise);
drv_pool create_keeping_pool(void); /* The pool never gives memory back by itself. */

double resident_mib(void);
void restart_library(const cucore_config *config); /* Nothing but the context may be alive. */

/* Trims the default resource first. If too little is free, it prints "SUBJECT left out" and why. */
bool has_free_memory(const char *subject, size_t gib);

/* Returns the nanoseconds for each launch since `start`, and then waits for the stream. The wait is
 * not timed: it is there to keep the driver's queue from filling. */
double finish_launches(drv_stream stream, double start, int count);

/* Runs one round, and returns the nanoseconds for each operation. */
typedef double (*timed_round)(void *argument);

typedef struct pairing {
    double ours, driver; /* nanoseconds for each operation */
    double speedup;      /* the driver's time over ours */
} pairing;

pairing run_pairs(timed_round ours, timed_round driver, void *argument, int rounds);

/* target is the speedup wanted, or 0 for a row that only informs. */
void report(const char *work, pairing result, double target);
void report_cost(const char *work, pairing result, double most); /* as our time over the driver's */
void report_amount(const char *what, double amount, const char *unit, double most);
void report_unmeasured(const char *what, double target); /* A target counts as missed. */

void bench_programs(void);
void bench_launch(void);
void bench_graphs(void);
void bench_uses(void);
void bench_streams(void);
void bench_allocation(void);
void bench_traces(void);
void bench_copies(void);
void bench_layouts(void);
void bench_memory(void);
void bench_pending_releases(void);
void bench_latency_tails(void);
void bench_inspect(void);
void bench_runtime(void);
void bench_exchange(void);
void bench_frame_loop(void);
void bench_gl(void);
void bench_vulkan(void);
void bench_compile(void); /* needs no GPU */

/* `bench --compile-child WAY PATH` is one of bench_compile's fresh processes. */
#define COMPILE_CHILD "--compile-child"
int bench_compile_child(const char *way, const char *path);

/* `bench --traces-child ALLOCATOR PLUG_IN` is one of bench_traces' processes. PLUG_IN is empty for
 * an allocator that is part of this program. */
#define TRACES_CHILD "--traces-child"
_Noreturn void bench_traces_child(const char *name, const char *plug_in);

/* `bench --list-layouts` prints each everyday layout as a line of JSON, for peers to time. */
#define LIST_LAYOUTS "--list-layouts"
void bench_list_layouts(void);

#endif
