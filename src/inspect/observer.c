#include "internal.h"

CUCOREI_SHARED cucore_status cucorei_hook_observe(cucorei_notice *notice) {
    if (notice->kind == CUCOREI_EXPLAINS_SHORTAGE)
        cucorei_memory_name_largest((const cucorei_context_state *)notice->subject,
                                    (const cucorei_message *)notice->detail);
    return CUCORE_OK;
}
