#include "internal.h"

/* ---- Finding the files that go with the compilers: headers and libdevice ----
 *
 * These are looked for beside the loaded tool, in the ways that a toolkit, a conda environment and
 * Python wheels lay them out, and then wherever a toolkit may be installed. */

/* Writes the place with this index, and returns false if there is none. The first places are the
 * paths in `beside`, a list that ends with NULL, from the folder of a loaded tool. The others are
 * the path in_prefix below each prefix of a toolkit. A place that cannot be formed is "". */
static bool cucorei_toolkit_get_place(cucorei_library name, const char *const *beside,
                                      const char *in_prefix, size_t index,
                                      char path[CUCOREI_PATH_SIZE]) {
    CUCOREI_ASSERT(cucorei_library_is_loaded(name));
    const char *tool = cucorei_tools[name].path;
    const char *prefixes[] = {cucorei_environment_get("CUDA_HOME"),
                              cucorei_environment_get("CUDA_PATH"), CUCOREI_TOOLKIT_DEFAULT_PREFIX};
    size_t near_count = 0;
    while (beside[near_count]) near_count++;
    if (index >= near_count + CUCOREI_COUNT(prefixes)) return false;
    const char *prefix = index < near_count ? NULL : prefixes[index - near_count];
    bool is_formed =
        index < near_count
            ? cucorei_path_join(path, tool, cucorei_path_folder_length(tool), beside[index])
            : prefix && cucorei_path_join(path, prefix, strlen(prefix), in_prefix);
    if (!is_formed) path[0] = '\0';
    return true;
}

CUCOREI_SHARED bool cucorei_toolkit_find_libdevice(char path[CUCOREI_PATH_SIZE]) {
    static const char *const beside[] = {"../libdevice/libdevice.10.bc",
                                         "../../libdevice/libdevice.10.bc",
                                         "../nvvm/libdevice/libdevice.10.bc", NULL};
    const char *in_prefix = "nvvm/libdevice/libdevice.10.bc";
    for (size_t i = 0; cucorei_toolkit_get_place(CUCOREI_LIBRARY_NVVM, beside, in_prefix, i, path);
         i++)
        if (cucorei_file_exists(path)) return true;
    return false;
}

static bool cucorei_folder_has_file(const char *folder, const char *name) {
    char path[CUCOREI_PATH_SIZE];
    return *folder && cucorei_path_join(path, folder, strlen(folder), name) &&
           cucorei_file_exists(path);
}

/* Returns the major version of the headers in a folder, or 0 if they do not say. */
static int cucorei_toolkit_read_major(const char *folder) {
    enum { LAST_LINE = 400 }; /* The version comes soon after the licence. */
    const char *definition = "#define CUDART_VERSION";
    char line[CUCOREI_PATH_SIZE];
    long version = 0;
    if (!cucorei_path_join(line, folder, strlen(folder), "cuda_runtime_api.h")) return 0;
    FILE *file = cucorei_file_open(line);
    if (!file) return 0;
    for (int i = 0; i < LAST_LINE && !version && fgets(line, sizeof line, file); i++)
        if (strncmp(line, definition, strlen(definition)) == 0)
            version = strtol(line + strlen(definition), NULL, 10);
    fclose(file);
    return (int)(version / 1000);
}

/* Finds the folder of the runtime's headers, and returns their major version, or 0 if there are
 * none. Those of another version than NVRTC's are the last resort, since only some of them work. */
static int cucorei_toolkit_find_runtime(char folder[CUCOREI_PATH_SIZE]) {
    static const char *const beside[] = {"../include",
                                         "../../include",
                                         "../../cuda_runtime/include",
                                         "../targets/x86_64-linux/include",
                                         "../targets/sbsa-linux/include",
                                         NULL};
    const int wanted = cucorei_nvrtc_version.major;
    char place[CUCOREI_PATH_SIZE];
    int found = 0;
    for (size_t i = 0; found != wanted && cucorei_toolkit_get_place(CUCOREI_LIBRARY_NVRTC, beside,
                                                                    "include", i, place);
         i++) {
        if (!cucorei_folder_has_file(place, "cuda_fp16.h")) continue;
        int major = cucorei_toolkit_read_major(place);
        if (!major) major = wanted;
        if (found && major != wanted) continue;
        found = major;
        memcpy(folder, place, strlen(place) + 1);
    }
    return found;
}

/* Appends the folder `relative`, from the first `length` characters of base, if it has that file.
 */
static void cucorei_toolkit_add_folder(cucorei_blob *folders, const char *base, size_t length,
                                       const char *relative, const char *file) {
    char folder[CUCOREI_PATH_SIZE];
    if (cucorei_path_join(folder, base, length, relative) && cucorei_folder_has_file(folder, file))
        cucorei_blob_append_string(folders, "", folder);
}

CUCOREI_SHARED void cucorei_toolkit_find_headers(cucorei_toolkit_headers *headers) {
    const char *nvrtc = cucorei_tools[CUCOREI_LIBRARY_NVRTC].path;
    size_t length = cucorei_path_folder_length(nvrtc);
    cucorei_blob *folders = &headers->folders;
    char runtime[CUCOREI_PATH_SIZE] = "";
    headers->major = cucorei_toolkit_find_runtime(runtime);
    headers->is_among_system_headers = cucorei_folder_has_file(runtime, "features.h");
    if (headers->major) cucorei_blob_append_string(folders, "", runtime);
    /* The wheels of CUDA 12 have a folder each. */
    cucorei_toolkit_add_folder(folders, nvrtc, length, "../../cuda_cccl/include", "cuda/atomic");
    cucorei_toolkit_add_folder(folders, nvrtc, length, "../../cuda_nvcc/include", "crt/mma.h");
    /* From CUDA 13 on, libcu++ is in this subfolder. Before that it is among the other headers. */
    if (headers->major)
        cucorei_toolkit_add_folder(folders, runtime, strlen(runtime), "cccl", "cuda/atomic");
    CUCOREI_BLOB_EACH_STRING(folder, folders) {
        if (cucorei_folder_has_file(folder, "cuda/atomic"))
            headers->has_early_libcudacxx =
                !cucorei_folder_has_file(folder, "cuda/std/__cccl/version.h");
    }
}
