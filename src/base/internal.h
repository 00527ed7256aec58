#pragma once
#include "api.h"
#include "error.h"
#include "config.h"
#include "object.h"
#include "compiler.h"
#include "atomic.h"
#include "debug.h"
#include "ranks.h"
#include "hooks.h"
#include "globals.h"
#include "thread.h"
#include "observer.h"

/* The base layer: the platform, locks, errors, host memory, objects and the deferred queue. It
 * knows nothing of CUDA but capture modes. Every other layer relies on these rules, which the debug
 * build checks.
 *
 * Errors. A function that can fail returns a status. Whoever first sees a failure sets the error,
 * and everyone above passes the status on with CUCOREI_TRY. A failed call leaves nothing behind.
 *
 * Counts. The program has references, and every link between the library's own objects is a hold. A
 * function that "holds" its result gives the caller a hold to drop, and one that "lends" it does
 * not. Only counts.c touches the count.
 *
 * Destruction. When the last count goes, the class's destroy step runs, with no lock held. It waits
 * for the GPU only if the thread's patience allows that, which it never does in a release. If it
 * cannot finish, it gives a verdict, and the deferred queue runs it again.
 *
 * Locks. They are taken in the order of ranks.h. Nothing waits for the GPU under one, and the
 * user's callbacks do not run under one. It is safe to drop a hold or to set an error under a lock,
 * since what follows from those is put off until the last unlock. */

/* ---- The operating system (posix.c, windows.c) ---- */

#if !defined(_WIN32)
/* Reads the start of a file into `text`, and returns that. It is "" if the file cannot be read. */
CUCOREI_SHARED char *cucorei_file_read_small(const char *path, char *text, size_t capacity);

#else
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <share.h>
#include <sys/stat.h>

/* These are spelled exactly as in windows.h, which may come before or after this header. */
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
__declspec(dllimport) unsigned long GetFullPathNameW(const wchar_t *, unsigned long, wchar_t *,
                                                     wchar_t **);
__declspec(dllimport) unsigned long GetEnvironmentVariableW(const wchar_t *, wchar_t *,
                                                            unsigned long);
__declspec(dllimport) void *LocalAlloc(unsigned, unsigned long long);
__declspec(dllimport) void *LocalFree(void *);
__declspec(dllimport) unsigned long GetLastError(void);
__declspec(dllimport) void SetLastError(unsigned long);
__declspec(dllimport) int SetThreadErrorMode(unsigned long, unsigned long *);
__declspec(dllimport) unsigned long long GetTickCount64(void);
__declspec(dllimport) int SwitchToThread(void);
__declspec(dllimport) void Sleep(unsigned long);
__declspec(dllimport) void *GetCurrentProcess(void);
__declspec(dllimport) unsigned long GetCurrentThreadId(void);
__declspec(dllimport) int GetProcessAffinityMask(void *, unsigned long long *,
                                                 unsigned long long *);
__declspec(dllimport) unsigned long WaitForSingleObject(void *, unsigned long);
__declspec(dllimport) int CloseHandle(void *);
struct _SECURITY_ATTRIBUTES;
struct _OVERLAPPED;
union _LARGE_INTEGER;
__declspec(dllimport) int QueryPerformanceCounter(union _LARGE_INTEGER *);
__declspec(dllimport) int QueryPerformanceFrequency(union _LARGE_INTEGER *);
__declspec(dllimport) void *CreateSemaphoreW(struct _SECURITY_ATTRIBUTES *, long, long,
                                             const wchar_t *);
__declspec(dllimport) int ReleaseSemaphore(void *, long, long *);
__declspec(dllimport) int ReadFile(void *, void *, unsigned long, unsigned long *,
                                   struct _OVERLAPPED *);
__declspec(dllimport) int WriteFile(void *, const void *, unsigned long, unsigned long *,
                                    struct _OVERLAPPED *);
#ifdef __cplusplus
}
#endif

enum { CUCOREI_UTF8 = 65001, CUCOREI_WIDE_PATH = 4096 };

/* Converts UTF-8 to UTF-16. It fails on bytes that are not UTF-8, since replacing them would name
 * another file. */
CUCOREI_SHARED bool cucorei_os_widen(const char *text, wchar_t *wide, int capacity);

/* Converts a path likewise, into CUCOREI_WIDE_PATH characters at most. The result is a full path,
 * with backslashes and with no "." or "..". */
CUCOREI_SHARED bool cucorei_os_widen_path(const char *path, wchar_t *wide);

#endif

/* Loads a shared library, or gives NULL. */
CUCOREI_SHARED void *cucorei_os_library_open(const char *path);

CUCOREI_SHARED void cucorei_os_library_close(void *library);

/* Says why this thread's latest attempt to load a library failed. */
CUCOREI_SHARED const char *cucorei_os_library_failure(void);

/* Gives the address of a name that a library exports, or NULL. */
CUCOREI_SHARED void *cucorei_os_library_symbol(void *library, const char *name);

/* Writes the path of the file that a loaded symbol is in, or "" if that is unknown. */
CUCOREI_SHARED void cucorei_os_library_path(const void *symbol, char *path, size_t capacity);

/* Opens a file for reading bytes, or gives NULL. The path is UTF-8. */
CUCOREI_SHARED FILE *cucorei_file_open(const char *path);

/* Gives the value of an environment variable in UTF-8, or NULL if it is unset. */
CUCOREI_SHARED const char *cucorei_os_variable(const char *name);

/* Lets other threads run. */
CUCOREI_SHARED void cucorei_os_yield(void);

/* Sleeps for about the shortest time that the system offers. */
CUCOREI_SHARED void cucorei_os_nap(void);

enum { CUCOREI_NANOSECONDS_PER_SECOND = 1000000000 };

/* Gives a time in nanoseconds. It is very quick to read, and changes every few milliseconds. */
CUCOREI_SHARED uint64_t cucorei_os_time(void);

/* Gives another such time, which is good to a microsecond. */
CUCOREI_SHARED uint64_t cucorei_os_fine_time(void);

/* Gives the number of processors that this process may keep busy. */
CUCOREI_SHARED unsigned cucorei_os_usable_cores(void);

/* Starts a thread, which must be joined. A stack_size of 0 means the system's default. The result
 * is false if there is no thread to be had. */
CUCOREI_SHARED bool cucorei_os_thread_start(cucorei_os_thread *thread, size_t stack_size,
                                            cucorei_os_thread_result (*run)(void *),
                                            void *argument);

CUCOREI_SHARED void cucorei_os_thread_join(cucorei_os_thread thread);

/* Gives the system's number for the calling thread. */
CUCOREI_SHARED unsigned long long cucorei_os_thread_number(void);

