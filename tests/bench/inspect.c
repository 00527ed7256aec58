/* What validation and profiles cost, switched off and on. Launches are timed against those of a
 * copy of the library that is built without them, on the same stream. */
#include "inspect.h"

enum { ROUNDS = 1001, ZONES = 256 };

typedef struct zones {
    const saxpy_launches *on;
    drv_event events[2 * ZONES];
} zones;

/* A round is long enough to include the reading of the zones that have finished. */
static double our_zones(void *argument) {
    const saxpy_launches *on = ((const zones *)argument)->on;
    double start = now();
    for (int i = 0; i < ZONES; i++) {
        cucore_stream_push_zone(on->stream, "zone");
        cucore_stream_pop_zone(on->stream);
    }
    return finish_launches(on->handle, start, ZONES);
}

static double driver_records(void *argument) {
    const zones *self = argument;
    double start = now();
    for (int i = 0; i < 2 * ZONES; i++) DRIVER(cuEventRecord(self->events[i], self->on->handle));
    return finish_launches(self->on->handle, start, ZONES);
}

static void report_zones(const saxpy_launches *on) {
    static zones self;
    cucore_profile *profile;
    cucore_profile_row row;
    size_t count;
    self.on = on;
    for (int i = 0; i < 2 * ZONES; i++) DRIVER(cuEventCreate(&self.events[i], 0));
    CUCORE_CHECK(
        cucore_profile_create(context, &(cucore_profile_options){.zones_only = true}, &profile));
    report_cost("A zone, against two records of timed events",
                run_pairs(our_zones, driver_records, &self, ROUNDS / 5), 1.2);
    CUCORE_CHECK(cucore_profile_list_rows(profile, &row, 1, &count));
    expect_result(count == 1 && row.calls >= (size_t)ROUNDS / 5 * ZONES, "Zones", "some were lost");
    cucore_release(profile);
    for (int i = 0; i < 2 * ZONES; i++) DRIVER(cuEventDestroy_v2(self.events[i]));
}

static void report_validation(drv_stream handle) {
    enum { MILLION = 1000000 };
    restart_library(&(cucore_config){.validate = true});
    saxpy_launches launches = saxpy_launches_create(handle);
    report_cost("Launch under validation, against no inspection",
                run_pairs(saxpy_launches_run, uninspected_launches, &launches, ROUNDS / 2), 2);
    double before = resident_mib();
    for (int i = 0; i < MILLION / SAXPY_LAUNCHES; i++) saxpy_launches_run(&launches);
    report_amount("  growth of resident memory over a million of them", resident_mib() - before,
                  "MiB", 1);
    expect_result(cucore_validation_count() == 0, "Validation", "it has reported a correct launch");
    saxpy_launches_release(&launches);
    restart_library(NULL);
}

void bench_inspect(void) {
    drv_stream handle;
    DRIVER(cuStreamCreate(&handle, 1));
    uninspected_start(handle);
    saxpy_launches launches = saxpy_launches_create(handle);
    report_cost("Launch with nothing observed, against no inspection",
                run_pairs(saxpy_launches_run, uninspected_launches, &launches, 4 * ROUNDS), 1.005);
    report_zones(&launches);
    saxpy_launches_release(&launches);
    report_validation(handle);
    uninspected_stop();
    DRIVER(cuStreamDestroy_v2(handle));
}
