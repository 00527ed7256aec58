#pragma once
#include "compiler.c"

/* ---- The operating system: Windows ---- */

#if defined(_WIN32)
#include <process.h>

/* Spelled to agree with windows.h, which may come before or after this header. */
#ifdef __cplusplus
extern "C" {
#endif
struct HINSTANCE__;
typedef long long (*cucorei_far_proc)();
__declspec(dllimport) struct HINSTANCE__ *LoadLibraryExW(const wchar_t *, void *, unsigned long);
__declspec(dllimport) int FreeLibrary(struct HINSTANCE__ *);
__declspec(dllimport) cucorei_far_proc GetProcAddress(struct HINSTANCE__ *, const char *);
__declspec(dllimport) int GetModuleHandleExW(unsigned long, const wchar_t *, struct HINSTANCE__ **);
__declspec(dllimport) unsigned long GetModuleFileNameW(struct HINSTANCE__ *, wchar_t *,
                                                       unsigned long);
__declspec(dllimport) int MultiByteToWideChar(unsigned, unsigned long, const char *, int, wchar_t *,
                                              int);
__declspec(dllimport) int WideCharToMultiByte(unsigned, unsigned long, const wchar_t *, int, char *,
                                              int, const char *, int *);
__declspec(dllimport) unsigned long GetLastError(void);
__declspec(dllimport) unsigned long long GetTickCount64(void);
__declspec(dllimport) int SwitchToThread(void);
__declspec(dllimport) void Sleep(unsigned long);
__declspec(dllimport) void *GetCurrentProcess(void);
__declspec(dllimport) int GetProcessAffinityMask(void *, unsigned long long *,
                                                 unsigned long long *);
__declspec(dllimport) unsigned long WaitForSingleObject(void *, unsigned long);
__declspec(dllimport) int CloseHandle(void *);
#ifdef __cplusplus
}
#endif

enum { CUCOREI_UTF8 = 65001, CUCOREI_WIDE_PATH = 4096 };

static bool cucorei_widen_path(const char *path, wchar_t *wide) {
    if (!MultiByteToWideChar(CUCOREI_UTF8, 0, path, -1, wide, CUCOREI_WIDE_PATH)) return false;
    for (; *wide; wide++)
        if (*wide == L'/') *wide = L'\\';
    return true;
}

static void *cucorei_library_open(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    return cucorei_widen_path(path, wide) ? LoadLibraryExW(wide, NULL, 0) : NULL;
}

static void cucorei_library_close(void *library) {
    FreeLibrary((struct HINSTANCE__ *)library);
}

static const char *cucorei_library_failure(void) {
    return GetLastError() == 126 ? "no such module" : "the module could not be loaded";
}

static void *cucorei_library_symbol(void *library, const char *name) {
    return (void *)(uintptr_t)GetProcAddress((struct HINSTANCE__ *)library, name);
}

static void cucorei_library_path(const void *symbol, char *path, size_t capacity) {
    const unsigned long from_address_uncounted = 6;
    struct HINSTANCE__ *module;
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (!GetModuleHandleExW(from_address_uncounted, (const wchar_t *)symbol, &module) ||
        !GetModuleFileNameW(module, wide, CUCOREI_WIDE_PATH) ||
        !WideCharToMultiByte(CUCOREI_UTF8, 0, wide, -1, path, (int)capacity, NULL, NULL))
        path[0] = '\0';
}

static FILE *cucorei_file_open(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    return cucorei_widen_path(path, wide) ? _wfopen(wide, L"rb") : NULL;
}

static void cucorei_yield(void) {
    SwitchToThread();
}

static uint64_t cucorei_tick(void) {
    return GetTickCount64();
}

static void cucorei_nap(void) {
    Sleep(1);
}

static unsigned cucorei_usable_cores(void) {
    unsigned long long mask, system;
    unsigned cores = 0;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &mask, &system)) return 1;
    for (; mask; mask &= mask - 1) cores++;
    return cores;
}

typedef void *cucorei_os_thread;
typedef unsigned cucorei_os_thread_result;

static bool cucorei_thread_start(cucorei_os_thread *thread, cucorei_os_thread_result (*run)(void *),
                                 void *argument) {
    *thread = (void *)_beginthreadex(NULL, 0, run, argument, 0, NULL);
    return *thread != NULL;
}

static void cucorei_thread_join(cucorei_os_thread thread) {
    WaitForSingleObject(thread, ULONG_MAX);
    CloseHandle(thread);
}

static void cucorei_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
}
#endif
