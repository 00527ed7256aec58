/* For coverage.sh, which links with --wrap. Workers and forked children end with _exit or _Exit,
 * which would skip the handler that writes their counts. */

void dump_counts(void) __asm__("__gcov_dump");
_Noreturn void really_exit(int status) __asm__("__real__exit");
_Noreturn void posix_exit(int status) __asm__("__wrap__exit");
_Noreturn void standard_exit(int status) __asm__("__wrap__Exit");

void posix_exit(int status) {
    dump_counts();
    really_exit(status);
}

void standard_exit(int status) {
    posix_exit(status);
}
