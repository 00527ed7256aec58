#include "internal.h"

CUCOREI_SHARED void cucorei_memory_name_largest(const cucorei_context_state *state,
                                                const cucorei_message *message) {
    (void)state;
    (void)message;
}

CUCOREI_SHARED cucore_status cucorei_memory_count_on_device(const cucorei_context_state *state,
                                                            size_t *bytes) {
    (void)state;
    *bytes = 0;
    return CUCORE_OK;
}
