/* All that the simulator needs from the operating system. */
#ifndef SIM_OS_H
#define SIM_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32)
#define OS_EXPORT __declspec(dllexport)
#define OS_PRINTF(text, first) __attribute__((format(gnu_printf, text, first)))
enum { OS_FILES_ARE_HANDLES = 1 };
#else
#define OS_EXPORT __attribute__((visibility("default")))
#define OS_PRINTF(text, first) __attribute__((format(printf, text, first)))
enum { OS_FILES_ARE_HANDLES = 0 };
#endif

enum signal_kind { SIGNAL_PROGRESS, SIGNAL_JOB };

/* One lock guards the whole simulator. */
void os_lock(void);
void os_unlock(void);
void os_await(enum signal_kind kind); /* drops the lock meanwhile; may return early */
void os_sleep_briefly(void);          /* drops the lock meanwhile */
void os_yield(void);                  /* drops the lock meanwhile */
void os_signal(enum signal_kind kind);
void os_start_thread(void *(*function)(void *));
double os_seconds(void);

/* Aligned to 512 bytes at least. Large blocks cost nothing until they are touched. */
void *os_allocate(size_t size);
void os_discard(void *block, size_t size); /* keeps the addresses, may drop the contents */
void os_free(void *block, size_t size);

/* os_pages.c. A file is a descriptor or a handle. It is temporary, not inherited, and never 0. */
void *os_allocate_pages(size_t size);                       /* or NULL */
void *os_reserve_pages(size_t size);                        /* the same, but not to be touched */
void os_renew_pages(void *pages, size_t size, bool usable); /* private and zero again */
void os_free_pages(void *pages, size_t size);
size_t os_whole_pages(size_t size);
bool os_permits(const void *start, size_t size, bool writing);

int os_create_file(uint64_t size);
int os_open_file_of(long owner, int file); /* another process's; or -1 */
int os_duplicate(int file, bool inheritable);
uint64_t os_file_id(int file);                    /* 0 if it is not open */
bool os_read(int file, void *bytes, size_t size); /* these two at its start */
void os_write(int file, const void *bytes, size_t size);
void os_write_end(int file, uint64_t word); /* these two at its last 8 bytes */
bool os_read_end(int file, uint64_t *word, uint64_t *place);
void *os_map_file(int file, uint64_t offset, size_t size, void *over); /* over may be NULL */
void os_close(int file);
long os_process_id(void);
unsigned long long os_thread_number(void);

/* Defined by the simulator, called from here. */
void process_on_load(void);
void process_on_fork_child(void);
void process_on_exit(void);

#endif
