/* The command line, the list of cases, and the supervisor that runs them.
 *
 * Cases share one worker process, because the real driver is slow to start. The supervisor replaces
 * the worker after a failure, a crash or a hang, so that one bad case does not spoil the rest. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "os.h"
#include "runner.h"

static const char usage[] =
    "usage: %s [PART...] [--exclude PART]... [--timeout SECONDS] [--list]\n"
    "           [--share FOLDER | --alone]\n"
    "       %s --run NAME\n"
    "PART selects the cases with it in their name or file name.\n"
    "--share divides the cases among all processes that are given the same empty FOLDER.\n"
    "--alone runs the cases that --share leaves out, since nothing may run beside them.\n"
    "--run runs one case in this very process, for a debugger.\n";

enum { MAX_CASES = 8192, MAX_FILTERS = 256 };
enum { SLOW_SECONDS = 15 };    /* A case that takes this long is named in the summary. */
enum { DESCRIBE_DRIVER = -1 }; /* a request to the worker; the others are indices of cases */
enum { WORKER_SPENT = 256 };   /* added to the outcome in its reply */

static harness_case cases[MAX_CASES];
static int case_count;

struct filters {
    const char *parts[MAX_FILTERS];
    int count;
};

static struct {
    struct filters included, excluded;
    int timeout;
    const char *shared_folder;
    bool list, alone;
} options = {.timeout = 120};

static harness_child worker;
static int passed, failed, skipped;

void harness_register(harness_case test) {
    if (case_count == MAX_CASES) abort();
    cases[case_count++] = test;
}

static int compare_places(const void *first, const void *second) {
    const harness_case *a = first, *b = second;
    int by_file = strcmp(a->file, b->file);
    return by_file ? by_file : a->line - b->line;
}

static const harness_case *case_named(const char *name) {
    for (int i = 0; i < case_count; i++) {
        if (strcmp(cases[i].name, name) == 0) return &cases[i];
    }
    return NULL;
}

static bool names_are_unique(void) {
    for (int i = 0; i < case_count; i++) {
        if (case_named(cases[i].name) == &cases[i]) continue;
        printf("%s:%d: another case is named %s\n", cases[i].file, cases[i].line, cases[i].name);
        return false;
    }
    return true;
}

/* ---- In a child ---- */

static void describe_driver(void) {
    char name[128] = "no device";
    int version = 0;
    if (!raw()) {
        puts("driver: none");
        return;
    }
    raw()->cuDriverGetVersion(&version);
    if (raw_has_device()) raw()->cuDeviceGetName(name, sizeof name, 0);
    printf("driver: %s, CUDA %d.%d, %s\n", sim() ? "simulated" : "real", version / 1000,
           version % 1000 / 10, name);
}

/* Otherwise each case's shutdown would destroy it, and the next would spend long on a new one. */
static void keep_real_primary_context(void) {
    drv_context context;
    if (!sim() && raw_has_device()) raw()->cuDevicePrimaryCtxRetain(&context, 0);
}

static int serve(void) {
    keep_real_primary_context();
    for (int request; harness_parent_receive(&request);) {
        enum outcome outcome = PASSED;
        if (request == DESCRIBE_DRIVER) {
            describe_driver();
        } else {
            outcome = case_run(&cases[request]);
        }
        bool spent = outcome == FAILED || fixture_may_have_leaked() || fixture_spoilt_driver();
        harness_parent_send((int)outcome + (spent ? WORKER_SPENT : 0));
        if (spent) _Exit(0); /* exit would set the leak checker off */
    }
    return 0;
}

static int run_here(const char *name) {
    const harness_case *test = case_named(name);
    if (!test) {
        printf("no case is named %s\n", name);
        return FAILED;
    }
    if (test->environment) harness_os_set_environment(test->environment);
    enum outcome outcome = case_run(test);
    if (outcome == FAILED || fixture_may_have_leaked()) _Exit((int)outcome);
    return (int)outcome;
}

harness_child harness_start_helper(const char *name, const char *environment) {
    return harness_child_start("--run", name, environment);
}

/* ---- In the supervisor ---- */

static enum outcome report_ending(const char *name, int status) {
    if (status == CHILD_TIMED_OUT) {
        printf("%s: still running after %d s\n", name, options.timeout);
    } else if (status > 128) {
        printf("%s: ended by signal %d\n", name, status - 128);
    } else {
        printf("%s: the process exited with status %d\n", name, status);
    }
    return FAILED;
}

static enum outcome ask_worker(int request, const char *name) {
    if (!worker.id) worker = harness_child_start("--serve", NULL, "");
    harness_child_send(&worker, request);
    int reply = harness_child_receive(&worker, options.timeout);
    if (reply < 0) {
        int patience = reply == CHILD_TIMED_OUT ? 0 : options.timeout;
        return report_ending(name, harness_child_finish(&worker, patience));
    }
    if (reply >= WORKER_SPENT) harness_child_finish(&worker, options.timeout);
    return (enum outcome)(reply % WORKER_SPENT);
}

