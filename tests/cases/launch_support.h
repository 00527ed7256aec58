/* What the cases about kernels and launches share. Whatever goes wrong in here fails the case. */
#ifndef LAUNCH_SUPPORT_H
#define LAUNCH_SUPPORT_H

#include "support.h"

typedef struct dimensions {
    unsigned grid[3], block[3];
} dimensions;

#define CHECK_SHAPE(r, config, ...)                                           \
    do {                                                                      \
        dimensions seen = launched_with(r, config), expected = {__VA_ARGS__}; \
        for (int axis = 0; axis < 3; axis++) {                                \
            CHECK_EQ(seen.grid[axis], expected.grid[axis]);                   \
            CHECK_EQ(seen.block[axis], expected.block[axis]);                 \
        }                                                                     \
    } while (0)

#define CONFIG(...) ((cucore_launch_config){__VA_ARGS__})

#define NEEDS_CLUSTERS() needs_attribute(DRV_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, "needs clusters")
/* As much for one block, once a kernel has opted in. */
#define NEEDS_SHARED_BYTES(bytes)                                                             \
    (NEEDS_DEVICE(),                                                                          \
     (size_t)raw_attribute(DRV_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) >= (bytes) \
         ? (void)0                                                                            \
         : SKIP("needs more shared memory"))

int device_attribute(int attribute);
void needs_attribute(int attribute, const char *why);

/* What the kernel report_dims sees; zeros if it did not run. */
dimensions launched_with(rig *r, cucore_launch_config config);
cucore_status try_shape(rig *r, cucore_launch_config config); /* launches the kernel empty */

#define PTX_HEAD ".version 8.0\n.target sm_50\n.address_size 64\n"

void rig_use_ptx(rig *r, const char *ptx); /* in place of the test kernels */
/* The test kernels for sm_90 if the device can run that, with directives added to report_dims. */
void rig_add_directives(rig *r, const char *directives);

#endif
