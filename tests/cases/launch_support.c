#include "launch_support.h"

#include <stdio.h>

int device_attribute(int attribute) {
    int value;
    CHECK_OK(cucore_device_get_attribute(0, attribute, &value));
    return value;
}

void needs_attribute(int attribute, const char *why) {
    NEEDS_DEVICE();
    if (!device_attribute(attribute)) SKIP(why);
}

dimensions launched_with(rig *r, cucore_launch_config config) {
    dimensions seen;
    cucore_buffer *out = rig_buffer(r, sizeof seen);
    fill_words(r->stream, out, 0);
    CHECK_OK(cucore_launch(r->stream, rig_kernel(r, "report_dims"), config, CUCORE_ARGS(out)));
    read_back(r->stream, out, &seen, sizeof seen);
    return seen;
}

cucore_status try_shape(rig *r, cucore_launch_config config) {
    return cucore_launch(r->stream, rig_kernel(r, "empty"), config, CUCORE_NO_ARGS);
}

void rig_use_ptx(rig *r, const char *ptx) {
    cucore_release(r->code);
    CHECK_OK(cucore_code_from_bytes(CUCORE_CODE_PTX, ptx, strlen(ptx), NULL, &r->code));
}

void rig_add_directives(rig *r, const char *directives) {
    static char ptx[sizeof test_kernels_ptx + 256];
    const char *rest = strstr(test_kernels_ptx, ".address_size");
    const char *body = strchr(strstr(rest, ".entry report_dims"), '{');
    int arch = device_attribute(DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9 ? 90 : 50;
    const char *version = strstr(directives, ".blocksareclusters") ? "9.0" : "8.0";
    snprintf(ptx, sizeof ptx, ".version %s\n.target sm_%d\n%.*s%s\n%s", version, arch,
             (int)(body - rest), rest, directives, body);
    rig_use_ptx(r, ptx);
}
