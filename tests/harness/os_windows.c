/* os.h on Windows. A handle has 32 significant bits, so it fits an int. */
#include "os.h"

#if defined(_WIN32)
#include <windows.h>

#include <fcntl.h>
#include <io.h>
#include <psapi.h>
#include <stdlib.h>
#include <string.h>

/* Carries a child's assignments to it. */
#define ASSIGNMENTS "HARNESS_ASSIGNMENTS"

enum { PATH_SIZE = 1024, CRASHED = 128 + 11 };

static SRWLOCK lock = SRWLOCK_INIT;

static _Noreturn void give_up(const char *what) {
    fprintf(stderr, "%s: error %lu\n", what, GetLastError());
    _Exit(2);
}

static LONG WINAPI report_crash(EXCEPTION_POINTERS *crash) {
    fprintf(stderr, "exception %#lx at %p\n", crash->ExceptionRecord->ExceptionCode,
            crash->ExceptionRecord->ExceptionAddress);
    TerminateProcess(GetCurrentProcess(), CRASHED);
    return EXCEPTION_EXECUTE_HANDLER;
}

/* Windows has no line buffering, and several processes share the output. */
void harness_os_start(const char *program) {
    const char *assignments = getenv(ASSIGNMENTS);
    (void)program;
    setvbuf(stdout, NULL, _IONBF, 0);
    setvbuf(stderr, NULL, _IONBF, 0);
    _setmode(_fileno(stdout), _O_BINARY);
    _setmode(_fileno(stderr), _O_BINARY);
    SetUnhandledExceptionFilter(report_crash);
    SetHandleInformation(GetStdHandle(STD_INPUT_HANDLE), HANDLE_FLAG_INHERIT, 0);
    if (assignments) harness_os_set_environment(assignments);
}

void harness_os_lock(void) {
    AcquireSRWLockExclusive(&lock);
}

void harness_os_unlock(void) {
    ReleaseSRWLockExclusive(&lock);
}

void harness_os_once(void (*function)(void)) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    BOOL pending = FALSE;
    if (!InitOnceBeginInitialize(&once, 0, &pending, NULL) || !pending) return;
    function();
    InitOnceComplete(&once, 0, NULL);
}

long harness_os_process_id(void) {
    return (long)GetCurrentProcessId();
}

void harness_os_set_environment(const char *assignments) {
    char *copy = _strdup(assignments), *rest = NULL;
    if (!copy) give_up("strdup");
    for (char *each = strtok_s(copy, " ", &rest); each; each = strtok_s(NULL, " ", &rest)) {
        if (_putenv(each) != 0) give_up(each);
    }
    free(copy);
}

void *harness_os_open_library(const char *name) {
    return LoadLibraryA(name);
}

bool harness_os_library_is_loaded(const char *name) {
    return GetModuleHandleA(name) != NULL;
}

void *harness_os_symbol(void *library, const char *name) {
    return (void *)(uintptr_t)GetProcAddress(library, name);
}

size_t harness_os_resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters;
    if (!K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters)) return 0;
    return counters.WorkingSetSize;
}

void *harness_os_read_only_pages(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READONLY);
}

void harness_os_free_pages(void *pages, size_t size) {
    (void)size;
    VirtualFree(pages, 0, MEM_RELEASE);
}

/* ---- Files ---- */

static const wchar_t *widen(const char *text, wchar_t wide[PATH_SIZE]) {
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, PATH_SIZE))
        give_up(text);
    return wide;
}
#define WIDE(text) widen(text, (wchar_t[PATH_SIZE]){0})

FILE *harness_os_open_file(const char *path, const char *mode) {
    return _wfopen(WIDE(path), WIDE(mode));
}

/* Wine's tmpfile now and then fails while another process is calling it too. */
FILE *harness_os_temporary_file(void) {
    static LONG made;
    wchar_t folder[PATH_SIZE], path[PATH_SIZE];
    if (!GetTempPathW(PATH_SIZE, folder)) return NULL;
    swprintf(path, PATH_SIZE, L"%lscucore-%lx-%lx", folder, GetCurrentProcessId(),
             InterlockedIncrement(&made));
    return _wfopen(path, L"w+bD");
}

