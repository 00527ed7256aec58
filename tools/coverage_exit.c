/* For coverage.sh. Workers and forked children end with _exit or _Exit, which would skip the
 * handler that writes their counts, so these two take the place of the C library's. */
#include <sys/syscall.h>

long system_call(long number, ...) __asm__("syscall");
void dump_counts(void) __asm__("__gcov_dump");
void posix_exit(int status) __asm__("_exit");
void standard_exit(int status) __asm__("_Exit");

void posix_exit(int status) {
    dump_counts();
    system_call(SYS_exit_group, status);
}

void standard_exit(int status) {
    posix_exit(status);
}
