#include "internal.h"

/* ---- Files and folders ----
 *
 * Paths are UTF-8 on every platform. No function here sets the thread's error: the caller decides
 * whether a failure matters. Most functions are defined twice, for Windows and for POSIX, and their
 * contract is written above the first definition. */

#include <sys/stat.h>

#if defined(_WIN32)
#include <direct.h>
#include <io.h>
#include <share.h>
#include <sys/utime.h>

#ifdef __cplusplus
extern "C" {
#endif
__declspec(dllimport) int MoveFileExW(const wchar_t *, const wchar_t *, unsigned long);
__declspec(dllimport) unsigned long GetShortPathNameW(const wchar_t *, wchar_t *, unsigned long);
#ifdef __cplusplus
}
#endif

/* Returns whether the character separates the parts of a path on this platform. */
static bool cucorei_path_is_separator(char c) {
    return c == '/' || c == '\\';
}

/* Fills *facts for the file or folder at path. Returns false, and leaves *facts unchanged, if it
 * does not exist or cannot be examined. */
CUCOREI_SHARED bool cucorei_file_get_info(const char *path, cucorei_file_info *facts) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    struct _stat64 found;
    if (!cucorei_os_widen_path(path, wide) || _wstat64(wide, &found) != 0) return false;
    facts->size = (uint64_t)found.st_size;
    facts->changed = (uint64_t)found.st_mtime * CUCOREI_NANOSECONDS_PER_SECOND;
    facts->touched = 0;
    facts->identity = cucorei_checksum(wide, wcslen(wide) * sizeof *wide);
    facts->regular = (found.st_mode & _S_IFMT) == _S_IFREG;
    return true;
}

/* Opens a file for binary output, creating it if necessary, or returns NULL. The file is emptied
 * unless `append` is set. Programs that this process starts do not inherit it. */
CUCOREI_SHARED FILE *cucorei_file_open_to_write(const char *path, bool append) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    return cucorei_os_widen_path(path, wide) ? _wfopen(wide, append ? L"abN" : L"wbN") : NULL;
}

/* Creates one folder, whose parent must exist. A failure is ignored. */
static void cucorei_folder_create(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_os_widen_path(path, wide)) (void)_wmkdir(wide);
}

/* Renames the file `from` to `to`, replacing any file of that name. Returns whether it
 * succeeded. */
CUCOREI_SHARED bool cucorei_file_rename(const char *from, const char *to) {
    const unsigned long replace_existing = 1;
    wchar_t old_name[CUCOREI_WIDE_PATH], new_name[CUCOREI_WIDE_PATH];
    return cucorei_os_widen_path(from, old_name) && cucorei_os_widen_path(to, new_name) &&
           MoveFileExW(old_name, new_name, replace_existing);
}

/* Deletes a file. A failure is ignored. */
CUCOREI_SHARED void cucorei_file_remove(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_os_widen_path(path, wide)) _wremove(wide);
}

/* Sets a file's modification time to the present. A failure is ignored. */
CUCOREI_SHARED void cucorei_file_touch(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_os_widen_path(path, wide)) _wutime64(wide, NULL);
}

/* Calls visit(argument, name) for each entry of a folder, including "." and "..", in no particular
 * order. A folder that cannot be read counts as empty. */
CUCOREI_SHARED void cucorei_folder_list(const char *folder, cucorei_folder_visitor visit,
                                        void *argument) {
    wchar_t wide[CUCOREI_WIDE_PATH + 2];
    struct _wfinddata64_t found;
    char name[1024];
    if (!cucorei_os_widen_path(folder, wide)) return;
    memcpy(wide + wcslen(wide), L"\\*", sizeof L"\\*");
    intptr_t search = _wfindfirst64(wide, &found);
    if (search == -1) return;
    do {
        if (WideCharToMultiByte(CUCOREI_UTF8, 0, found.name, -1, name, sizeof name, NULL, NULL))
            visit(argument, name);
    } while (_wfindnext64(search, &found) == 0);
    _findclose(search);
}

/* Opens a lock file, creating it if necessary, unless another thread or process has it open in this
 * way. Closing the file gives the lock up, and so does the end of the process. */
CUCOREI_SHARED FILE *cucorei_file_try_lock(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    return cucorei_os_widen_path(path, wide) ? _wfsopen(wide, L"abN", _SH_DENYRW) : NULL;
}

/* Converts a path to the ANSI code page. Returns false if that page lacks one of its characters. */
static bool cucorei_path_to_ansi(const wchar_t *wide, char ansi[CUCOREI_PATH_SIZE]) {
    const unsigned ansi_page = 0;
    wchar_t back[CUCOREI_WIDE_PATH];
    return WideCharToMultiByte(ansi_page, 0, wide, -1, ansi, CUCOREI_PATH_SIZE, NULL, NULL) &&
           MultiByteToWideChar(ansi_page, 0, ansi, -1, back, CUCOREI_WIDE_PATH) &&
           wcscmp(wide, back) == 0;
}

/* Returns a spelling of path that another library can pass to fopen to write the file, or NULL if
 * there is none. The result is either path itself or the buffer `name`.
 *
 * On Windows, fopen takes the ANSI code page. If that page cannot spell the path, the result is the
 * file's short name. Only an existing file has a short name, so the file is created in that
 * case. */