/* A semaphore starts at 0. Creating one gives false if the system has none to spare. */
CUCOREI_SHARED bool cucorei_os_semaphore_create(cucorei_os_semaphore *semaphore);
CUCOREI_SHARED void cucorei_os_semaphore_post(cucorei_os_semaphore *semaphore);
CUCOREI_SHARED void cucorei_os_semaphore_wait(cucorei_os_semaphore *semaphore);
CUCOREI_SHARED void cucorei_os_semaphore_destroy(cucorei_os_semaphore *semaphore);

/* Opens a file for several threads to read, or to write, at offsets of their own. One to write is
 * created if need be, and is not emptied. These four give -1 or false on failure, with errno set.
 */
CUCOREI_SHARED int cucorei_os_file_open(const char *path, bool writes);
CUCOREI_SHARED int64_t cucorei_os_file_length(int file);
/* Reads or writes up to 1 GiB, and gives how many bytes that was. */
CUCOREI_SHARED int64_t cucorei_os_file_move(int file, uint64_t offset, void *bytes, size_t size,
                                            bool writes);
CUCOREI_SHARED bool cucorei_os_file_close(int file);

/* Installs handlers for fork. It does nothing on Windows, which has no fork. */
CUCOREI_SHARED void cucorei_os_on_fork(void (*before)(void), void (*in_parent)(void),
                                       void (*in_child)(void));

/* ---- The crew: threads that help a copy with its host memory (crew.c) ---- */

/* Gives how many helpers a chore could have now. */
CUCOREI_SHARED unsigned cucorei_crew_count_available(void);

/* Begins a chore, with this many helpers unless another thread has taken the crew meanwhile. */
CUCOREI_SHARED void cucorei_chore_begin(cucorei_chore *chore, unsigned helpers);

/* Lets the next pieces be taken. */
CUCOREI_SHARED void cucorei_chore_offer(cucorei_chore *chore, size_t count);

/* Does one piece or, if all are taken, waits until the helpers have counted *left down to 0. */
CUCOREI_SHARED void cucorei_chore_help(cucorei_chore *chore, const cucorei_atomic *left);

/* Ends a chore, all of whose offered pieces have been done. */
CUCOREI_SHARED void cucorei_chore_end(const cucorei_chore *chore);

/* Ends the helpers' threads, unless a chore is in progress. */
CUCOREI_SHARED void cucorei_crew_dismiss(void);

/* ---- The settings that NVIDIA's compilers read or disturb (settings.c) ---- */

/* Has this thread parse and print numbers as the C locale does, until cucorei_locale_leave. The
 * pair does not nest, so nothing between the two may call the library. */
CUCOREI_SHARED void cucorei_locale_enter(void);

/* Gives this thread its own locale back, and passes a result on. */
CUCOREI_SHARED int cucorei_locale_leave(int result);

/* Returns how many bytes of this thread's stack are still free, or 0 if that is not known. */
CUCOREI_SHARED size_t cucorei_stack_room(void);

/* Notes the settings of the process before NVRTC runs. Threads may overlap, and each must call
 * cucorei_settings_restore afterwards. resets_locale says that this version of NVRTC changes the
 * locale of the whole process. */
CUCOREI_SHARED void cucorei_settings_save(bool resets_locale);

/* Undoes what NVRTC has done to those settings, once no thread is running it any more. */
CUCOREI_SHARED void cucorei_settings_restore(const char *nvrtc_path);

/* ---- Locks (lock.c) ---- */

/* Pauses in a loop that waits for another thread, for longer as the attempts go up. */
CUCOREI_SHARED void cucorei_thread_back_off(uint64_t attempt);

/* Takes a lock without noting its rank. This is for the fork handlers, which take many locks of one
 * rank. All other code uses cucorei_lock_acquire. */
CUCOREI_SHARED void cucorei_lock_take(cucorei_lock *lock);

/* Undoes cucorei_lock_take. */
static CUCOREI_INLINE void cucorei_lock_give(cucorei_lock *lock) {
    cucorei_atomic_store(&lock->taken, 0);
}

#if defined(CUCOREI_DEBUG)
/* Gives the rank of a lock that this thread holds, or else CUCOREI_RANK_NONE. */
CUCOREI_SHARED cucorei_rank cucorei_rank_of_held(const void *lock);

/* Gives the latest rank of all that this thread holds, or else CUCOREI_RANK_NONE. */
CUCOREI_SHARED cucorei_rank cucorei_rank_innermost(void);
#endif

#define CUCOREI_ASSERT_HELD(lock) CUCOREI_ASSERT(cucorei_rank_of_held(lock) != CUCOREI_RANK_NONE)
#define CUCOREI_ASSERT_GLOBAL_HELD(rank) CUCOREI_ASSERT_HELD(cucorei_global_lock(rank))
/* This stands before whatever runs the user's code or waits for the GPU. */
#define CUCOREI_ASSERT_NO_LOCKS() CUCOREI_ASSERT(cucorei_me.locks == 0)

/* Notes that this thread is about to hold a lock or a claim. */
CUCOREI_SHARED void cucorei_rank_enter(const void *lock, cucorei_rank rank);

/* Notes that this thread has given up a lock or a claim. After its last one, this does what was put
 * off, and so may run the user's code. */
CUCOREI_SHARED void cucorei_rank_leave(const void *lock);

/* Takes a lock, whose rank must come after those of all that this thread holds. */
CUCOREI_SHARED void cucorei_lock_acquire(cucorei_lock *lock, cucorei_rank rank);

/* Takes the lock only if that needs no waiting, and says whether it did. Since it cannot wait, it
 * may go against the lock order. */
CUCOREI_SHARED bool cucorei_lock_try_acquire(cucorei_lock *lock, cucorei_rank rank);

/* Gives up a lock. If it was the last, what was put off happens now, as in cucorei_rank_leave. */
static CUCOREI_INLINE void cucorei_lock_release(cucorei_lock *lock) {
    cucorei_lock_give(lock);
    cucorei_rank_leave(lock);
}

/* Gives the one lock of a rank that the lock order calls global. */
CUCOREI_SHARED cucorei_lock *cucorei_global_lock(cucorei_rank rank);

CUCOREI_SHARED void cucorei_global_lock_acquire(cucorei_rank rank);
CUCOREI_SHARED void cucorei_global_lock_release(cucorei_rank rank);

/* ---- Calling the user's code (callback.c) ---- */

/* These are what cucorei_capture_mode_relax gives when it has no mode of the driver's to give, and
 * the driver's own value for relaxed mode. */
enum { CUCOREI_MODE_UNCHANGED = -1, CUCOREI_MODE_UNKNOWN = -2, CUCOREI_MODE_RELAXED = 2 };

/* Puts this thread in relaxed capture mode, and gives what cucorei_capture_mode_restore needs. In
 * any other mode, a free or a query breaks a global capture that anyone has open, on any thread. */
CUCOREI_SHARED int cucorei_capture_mode_relax(void);

CUCOREI_SHARED void cucorei_capture_mode_restore(int mode);

#define CUCOREI_ASSERT_RELAXED() CUCOREI_ASSERT(cucorei_me.relaxed)

