/* All that the harness needs from the operating system. */
#ifndef HARNESS_OS_H
#define HARNESS_OS_H

#include <stdbool.h>

void harness_os_lock(void);
void harness_os_unlock(void);
void harness_os_once(void (*function)(void)); /* the process has one such function */
long harness_os_process_id(void);
void harness_os_set_environment(const char *assignments); /* "NAME=value NAME=value" */
void *harness_os_open_driver(void);                       /* or NULL */
void *harness_os_symbol(void *library, const char *name);

/* A copy of this program, and a channel to it that carries one int at a time. */
typedef struct harness_child {
    long id; /* 0: there is none */
    int channel;
} harness_child;

enum { CHILD_SILENT = -1, CHILD_TIMED_OUT = -2 };

harness_child harness_child_start(char *const arguments[], const char *assignments);
void harness_child_send(harness_child *child, int value);
int harness_child_receive(harness_child *child, int seconds); /* a value, or one of the above */
/* Closes the channel and waits. Gives the exit status, 128 plus a signal's number, or, having
 * killed it, CHILD_TIMED_OUT. */
int harness_child_finish(harness_child *child, int seconds);

/* The child's end. */
bool harness_parent_receive(int *value);
void harness_parent_send(int value);

#endif