bool harness_os_make_folder(const char *path) {
    return CreateDirectoryW(WIDE(path), NULL);
}

bool harness_os_resize_file(const char *path, size_t size) {
    HANDLE file = CreateFileW(WIDE(path), GENERIC_WRITE, 0, NULL, OPEN_EXISTING, 0, NULL);
    LARGE_INTEGER end = {.QuadPart = (LONGLONG)size};
    bool resized = SetFilePointerEx(file, end, NULL, FILE_BEGIN) && SetEndOfFile(file);
    return CloseHandle(file) && resized;
}

void harness_os_list_folder(const char *folder, harness_visit visit, void *user) {
    WIN32_FIND_DATAW found;
    char text[PATH_SIZE];
    snprintf(text, sizeof text, "%s/*", folder);
    HANDLE listing = FindFirstFileW(WIDE(text), &found);
    if (listing == INVALID_HANDLE_VALUE) return;
    do {
        WideCharToMultiByte(CP_UTF8, 0, found.cFileName, -1, text, sizeof text, NULL, NULL);
        visit(user, text, (size_t)found.nFileSizeHigh << 32 | found.nFileSizeLow);
    } while (FindNextFileW(listing, &found));
    FindClose(listing);
}

static wchar_t origin[PATH_SIZE], new_folder[PATH_SIZE];

bool harness_os_enter_new_folder(const char *prefix) {
    char name[256];
    snprintf(name, sizeof name, "%s%lx-%llx", prefix, GetCurrentProcessId(), GetTickCount64());
    return GetCurrentDirectoryW(PATH_SIZE, origin) && GetTempPathW(PATH_SIZE, new_folder) &&
           wcscat_s(new_folder, PATH_SIZE, WIDE(name)) == 0 && CreateDirectoryW(new_folder, NULL) &&
           SetCurrentDirectoryW(new_folder);
}

static bool remove_tree(const wchar_t *path) {
    WIN32_FIND_DATAW found;
    wchar_t inner[PATH_SIZE];
    if (!(GetFileAttributesW(path) & FILE_ATTRIBUTE_DIRECTORY)) return DeleteFileW(path);
    swprintf(inner, PATH_SIZE, L"%ls\\*", path);
    HANDLE listing = FindFirstFileW(inner, &found);
    if (listing == INVALID_HANDLE_VALUE) return false;
    do {
        swprintf(inner, PATH_SIZE, L"%ls\\%ls", path, found.cFileName);
        if (wcscmp(found.cFileName, L".") && wcscmp(found.cFileName, L"..")) remove_tree(inner);
    } while (FindNextFileW(listing, &found));
    FindClose(listing);
    return RemoveDirectoryW(path);
}

bool harness_os_leave_folder(void) {
    return SetCurrentDirectoryW(origin) && remove_tree(new_folder);
}

bool harness_os_read_word(int file, uint64_t *word) {
    DWORD moved;
    return ReadFile(LongToHandle(file), word, sizeof *word, &moved, &(OVERLAPPED){0}) &&
           moved == sizeof *word;
}

bool harness_os_write_word(int file, uint64_t word) {
    DWORD moved;
    return WriteFile(LongToHandle(file), &word, sizeof word, &moved, &(OVERLAPPED){0}) &&
           moved == sizeof word;
}

bool harness_os_close(int file) {
    return CloseHandle(LongToHandle(file));
}

bool harness_os_is_inherited(int file) {
    DWORD flags;
    return !GetHandleInformation(LongToHandle(file), &flags) || flags & HANDLE_FLAG_INHERIT;
}

/* Handles are multiples of 4, and the lowest free one is given out. */
size_t harness_os_open_file_count(void) {
    size_t count = 0;
    for (int file = 4; file < 512; file += 4)
        count += GetFileType(LongToHandle(file)) == FILE_TYPE_DISK;
    return count;
}

bool harness_os_socket_pair(int ends[2]) {
    ends[0] = ends[1] = -1;
    return false;
}

bool harness_os_pipe(int ends[2]) {
    return harness_os_socket_pair(ends);
}

bool harness_os_limit_file_size(size_t bytes) {
    (void)bytes;
    return false;
}

