/* Telling an image's kind and architectures, and refusing one that is damaged or for another GPU.
 */
#include "compile_support.h"
#include "launch_support.h"

static void check_image(const void *bytes, size_t size, cucore_code_kind kind, const char *archs) {
    cucore_code *code;
    const char *const *names;
    char joined[128] = "";
    size_t count;
    CHECK_OK(cucore_code_from_image(bytes, size, NULL, &code));
    CHECK_EQ(cucore_code_kind_of(code), kind);
    CHECK_OK(cucore_code_list_archs(code, &names, &count));
    for (size_t i = 0; i < count; i++)
        snprintf(joined + strlen(joined), sizeof joined - strlen(joined), "%s ", names[i]);
    CHECK_EQ(names[count], NULL);
    if (strcmp(joined, archs) != 0) FAIL("the image has \"%s\", not \"%s\"", joined, archs);
    cucore_release(code);
}

TEST(an_images_kind_and_architecture_are_read_from_its_bytes) {
    const struct {
        cucore_code_kind kind;
        const char *arch, *listed;
    } rows[] = {{CUCORE_CODE_CUBIN, "sm_80", "sm_80 "},
                {CUCORE_CODE_CUBIN, "sm_90a", "sm_90a "},
                {CUCORE_CODE_PTX, "sm_90a", "compute_90a "},
                {CUCORE_CODE_LTOIR, "sm_80", "lto_80 "}};
    NEEDS_NVRTC();
    scratch_enter();
    for (size_t i = 0; i < LENGTH(rows); i++) {
        size_t size;
        cucore_code *code = compiled("__global__ void k() {}",
                                     OPTIONS(.arch = rows[i].arch, .target = rows[i].kind));
        const void *bytes = cucore_code_bytes(code, &size);
        check_image(bytes, size, rows[i].kind, rows[i].listed);
    }
    scratch_leave();
}

/* A fatbin whose entries have no payload, as if they were compressed to nothing. */
typedef struct small_fatbin {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t body_size;
    struct {
        uint16_t kind, version;
        uint32_t header_size, unused[5], arch;
        uint64_t name, flags;
    } entries[4];
} small_fatbin;

static const small_fatbin fatbin = {0xBA55ED50,
                                    1,
                                    16,
                                    sizeof fatbin.entries,
                                    {{2, 1, 48, {0}, 80, 0, 0x8000},
                                     {2, 1, 48, {0}, 80, 0, 0x8000},
                                     {2, 1, 48, {0}, 90, 0, 0x108000},
                                     {1, 1, 48, {0}, 100, 0, 0x208000}}};

TEST(a_fatbins_architectures_are_listed_without_a_driver) {
    size_t calls = sim() ? sim()->call_count(NULL) : 0;
    cucore_code *code;
    check_image(&fatbin, sizeof fatbin, CUCORE_CODE_FATBIN, "sm_80 sm_90a compute_100f ");
    CHECK_INVALID(cucore_code_from_bytes(CUCORE_CODE_CUBIN, &fatbin, sizeof fatbin, NULL, &code),
                  "are a fatbin, not a cubin; cucore_code_from_image");
    if (sim()) CHECK_EQ(sim()->call_count(NULL), calls);
}

TEST(a_windows_object_is_looked_into) {
    struct {
        uint16_t machine, sections;
        uint32_t unused[4];
        char name[8];
        uint32_t address[2], size, offset, rest[4], padding;
        small_fatbin contents;
    } object = {0x8664, 1, {0}, ".nv_fatb", {0}, sizeof fatbin, 64, {0}, 0, fatbin};
    cucore_code *code;
    check_image(&object, sizeof object, CUCORE_CODE_OBJECT, "sm_80 sm_90a compute_100f ");
    CHECK_OK(cucore_code_from_image(&object, sizeof object, NULL, &code));
    CHECK_INVALID(link_status(INPUTS(code), LINK_OPTIONS(0)), "compile it with nvcc -dc");
    cucore_release(code);
}

TEST(asking_about_what_is_no_image_is_refused) {
    rig r = rig_open();
    cucore_code *code = STALE;
    const char *const *archs = STALE;
    size_t count = 1;
    drv_library library;
    CHECK_INVALID(cucore_code_from_image(NULL, 1, NULL, &code), "bytes is NULL");
    CHECK_INVALID(cucore_code_from_image("", 0, NULL, &code), "empty");
    CHECK_INVALID(cucore_code_from_image("__global__ void k() {}", 22, NULL, &code),
                  "cucore_code_compile");
    CHECK_INVALID(cucore_code_from_image(&fatbin, sizeof fatbin - 1, NULL, &code), "cut short");
    CHECK_INVALID(cucore_code_list_archs(NULL, &archs, &count), "code is NULL");
    CHECK(!code && !archs && !count);
    CHECK_OK(cucore_code_handle(r.code, &library));
    CHECK_OK(cucore_code_from_handle(library, cucore_borrowed(), &code));
    CHECK_UNSUPPORTED(cucore_code_list_archs(rig_keep(&r, code), &archs, NULL), "from a handle");
    rig_close(&r);
}

