/* All that the simulator needs from the operating system. */
#ifndef SIM_OS_H
#define SIM_OS_H

#include <stddef.h>

#define OS_EXPORT __attribute__((visibility("default")))
#define OS_PRINTF(text, first) __attribute__((format(printf, text, first)))

enum signal_kind { SIGNAL_PROGRESS, SIGNAL_JOB };

/* One lock guards the whole simulator. */
void os_lock(void);
void os_unlock(void);
void os_await(enum signal_kind kind); /* drops the lock meanwhile; may return early */
void os_sleep_briefly(void);          /* drops the lock meanwhile */
void os_signal(enum signal_kind kind);
void os_start_thread(void *(*function)(void *));
double os_seconds(void);

/* Aligned to 512 bytes at least. Large blocks cost nothing until they are touched. */
void *os_allocate(size_t size);
void os_discard(void *block, size_t size); /* keeps the addresses, may drop the contents */
void os_free(void *block, size_t size);

/* Defined by the simulator, called from here. */
void process_on_load(void);
void process_on_fork_child(void);
void process_on_exit(void);

#endif
