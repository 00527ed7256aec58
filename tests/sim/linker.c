/* The driver's linker, which here resolves nothing. It joins PTX into one text, which loads as a
 * cubin would, and passes a lone cubin through. */
#include "code.h"

struct linker {
    struct jit_log log;
    struct image output;
    bool complete;
};

int sim_cuLinkCreate_v2(unsigned count, int *options, void **values, drv_linker *handle) {
    struct jit_log log;
    TRY(jit_log_find(&log, options, values, count));
    struct linker *linker = new_zeroed(sizeof *linker);
    linker->log = log;
    *handle = handle_open(HANDLE_LINKER, linker, NULL);
    return DRV_SUCCESS;
}

static int add_input(struct linker *linker, const struct image *input, int type, size_t size) {
    struct image *output = &linker->output;
    if (input->is_text != (type == DRV_JIT_INPUT_PTX) || input->size > size)
        return violation(DRV_ERROR_INVALID_IMAGE, "the input's type or size is not as stated");
    TRY(image_check(input, linker->log));
    if (output->bytes && !(output->is_text && input->is_text)) return DRV_ERROR_NOT_SUPPORTED;
    char *joined = new_zeroed(output->size + input->size + 1);
    if (output->bytes) memcpy(joined, output->bytes, output->size);
    memcpy(joined + output->size, input->bytes, input->size);
    free(output->bytes);
    *output = (struct image){joined, output->size + input->size, input->is_text};
    return DRV_SUCCESS;
}

int sim_cuLinkAddData_v2(drv_linker handle, int type, void *data, size_t size, const char *name,
                         unsigned count, int *options, void **values) {
    struct linker *linker = handle_find(handle, HANDLE_LINKER);
    (void)name;
    if (!linker) return DRV_ERROR_INVALID_HANDLE;
    if (linker->complete) return violation(DRV_ERROR_INVALID_VALUE, "the link is complete");
    if (!data || !size || type < 0 || (count && !(options && values)))
        return DRV_ERROR_INVALID_VALUE;
    if (type > DRV_JIT_INPUT_PTX) return DRV_ERROR_NOT_SUPPORTED;
    struct image input = image_copy(data);
    int result = add_input(linker, &input, type, size);
    free(input.bytes);
    return result;
}

int sim_cuLinkComplete(drv_linker handle, void **image, size_t *size) {
    struct linker *linker = handle_find(handle, HANDLE_LINKER);
    if (!linker) return DRV_ERROR_INVALID_HANDLE;
    if (!linker->output.bytes) return DRV_ERROR_INVALID_VALUE;
    linker->complete = true;
    *image = linker->output.bytes;
    *size = linker->output.size;
    return DRV_SUCCESS;
}

int sim_cuLinkDestroy(drv_linker handle) {
    struct linker *linker = handle_find(handle, HANDLE_LINKER);
    if (!linker) return DRV_ERROR_INVALID_HANDLE;
    handle_close(handle);
    free(linker->output.bytes);
    free(linker);
    return DRV_SUCCESS;
}