static void check_is_for_another_gpu(rig *r, cucore_code *code, const char *has) {
    char cure[64];
    int arch = 10 * device_attribute(DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
               device_attribute(DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    const char *const *names;
    cucore_kernel *kernel;
    snprintf(cure, sizeof cure, "nvcc -gencode arch=compute_%d,code=sm_%d", arch, arch);
    CHECK_UNSUPPORTED(cucore_kernel_from_code(code, "empty", &kernel), has);
    CHECK_UNSUPPORTED(cucore_code_load(code, r->context), cure);
    CHECK_UNSUPPORTED(cucore_code_list_kernels(code, &names, NULL), has);
}

TEST(code_for_another_gpu_is_refused_with_the_cure) {
    NEEDS_NVRTC();
    NEEDS_DEVICE();
    if (device_attribute(DRV_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) != 9) SKIP("needs sm_90");
    rig r = rig_open();
    scratch_enter();
    const char *source = "extern \"C\" __global__ void empty() {}";
    check_is_for_another_gpu(&r, compiled(source, OPTIONS(.arch = "sm_80", .label = "particles")),
                             "code \"particles\" has sm_80, but device 0 needs sm_90");
    rig_use_ptx(&r, ".version 8.6\n.target sm_100\n.address_size 64\n.entry empty() { ret; }\n");
    check_is_for_another_gpu(&r, r.code, "has compute_100, but");
    scratch_leave();
    rig_close(&r);
}

TEST_ISOLATED(a_cubin_of_cuda_13_is_too_new_for_a_driver_of_12,
              "SIM_MACHINE=h100 SIM_DRIVER_VERSION=12080") {
    NEEDS_SIM();
    NEEDS_NVRTC();
    if (compile_status("static_assert(__CUDACC_VER_MAJOR__ >= 13, \"\");", OPTIONS(0)) != CUCORE_OK)
        SKIP("needs NVRTC 13");
    rig r = rig_open();
    cucore_kernel *kernel;
    CHECK_UNSUPPORTED(
        cucore_kernel_from_source(r.context, "__global__ void empty() {}", "empty", NULL, &kernel),
        "pip install nvidia-cuda-nvrtc-cu12");
    rig_close(&r);
}

/* The image must be refused, at once or as a linker's input, with this bit of a section's entry
 * flipped. */
static void check_flip_is_refused(unsigned char *image, size_t size, size_t byte, const char *why) {
    cucore_code *code;
    image[byte] ^= 0x10;
    cucore_status status = cucore_code_from_image(image, size, NULL, &code);
    if (status == CUCORE_OK) status = link_status(INPUTS(code), LINK_OPTIONS(0));
    CHECK_INVALID(status, why);
    cucore_release(code);
    image[byte] ^= 0x10;
}

TEST(a_damaged_section_table_is_refused_before_any_tool_sees_it) {
    enum { TABLE_AT = 40, COUNT_AT = 60, ENTRY_SIZE = 64 };
    enum { NAME_TOP = 3, OFFSET_TOP = 31, SIZE_AT = 32, LINK_TOP = 43, ALIGNMENT_TOP = 55 };
    uint64_t table, section_size;
    size_t size;
    NEEDS_NVRTC();
    scratch_enter();
    const void *good =
        cucore_code_bytes(compiled(caller_cuda, OPTIONS(.relocatable = true)), &size);
    unsigned char *image = malloc(size);
    if (!image) abort();
    memcpy(image, good, size);
    memcpy(&table, image + TABLE_AT, sizeof table);
    for (size_t i = 1; i < image[COUNT_AT]; i++) {
        size_t entry = table + i * ENTRY_SIZE;
        memcpy(&section_size, image + entry + SIZE_AT, sizeof section_size);
        if (!section_size) continue;
        check_flip_is_refused(image, size, entry + SIZE_AT + 3, "cut short or damaged");
        check_flip_is_refused(image, size, entry + OFFSET_TOP, "cut short or damaged");
        check_flip_is_refused(image, size, entry + NAME_TOP, "has no name");
        check_flip_is_refused(image, size, entry + LINK_TOP, "damaged");
        check_flip_is_refused(image, size, entry + ALIGNMENT_TOP, "alignment");
    }
    free(image);
    scratch_leave();
}
