#include "internal.h"

/* ---- CUPTI, loaded on first use ---- */

/* On Windows its file has the version in its name, so it must be named in CUDA_CORE_CUPTI. */
#if defined(_WIN32)
#define CUCOREI_CUPTI_FILES \
    { "cupti64.dll", "cupti.dll" }
#else
#define CUCOREI_CUPTI_FILES \
    { "libcupti.so.13", "libcupti.so.12" }
#endif

#define CUCOREI_CUPTI_SYMBOL(name, parameters) \
    {"cupti" #name, offsetof(cucorei_cupti_calls, name), true},

static bool cucorei_cupti_accept_library(void *library, const char **symbol) {
    static const cucorei_entry_point symbols[] = {CUCOREI_CUPTI_CALLS(CUCOREI_CUPTI_SYMBOL)};
    *symbol = symbols[0].name;
    return !cucorei_entry_points_resolve(&cucorei_cupti, symbols, CUCOREI_COUNT(symbols),
                                         cucorei_os_library_symbol, library);
}

CUCOREI_SHARED bool cucorei_cupti_load(void) {
    static const cucorei_tool_description description = {
        "CUPTI",  "CUDA_CORE_CUPTI",           CUCOREI_CUPTI_FILES, "/nvidia/cuda_cupti",
        {"", ""}, cucorei_cupti_accept_library};
    cucorei_tool file;
    return cucorei_tool_load(CUCOREI_LIBRARY_CUPTI, &description, &file,
                             cucorei_environment_get(description.variable), NULL,
                             true) == CUCORE_OK;
}
