/* Counting, describing and finding devices. */
#include <stdio.h>

#include "support.h"

TEST(device_count_and_driver_version_are_the_drivers) {
    int ours, theirs;
    NEEDS_DEVICE();
    CHECK_OK(cucore_device_count(&ours));
    CHECK_RAW(raw()->cuDeviceGetCount(&theirs));
    CHECK_EQ(ours, theirs);
    CHECK_OK(cucore_driver_version(&ours));
    CHECK_RAW(raw()->cuDriverGetVersion(&theirs));
    CHECK_EQ(ours, theirs);
}

TEST(device_info_agrees_with_the_driver) {
    cucore_device_info info;
    char text[256];
    drv_uuid uuid;
    size_t memory;
    NEEDS_DEVICE();
    CHECK_OK(cucore_device_get_info(0, &info));
    CHECK_RAW(raw()->cuDeviceGetName(text, sizeof text, 0));
    CHECK(strcmp(info.name, text) == 0);
    CHECK_RAW(raw()->cuDeviceGetPCIBusId(text, sizeof text, 0));
    CHECK(strcmp(info.pci_id, text) == 0);
    CHECK_RAW(raw()->cuDeviceGetUuid_v2(&uuid, 0));
    CHECK(memcmp(info.uuid, uuid.bytes, 16) == 0);
    CHECK_RAW(raw()->cuDeviceTotalMem_v2(&memory, 0));
    CHECK_EQ(info.memory, memory);
    CHECK_EQ(info.major, raw_attribute(DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    CHECK_EQ(info.minor, raw_attribute(DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    CHECK_EQ(info.multiprocessors, raw_attribute(DRV_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    snprintf(text, sizeof text, "sm_%d%d", info.major, info.minor);
    CHECK(strcmp(info.arch, text) == 0);
}

TEST(device_uuid_and_arch_are_spelt_as_nvidia_spells_them) {
    cucore_device_info info;
    NEEDS_SIM();
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 12);
    sim()->set_attribute(0, DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 1);
    CHECK_OK(cucore_device_get_info(0, &info));
    CHECK(strcmp(info.uuid_text, "GPU-00112233-4455-6677-8899-aabbccddeeff") == 0);
    CHECK(strcmp(info.arch, "sm_121") == 0);
}

TEST(any_device_attribute_can_be_read_and_an_unknown_one_is_named) {
    const int warp_size = 10;
    int value;
    NEEDS_DEVICE();
    CHECK_OK(cucore_device_get_attribute(0, warp_size, &value));
    CHECK_EQ(value, 32);
    CHECK_INVALID(cucore_device_get_attribute(0, 99999, &value), "no device attribute 99999");
    CHECK_EQ(value, 0);
}

TEST(a_device_out_of_range_is_refused_with_the_range) {
    cucore_device_info info = {.major = 1};
    int count, value = 1;
    NEEDS_DEVICE();
    CHECK_OK(cucore_device_count(&count));
    CHECK_FAILS(cucore_device_get_info(count, &info), CUCORE_ERROR_NO_DEVICE, "devices are 0 to");
    CHECK_EQ(info.major, 0);
    CHECK_FAILS(cucore_device_get_attribute(77, 1, &value), CUCORE_ERROR_NO_DEVICE, "no device 77");
    CHECK_EQ(value, 0);
    CHECK_INVALID(cucore_device_get_info(-1, &info), "device -1 is negative");
}

TEST_ISOLATED(every_device_is_found_by_its_uuid_and_its_pci_id, "SIM_DEVICES=2") {
    int count, found;
    NEEDS_DEVICE();
    CHECK_OK(cucore_device_count(&count));
    for (int device = 0; device < count; device++) {
        cucore_device_info info;
        CHECK_OK(cucore_device_get_info(device, &info));
        CHECK_OK(cucore_device_find_by_uuid(info.uuid, &found));
        CHECK_EQ(found, device);
        CHECK_OK(cucore_device_find_by_pci_id(info.pci_id, &found));
        CHECK_EQ(found, device);
    }
}

TEST_ISOLATED(a_pci_id_is_understood_in_every_usual_spelling, "SIM_DEVICES=2") {
    const char *ids[] = {"0000:1B:00.0", "00000000:1b:00.0", "0:1b:0.0",
                         "1B:00.0",      "0000:1B:00",       "1b:00"};
    NEEDS_SIM();
    for (size_t i = 0; i < LENGTH(ids); i++) {
        int device;
        CHECK_OK(cucore_device_find_by_pci_id(ids[i], &device));
        CHECK_EQ(device, 1);
    }
}

TEST(a_malformed_pci_id_is_refused) {
    const char *ids[] = {"",       "1B",       "1B.0",  "0000:1B:00.", "0:0:1B:00.0", "1B:00.0.0",
                         "1B:00 ", "0:100:00", "-1:00", "0x1B:00.0",   ":1B:00",      "1B:00.0:0"};
    for (size_t i = 0; i < LENGTH(ids); i++) {
        int device;
        CHECK_INVALID(cucore_device_find_by_pci_id(ids[i], &device), "is not a PCI id");
    }
}

TEST(a_device_that_is_not_found_is_named_beside_those_there_are) {
    const unsigned char uuid[16] = {0xAB};
    cucore_device_info info;
    int device = 1;
    NEEDS_DEVICE();
    CHECK_OK(cucore_device_get_info(0, &info));
    CHECK_FAILS(cucore_device_find_by_uuid(uuid, &device), CUCORE_ERROR_NOT_FOUND, "GPU-ab000000-");
    CHECK_CONTAINS(cucore_last_error()->message, info.uuid_text);
    CHECK_EQ(device, 0);
    CHECK_FAILS(cucore_device_find_by_pci_id("fffe:ff:1f.7", &device), CUCORE_ERROR_NOT_FOUND,
                "fffe:ff:1f.7");
    CHECK_CONTAINS(cucore_last_error()->message, info.pci_id);
}

TEST_ISOLATED(asking_about_devices_starts_no_context, "") {
    cucore_device_info info;
    unsigned flags;
    int value, active;
    NEEDS_DEVICE();
    CHECK_OK(cucore_device_get_info(0, &info));
    CHECK_OK(cucore_device_get_attribute(0, 1, &value));
    CHECK_OK(cucore_device_find_by_uuid(info.uuid, &value));
    CHECK_RAW(raw()->cuDevicePrimaryCtxGetState(0, &flags, &active));
    CHECK_EQ(active, 0);
    CHECK_EQ(current_context(), NULL);
}

TEST(device_calls_refuse_null) {
    int device;
    CHECK_INVALID(cucore_device_get_info(0, NULL), "info is NULL");
    CHECK_INVALID(cucore_device_get_attribute(0, 1, NULL), "value is NULL");
    CHECK_INVALID(cucore_device_find_by_uuid(NULL, &device), "uuid is NULL");
    CHECK_INVALID(cucore_device_find_by_uuid("sixteen letters.", NULL), "device is NULL");
    CHECK_INVALID(cucore_device_find_by_pci_id(NULL, &device), "pci_id is NULL");
    CHECK_INVALID(cucore_device_find_by_pci_id("1B:00", NULL), "device is NULL");
    CHECK_INVALID(cucore_driver_version(NULL), "version is NULL");
}
