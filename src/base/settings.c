#include "internal.h"

/* ---- The settings that NVIDIA's compilers read or disturb ----
 *
 * NVIDIA's assembler reads numbers in the thread's locale, so that with a decimal comma 2.75
 * becomes 2. It is part of NVRTC, of nvJitLink and of the driver.
 *
 * NVRTC also changes the whole process while it runs, and puts back less than it found. It loses
 * the flags of three signals' handlers, it can leave two limits raised, and its first versions
 * reset the locale. A thread that looked at those settings while another was compiling would see
 * NVRTC's. So the first thread to start saves them for all, and the last to finish restores them.
 */

#if defined(_WIN32)
/* NVIDIA's DLLs have their own C library, with its own locale and signals. */
CUCOREI_SHARED void cucorei_locale_enter(void) {}

CUCOREI_SHARED int cucorei_locale_leave(int result) {
    return result;
}

CUCOREI_SHARED void cucorei_settings_save(bool resets_locale) {
    (void)resets_locale;
}

CUCOREI_SHARED void cucorei_settings_restore(const char *nvrtc_path) {
    (void)nvrtc_path;
}

/* A stack here has 1 MiB unless the program asks for more, which is too little to be worth
 * measuring. */
CUCOREI_SHARED size_t cucorei_stack_room(void) {
    return 0;
}

#else
#include <locale.h>

/* These are declared under private names for the reason that posix.c gives. */
extern void *cucorei_newlocale(int, const char *, void *) __asm__("newlocale");
extern void *cucorei_uselocale(void *) __asm__("uselocale");
extern int cucorei_sigaction(int, const cucorei_signal_action *,
                             cucorei_signal_action *) __asm__("sigaction");
extern int cucorei_getrlimit(int, cucorei_resource_limit *) __asm__("getrlimit");
extern int cucorei_setrlimit(int, const cucorei_resource_limit *) __asm__("setrlimit");
extern int cucorei_pthread_getattr(pthread_t, pthread_attr_t *) __asm__("pthread_getattr_np");
extern int cucorei_pthread_attr_getstack(const pthread_attr_t *, void **,
                                         size_t *) __asm__("pthread_attr_getstack");

CUCOREI_SHARED void cucorei_locale_enter(void) {
    const int standard_categories = 0x3F;
    /* glibc and musl both give a constant for this locale, so there is nothing to free. */
    cucorei_me.own_locale = cucorei_uselocale(cucorei_newlocale(standard_categories, "C", NULL));
}

CUCOREI_SHARED int cucorei_locale_leave(int result) {
    cucorei_uselocale(cucorei_me.own_locale);
    return result;
}

CUCOREI_SHARED size_t cucorei_stack_room(void) {
    pthread_attr_t attributes;
    void *bottom = NULL;
    size_t size = 0;
    if (cucorei_pthread_getattr(pthread_self(), &attributes) != 0) return 0;
    cucorei_pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    size_t room = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)bottom;
    /* A fiber runs on a stack that is not its thread's. */
    return room <= size ? room : 0;
}

/* These are SIGINT, SIGTERM and SIGXFSZ, and then RLIMIT_CPU and RLIMIT_STACK. */
static const int cucorei_disturbed_signals[] = {2, 15, 25};
static const int cucorei_disturbed_limits[] = {0, 3};

CUCOREI_SHARED void cucorei_settings_save(bool resets_locale) {
    cucorei_saved_settings *saved = &cucorei_globals.settings;
    cucorei_global_lock_acquire(CUCOREI_RANK_SETTINGS);
    if (!saved->compilers) {
        for (size_t i = 0; i < CUCOREI_COUNT(saved->actions); i++)
            cucorei_sigaction(cucorei_disturbed_signals[i], NULL, &saved->actions[i]);
        for (size_t i = 0; i < CUCOREI_COUNT(saved->limits); i++)
            cucorei_getrlimit(cucorei_disturbed_limits[i], &saved->limits[i]);
        snprintf(saved->numeric_locale, sizeof saved->numeric_locale, "%s",
                 resets_locale ? setlocale(LC_NUMERIC, NULL) : "");
    }
    saved->compilers++;
    cucorei_global_lock_release(CUCOREI_RANK_SETTINGS);
}

/* Restores a signal's action, unless the program has installed a new handler meanwhile. */
static void cucorei_settings_restore_signal(int number, const cucorei_signal_action *saved,
                                            const char *nvrtc_path) {
    const uintptr_t ignore = 1; /* SIG_IGN */
    cucorei_signal_action now;
    if (cucorei_sigaction(number, NULL, &now) != 0) return;
    if (now.handler != saved->handler && (uintptr_t)now.handler != ignore) {
        char owner[CUCOREI_PATH_SIZE];
        cucorei_os_library_path(now.handler, owner, sizeof owner);
        if (strcmp(owner, nvrtc_path) != 0) return;
    }
    cucorei_sigaction(number, saved, NULL);
}

/* Restores a limit if it has been raised as far as it goes, which is what NVRTC does. */
static void cucorei_settings_restore_limit(int resource, cucorei_resource_limit saved) {
    cucorei_resource_limit now;
    if (cucorei_getrlimit(resource, &now) != 0) return;
    if (now.soft != saved.soft && now.soft == saved.hard) cucorei_setrlimit(resource, &saved);
}

CUCOREI_SHARED void cucorei_settings_restore(const char *nvrtc_path) {
    cucorei_saved_settings *saved = &cucorei_globals.settings;
    cucorei_global_lock_acquire(CUCOREI_RANK_SETTINGS);
    saved->compilers--;
    if (!saved->compilers) {
        for (size_t i = 0; i < CUCOREI_COUNT(saved->actions); i++)
            cucorei_settings_restore_signal(cucorei_disturbed_signals[i], &saved->actions[i],
                                            nvrtc_path);
        for (size_t i = 0; i < CUCOREI_COUNT(saved->limits); i++)
            cucorei_settings_restore_limit(cucorei_disturbed_limits[i], saved->limits[i]);
        if (saved->numeric_locale[0] && strcmp(setlocale(LC_NUMERIC, NULL), "C") == 0)
            setlocale(LC_NUMERIC, saved->numeric_locale);
    }
    cucorei_global_lock_release(CUCOREI_RANK_SETTINGS);
}
#endif