/* This is what a callback would disturb by calling the library. */
typedef struct cucorei_callback {
    const char *function;
    unsigned failures;
    cucorei_patience patience;
    cucorei_cascade cascade;
} cucorei_callback;

/* The user's code is called between these two, with no lock held. */
CUCOREI_SHARED cucorei_callback cucorei_callback_begin(void);
CUCOREI_SHARED void cucorei_callback_end(cucorei_callback saved);

/* Calls an owner's retain or release, or a deleter, unless that is NULL. These often free memory,
 * so they run in relaxed mode. */
CUCOREI_SHARED void cucorei_callback_run(void (*function)(void *), void *argument);

/* ---- The log (log.c) ---- */

/* Formats a message into a buffer, and ends it with dots if it had to be cut short. */
CUCOREI_SHARED void cucorei_message_format(char *text, size_t capacity, const char *format,
                                           va_list arguments);

/* Writes out this thread's backlog. */
CUCOREI_SHARED void cucorei_log_deliver(void);

/* Logs a failure as an error, now or after this thread's last unlock. */
CUCOREI_SHARED CUCOREI_PRINTF(3) void cucorei_log_failure(cucore_status status, int native,
                                                          const char *format, ...);

/* Logs trouble in a function that returns no status. It leaves the last error alone. */
CUCOREI_SHARED CUCOREI_PRINTF(2) void cucorei_log_complain(cucore_log_level level,
                                                           const char *format, ...);

/* ---- Errors (error.c) ---- */

/* Returns from the calling function if the call fails. */
#define CUCOREI_TRY(call)                                                     \
    do {                                                                      \
        cucore_status cucorei_tried = (call);                                 \
        if (CUCOREI_RARELY(cucorei_tried != CUCORE_OK)) return cucorei_tried; \
    } while (0)

/* Opens a public function that can fail, so that its failures carry its name. */
#define CUCOREI_ENTER() (cucorei_me.function = __func__)

/* Opens a public function that has an output, which it checks and zeroes. */
#define CUCOREI_ENTER_WITH(output)           \
    do {                                     \
        CUCOREI_ENTER();                     \
        CUCOREI_NEED(output);                \
        memset(output, 0, sizeof *(output)); \
    } while (0)

