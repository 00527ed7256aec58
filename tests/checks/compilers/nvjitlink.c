/* A stand-in for nvJitLink 12.0, which has only suffixed names. Its log gives its options. */
#include <stdio.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define CALL(name) int __nvJitLink##name##_12_0

static char notes[512] = "the old linker got";

CALL(Create)(void **linker, unsigned count, const char **flags) {
    for (unsigned i = 0; i <= count; i++)
        snprintf(notes + strlen(notes), sizeof notes - strlen(notes), " %s",
                 i < count ? flags[i] : "and no more\n");
    *linker = notes;
    return 0;
}

CALL(AddData)(void *linker, int type, const void *bytes, size_t size, const char *name) {
    return 0;
}

CALL(Complete)(void *linker) {
    return 0;
}

CALL(Destroy)(void **linker) {
    return 0;
}

#define GETTERS(name, text)                             \
    CALL(Get##name##Size)(void *linker, size_t *size) { \
        *size = strlen(text) + 1;                       \
        return 0;                                       \
    }                                                   \
    CALL(Get##name)(void *linker, char *bytes) {        \
        memcpy(bytes, text, strlen(text) + 1);          \
        return 0;                                       \
    }
GETTERS(LinkedCubin, "cubin")
GETTERS(LinkedPtx, "ptx")
GETTERS(ErrorLog, "")
GETTERS(InfoLog, notes)
