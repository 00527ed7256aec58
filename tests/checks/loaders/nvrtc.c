/* A stand-in for NVRTC MAJOR.4. Its log says which file it is and what architecture it was asked
 * for. Like the real one, it opens its builtins by bare name when it compiles. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef MAJOR
#define MAJOR 13
#endif
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { MINOR = 4, BUILTIN_OPERATION_FAILURE = 7 };
static char log_text[8192];

#if defined(_WIN32)
#include <windows.h>
#define BUILTINS "nvrtc-builtins64_%d%d.dll"

/* This file's path, or NULL if the builtins cannot be opened. */
static const char *open_builtins(const char *name) {
    static char path[4096];
    wchar_t wide[1024];
    HMODULE self;
    if (!LoadLibraryA(name)) return NULL;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, log_text, &self);
    GetModuleFileNameW(self, wide, ARRAYSIZE(wide));
    return WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, sizeof path, NULL, NULL) ? path : NULL;
}
#else
#include <dlfcn.h>
#define BUILTINS "libnvrtc-builtins.so.%d.%d"

static const char *open_builtins(const char *name) {
    Dl_info self;
    return dlopen(name, RTLD_NOW) && dladdr(log_text, &self) ? self.dli_fname : NULL;
}
#endif

int nvrtcVersion(int *major, int *minor) {
    *major = MAJOR;
    *minor = MINOR;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = 2;
    return 0;
}

/* NEWEST_ARCH, and the one five before it. */
int nvrtcGetSupportedArchs(int *archs) {
    const char *newest = getenv("NEWEST_ARCH");
    archs[1] = newest ? (int)strtol(newest, NULL, 10) : 90;
    archs[0] = archs[1] - 5;
    return 0;
}

int nvrtcCompileProgram(void *program, int count, const char *const *flags) {
    char builtins[64];
    snprintf(builtins, sizeof builtins, BUILTINS, MAJOR, MINOR);
    const char *self = open_builtins(builtins);
    if (!self) {
        snprintf(log_text, sizeof log_text, "error: cannot open %s\n", builtins);
        return BUILTIN_OPERATION_FAILURE;
    }
    snprintf(log_text, sizeof log_text, "compiled by %s with %s\n", self, flags[0]);
    return 0;
}

#define GETTERS(name, text)                                 \
    int nvrtcGet##name##Size(void *program, size_t *size) { \
        *size = strlen(text) + 1;                           \
        return 0;                                           \
    }                                                       \
    int nvrtcGet##name(void *program, char *bytes) {        \
        memcpy(bytes, text, strlen(text) + 1);              \
        return 0;                                           \
    }
GETTERS(ProgramLog, log_text)
GETTERS(CUBIN, "cubin")
GETTERS(PTX, "ptx")
GETTERS(LTOIR, "ltoir")

#define SUCCEEDS(name, parameters) \
    int nvrtc##name parameters {   \
        return 0;                  \
    }
SUCCEEDS(CreateProgram, (void **program, const char *source, const char *name, int count,
                         const char *const *headers, const char *const *names))
SUCCEEDS(DestroyProgram, (void **program))
SUCCEEDS(AddNameExpression, (void *program, const char *name))
SUCCEEDS(GetLoweredName, (void *program, const char *name, const char **lowered))
