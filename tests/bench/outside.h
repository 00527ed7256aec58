/* The files and processes that the benchmarks use beside their own. */
#ifndef BENCH_OUTSIDE_H
#define BENCH_OUTSIDE_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#define THIS_PROGRAM "/proc/self/exe"

/* Gives the path of a file that make puts in a folder beside this program, and whether it is there.
 */
bool find_built_file(const char *folder, const char *name, char path[PATH_MAX]);

/* Starts the program arguments[0]. What it writes to `descriptor` can be read from the descriptor
 * that is returned, which the caller closes. */
int start_child(const char *const *arguments, int descriptor, pid_t *child);

/* Runs a program to its end, and returns whether it succeeded and wrote `size` bytes to its
 * standard output. */
bool ask_child(const char *const *arguments, void *answer, size_t size);

#endif
