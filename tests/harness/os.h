/* All that the harness and the cases need from the operating system. Paths are UTF-8. */
#ifndef HARNESS_OS_H
#define HARNESS_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#if defined(_WIN32)
#define HARNESS_DRIVER_FILE "nvcuda.dll"
#define HARNESS_NVML_FILE "nvml.dll"
#define HARNESS_OTHER_LIBRARY "kernel32.dll"
#define HARNESS_PRINTF(text, first) __attribute__((format(gnu_printf, text, first)))
enum { HARNESS_ON_WINDOWS = 1 };
#else
#define HARNESS_DRIVER_FILE "libcuda.so.1"
#define HARNESS_NVML_FILE "libnvidia-ml.so.1"
#define HARNESS_OTHER_LIBRARY "libm.so.6"
#define HARNESS_PRINTF(text, first) __attribute__((format(printf, text, first)))
enum { HARNESS_ON_WINDOWS = 0 };
#endif

void harness_os_start(const char *program); /* first in main, with argv[0] */
void harness_os_lock(void);
void harness_os_unlock(void);
void harness_os_once(void (*function)(void)); /* the process has one such function */
long harness_os_process_id(void);
void harness_os_set_environment(const char *assignments); /* "NAME=value NAME=value" */
void *harness_os_open_library(const char *name);          /* or NULL */
bool harness_os_library_is_loaded(const char *name);
void *harness_os_symbol(void *library, const char *name);

size_t harness_os_resident_bytes(void); /* 0 if it is not known */
void *harness_os_read_only_pages(size_t size);
void harness_os_free_pages(void *pages, size_t size);

FILE *harness_os_open_file(const char *path, const char *mode);
FILE *harness_os_temporary_file(void); /* Closing it removes it. */
bool harness_os_make_folder(const char *path);
bool harness_os_resize_file(const char *path, size_t size);
typedef void (*harness_visit)(void *user, const char *name, size_t size);
void harness_os_list_folder(const char *folder, harness_visit visit, void *user); /* if it exists */
/* Works in a new temporary folder, whose name starts with prefix. Leaving removes it. */
bool harness_os_enter_new_folder(const char *prefix);
bool harness_os_leave_folder(void);

/* A file is a descriptor or, on Windows, a handle. Words are at its start. */
bool harness_os_read_word(int file, uint64_t *word);
bool harness_os_write_word(int file, uint64_t word);
bool harness_os_close(int file);
bool harness_os_is_inherited(int file); /* by a program that this one starts */
size_t harness_os_open_file_count(void);

/* Windows has none of these, and they fail there. */
int harness_os_run_forked(void (*function)(void)); /* as harness_child_finish; 0 if it returns */
bool harness_os_socket_pair(int ends[2]);
bool harness_os_pipe(int ends[2]);
bool harness_os_limit_file_size(size_t bytes); /* SIZE_MAX: as it was */

/* A copy of this program, and a channel to it that carries one int at a time. */
typedef struct harness_child {
    long id; /* 0: there is none */
    int channel;
} harness_child;

enum { CHILD_SILENT = -1, CHILD_TIMED_OUT = -2 };

/* name, the second argument, may be NULL. Under an emulator, HARNESS_EMULATOR must name it. */
harness_child harness_child_start(const char *option, const char *name, const char *assignments);
void harness_child_send(harness_child *child, int value);
int harness_child_receive(harness_child *child, int seconds); /* a value, or one of the above */
bool harness_child_await_end(harness_child *child);           /* it has still to be finished */
/* Closes the channel and waits. Gives the exit status, 128 plus a signal's number, or, having
 * killed it, CHILD_TIMED_OUT. */
int harness_child_finish(harness_child *child, int seconds);

/* The child's end. */
bool harness_parent_receive(int *value);
void harness_parent_send(int value);

#endif