CUCOREI_SHARED const char *cucorei_path_for_fopen(const char *path, char name[CUCOREI_PATH_SIZE]) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (!cucorei_os_widen(path, wide, CUCOREI_WIDE_PATH)) return NULL;
    if (cucorei_path_to_ansi(wide, name)) return name;
    FILE *file = cucorei_file_open_to_write(path, true);
    if (!file) return NULL;
    fclose(file);
    unsigned long length = GetShortPathNameW(wide, wide, CUCOREI_WIDE_PATH);
    return length && length < CUCOREI_WIDE_PATH && cucorei_path_to_ansi(wide, name) ? name : NULL;
}

#else
#include <dirent.h>
#include <utime.h>

/* These are declared under private names for the reason that posix.c gives. */
extern int cucorei_fileno(FILE *) __asm__("fileno");
extern int cucorei_flock(int, int) __asm__("flock");

static bool cucorei_path_is_separator(char c) {
    return c == '/';
}

/* Returns the time whose seconds are at this offset of a struct stat. Under a strict -std=, the
 * nanoseconds field has no portable name. It follows the seconds. */
static uint64_t cucorei_stat_get_time(const struct stat *found, size_t offset) {
    int64_t parts[2];
    memcpy(parts, (const char *)found + offset, sizeof parts);
    return (uint64_t)parts[0] * CUCOREI_NANOSECONDS_PER_SECOND + (uint64_t)parts[1];
}

CUCOREI_SHARED bool cucorei_file_get_info(const char *path, cucorei_file_info *facts) {
    struct stat found;
    if (stat(path, &found) != 0) return false;
    facts->size = (uint64_t)found.st_size;
    facts->changed = cucorei_stat_get_time(&found, offsetof(struct stat, st_mtime));
    facts->touched = cucorei_stat_get_time(&found, offsetof(struct stat, st_ctime));
    facts->identity = cucorei_scramble(found.st_dev) + found.st_ino;
    facts->regular = S_ISREG(found.st_mode);
    return true;
}

CUCOREI_SHARED FILE *cucorei_file_open_to_write(const char *path, bool append) {
    return fopen(path, append ? "abe" : "wbe");
}

static void cucorei_folder_create(const char *path) {
    mkdir(path, 0777);
}

CUCOREI_SHARED bool cucorei_file_rename(const char *from, const char *to) {
    return rename(from, to) == 0;
}

CUCOREI_SHARED void cucorei_file_remove(const char *path) {
    remove(path);
}

CUCOREI_SHARED void cucorei_file_touch(const char *path) {
    utime(path, NULL);
}

CUCOREI_SHARED void cucorei_folder_list(const char *folder, cucorei_folder_visitor visit,
                                        void *argument) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        visit(argument, entry->d_name);
    closedir(listing);
}

CUCOREI_SHARED FILE *cucorei_file_try_lock(const char *path) {
    const int exclusive_without_waiting = 6; /* LOCK_EX | LOCK_NB */
    FILE *file = cucorei_file_open_to_write(path, true);
    if (!file || cucorei_flock(cucorei_fileno(file), exclusive_without_waiting) == 0) return file;
    fclose(file);
    return NULL;
}

CUCOREI_SHARED const char *cucorei_path_for_fopen(const char *path, char name[CUCOREI_PATH_SIZE]) {
    (void)name;
    return path;
}
#endif

CUCOREI_SHARED bool cucorei_path_join(char path[CUCOREI_PATH_SIZE], const char *folder,
                                      size_t folder_length, const char *name) {
    bool needs_separator = folder_length && !cucorei_path_is_separator(folder[folder_length - 1]);
    if (folder_length >= CUCOREI_PATH_SIZE) return false;
    int length = snprintf(path, CUCOREI_PATH_SIZE, "%.*s%s%s", (int)folder_length, folder,
                          needs_separator ? "/" : "", name);
    return length >= 0 && length < CUCOREI_PATH_SIZE;
}

CUCOREI_SHARED bool cucorei_path_is_absolute(const char *path) {
    bool has_drive = cucorei_path_is_separator('\\') && path[0] && path[1] == ':';
    return has_drive || cucorei_path_is_separator(path[0]);
}

CUCOREI_SHARED size_t cucorei_path_folder_length(const char *path) {
    size_t length = strlen(path);
    while (length && !cucorei_path_is_separator(path[length - 1])) length--;
    return length;
}

CUCOREI_SHARED bool cucorei_file_exists(const char *path) {
    cucorei_file_info facts;
    return cucorei_file_get_info(path, &facts) && facts.regular;
}

CUCOREI_SHARED void cucorei_folder_create_with_parents(const char *folder) {
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_path_join(path, folder, strlen(folder), "")) return;
    for (char *end = path; *end; end++) {
        if (end == path || !cucorei_path_is_separator(*end)) continue;
        *end = '\0';
        cucorei_folder_create(path);
        *end = '/';
    }
}

CUCOREI_SHARED bool cucorei_file_read_exactly(const char *path, void *bytes, size_t size) {
    FILE *file = cucorei_file_open(path);
    if (!file) return false;
    bool whole = fread(bytes, 1, size, file) == size && fgetc(file) == EOF;
    fclose(file);
    return whole;
}

CUCOREI_SHARED bool cucorei_file_write(const char *path, const void *bytes, size_t size,
                                       bool append) {
    FILE *file = cucorei_file_open_to_write(path, append);
    if (!file) return false;
    bool whole = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && whole;
}
