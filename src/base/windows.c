#include "internal.h"

/* ---- The operating system: Windows ----
 *
 * The library's paths and strings are UTF-8, so this file converts them and calls the wide forms of
 * Windows' functions. It does not include windows.h, and therefore spells out the values of that
 * header's constants where it uses them. */

#if defined(_WIN32)
#include <process.h>

CUCOREI_SHARED bool cucorei_os_widen(const char *text, wchar_t *wide, int capacity) {
    const unsigned long strictly = 8;   /* MB_ERR_INVALID_CHARS */
    const unsigned long too_long = 122; /* ERROR_INSUFFICIENT_BUFFER */
    if (MultiByteToWideChar(CUCOREI_UTF8, strictly, text, -1, wide, capacity)) return true;
    errno = GetLastError() == too_long ? ENAMETOOLONG : EILSEQ;
    return false;
}

CUCOREI_SHARED bool cucorei_os_widen_path(const char *path, wchar_t *wide) {
    wchar_t given[CUCOREI_WIDE_PATH];
    if (!cucorei_os_widen(path, given, CUCOREI_WIDE_PATH)) return false;
    unsigned long length = GetFullPathNameW(given, CUCOREI_WIDE_PATH, wide, NULL);
    if (length && length < CUCOREI_WIDE_PATH) return true;
    errno = length ? ENAMETOOLONG : ENOENT;
    return false;
}

/* A bare name is looked for beside the program, in the system's folder and in those given to
 * AddDllDirectory, but not in the working folder, where anyone may have left a file. */
CUCOREI_SHARED void *cucorei_os_library_open(const char *path) {
    const unsigned long in_safe_folders = 0x1000; /* LOAD_LIBRARY_SEARCH_DEFAULT_DIRS */
    const unsigned long with_its_neighbours = 8;  /* LOAD_WITH_ALTERED_SEARCH_PATH */
    const unsigned long no_dialog = 1;            /* SEM_FAILCRITICALERRORS */
    wchar_t wide[CUCOREI_WIDE_PATH];
    unsigned long mode = 0;
    bool bare = !strpbrk(path, "/\\");
    bool widened =
        bare ? cucorei_os_widen(path, wide, CUCOREI_WIDE_PATH) : cucorei_os_widen_path(path, wide);
    if (!widened) return NULL;
    SetThreadErrorMode(no_dialog, &mode);
    void *library = LoadLibraryExW(wide, NULL, bare ? in_safe_folders : with_its_neighbours);
    /* Restoring the mode must not disturb the error that cucorei_os_library_failure reads. */
    unsigned long failure = GetLastError();
    SetThreadErrorMode(mode, NULL);
    SetLastError(failure);
    return library;
}

CUCOREI_SHARED void cucorei_os_library_close(void *library) {
    FreeLibrary((struct HINSTANCE__ *)library);
}

CUCOREI_SHARED const char *cucorei_os_library_failure(void) {
    enum { MODULE_NOT_FOUND = 126, BAD_FORMAT = 193 };
    switch (GetLastError()) {
    case MODULE_NOT_FOUND: return "it, or a DLL that it needs, was not found";
    case BAD_FORMAT: return "it is not a DLL for this processor";
    default: return "it could not be loaded";
    }
}

CUCOREI_SHARED void *cucorei_os_library_symbol(void *library, const char *name) {
    return (void *)(uintptr_t)GetProcAddress((struct HINSTANCE__ *)library, name);
}

CUCOREI_SHARED void cucorei_os_library_path(const void *symbol, char *path, size_t capacity) {
    /* These are GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS and _UNCHANGED_REFCOUNT. */
    const unsigned long from_address_uncounted = 6;
    struct HINSTANCE__ *module;
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (!GetModuleHandleExW(from_address_uncounted, (const wchar_t *)symbol, &module) ||
        !GetModuleFileNameW(module, wide, CUCOREI_WIDE_PATH) ||
        !WideCharToMultiByte(CUCOREI_UTF8, 0, wide, -1, path, (int)capacity, NULL, NULL))
        path[0] = '\0';
}

CUCOREI_SHARED FILE *cucorei_file_open(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    /* The "N" keeps child processes from inheriting the file. */
    return cucorei_os_widen_path(path, wide) ? _wfopen(wide, L"rbN") : NULL;
}

/* An entry in the list of the values that environment variables have had. The value follows the
 * struct in memory, in UTF-8. Callers do not free a value, so each distinct one is kept until the
 * process ends, just as the C library keeps its own copies. */
typedef struct cucorei_os_kept_value {
    struct cucorei_os_kept_value *next;
} cucorei_os_kept_value;

/* Returns a lasting UTF-8 copy of a value, which is an earlier copy if there is an equal one.
 * Returns NULL if memory runs out. */
