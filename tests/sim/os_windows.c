/* os.h on Windows. A file is a handle, which has 32 significant bits. */
#include "internal.h"

#if defined(_WIN32)
#include <windows.h>

#include <malloc.h>
#include <process.h>

enum { LARGEST_HEAP_BLOCK = 64 << 10, GRANULE = 64 << 10 };

static SRWLOCK lock = SRWLOCK_INIT;
static CONDITION_VARIABLE signals[] = {CONDITION_VARIABLE_INIT, CONDITION_VARIABLE_INIT};

void os_lock(void) {
    AcquireSRWLockExclusive(&lock);
}

void os_unlock(void) {
    ReleaseSRWLockExclusive(&lock);
}

void os_await(enum signal_kind kind) {
    SleepConditionVariableSRW(&signals[kind], &lock, INFINITE, 0);
}

void os_sleep_briefly(void) {
    os_unlock();
    Sleep(1);
    os_lock();
}

void os_yield(void) {
    os_unlock();
    SwitchToThread();
    os_lock();
}

void os_signal(enum signal_kind kind) {
    WakeAllConditionVariable(&signals[kind]);
}

static void run_thread(void *function) {
    ((void *(*)(void *))(uintptr_t)function)(NULL);
}

void os_start_thread(void *(*function)(void *)) {
    if (_beginthread(run_thread, 0, (void *)(uintptr_t)function) == UINTPTR_MAX)
        fatal("cannot start a thread");
}

double os_seconds(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return (double)now.QuadPart / (double)rate.QuadPart;
}

unsigned long long os_thread_number(void) {
    return GetCurrentThreadId();
}

long os_process_id(void) {
    return (long)GetCurrentProcessId();
}

/* ---- Pages ---- */

void *os_allocate(size_t size) {
    return size <= LARGEST_HEAP_BLOCK ? _aligned_malloc(size, 512) : os_allocate_pages(size);
}

void os_discard(void *block, size_t size) {
    if (size > LARGEST_HEAP_BLOCK) os_renew_pages(block, size, true);
}

void os_free(void *block, size_t size) {
    if (size > LARGEST_HEAP_BLOCK) {
        os_free_pages(block, size);
    } else {
        _aligned_free(block);
    }
}

void *os_allocate_pages(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void *os_reserve_pages(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS);
}

static bool is_view(const void *pages) {
    MEMORY_BASIC_INFORMATION region;
    return VirtualQuery(pages, &region, sizeof region) && region.Type == MEM_MAPPED;
}

/* Nothing can be mapped over a view, so its addresses are free for a moment. */
void os_renew_pages(void *pages, size_t size, bool usable) {
    bool emptied = is_view(pages) ? UnmapViewOfFile(pages) &&
                                        VirtualAlloc(pages, size, MEM_RESERVE, PAGE_NOACCESS)
                                  : VirtualFree(pages, size, MEM_DECOMMIT);
    if (!emptied || (usable && !VirtualAlloc(pages, size, MEM_COMMIT, PAGE_READWRITE)))
        fatal("cannot replace %zu bytes of pages", size);
}

void os_free_pages(void *pages, size_t size) {
    if (!(is_view(pages) ? UnmapViewOfFile(pages) : VirtualFree(pages, 0, MEM_RELEASE)))
        fatal("cannot free %zu bytes of pages", size);
}

/* A view starts at a multiple of this, in memory and in its file. */
size_t os_whole_pages(size_t size) {
    return (size + GRANULE - 1) / GRANULE * GRANULE;
}

bool os_permits(const void *start, size_t size, bool writing) {
    DWORD allowing = PAGE_READWRITE | PAGE_WRITECOPY | (writing ? 0 : PAGE_READONLY);
    MEMORY_BASIC_INFORMATION region;
    for (const char *next = start; next < (const char *)start + size;) {
        if (!VirtualQuery(next, &region, sizeof region) || region.State != MEM_COMMIT ||
            !(region.Protect & allowing))
            return false;
        next = (const char *)region.BaseAddress + region.RegionSize;
    }
    return true;
}

/* ---- Files ---- */

