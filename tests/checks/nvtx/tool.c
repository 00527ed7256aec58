/* A profiler that prints what it is told, written against NVIDIA's headers.
 * TOOL=declines fills in the tables and then fails; TOOL=marks wants nothing but marks. */
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void mark(const char *name) {
    printf("mark(%s) ", name);
}

static int push(const char *name) {
    return printf("push(%s) ", name);
}

static int pop(void) {
    return printf("pop ");
}

static nvtxRangeId_t start(const char *name) {
    printf("start(%s) ", name);
    return 5000000000;
}

static void end(nvtxRangeId_t id) {
    printf("end(%llu) ", (unsigned long long)id);
}

static void name_context(void *handle, const char *name) {
    printf("context(%p,%s) ", handle, name);
}

static void name_stream(void *handle, const char *name) {
    printf("stream(%p,%s) ", handle, name);
}

static void name_event(void *handle, const char *name) {
    printf("event(%p,%s) ", handle, name);
}

static int is(const char *mode) {
    const char *chosen = getenv("TOOL");
    return chosen && strcmp(chosen, mode) == 0;
}

#define SET(module, name, function)                                  \
    (*tables[NVTX_CB_MODULE_##module][NVTX_CBID_##module##_##name] = \
         (NvtxFunctionPointer)(function))

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    const NvtxExportTableVersionInfo *version = export_table(NVTX_ETID_VERSIONINFO);
    NvtxFunctionTable tables[NVTX_CB_MODULE_SYNC + 1];
    if (callbacks->struct_size != sizeof *callbacks || version->struct_size != sizeof *version ||
        version->version != NVTX_VERSION || export_table(NVTX_ETID_RESERVED0) ||
        callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_INVALID, NULL, NULL) ||
        callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_SIZE, NULL, NULL))
        abort();
    version->SetInjectionNvtxVersion(NVTX_VERSION);
    for (unsigned module = NVTX_CB_MODULE_CORE; module <= NVTX_CB_MODULE_SYNC; module++) {
        unsigned length = 0;
        if (!callbacks->GetModuleFunctionTable(module, &tables[module], &length)) abort();
        for (unsigned i = 1; i < length; i++) *tables[module][i] = NULL;
    }
    printf("attach ");
    usleep(100000); /* for other threads to arrive, or to fork */
    SET(CORE, MarkA, mark);
    if (is("marks")) return 1;
    SET(CORE, RangePushA, push);
    SET(CORE, RangePop, pop);
    SET(CORE, RangeStartA, start);
    SET(CORE, RangeEnd, end);
    SET(CUDA, NameCuContextA, name_context);
    SET(CUDA, NameCuStreamA, name_stream);
    SET(CUDA, NameCuEventA, name_event);
    return !is("declines");
}
