/* The part of os.h about pages and the files that share them, on Linux. */
#define _GNU_SOURCE
#include "internal.h"

#if !defined(_WIN32)
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_FILE = 3 };

static void *map_private(void *over, size_t size, bool usable) {
    void *pages = mmap(over, size, usable ? PROT_READ | PROT_WRITE : PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (over ? MAP_FIXED : 0), -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

void *os_allocate_pages(size_t size) {
    return map_private(NULL, size, true);
}

void *os_reserve_pages(size_t size) {
    return map_private(NULL, size, false);
}

void os_renew_pages(void *pages, size_t size, bool usable) {
    if (!map_private(pages, size, usable)) fatal("cannot replace %zu bytes of pages", size);
}

void os_free_pages(void *pages, size_t size) {
    munmap(pages, size);
}

size_t os_whole_pages(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

bool os_permits(const void *start, size_t size, bool writing) {
    uintptr_t next = (uintptr_t)start, end = next + size;
    char *line = NULL, *rest;
    size_t capacity = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return true;
    while (next < end && getline(&line, &capacity, maps) > 0) {
        uintptr_t low = strtoull(line, &rest, 16), high = strtoull(rest + 1, &rest, 16);
        if (low <= next && next < high && rest[1] == 'r' && (!writing || rest[2] == 'w'))
            next = high;
    }
    free(line);
    fclose(maps);
    return next >= end;
}

int os_duplicate(int file, bool inheritable) {
    int copy = fcntl(file, inheritable ? F_DUPFD : F_DUPFD_CLOEXEC, FIRST_FILE);
    if (copy < 0) fatal("out of file descriptors");
    return copy;
}

int os_create_file(uint64_t size) {
    int created = memfd_create("simulated memory", MFD_CLOEXEC);
    if (created < 0 || ftruncate(created, (off_t)size) != 0) fatal("cannot create a memory file");
    int file = os_duplicate(created, false);
    close(created);
    return file;
}

int os_open_file_of(long owner, int file) {
    char path[64];
    struct stat facts;
    snprintf(path, sizeof path, "/proc/%ld/fd/%d", owner, file);
    /* The number may be a pipe's or a terminal's by now. */
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? open(path, O_RDWR | O_CLOEXEC) : -1;
}

uint64_t os_file_id(int file) {
    struct stat facts;
    return fstat(file, &facts) == 0 ? facts.st_ino : 0;
}

bool os_read(int file, void *bytes, size_t size) {
    return pread(file, bytes, size, 0) == (ssize_t)size;
}

void os_write(int file, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(file, (const char *)bytes + done, size - done, (off_t)done);
        if (written <= 0) fatal("cannot write to a memory file");
        done += (size_t)written;
    }
}

void *os_map_file(int file, uint64_t offset, size_t size, void *over) {
    void *pages = mmap(over, size, PROT_READ | PROT_WRITE, MAP_SHARED | (over ? MAP_FIXED : 0),
                       file, (off_t)offset);
    if (pages == MAP_FAILED) fatal("cannot map %zu bytes of a memory file", size);
    return pages;
}

void os_close(int file) {
    close(file);
}

unsigned long long os_thread_number(void) {
    return (uintptr_t)pthread_self();
}

long os_process_id(void) {
    return getpid();
}

void os_write_end(int file, uint64_t word) {
    off_t place = lseek(file, 0, SEEK_END) - (off_t)sizeof word;
    if (pwrite(file, &word, sizeof word, place) != sizeof word) fatal("cannot write to a file");
}

bool os_read_end(int file, uint64_t *word, uint64_t *place) {
    struct stat facts;
    if (fstat(file, &facts) != 0 || facts.st_size < (off_t)sizeof *word) return false;
    *place = (uint64_t)facts.st_size - sizeof *word;
    return pread(file, word, sizeof *word, (off_t)*place) == sizeof *word;
}
#endif