/* Fails the calling function if an argument is NULL. */
#define CUCOREI_NEED(pointer)                     \
    do {                                          \
        if (!(pointer)) {                         \
            cucorei_error_set_null(#pointer);     \
            return CUCORE_ERROR_INVALID_ARGUMENT; \
        }                                         \
    } while (0)

/* These set the error, and have the status as their value. They are macros so that compilers and
 * analysers can see that the value is not CUCORE_OK. */
#define CUCOREI_FAIL(status, ...) (cucorei_error_set(status, 0, __VA_ARGS__), (status))
#define CUCOREI_INVALID(...) (cucorei_error_set_invalid(__VA_ARGS__), CUCORE_ERROR_INVALID_ARGUMENT)
#define CUCOREI_UNSUPPORTED(...) CUCOREI_FAIL(CUCORE_ERROR_UNSUPPORTED, __VA_ARGS__)

/* Sets this thread's error, and logs it. native is the driver's or a compiler's own code, or 0. */
CUCOREI_SHARED CUCOREI_PRINTF(3) void cucorei_error_set(cucore_status status, int native,
                                                        const char *format, ...);

/* Sets the error for an invalid argument. Having no status to pass keeps hundreds of checks short.
 */
CUCOREI_SHARED CUCOREI_PRINTF(1) void cucorei_error_set_invalid(const char *format, ...);

/* Sets the error for an argument of this name that is NULL. */
CUCOREI_SHARED void cucorei_error_set_null(const char *name);

/* Says which of many things the error that was just set is about, and passes the status on. */
CUCOREI_SHARED cucore_status cucorei_error_blame(const char *thing, size_t index,
                                                 cucore_status status);

/* Ends a callback that returned a status, and passes that on. If the callback set an error of that
 * status, its message stays. Otherwise the message says that `name` returned the status. */
CUCOREI_SHARED cucore_status cucorei_callback_result(cucorei_callback saved, cucore_status status,
                                                     const char *name);

/* While a diversion lasts, failures go to the log and leave the caller's last error alone. It is
 * for work that has no status to return, such as a release. */
typedef struct cucorei_diversion {
    const char *function; /* The public function that was in progress before it. */
} cucorei_diversion;

CUCOREI_SHARED void cucorei_diversion_begin(cucorei_diversion *diversion, const char *function);
CUCOREI_SHARED void cucorei_diversion_end(const cucorei_diversion *diversion);

/* Appends to a message under construction, as far as there is room. */
CUCOREI_SHARED CUCOREI_PRINTF(3) void cucorei_message_append(char *text, size_t capacity,
                                                             const char *format, ...);

/* ---- Configuration and host allocation (allocate.c) ---- */

/* Notes that the configuration is in use, so that cucore_init can no longer change it. */
CUCOREI_SHARED void cucorei_config_note_use(void);

/* Gives uninitialised memory, or NULL with no error set. alignment is a power of two from 8 up. */
CUCOREI_SHARED void *cucorei_alloc_quietly(size_t size, size_t alignment);

/* Frees what any function here allocated. NULL is fine. */
CUCOREI_SHARED void cucorei_alloc_free(void *block);

/* Gives uninitialised memory, or NULL with the error set. */
CUCOREI_SHARED void *cucorei_alloc_aligned(size_t size, size_t alignment);

/* Gives zeroed memory, or NULL with the error set. */
CUCOREI_SHARED void *cucorei_alloc_zeroed(size_t size);

/* Fails the calling function if an allocation gave NULL. The error is set already. */
#define CUCOREI_GOT(allocated)                               \
    do {                                                     \
        if (!(allocated)) return CUCORE_ERROR_OUT_OF_MEMORY; \
    } while (0)

/* Gives a copy of some bytes with a NUL after them, or NULL with the error set. */
CUCOREI_SHARED char *cucorei_alloc_copy(const void *bytes, size_t size);

/* Gives the value of an environment variable, or NULL if it is unset or empty. */
CUCOREI_SHARED const char *cucorei_environment_get(const char *name);

/* Whether an environment variable that is a switch is on: it is set, and neither empty nor "0". */
CUCOREI_SHARED bool cucorei_environment_is_on(const char *name);

/* ---- A 128-bit hash (hash.c) ---- */

/* The state of a hash, which is also its result. A new hash starts with both words zero. */
typedef struct cucorei_hash {
    uint64_t low, high;
} cucorei_hash;

/* Mixes one word into a hash. Every step is reversible, so from the same state two different words
 * always give different results. */
CUCOREI_SHARED void cucorei_hash_word(cucorei_hash *hash, uint64_t word);

/* Mixes a run of bytes into a hash. The length is mixed in too, so that "ab" followed by "c"
 * differs from "a" followed by "bc". `bytes` may be NULL if size is 0. */
CUCOREI_SHARED void cucorei_hash_bytes(cucorei_hash *hash, const void *bytes, size_t size);

/* Mixes a string into a hash. The string may be NULL, which hashes differently from "". */
CUCOREI_SHARED void cucorei_hash_text(cucorei_hash *hash, const char *text);

/* Returns a 64-bit hash of the bytes. */
CUCOREI_SHARED uint64_t cucorei_checksum(const void *bytes, size_t size);

/* ---- Other processes, and the descriptors that pass between them (neighbours.c) ---- */

#if defined(_WIN32)
#include <time.h>
enum { CUCOREI_HAS_DESCRIPTORS = 0 };
#else
enum { CUCOREI_HAS_DESCRIPTORS = 1 };
#endif

/* Works out this process's identity afresh. */
CUCOREI_SHARED cucorei_identity cucorei_identity_find(void);

/* Whether a process is known to have ended, even if another has its pid by now. It must be of this
 * process's own boot and realm. */
CUCOREI_SHARED bool cucorei_process_has_ended(const cucorei_identity *who);

CUCOREI_SHARED void cucorei_fd_close_on_exec(int fd);
CUCOREI_SHARED void cucorei_fd_close(int fd);

/* Gives a duplicate that closes on exec, or -1. Where the limit allows, its number is well past the
 * lowest free one and differs from call to call, so that no other thread gets that number soon
 * after it is closed. */
CUCOREI_SHARED int cucorei_fd_duplicate(int fd);

CUCOREI_SHARED bool cucorei_fd_is_open(int fd);

/* Sends or receives one message, and gives the number of bytes that moved, or -1. The descriptor
 * *fd is sent too, unless it is negative. One that is received is stored there. */
CUCOREI_SHARED long long cucorei_socket_transfer(int socket, bool sending, void *bytes, size_t size,
                                                 int *fd);

/* Gives this process's identity, which is worked out only once. */
CUCOREI_SHARED cucorei_identity cucorei_identity_get(void);

/* ---- Files and folders (files.c) ---- */

/* The size in bytes of every buffer that holds a path, including the terminating NUL. */
enum { CUCOREI_PATH_SIZE = 4096 };

/* What the operating system reports about a file or a folder. */
typedef struct cucorei_file_info {
    uint64_t size;    /* in bytes */
    uint64_t changed; /* the time of the last modification, in nanoseconds */
    /* the time of the last change of any kind, which no program can set; 0 on Windows */
    uint64_t touched;
    uint64_t identity; /* the same for paths that differ only by detours through ".." */
    bool regular;      /* false for a folder, a device or a pipe */
} cucorei_file_info;

/* Receives the name of one entry of a folder, without the folder's path. The name is valid only
 * during the call. */
typedef void (*cucorei_folder_visitor)(void *argument, const char *name);

#if defined(_WIN32)
#include <io.h>
#endif

/* Returns whether a path starts with a separator or, on Windows, with a drive. */
CUCOREI_SHARED bool cucorei_path_is_absolute(const char *path);

/* Describes a file or a folder. The result is false if there is none. */
CUCOREI_SHARED bool cucorei_file_get_info(const char *path, cucorei_file_info *facts);

/* Opens a file for writing bytes, or gives NULL. It is emptied unless `append` is set. */
CUCOREI_SHARED FILE *cucorei_file_open_to_write(const char *path, bool append);

/* Renames a file, and says whether that worked. */
CUCOREI_SHARED bool cucorei_file_rename(const char *from, const char *to);

/* Removes a file. A failure is ignored. */
CUCOREI_SHARED void cucorei_file_remove(const char *path);

/* Sets the time of a file's last modification to now. A failure is ignored. */
CUCOREI_SHARED void cucorei_file_touch(const char *path);

/* Opens a lock file, or gives NULL if someone else has the lock. Closing it gives the lock up. */
CUCOREI_SHARED FILE *cucorei_file_try_lock(const char *path);

/* Calls `visit` for each entry of a folder, if that can be read. */
CUCOREI_SHARED void cucorei_folder_list(const char *folder, cucorei_folder_visitor visit,
                                        void *argument);

/* Gives a spelling of a path that another library can pass to fopen, which on Windows does not take
 * UTF-8. `name` is room for that spelling. */
CUCOREI_SHARED const char *cucorei_path_for_fopen(const char *path, char name[CUCOREI_PATH_SIZE]);

/* Writes the first folder_length bytes of folder, a separator if one is needed, and name into path.
 * An empty folder stands for the working directory. Returns false if the result does not fit. */
CUCOREI_SHARED bool cucorei_path_join(char path[CUCOREI_PATH_SIZE], const char *folder,
                                      size_t folder_length, const char *name);

/* Returns the length of the folder part of a path, including its last separator. The result is 0
 * for a path with no separator. */
CUCOREI_SHARED size_t cucorei_path_folder_length(const char *path);

/* Returns whether there is a regular file at path. A folder does not count. */
CUCOREI_SHARED bool cucorei_file_exists(const char *path);

/* Creates a folder and any of its parents that are missing. Failures are ignored. */
CUCOREI_SHARED void cucorei_folder_create_with_parents(const char *folder);

/* Reads a whole file into `bytes`. Returns false if the file cannot be read or does not have
 * exactly `size` bytes. */
CUCOREI_SHARED bool cucorei_file_read_exactly(const char *path, void *bytes, size_t size);

/* Writes the bytes to a file, creating it if necessary. They go after its old contents if `append`
 * is set, and replace them otherwise. Returns whether all of them were written. */
CUCOREI_SHARED bool cucorei_file_write(const char *path, const void *bytes, size_t size,
                                       bool append);

/* ---- Growable byte buffers (blob.c) ---- */

/* A growable array of bytes. A zeroed blob is empty, and its user frees `data` with
 * cucorei_alloc_free. A blob can also serve as a list of strings, stored one after another with
 * their NULs.
 *
 * When an allocation fails, the thread's error is set, `failed` becomes true, and all later
 * additions do nothing. A caller can therefore make many additions and check once at the end. */
typedef struct cucorei_blob {
    char *data; /* NULL until the first addition; each addition puts a NUL after the bytes */
    size_t size, capacity;
    bool failed;
} cucorei_blob;

/* Lengthens the blob by `size` uninitialised bytes and returns their address, or NULL if the blob
 * has failed. The earlier contents may move. */
CUCOREI_SHARED char *cucorei_blob_extend(cucorei_blob *blob, size_t size);

/* Appends a copy of the bytes to the blob. A failure is recorded in blob->failed. */
CUCOREI_SHARED void cucorei_blob_append(cucorei_blob *blob, const void *bytes, size_t size);

/* Appends the characters of a text, without its NUL. */
CUCOREI_SHARED void cucorei_blob_append_text(cucorei_blob *blob, const char *text);

/* Appends prefix followed by text to the blob as one string, including its NUL. */
CUCOREI_SHARED void cucorei_blob_append_string(cucorei_blob *blob, const char *prefix,
                                               const char *text);

/* Appends each of the texts to the blob as a string of its own, with prefix before it. `texts` is
 * an array that ends with NULL, or is NULL itself. */
CUCOREI_SHARED void cucorei_blob_append_strings(cucorei_blob *blob, const char *prefix,
                                                const char *const *texts);

/* Loops over the strings of a blob, declaring `string` as the loop's variable. The body must not
 * add to the blob. */
#define CUCOREI_BLOB_EACH_STRING(string, blob)                                              \
    for (const char *string = (blob)->data; string && string < (blob)->data + (blob)->size; \
         string += strlen(string) + 1)

/* Returns a NULL-terminated array of pointers to the blob's strings, and stores their number in
 * *count. The caller frees the array, whose pointers are valid until the blob changes. Returns
 * NULL, with the error set, if the blob has failed or memory runs out. */
CUCOREI_SHARED const char **cucorei_blob_list_strings(const cucorei_blob *blob, int *count);

/* Replaces the blob's contents with those of a file. Returns false if the file is not a regular
 * file, has more than `limit` bytes or cannot be read, or if memory runs out. Only the last of
 * these sets the error and blob->failed. */
CUCOREI_SHARED bool cucorei_blob_try_read_file(const char *path, size_t limit, cucorei_blob *blob);

/* Replaces the blob's contents with those of a file that the user asked for, which may have at most
 * `limit` bytes. Unlike cucorei_blob_try_read_file, this sets an error that explains any failure.
 * The caller frees the blob's data even after a failure. */
CUCOREI_SHARED cucore_status cucorei_blob_read_file(const char *path, size_t limit,
                                                    cucorei_blob *blob);

/* ---- A hash table from addresses to pointers (table.c) ---- */

/* Loops over the values of a table that are not NULL, and declares `item` as a pointer to each. The
 * body must not add or remove a key. It is two loops, so `break` does not end it. */
#define CUCOREI_TABLE_EACH(type, item, table)                              \
    for (size_t item##_at = 0; item##_at < (table)->capacity; item##_at++) \
        for (type *item = (type *)(table)->entries[item##_at].value; item; item = NULL)

/* Makes a key of some bytes, such as a name. It is never 0. Two different runs of bytes are very
 * unlikely to get the same. */
static inline uintptr_t cucorei_key_of_bytes(const void *bytes, size_t size) {
    return (uintptr_t)cucorei_checksum(bytes, size) | 1;
}

/* Whether one more key can be inserted. */
CUCOREI_SHARED bool cucorei_table_has_room(const cucorei_table *table);

/* Makes room for one more key. Returns false, with the error set, if memory runs out. */
CUCOREI_SHARED bool cucorei_table_reserve(cucorei_table *table);

/* Takes the lock that guards a table, with room in the table for one more key. The allocator runs
 * while the lock is free. Returns false, with the error set and without the lock, if memory runs
 * out. */
CUCOREI_SHARED bool cucorei_table_lock_with_room(cucorei_table *table, cucorei_lock *lock,
                                                 cucorei_rank rank);

/* Returns the value of a key, or NULL if the table does not have the key. */
CUCOREI_SHARED void *cucorei_table_find(const cucorei_table *table, uintptr_t key);

/* Returns the entry of a key, or NULL if the table does not have the key. */
CUCOREI_SHARED cucorei_table_entry *cucorei_table_look_up(const cucorei_table *table,
                                                          uintptr_t key);

/* Returns the entry of a non-zero key, adding one with a NULL value if the key is new. The table
 * must have room for it. The entry is valid until the table next changes. */
CUCOREI_SHARED cucorei_table_entry *cucorei_table_insert(cucorei_table *table, uintptr_t key);

/* Makes room for a non-zero key, and gives it a value. Returns false, with the error set, if memory
 * runs out. */
static inline bool cucorei_table_put(cucorei_table *table, uintptr_t key, void *value) {
    if (!cucorei_table_reserve(table)) return false;
    cucorei_table_insert(table, key)->value = value;
    return true;
}

/* Removes a key and returns the value that it had, or NULL if the table does not have the key.
 * Other entries may move. */
CUCOREI_SHARED void *cucorei_table_remove(cucorei_table *table, uintptr_t key);

/* ---- Objects and their slots (slots.c) ---- */

/* A destroy step is the function of a class that destroys an object, and a verdict is what it
 * answers. The step is run again until it says that it is done. */
typedef enum cucorei_verdict {
    CUCOREI_DONE,
    /* It waits for something, which cucorei_defer_until or cucorei_defer_behind names. */
    CUCOREI_LATER,
    CUCOREI_BLOCKING, /* It needs a driver call that waits for unrelated kernels. */
    /* It has done as much as one quick call should, and can go on at any time. */
    CUCOREI_UNFINISHED
} cucorei_verdict;

/* These are the traits of a class. */
enum {
    CUCOREI_INTERNAL = 1, /* The program never sees its objects. */
    CUCOREI_TRACKED = 2,  /* Its objects start with a cucorei_tracked, and outlive their work. */
    CUCOREI_KEEPS_HOLDINGS = 4, /* Destroying one of its objects may free any number of buffers. */
    CUCOREI_HAS_DEPUTIES = 8 /* Its uses may have deputies, since its destroy step recalls those. */
};

typedef struct cucorei_class {
    const char *name;
    /* The destroy step runs with no lock held, once nothing counts on the object. */
    cucorei_verdict (*destroy)(cucorei_object *object);
    /* This is optional. It runs when the program lets go, though the library may still hold on. */
    void (*abandon)(cucorei_object *object);
    unsigned traits;
    /* This is optional. It gives the bytes of memory that the object stands for, and takes no lock.
     */
    size_t (*bytes)(const cucorei_object *object);
} cucorei_class;

/* An object's place in the deferred queue, which queue.c explains. */
typedef struct cucorei_queue_place {
    cucorei_object *left, *right;
    uint64_t lane, order, ticket;
} cucorei_queue_place;

/* Every object starts with this. */
struct cucorei_object {
    const cucorei_class *type; /* It is NULL while the slot is free. */
    cucorei_object *next;      /* The link in a list of free slots, or in a cascade. */
    cucorei_atomic counts;     /* Only counts.c touches this and the next. */
    cucorei_object *counter;   /* Whose counts it uses: its own as a rule, and NULL if immortal. */
    cucorei_object *parent;    /* It is held, and dropped after all else. */
    char *label;
    cucore_ownership ownership;
    cucorei_queue_place place;
    uint8_t shard;           /* The list of free slots that it goes back to. */
    uint8_t failed_attempts; /* How often a driver call of its destroy step has failed. */
    bool holds_owner; /* Its owner is one of our objects, and is held rather than retained. */
    bool hidden;      /* It is the library's own, whatever its class, and so never a leak. */
    bool host_only;   /* Destroying it needs no driver. */
};

enum { CUCOREI_SLOT_SIZE = 448 };

static inline bool cucorei_object_keeps_holdings(const cucorei_object *object) {
    return (object->type->traits & CUCOREI_KEEPS_HOLDINGS) != 0;
}

static inline size_t cucorei_object_bytes(const cucorei_object *object) {
    return object->type->bytes ? object->type->bytes(object) : 0;
}

/* Gives a slot whose first `size` bytes are zeroed, or NULL with the error set. */
CUCOREI_SHARED cucorei_object *cucorei_slot_take(size_t size);

/* Frees an object's label and its slot, and nothing that it holds. */
CUCOREI_SHARED void cucorei_slot_free(cucorei_object *slot);

/* Does the same without telling the observer, which calls this for the slots that it has kept. */
CUCOREI_SHARED void cucorei_slot_recycle(cucorei_object *slot);

/* Gives the slot that an address lies in, whether that is free or not, or else NULL. */
CUCOREI_SHARED cucorei_object *cucorei_slot_around(const void *pointer);

/* Gives the live object at this address, or NULL. It is safe on any pointer, even a device's. */
CUCOREI_SHARED cucorei_object *cucorei_object_find(const void *pointer);

/* Counts the live objects that `accepts` returns true for. No other thread may be in the library.
 */
CUCOREI_SHARED size_t cucorei_object_count(bool (*accepts)(cucorei_object *object));

/* Frees all chunks, once no object is left. */
CUCOREI_SHARED void cucorei_chunk_free_all(void);

/* ---- Room for list entries that must outlast their thread (cells.c) ---- */

/* Gives uninitialised room for a list entry of up to CUCOREI_CELL_SIZE bytes, which outlasts this
 * thread. If there is none, it gives `on_stack`, which is the caller's own room for one. */
CUCOREI_SHARED void *cucorei_cell_take(void *on_stack);

/* Gives back the room of an entry that is no longer listed. */
CUCOREI_SHARED void cucorei_cell_give_back(void *room, const void *on_stack);

/* ---- The search tree behind the deferred queue (queue_tree.c) ---- */

CUCOREI_SHARED void cucorei_tree_insert(cucorei_object **root, cucorei_object *object);

/* Takes out the object that the link points to. Its two children are merged in its place. */
CUCOREI_SHARED void cucorei_tree_remove(cucorei_object **link);

/* Gives the link to the first object in this lane or a later one, or NULL if there is none. */
CUCOREI_SHARED cucorei_object **cucorei_tree_first_from(cucorei_object **root, uint64_t lane);

/* Gives the highest order in a lane, or 0 if the lane is empty. */
CUCOREI_SHARED uint64_t cucorei_tree_last_order(const cucorei_object *root, uint64_t lane);

/* ---- The deferred queue (queue.c) ---- */

#define CUCOREI_READY_LANE UINT64_C(0)
#define CUCOREI_BLOCKING_LANE UINT64_MAX

/* As an order, this puts an object behind all that are in its lane already. */
#define CUCOREI_ORDER_OF_ARRIVAL UINT64_C(0)

/* A flight is an object that a thread has taken from the queue. */
typedef struct cucorei_flight {
    uint64_t lane, order, ticket; /* The place that the object had. */
    cucorei_atomic in_callback;   /* The thread is in the user's code, and may never come back. */
    cucorei_object *awaited;      /* A marker, held, that the thread will wait for afterwards. */
    size_t graph_bytes;           /* What the object holds, if it keeps holdings. */
    struct cucorei_flight *next;
} cucorei_flight;

/* A collector is a call that runs all that is due. */
typedef struct cucorei_collector {
    uint64_t horizon; /* It answers for the tickets up to this one. */
    /* One of those has moved or gone, so its latest pass may be out of date. */
    cucorei_atomic again;
    /* While it waits for a flight from `wanted_lane` to end, no one else begins another there. */
    bool wants_lane;
    uint64_t wanted_lane;
    struct cucorei_collector *next;
} cucorei_collector;

/* Gives the verdict of a step that waits for a stream. The order is that of a marker. */
CUCOREI_SHARED cucorei_verdict cucorei_defer_until(cucorei_object *object, uint64_t lane,
                                                   uint64_t order);

/* Gives the lane of the objects that wait for one cause. */
static inline uint64_t cucorei_lane_behind(const void *cause) {
    return (uintptr_t)cause | 1;
}

/* Gives the verdict of a step that waits for anything else. All objects that name one cause must be
 * waiting for the same thing; an object that waits alone names itself. */
CUCOREI_SHARED cucorei_verdict cucorei_defer_behind(cucorei_object *object, const void *cause);

/* Queues an object as the verdict of its step asks. */
CUCOREI_SHARED void cucorei_queue_put(cucorei_object *object, cucorei_verdict verdict);

/* Finds the first lane from `from` on that has an object, whether in the queue or in flight. */
CUCOREI_SHARED bool cucorei_queue_find_lane(uint64_t from, uint64_t *lane);

typedef void (*cucorei_queue_viewer)(cucorei_object *object, void *search);

/* Shows `sees` the queued objects, lane by lane and in order. It runs under the queue's lock, so no
 * destroy step changes them meanwhile. With `only_for_graphs` it shows none if no graph is among
 * them. The result is what the graphs in flight hold, of those with tickets up to `horizon`. */
CUCOREI_SHARED size_t cucorei_queue_search(cucorei_queue_viewer sees, void *search,
                                           bool only_for_graphs, uint64_t horizon);

/* Whatever is deferred after this call gets a later ticket than the one that it gives. */
CUCOREI_SHARED uint64_t cucorei_queue_last_ticket(void);

/* Whether another thread is running the library's own code for an object from this lane, which a
 * collector answers for. With `or_callback`, the user's code counts too. */
CUCOREI_SHARED bool cucorei_queue_lane_has_flight(uint64_t lane, const cucorei_collector *collector,
                                                  bool or_callback);

/* Whether a collector is waiting for its turn at this lane, and began before `asker`. One that is
 * NULL comes after all. The ready lane has no turns. Nothing is put back there unmoved, so the
 * flights that a collector waits for come to an end by themselves. */
CUCOREI_SHARED bool cucorei_queue_lane_is_wanted(uint64_t lane, const cucorei_collector *asker);

/* Takes the first object of a lane, unless its order is past *last_order. If that is 0, it becomes
 * the order of the lane's last object, so that a visit does not run after new arrivals for ever.
 * With an object, the flight has begun. */
CUCOREI_SHARED cucorei_object *cucorei_flight_begin(cucorei_flight *flight, uint64_t lane,
                                                    uint64_t *last_order);

/* Ends this thread's flight. If its object must still wait for the same thing, that is `unmoved`,
 * and gets its old place back. Otherwise `unmoved` is NULL. */
CUCOREI_SHARED void cucorei_flight_end(cucorei_object *unmoved);

/* Comes before a callback in a flight. The callback may wait for a lock that a collector's caller
 * holds, such as Python's, so collectors cannot wait for it. The objects that this thread was going
 * to destroy next go to the ready lane, where those collectors find them. */
CUCOREI_SHARED void cucorei_flight_pause(void);

/* Comes after such a callback, and lets collectors wait for the flight again. */
CUCOREI_SHARED void cucorei_flight_resume(void);

/* Lists a collector, newest first, until cucorei_collector_end. */
CUCOREI_SHARED void cucorei_collector_begin(cucorei_collector *collector);

CUCOREI_SHARED void cucorei_collector_end(const cucorei_collector *collector);

/* ---- Counting (counts.c) ---- */

/* Gives the object that has the counts for this one. That is the object itself, unless it is a
 * part. The result is NULL for NULL, and for the host resource, which is never destroyed. */
CUCOREI_SHARED cucorei_object *cucorei_object_counter(const void *object);

/* Starts a new object off with one reference, or with one hold if it is hidden. */
CUCOREI_SHARED void cucorei_counts_start(cucorei_object *object);

/* Starts off an object that is never destroyed, and on which nothing is counted. */
CUCOREI_SHARED void cucorei_counts_start_immortal(cucorei_object *object);

/* Makes a new object a part of another, whose destroy step must free the part's slot. */
CUCOREI_SHARED void cucorei_object_make_part(cucorei_object *part, cucorei_object *whole);

/* Adds a hold to an object that the caller knows to be alive. NULL is fine. */
CUCOREI_SHARED void cucorei_object_hold(void *held);

/* These add and drop several holds at once. The caller of the first has a count of its own. */
CUCOREI_SHARED void cucorei_object_hold_times(cucorei_object *object, size_t times);
CUCOREI_SHARED void cucorei_object_drop_times(cucorei_object *object, size_t times);

/* Holds an object that was found in a weak list, unless it is already on its way out. */
CUCOREI_SHARED bool cucorei_object_try_hold(cucorei_object *object);

/* Drops a hold. NULL is fine, and so is doing it under a lock or in a destroy step: the object is
 * then destroyed once that is over. */
CUCOREI_SHARED void cucorei_object_drop(void *held);

/* Drops a hold in a destroy step whose next lines depend on the object having gone. This takes more
 * stack, so it is not for links that can form a chain. */
CUCOREI_SHARED void cucorei_object_drop_now(void *held);

/* Drops a hold on a thread where CUDA may be forbidden. The destruction is left to the queue. */
CUCOREI_SHARED void cucorei_object_drop_later(void *held);

/* Turns the reference that a new object starts with into a hold, for the library's own use. */
CUCOREI_SHARED void cucorei_object_keep_private(void *created);

/* Does the same for an object that the program will never be lent, and so cannot leak. */
CUCOREI_SHARED void cucorei_object_hide(void *created);

/* Turns the caller's hold into a reference for the program. */
CUCOREI_SHARED void cucorei_object_hand_out(void *held);

/* Destroys a new object that no one else has seen, and passes the reason on. */
CUCOREI_SHARED cucore_status cucorei_object_discard(void *created, cucore_status status);

/* Gives the number of references that the program has. */
CUCOREI_SHARED unsigned cucorei_object_references(const cucorei_object *object);

/* Whether the object has no reference, and no more holds than `most`. */
CUCOREI_SHARED bool cucorei_object_has_only_holds(const cucorei_object *object, uint64_t most);

/* Whether nothing counts on the object any more, so that it only waits to be destroyed. */
CUCOREI_SHARED bool cucorei_object_is_dying(const cucorei_object *object);

/* Whether the caller's reference or hold is the only one. The object must be in no weak list. */
CUCOREI_SHARED bool cucorei_object_is_unshared(const cucorei_object *object);

/* Adds a reference for the program. */
CUCOREI_SHARED void cucorei_object_retain(cucorei_object *retained);

/* Drops a reference of the program's, or one that the library got as the program would. */
CUCOREI_SHARED void cucorei_object_release(cucorei_object *released);

/* ---- Destroying objects (destroy.c) ---- */

/* Lets go of the object's owner, if it has one. This happens by itself after the destroy step. A
 * step calls it earlier if the owner may need something that the step goes on to drop. */
CUCOREI_SHARED void cucorei_object_release_owner(cucorei_object *object);

/* Runs an object's destroy step once. Unless that is done, the caller must queue the object. */
CUCOREI_SHARED cucorei_verdict cucorei_step_run(cucorei_object *object);

/* From here to cucorei_cascade_end, dropped objects join the cascade. Failures go to the log,
 * since no caller is there to get the errors of a destroy step. */
CUCOREI_SHARED void cucorei_cascade_begin(cucorei_diversion *diversion);

/* Destroys all that has joined the cascade. */
CUCOREI_SHARED void cucorei_cascade_end(const cucorei_diversion *diversion);

/* Destroys what was dropped under a lock, unless a loop further up the stack is going to. */
CUCOREI_SHARED void cucorei_cascade_resume(void);

/* Destroys an object whose last count has gone, as soon as this thread may. */
CUCOREI_SHARED void cucorei_object_destroy(cucorei_object *object);

/* Destroys an object from inside another's step, in a cascade of its own. */
CUCOREI_SHARED void cucorei_object_destroy_now(cucorei_object *object);

/* Whether a call that failed with this status might succeed another time. It will not if the GPU
 * will never run anything again. */
CUCOREI_SHARED bool cucorei_status_is_worth_retrying(cucore_status status);

/* Decides what a destroy step does about the status of a call that it cannot well do without. The
 * failure is in the log already. The step gets a few more tries, and after those it goes on and
 * leaks the handle, so that a lasting failure does not keep all that the object holds. */
CUCOREI_SHARED cucorei_verdict cucorei_step_judge(cucorei_object *object, cucore_status status);

/* ---- Running the deferred queue (collect.c) ---- */

/* A call that has run out of memory does wait for a deleter on another thread, which may be about
 * to free some. But that may itself be waiting for the caller, so this is for so many nanoseconds.
 */
#define CUCOREI_CALLBACK_GRACE UINT64_C(100000000)

/* Whether this thread may run the queue. Deferred work runs in the outermost call only, because a
 * callback may hold its owner's locks. */
CUCOREI_SHARED bool cucorei_collect_is_allowed(void);

/* Takes a look at the queue, as allocations, imports and releases do in passing. */
CUCOREI_SHARED void cucorei_collect_in_passing(void);

/* The two lanes in which objects wait for one stream. Either is 0 if it is not known. */
typedef struct cucorei_stream_lanes {
    uint64_t markers; /* The objects here wait for a marker on the stream. */
    uint64_t errands; /* Those here wait for a chance to use the stream. */
} cucorei_stream_lanes;

static const cucorei_stream_lanes cucorei_no_stream_lanes = {0, 0};

/* Takes a look for a query, which always looks. It begins with the lanes of the stream that was
 * asked about. */
CUCOREI_SHARED void cucorei_collect_after_query(cucorei_stream_lanes lanes);

/* Runs what is due after the sync of a stream or an event. That is all of it unless very many lanes
 * wait, and always all in the stream's own lanes. */
CUCOREI_SHARED void cucorei_collect_after_sync(cucorei_stream_lanes lanes);

/* Runs one lane, but none of the user's callbacks, and so suits any call that holds no lock. Unless
 * it is `thorough`, it does no more than a look. The result is false if it may have left some. */
CUCOREI_SHARED bool cucorei_collect_lane(uint64_t lane, bool thorough);

/* Runs all that is due, as far as the patience allows. Without `callbacks` it leaves the
 * objects whose destruction calls the user's code, and does nothing at all unless it may block. */
CUCOREI_SHARED void cucorei_collect_all(cucorei_patience patience, bool callbacks);

/* Runs all that is due, as calls that wait anyway do in passing. */
CUCOREI_SHARED void cucorei_collect_due(cucorei_patience patience);

/* Comes before a driver call that makes what the blocking lane destroys, so that released things do
 * not pile up. It empties that lane too, unless the program has set never_stall. */
CUCOREI_SHARED void cucorei_collect_before_creating(void);

/* ---- What fork, exit and shutdown do to the globals (process.c) ---- */

/* Installs the fork handlers. This comes before the first use of any global lock. */
CUCOREI_SHARED void cucorei_fork_watch(void);

/* Exit handlers run last first, so one that is installed now runs before the driver's own. */
CUCOREI_SHARED void cucorei_process_note_driver_started(void);

/* Ends a shutdown by putting the globals back as they were before first use. Objects that have
 * leaked may still be used, so while there are any, the slots and the driver stay. A profiler stays
 * attached, since it cannot be attached twice. */
CUCOREI_SHARED void cucorei_globals_reset(void);

/* ---- Creating and checking objects, and the public calls for any of them (object.c) ---- */

/* Gives a zeroed object that holds its parent, or NULL with the error set. It starts with one
 * reference, or with one hold if its class is internal. It is borrowed until cucorei_object_adopt,
 * so up to then cucorei_object_discard undoes it and takes nothing of the caller's with it. */
CUCOREI_SHARED void *cucorei_object_new(const cucorei_class *type, size_t size, void *parent,
                                        const char *label);
CUCOREI_SHARED void *cucorei_object_new_inline(const cucorei_class *type, size_t size, void *parent,
                                               const char *label);

/* This is the size of a type, and does not compile if that is more than a slot has. */
#define CUCOREI_SIZE_IN_SLOT(type) \
    sizeof(char[sizeof(type) <= CUCOREI_SLOT_SIZE ? (int)sizeof(type) : -1])

/* Creates an object of a type, as cucorei_object_new does. */
#define CUCOREI_NEW(type, class_, parent, label) \
    ((type *)cucorei_object_new(&(class_), CUCOREI_SIZE_IN_SLOT(type), parent, label))

/* This is an option's value, or its default where there are no options. */
#define CUCOREI_OPTION(options, field) ((options) ? (options)->field : 0)

/* Publishes a held object that was made on first use, and lends the one that is there in the end.
 * If another thread was quicker, this one's is dropped. */
CUCOREI_SHARED void *cucorei_object_publish(cucorei_atomic *place, void *object);

/* Whether a pointer is a live object of this class. It follows the pointer, unless that is NULL. */
CUCOREI_SHARED bool cucorei_object_is(const void *pointer, const cucorei_class *type);

/* The same, for a pointer from the program: an object that only waits to be destroyed is not. */
CUCOREI_SHARED bool cucorei_object_is_usable(const void *pointer, const cucorei_class *type);

/* Gives "a" or "an", to go before a noun in a message. */
CUCOREI_SHARED const char *cucorei_message_article(const char *noun);

/* This is the room for what the observer remembers of an object that has been released. */
enum { CUCOREI_HISTORY_SIZE = 192 };

/* This is the room for what is wrong with an argument, which may include such a history. */
enum { CUCOREI_FLAW_SIZE = CUCOREI_HISTORY_SIZE + 128 };

/* Appends what a pointer is, which is not a live object of this class: "a stream, not a buffer",
 * say, or that it was released. The pointer is not NULL. */
CUCOREI_SHARED void cucorei_object_describe_stranger(const void *pointer, const cucorei_class *type,
                                                     char *text, size_t capacity);

/* Sets the error for an argument that is not a live object of this class. */
CUCOREI_SHARED void cucorei_object_refuse(const void *pointer, const cucorei_class *type,
                                          const char *name);

/* Fails the calling function unless an argument is a live object of this class. */
#define CUCOREI_EXPECT(pointer, class_)                                      \
    do {                                                                     \
        if (CUCOREI_RARELY(!cucorei_object_is_usable(pointer, &(class_)))) { \
            cucorei_object_refuse(pointer, &(class_), #pointer);             \
            return CUCORE_ERROR_INVALID_ARGUMENT;                            \
        }                                                                    \
    } while (0)

/* Whether an address lies in one of the library's objects, live or not, and so cannot be data. */
CUCOREI_SHARED bool cucorei_address_is_in_object(const void *address);

/* Appends what is wrong with using such an address as data, to follow the name of the argument. */
CUCOREI_SHARED void cucorei_object_describe_as_data(const void *address, char *text,
                                                    size_t capacity);

/* Refuses such an address where the program is to give data. Messages call it `name`. */
CUCOREI_SHARED cucore_status cucorei_data_check(const void *data, const char *name);

/* Gives the object behind a void pointer from the program. Anything else but NULL is logged. */
CUCOREI_SHARED cucorei_object *cucorei_object_recognise(const void *pointer, const char *function);

/* Does the work of cucore_set_label, which is in the device layer since it also tells a profiler.
 */
CUCOREI_SHARED cucore_status cucorei_object_set_label(void *object, const char *label);

/* ---- The ownership record (ownership.c) ---- */

/* Changes the record of an object that other threads can see already. It calls no owner. */
CUCOREI_SHARED void cucorei_ownership_replace(cucorei_object *object, cucore_ownership record);

/* Checks a record from the program. Borrowed and owner_ref fit every type of object, and `also` is
 * the one further kind that fits this type. */
CUCOREI_SHARED cucore_status cucorei_ownership_check(const cucore_ownership *ownership,
                                                     const char *type, cucore_ownership_kind also);

/* Gives a new object its record, and retains the owner. This is the last step of every constructor,
 * after all that can fail. */
CUCOREI_SHARED void cucorei_object_adopt(void *created, cucore_ownership ownership);

/* Makes one of our own objects the owner of a new one, which holds it. The program sees a record
 * that it could have written itself, and may pass on to another constructor. */
CUCOREI_SHARED void cucorei_object_set_owner(void *created, void *owner);
