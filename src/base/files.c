#pragma once
#include "allocate.c"
#include "hash.c"

/* ---- The operating system: files and folders. Paths are UTF-8. Nothing here sets the error. ----
 */

#include <sys/stat.h>

enum { CUCOREI_PATH_SIZE = 4096 };

typedef struct cucorei_file_facts {
    uint64_t size, changed; /* in bytes, in nanoseconds */
    uint64_t identity;      /* the same under the endless names that ".." gives it */
    bool regular;
} cucorei_file_facts;

typedef void (*cucorei_visit_file)(void *argument, const char *name);

#if defined(_WIN32)
#include <direct.h>
#include <io.h>
#include <sys/utime.h>

#ifdef __cplusplus
extern "C" {
#endif
__declspec(dllimport) int MoveFileExW(const wchar_t *, const wchar_t *, unsigned long);
__declspec(dllimport) unsigned long GetShortPathNameW(const wchar_t *, wchar_t *, unsigned long);
#ifdef __cplusplus
}
#endif

static bool cucorei_is_separator(char c) {
    return c == '/' || c == '\\';
}

static bool cucorei_examine_file(const char *path, cucorei_file_facts *facts) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    struct _stat64 found;
    if (!cucorei_widen_path(path, wide) || _wstat64(wide, &found) != 0) return false;
    facts->size = (uint64_t)found.st_size;
    facts->changed = (uint64_t)found.st_mtime * 1000000000;
    facts->identity = cucorei_checksum(wide, wcslen(wide) * sizeof *wide);
    facts->regular = (found.st_mode & _S_IFMT) == _S_IFREG;
    return true;
}

static FILE *cucorei_file_open_to_write(const char *path, bool append) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    return cucorei_widen_path(path, wide) ? _wfopen(wide, append ? L"abN" : L"wbN") : NULL;
}

static void cucorei_make_folder(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_widen_path(path, wide)) (void)_wmkdir(wide);
}

static bool cucorei_replace_file(const char *from, const char *to) {
    const unsigned long replace_existing = 1;
    wchar_t old_name[CUCOREI_WIDE_PATH], new_name[CUCOREI_WIDE_PATH];
    return cucorei_widen_path(from, old_name) && cucorei_widen_path(to, new_name) &&
           MoveFileExW(old_name, new_name, replace_existing);
}

static void cucorei_remove_file(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_widen_path(path, wide)) _wremove(wide);
}

static void cucorei_touch_file(const char *path) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (cucorei_widen_path(path, wide)) _wutime64(wide, NULL);
}

static void cucorei_list_folder(const char *folder, cucorei_visit_file visit, void *argument) {
    wchar_t wide[CUCOREI_WIDE_PATH + 2];
    struct _wfinddata64_t found;
    char name[1024];
    if (!cucorei_widen_path(folder, wide)) return;
    memcpy(wide + wcslen(wide), L"\\*", sizeof L"\\*");
    intptr_t search = _wfindfirst64(wide, &found);
    if (search == -1) return;
    do
        if (WideCharToMultiByte(CUCOREI_UTF8, 0, found.name, -1, name, sizeof name, NULL, NULL))
            visit(argument, name);
    while (_wfindnext64(search, &found) == 0);
    _findclose(search);
}

/* False unless the ANSI code page has every character. */
static bool cucorei_spell_in_ansi(const wchar_t *wide, char ansi[CUCOREI_PATH_SIZE]) {
    const unsigned ansi_page = 0;
    wchar_t back[CUCOREI_WIDE_PATH];
    return WideCharToMultiByte(ansi_page, 0, wide, -1, ansi, CUCOREI_PATH_SIZE, NULL, NULL) &&
           MultiByteToWideChar(ansi_page, 0, ansi, -1, back, CUCOREI_WIDE_PATH) &&
           wcscmp(wide, back) == 0;
}

/* The name under which another library's fopen can write the file, or NULL. Where the code page
 * cannot spell it, that is the short name, which only a file that exists has. */
