/* LeakSanitizer asks these. NVIDIA's compilers leak, most when they fail; the harness counts the
 * library's own blocks. */

/* NOLINTBEGIN(bugprone-reserved-identifier): the names are the sanitizer's */
const char *__lsan_default_suppressions(void) {
    return "leak:libnvJitLink\nleak:libnvrtc\nleak:libnvvm\n";
}

const char *__lsan_default_options(void) {
    return "print_suppressions=0";
}
/* NOLINTEND(bugprone-reserved-identifier) */