/* ---- Other processes. A child's id is its handle. ---- */

int harness_os_run_forked(void (*function)(void)) {
    (void)function;
    return CHILD_SILENT;
}

/* Gives this process's end. */
static HANDLE open_channel(HANDLE *childs_end) {
    static LONG count;
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    char name[64];
    snprintf(name, sizeof name, "\\\\.\\pipe\\cucore-%lu-%ld", GetCurrentProcessId(),
             InterlockedIncrement(&count));
    HANDLE end = CreateNamedPipeA(name, PIPE_ACCESS_DUPLEX, PIPE_REJECT_REMOTE_CLIENTS, 1, 4096,
                                  4096, 0, NULL);
    *childs_end =
        CreateFileA(name, GENERIC_READ | GENERIC_WRITE, 0, &inherited, OPEN_EXISTING, 0, NULL);
    if (end == INVALID_HANDLE_VALUE || *childs_end == INVALID_HANDLE_VALUE) give_up(name);
    return end;
}

static HANDLE inheritable_output(FILE *stream) {
    HANDLE handle = (HANDLE)_get_osfhandle(_fileno(stream));
    SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    return handle;
}

harness_child harness_child_start(const char *option, const char *name, const char *assignments) {
    STARTUPINFOW start = {.cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES};
    PROCESS_INFORMATION made;
    wchar_t program[PATH_SIZE], line[PATH_SIZE];
    HANDLE channel = open_channel(&start.hStdInput);
    start.hStdOutput = inheritable_output(stdout);
    start.hStdError = inheritable_output(stderr);
    GetModuleFileNameW(NULL, program, PATH_SIZE);
    swprintf(line, PATH_SIZE, L"tests %ls %ls", WIDE(option), WIDE(name ? name : ""));
    SetEnvironmentVariableA(ASSIGNMENTS, assignments);
    if (!CreateProcessW(program, line, NULL, NULL, TRUE, 0, NULL, NULL, &start, &made))
        give_up("CreateProcess");
    CloseHandle(start.hStdInput);
    CloseHandle(made.hThread);
    return (harness_child){HandleToLong(made.hProcess), HandleToLong(channel)};
}

/* A dead peer shows at the next receive. */
static void send_value(HANDLE channel, int value) {
    WriteFile(channel, &value, sizeof value, &(DWORD){0}, NULL);
}

static bool receive_value(HANDLE channel, int *value) {
    DWORD moved;
    return ReadFile(channel, value, sizeof *value, &moved, NULL) && moved == sizeof *value;
}

void harness_child_send(harness_child *child, int value) {
    send_value(LongToHandle(child->channel), value);
}

int harness_child_receive(harness_child *child, int seconds) {
    HANDLE channel = LongToHandle(child->channel);
    ULONGLONG deadline = GetTickCount64() + 1000ull * (unsigned)seconds;
    DWORD waiting;
    int value;
    while (PeekNamedPipe(channel, NULL, 0, NULL, &waiting, NULL) && !waiting) {
        if (GetTickCount64() >= deadline) return CHILD_TIMED_OUT;
        Sleep(2);
    }
    return receive_value(channel, &value) ? value : CHILD_SILENT;
}

bool harness_child_await_end(harness_child *child) {
    return WaitForSingleObject(LongToHandle(child->id), INFINITE) == WAIT_OBJECT_0;
}

int harness_child_finish(harness_child *child, int seconds) {
    HANDLE process = LongToHandle(child->id);
    DWORD status = CRASHED;
    CloseHandle(LongToHandle(child->channel));
    bool ended = WaitForSingleObject(process, 1000 * (DWORD)seconds) == WAIT_OBJECT_0;
    if (!ended && TerminateProcess(process, CRASHED)) harness_child_await_end(child);
    GetExitCodeProcess(process, &status);
    CloseHandle(process);
    child->id = 0;
    return !ended ? CHILD_TIMED_OUT : status > 255 ? CRASHED : (int)status;
}

bool harness_parent_receive(int *value) {
    return receive_value(GetStdHandle(STD_INPUT_HANDLE), value);
}

void harness_parent_send(int value) {
    send_value(GetStdHandle(STD_INPUT_HANDLE), value);
}
#endif