static const char *cucorei_name_to_write(const char *path, char name[CUCOREI_PATH_SIZE]) {
    wchar_t wide[CUCOREI_WIDE_PATH];
    if (!cucorei_widen(path, wide, CUCOREI_WIDE_PATH)) return NULL;
    if (cucorei_spell_in_ansi(wide, name)) return name;
    FILE *file = cucorei_file_open_to_write(path, true);
    if (!file) return NULL;
    fclose(file);
    unsigned long length = GetShortPathNameW(wide, wide, CUCOREI_WIDE_PATH);
    return length && length < CUCOREI_WIDE_PATH && cucorei_spell_in_ansi(wide, name) ? name : NULL;
}

#else
#include <dirent.h>
#include <utime.h>

static bool cucorei_is_separator(char c) {
    return c == '/';
}

static bool cucorei_examine_file(const char *path, cucorei_file_facts *facts) {
    struct stat found;
    int64_t changed[2]; /* a strict -std= gives the nanoseconds no portable name */
    if (stat(path, &found) != 0) return false;
    memcpy(changed, (const char *)&found + offsetof(struct stat, st_mtime), sizeof changed);
    facts->size = (uint64_t)found.st_size;
    facts->changed = (uint64_t)changed[0] * 1000000000 + (uint64_t)changed[1];
    facts->identity = cucorei_scramble(found.st_dev) + found.st_ino;
    facts->regular = S_ISREG(found.st_mode);
    return true;
}

static FILE *cucorei_file_open_to_write(const char *path, bool append) {
    return fopen(path, append ? "abe" : "wbe");
}

static void cucorei_make_folder(const char *path) {
    mkdir(path, 0777);
}

static bool cucorei_replace_file(const char *from, const char *to) {
    return rename(from, to) == 0;
}

static void cucorei_remove_file(const char *path) {
    remove(path);
}

static void cucorei_touch_file(const char *path) {
    utime(path, NULL);
}

static void cucorei_list_folder(const char *folder, cucorei_visit_file visit, void *argument) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;)
        visit(argument, entry->d_name);
    closedir(listing);
}

static const char *cucorei_name_to_write(const char *path, char name[CUCOREI_PATH_SIZE]) {
    (void)name;
    return path;
}
#endif

/* False if it does not fit. An empty folder is the working one. */
static bool cucorei_join_path(char path[CUCOREI_PATH_SIZE], const char *folder,
                              size_t folder_length, const char *name) {
    bool bare = !folder_length || cucorei_is_separator(folder[folder_length - 1]);
    return folder_length < CUCOREI_PATH_SIZE &&
           (unsigned)snprintf(path, CUCOREI_PATH_SIZE, "%.*s%s%s", (int)folder_length, folder,
                              bare ? "" : "/", name) < CUCOREI_PATH_SIZE;
}

/* The length of a path's folder, with its last separator. */
static size_t cucorei_folder_length(const char *path) {
    size_t length = strlen(path);
    while (length && !cucorei_is_separator(path[length - 1])) length--;
    return length;
}

static bool cucorei_file_exists(const char *path) {
    cucorei_file_facts facts;
    return cucorei_examine_file(path, &facts) && facts.regular;
}

static void cucorei_make_folders(const char *folder) {
    char path[CUCOREI_PATH_SIZE];
    if (!cucorei_join_path(path, folder, strlen(folder), "")) return;
    for (char *end = path; *end; end++) {
        if (end == path || !cucorei_is_separator(*end)) continue;
        *end = '\0';
        cucorei_make_folder(path);
        *end = '/';
    }
}

/* Fills size bytes. False if the file has fewer, or more. */
static bool cucorei_read_exactly(const char *path, void *bytes, size_t size) {
    FILE *file = cucorei_file_open(path);
    if (!file) return false;
    bool whole = fread(bytes, 1, size, file) == size && fgetc(file) == EOF;
    fclose(file);
    return whole;
}

static bool cucorei_write_file(const char *path, const void *bytes, size_t size, bool append) {
    FILE *file = cucorei_file_open_to_write(path, append);
    if (!file) return false;
    bool whole = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && whole;
}