static const char *cucorei_os_keep_value(const wchar_t *wide) {
    cucorei_atomic *latest = &cucorei_globals.environment_values;
    int size = WideCharToMultiByte(CUCOREI_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
    cucorei_os_kept_value *value =
        (cucorei_os_kept_value *)LocalAlloc(0, sizeof *value + (size_t)size);
    if (!value) return NULL;
    char *text = (char *)(value + 1);
    WideCharToMultiByte(CUCOREI_UTF8, 0, wide, -1, text, size, NULL, NULL);
    do {
        value->next = (cucorei_os_kept_value *)cucorei_atomic_load_pointer(latest);
        for (const cucorei_os_kept_value *kept = value->next; kept; kept = kept->next) {
            if (strcmp((const char *)(kept + 1), text) != 0) continue;
            LocalFree(value);
            return (const char *)(kept + 1);
        }
    } while (!cucorei_atomic_compare_swap(latest, (uintptr_t)value->next, (uintptr_t)value));
    return text;
}

/* This does not use getenv, which answers in the ANSI code page and so cannot spell every path. */
CUCOREI_SHARED const char *cucorei_os_variable(const char *name) {
    wchar_t wide_name[64];
    if (!cucorei_os_widen(name, wide_name, (int)CUCOREI_COUNT(wide_name))) return NULL;
    unsigned long capacity = GetEnvironmentVariableW(wide_name, NULL, 0);
    if (capacity <= 1) return NULL; /* The variable is unset or empty. */
    wchar_t *wide = (wchar_t *)LocalAlloc(0, capacity * sizeof *wide);
    if (!wide) return NULL;
    /* Another thread may have changed the variable since it was measured. */
    unsigned long length = GetEnvironmentVariableW(wide_name, wide, capacity);
    const char *value = length && length < capacity ? cucorei_os_keep_value(wide) : NULL;
    LocalFree(wide);
    return value;
}

CUCOREI_SHARED void cucorei_os_yield(void) {
    SwitchToThread();
}

CUCOREI_SHARED uint64_t cucorei_os_time(void) {
    return GetTickCount64() * 1000000;
}

CUCOREI_SHARED void cucorei_os_nap(void) {
    Sleep(1);
}

CUCOREI_SHARED unsigned cucorei_os_usable_cores(void) {
    unsigned long long mask, system;
    unsigned cores = 0;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &mask, &system)) return 1;
    for (; mask; mask &= mask - 1) cores++;
    return cores;
}

CUCOREI_SHARED bool cucorei_os_thread_start(cucorei_os_thread *thread, size_t stack_size,
                                            cucorei_os_thread_result (*run)(void *),
                                            void *argument) {
    const unsigned only_reserved = 0x10000; /* STACK_SIZE_PARAM_IS_A_RESERVATION */
    *thread =
        (void *)_beginthreadex(NULL, (unsigned)stack_size, run, argument, only_reserved, NULL);
    return *thread != NULL;
}

CUCOREI_SHARED unsigned long long cucorei_os_thread_number(void) {
    return GetCurrentThreadId();
}

CUCOREI_SHARED void cucorei_os_thread_join(cucorei_os_thread thread) {
    WaitForSingleObject(thread, ULONG_MAX);
    CloseHandle(thread);
}

CUCOREI_SHARED uint64_t cucorei_os_fine_time(void) {
    const uint64_t second = CUCOREI_NANOSECONDS_PER_SECOND;
    uint64_t ticks = 0, rate = 1;
    QueryPerformanceCounter((union _LARGE_INTEGER *)(void *)&ticks);
    QueryPerformanceFrequency((union _LARGE_INTEGER *)(void *)&rate);
    return ticks / rate * second + ticks % rate * second / rate;
}

CUCOREI_SHARED bool cucorei_os_semaphore_create(cucorei_os_semaphore *semaphore) {
    *semaphore = CreateSemaphoreW(NULL, 0, LONG_MAX, NULL);
    return *semaphore != NULL;
}

CUCOREI_SHARED void cucorei_os_semaphore_post(cucorei_os_semaphore *semaphore) {
    ReleaseSemaphore(*semaphore, 1, NULL);
}

CUCOREI_SHARED void cucorei_os_semaphore_wait(cucorei_os_semaphore *semaphore) {
    WaitForSingleObject(*semaphore, ULONG_MAX);
}

CUCOREI_SHARED void cucorei_os_semaphore_destroy(cucorei_os_semaphore *semaphore) {
    CloseHandle(*semaphore);
}

CUCOREI_SHARED CUCOREI_NOINLINE int cucorei_os_file_open(const char *path, bool writes) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    int flags = _O_BINARY | _O_NOINHERIT | (writes ? _O_WRONLY | _O_CREAT : _O_RDONLY);
    int file = -1;
    if (cucorei_os_widen_path(path, wide))
        _wsopen_s(&file, wide, flags, _SH_DENYNO, _S_IREAD | _S_IWRITE);
    return file;
}

CUCOREI_SHARED int64_t cucorei_os_file_length(int file) {
    return _filelengthi64(file);
}

CUCOREI_SHARED int64_t cucorei_os_file_move(int file, uint64_t offset, void *bytes, size_t size,
                                            bool writes) {
    enum { END_OF_FILE = 38, DISK_FULL = 112 };
    uint64_t overlapped[4] = {0, 0, offset, 0}; /* This is an OVERLAPPED, with only its offset. */
    struct _OVERLAPPED *place = (struct _OVERLAPPED *)(void *)overlapped;
    void *handle = (void *)_get_osfhandle(file);
    unsigned long moved = 0;
    int went_well = writes ? WriteFile(handle, bytes, (unsigned long)size, &moved, place)
                           : ReadFile(handle, bytes, (unsigned long)size, &moved, place);
    if (went_well || GetLastError() == END_OF_FILE) return moved;
    errno = GetLastError() == DISK_FULL ? ENOSPC : EIO;
    return -1;
}

CUCOREI_SHARED bool cucorei_os_file_close(int file) {
    return _close(file) == 0;
}

CUCOREI_SHARED void cucorei_os_on_fork(void (*before)(void), void (*in_parent)(void),
                                       void (*in_child)(void)) {
    /* Windows has no fork. */
    (void)before;
    (void)in_parent;
    (void)in_child;
}
#endif
