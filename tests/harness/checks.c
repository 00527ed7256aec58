/* The comparisons behind the CHECK macros, and their messages. */
#include <stdio.h>
#include <string.h>

#include "harness.h"

harness_value harness_signed(long long value) {
    return (harness_value){value < 0 ? HARNESS_NEGATIVE : HARNESS_UNSIGNED,
                           (unsigned long long)value, (double)value};
}

harness_value harness_unsigned(unsigned long long value) {
    return (harness_value){HARNESS_UNSIGNED, value, (double)value};
}

harness_value harness_real(double value) {
    return (harness_value){HARNESS_REAL, 0, value};
}

harness_value harness_pointer(const volatile void *value) {
    return (harness_value){HARNESS_POINTER, (uintptr_t)value, 0};
}

static bool are_equal(harness_value a, harness_value b) {
    if (a.kind == HARNESS_REAL || b.kind == HARNESS_REAL) return a.real == b.real;
    return a.bits == b.bits && (a.kind == HARNESS_NEGATIVE) == (b.kind == HARNESS_NEGATIVE);
}

static const char *format_value(harness_value value, char *text, size_t size) {
    switch (value.kind) {
    case HARNESS_UNSIGNED: snprintf(text, size, "%llu", value.bits); break;
    case HARNESS_NEGATIVE: snprintf(text, size, "%lld", (long long)value.bits); break;
    case HARNESS_REAL: snprintf(text, size, "%.17g", value.real); break;
    case HARNESS_POINTER: snprintf(text, size, "%#llx", value.bits); break;
    }
    return text;
}

void harness_check_equal(harness_place place, const char *a_text, const char *b_text,
                         harness_value a, harness_value b) {
    char first[40], second[40];
    if (are_equal(a, b)) return;
    harness_fail(place, "%s == %s, but they are %s and %s", a_text, b_text,
                 format_value(a, first, sizeof first), format_value(b, second, sizeof second));
}

void harness_check_contains(harness_place place, const char *expression, const char *text,
                            const char *part) {
    if (text && strstr(text, part)) return;
    harness_fail(place, "%s lacks \"%s\": it is \"%s\"", expression, part, text ? text : "(NULL)");
}

void harness_check_status(harness_place place, const char *call, cucore_status status,
                          cucore_status expected, const char *message_part) {
    if (status == CUCORE_OK && expected == CUCORE_OK) return;
    const cucore_error *error = cucore_last_error();
    const char *message = status != CUCORE_OK && error && error->message ? error->message : "";
    if (status != expected) {
        harness_fail(place, "%s gave %s, not %s: %s", call, cucore_status_name(status),
                     cucore_status_name(expected), message);
    } else if (!error || error->status != status) {
        harness_fail(place, "%s gave %s but did not set the last error", call,
                     cucore_status_name(status));
    } else {
        harness_check_contains(place, "the error message", message,
                               message_part ? message_part : "");
    }
}

void harness_check_raw(harness_place place, const char *call, int result) {
    if (result != DRV_SUCCESS) harness_fail(place, "%s gave driver error %d", call, result);
}

void harness_check_violation(harness_place place, const char *message_part) {
    if (sim()->violation_count() == 0) {
        harness_fail(place, "expected a violation with \"%s\", but there was none", message_part);
        return;
    }
    harness_check_contains(place, "the violation", sim()->last_violation(), message_part);
    sim()->clear_violations();
}