int os_create_file(uint64_t size) {
    wchar_t folder[MAX_PATH], path[MAX_PATH];
    if (!GetTempPathW(MAX_PATH, folder) || !GetTempFileNameW(folder, L"sim", 0, path))
        fatal("cannot name a memory file");
    HANDLE file = CreateFileW(path, GENERIC_READ | GENERIC_WRITE, 0, NULL, CREATE_ALWAYS,
                              FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, NULL);
    if (!SetFilePointerEx(file, (LARGE_INTEGER){.QuadPart = (LONGLONG)size}, NULL, FILE_BEGIN) ||
        !SetEndOfFile(file))
        fatal("cannot create a memory file");
    return HandleToLong(file);
}

static int copy_from(HANDLE owner, int file, bool inheritable) {
    HANDLE copy;
    if (!DuplicateHandle(owner, LongToHandle(file), GetCurrentProcess(), &copy, 0, inheritable,
                         DUPLICATE_SAME_ACCESS))
        return -1;
    return HandleToLong(copy);
}

int os_open_file_of(long owner, int file) {
    HANDLE other = OpenProcess(PROCESS_DUP_HANDLE, FALSE, (DWORD)owner);
    if (!other) return -1;
    int copy = copy_from(other, file, false);
    CloseHandle(other);
    return copy;
}

int os_duplicate(int file, bool inheritable) {
    int copy = copy_from(GetCurrentProcess(), file, inheritable);
    if (copy < 0) fatal("out of handles");
    return copy;
}

uint64_t os_file_id(int file) {
    BY_HANDLE_FILE_INFORMATION facts;
    if (!GetFileInformationByHandle(LongToHandle(file), &facts)) return 0;
    return (uint64_t)facts.nFileIndexHigh << 32 | facts.nFileIndexLow;
}

#define AT(place) (&(OVERLAPPED){.Offset = (DWORD)(place), .OffsetHigh = (DWORD)((place) >> 32)})

static bool read_at(int file, void *bytes, size_t size, uint64_t place) {
    DWORD moved;
    return ReadFile(LongToHandle(file), bytes, (DWORD)size, &moved, AT(place)) && moved == size;
}

static void write_at(int file, const void *bytes, size_t size, uint64_t place) {
    DWORD moved;
    if (!WriteFile(LongToHandle(file), bytes, (DWORD)size, &moved, AT(place)) || moved != size)
        fatal("cannot write to a memory file");
}

bool os_read(int file, void *bytes, size_t size) {
    return read_at(file, bytes, size, 0);
}

void os_write(int file, const void *bytes, size_t size) {
    write_at(file, bytes, size, 0);
}

static bool find_last_word(int file, uint64_t *place) {
    LARGE_INTEGER size = {.QuadPart = 0};
    GetFileSizeEx(LongToHandle(file), &size);
    *place = (uint64_t)size.QuadPart - sizeof(uint64_t);
    return (uint64_t)size.QuadPart >= sizeof(uint64_t);
}

void os_write_end(int file, uint64_t word) {
    uint64_t place;
    if (!find_last_word(file, &place)) fatal("a memory file is too short");
    write_at(file, &word, sizeof word, place);
}

bool os_read_end(int file, uint64_t *word, uint64_t *place) {
    return find_last_word(file, place) && read_at(file, word, sizeof *word, *place);
}

void *os_map_file(int file, uint64_t offset, size_t size, void *over) {
    HANDLE mapping = CreateFileMappingW(LongToHandle(file), NULL, PAGE_READWRITE, 0, 0, NULL);
    if (over) os_free_pages(over, size);
    void *pages =
        MapViewOfFileEx(mapping, FILE_MAP_WRITE, (DWORD)(offset >> 32), (DWORD)offset, size, over);
    if (!pages) fatal("cannot map %zu bytes of a memory file", size);
    CloseHandle(mapping);
    return pages;
}

void os_close(int file) {
    CloseHandle(LongToHandle(file));
}

/* ---- Loading ---- */

/* The driver thread and the count of violations must outlive a FreeLibrary. */
__attribute__((constructor)) static void at_load(void) {
    HMODULE self;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (const wchar_t *)(void *)signals, &self);
    process_on_load();
}

/* The other threads have been ended by now, one perhaps with the lock. */
__attribute__((destructor)) static void at_unload(void) {
    InitializeSRWLock(&lock);
    process_on_exit();
}
#endif