static enum outcome run_isolated(const harness_case *test) {
    harness_child child = harness_start_helper(test->name, test->environment);
    int status = harness_child_finish(&child, options.timeout);
    if (status == PASSED || status == SKIPPED) return (enum outcome)status;
    return report_ending(test->name, status);
}

static void run_and_count(int index) {
    const harness_case *test = &cases[index];
    time_t started = time(NULL);
    enum outcome outcome = test->environment ? run_isolated(test) : ask_worker(index, test->name);
    if (outcome != SKIPPED) printf("%s %s\n", outcome == PASSED ? "ok  " : "FAIL", test->name);
    long seconds = (long)(time(NULL) - started);
    if (seconds >= SLOW_SECONDS) printf("note %s took %ld s\n", test->name, seconds);
    ++*(outcome == PASSED ? &passed : outcome == SKIPPED ? &skipped : &failed);
}

/* Sanitizers give their verdict in the exit status. */
static void dismiss_worker(void) {
    int status = worker.id ? harness_child_finish(&worker, options.timeout) : 0;
    if (status == 0) return;
    report_ending("FAIL at the end of the shared process", status);
    failed++;
}

static bool matches(const harness_case *test, const struct filters *filters) {
    const char *slash = strrchr(test->file, '/'), *file = slash ? slash + 1 : test->file;
    for (int i = 0; i < filters->count; i++) {
        if (strstr(test->name, filters->parts[i]) || strstr(file, filters->parts[i])) return true;
    }
    return false;
}

static bool is_selected(const harness_case *test) {
    if (test->environment && strcmp(test->environment, HARNESS_HELPER) == 0) return false;
    return (options.included.count == 0 || matches(test, &options.included)) &&
           !matches(test, &options.excluded);
}

/* Making a folder succeeds for only one process, on every platform. */
static bool claim(const char *kind, long number) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%ld", options.shared_folder, kind, number);
    return harness_os_make_folder(path);
}

/* A process claims a case just before it runs it, so a long case holds up no other. */
static bool falls_to_this_process(int index) {
    if (options.alone) return cases[index].alone;
    if (!options.shared_folder) return true;
    return !cases[index].alone && claim("case", index);
}

/* A share may be empty, but a selection that is empty in every share is a mistake. */
static int supervise(void) {
    bool any_selected = false, driver_described = false;
    for (int i = 0; i < case_count; i++) {
        if (!is_selected(&cases[i])) continue;
        any_selected = true;
        if (!falls_to_this_process(i)) continue;
        if (!driver_described && ask_worker(DESCRIBE_DRIVER, "starting the driver") != PASSED)
            failed++;
        driver_described = true;
        run_and_count(i);
    }
    dismiss_worker();
    if (!any_selected) puts("no case was selected");
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    return failed > 0 || !any_selected;
}

static int list(void) {
    for (int i = 0; i < case_count; i++) {
        if (is_selected(&cases[i]) && (cases[i].alone || !options.alone)) puts(cases[i].name);
    }
    return 0;
}

static bool parse_options(int count, char **words) {
    if (count > MAX_FILTERS) return false;
    for (int i = 1; i < count; i++) {
        if (strcmp(words[i], "--list") == 0) {
            options.list = true;
        } else if (strcmp(words[i], "--alone") == 0) {
            options.alone = true;
        } else if (strcmp(words[i], "--share") == 0 && i + 1 < count) {
            options.shared_folder = words[++i];
        } else if (strcmp(words[i], "--exclude") == 0 && i + 1 < count) {
            options.excluded.parts[options.excluded.count++] = words[++i];
        } else if (strcmp(words[i], "--timeout") == 0 && i + 1 < count) {
            options.timeout = atoi(words[++i]);
        } else if (words[i][0] != '-') {
            options.included.parts[options.included.count++] = words[i];
        } else {
            return false;
        }
    }
    if (options.alone && options.shared_folder) return false;
    return options.timeout > 0 && options.timeout <= 86400;
}

int main(int count, char **words) {
    harness_os_start(words[0]);
    qsort(cases, (size_t)case_count, sizeof *cases, compare_places);
    if (count == 2 && strcmp(words[1], "--serve") == 0) return serve();
    if (count == 3 && strcmp(words[1], "--run") == 0) return run_here(words[2]);
    if (!parse_options(count, words)) {
        fprintf(stderr, usage, words[0], words[0]);
        return 2;
    }
    if (!names_are_unique()) return 2;
    /* Otherwise every case would seem to have been claimed by another process. */
    if (options.shared_folder && !claim("process", harness_os_process_id())) {
        printf("cannot write in %s\n", options.shared_folder);
        return 2;
    }
    return options.list ? list() : supervise();
}
