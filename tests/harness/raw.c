/* Loads the driver for the cases, apart from the library's own loader. */
#include <string.h>

#include "harness.h"
#include "os.h"

static void *library;
static raw_driver driver;
static const sim_controls *controls;

#define RAW_ROW(name, since, traits, parameters, arguments) {#name, offsetof(raw_driver, name)},
static const struct {
    const char *name;
    size_t offset;
} fields[] = {DRV_ENTRY_POINTS(RAW_ROW)};

static void load(void) {
    library = harness_os_open_library(HARNESS_DRIVER_FILE);
    if (!library) return;
    controls = harness_os_symbol(library, SIM_CONTROLS_SYMBOL);
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        void *address = harness_os_symbol(library, fields[i].name);
        memcpy((char *)&driver + fields[i].offset, &address, sizeof address);
    }
}

const raw_driver *raw(void) {
    harness_os_once(load);
    return library ? &driver : NULL;
}

const sim_controls *sim(void) {
    harness_os_once(load);
    return controls;
}

bool raw_has_device(void) {
    int count = 0;
    return raw() && raw()->cuInit(0) == DRV_SUCCESS &&
           raw()->cuDeviceGetCount(&count) == DRV_SUCCESS && count > 0;
}

int raw_attribute(int attribute) {
    int value = 0;
    CHECK(raw_has_device());
    int result = raw()->cuDeviceGetAttribute(&value, attribute, 0);
    CHECK(result == DRV_SUCCESS || result == DRV_ERROR_INVALID_VALUE);
    return result == DRV_SUCCESS ? value : 0;
}

int raw_driver_version(void) {
    int version = 0;
    CHECK_RAW(raw()->cuDriverGetVersion(&version));
    return version;
}

drv_context raw_enter_primary(int device) {
    drv_context context = NULL;
    CHECK(raw_has_device());
    CHECK_RAW(raw()->cuDevicePrimaryCtxRetain(&context, device));
    CHECK_RAW(raw()->cuCtxPushCurrent_v2(context));
    return context;
}

void raw_leave_primary(int device) {
    drv_context popped;
    CHECK_RAW(raw()->cuCtxPopCurrent_v2(&popped));
    CHECK_RAW(raw()->cuDevicePrimaryCtxRelease_v2(device));
}

void raw_clear_current_context(void) {
    drv_context current = NULL;
    while (raw() && raw()->cuCtxGetCurrent(&current) == DRV_SUCCESS && current) {
        if (raw()->cuCtxPopCurrent_v2(&current) != DRV_SUCCESS) return;
    }
}
