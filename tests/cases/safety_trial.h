/* Runs a scenario again and again, failing each host allocation or driver call in turn.
 *
 * A step that fails must have a right to, give the right status and zero its output. It is then
 * repeated, so the scenario's results show that the failure left nothing behind. */
#ifndef SAFETY_TRIAL_H
#define SAFETY_TRIAL_H

#include "safety_support.h"

#define STEP(...) for (trial_begin_step(); trial_failed(HARNESS_HERE, (__VA_ARGS__), NULL);)
/* For a call that sets the pointer `output`. */
#define MAKE(output, ...)                                                                         \
    for (trial_begin_step(); output = STALE, trial_failed(HARNESS_HERE, (__VA_ARGS__), &output);) \
    continue
/* The scenario's own driver calls are not failed. */
#define UNFAILING(...) (trial_pause(), (__VA_ARGS__), trial_resume())

typedef struct scenario {
    void (*run)(void);   /* releases all that it made */
    void (*check)(void); /* after shutdown; may be NULL */
    unsigned copy_threads;
} scenario;

void fail_each_allocation(const scenario *subject);
/* Objects need an allocation only when their table is full, so this fills it before each step. */
void fail_each_new_object(const scenario *subject);
void fail_each_driver_call(const scenario *subject, int code);

#define FAIL_IN_TURN(name, ...)                                \
    static const scenario name = {__VA_ARGS__};                \
    TEST(name##_survives_each_failed_allocation) {             \
        fail_each_allocation(&name);                           \
    }                                                          \
    TEST(name##_survives_each_object_that_finds_no_room) {     \
        fail_each_new_object(&name);                           \
    }                                                          \
    TEST(name##_survives_each_failed_driver_call) {            \
        fail_each_driver_call(&name, DRV_ERROR_UNKNOWN);       \
        fail_each_driver_call(&name, DRV_ERROR_OUT_OF_MEMORY); \
    }

void trial_begin_step(void);
bool trial_failed(harness_place place, cucore_status status, const void *output);
void trial_pause(void);
void trial_resume(void);

#endif
