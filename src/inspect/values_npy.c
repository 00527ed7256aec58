#include "values_internal.h"

/* ---- Saving a view as a .npy file ----
 *
 * Version 1.0 of the format has eight fixed bytes, the length of a text in two bytes, that text,
 * and the elements. The text is a Python dictionary. It is padded with spaces and ended by a
 * newline, so that the elements start at a multiple of 64 bytes. */

typedef struct cucorei_npy_file {
    FILE *file;
    const char *path;
} cucorei_npy_file;

static cucore_status cucorei_npy_write(const cucorei_npy_file *npy, const void *bytes,
                                       size_t size) {
    if (fwrite(bytes, 1, size, npy->file) == size) return CUCORE_OK;
    return cucorei_file_fail("write", npy->path, (uint64_t)errno);
}

static CUCOREI_NOINLINE cucore_status cucorei_npy_write_header(const cucorei_npy_file *npy,
                                                               const cucore_view *view,
                                                               cucore_dtype stored) {
    enum { PREFIX_SIZE = 10, ALIGNMENT = 64 };
    /* A valid shape has 64 extents at most, whose product is under 2^63. So the text fits. */
    char text[8 * ALIGNMENT], typestr[8];
    unsigned char prefix[PREFIX_SIZE] = {0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, 0, 0};
    CUCOREI_TRY(cucorei_dtype_format_typestr(stored, typestr, sizeof typestr));
    snprintf(text, sizeof text, "{'descr': '%s', 'fortran_order': False, 'shape': (", typestr);
    cucorei_dims_append(text, sizeof text, view->shape, view->ndim);
    cucorei_message_append(text, sizeof text, "%s), }", view->ndim == 1 ? "," : "");
    size_t length = strlen(text);
    while ((PREFIX_SIZE + length + 1) % ALIGNMENT) text[length++] = ' ';
    text[length++] = '\n';
    prefix[PREFIX_SIZE - 2] = (unsigned char)(length & 0xFF);
    prefix[PREFIX_SIZE - 1] = (unsigned char)(length >> 8);
    CUCOREI_TRY(cucorei_npy_write(npy, prefix, sizeof prefix));
    return cucorei_npy_write(npy, text, length);
}

static cucore_status cucorei_npy_write_unchanged(const cucorei_npy_file *npy,
                                                 cucorei_values_reader *reader) {
    for (size_t index = 0; index < reader->count; index += reader->piece_count) {
        CUCOREI_TRY(cucorei_values_fetch(reader, index));
        size_t size = reader->piece_count * reader->element_size;
        CUCOREI_TRY(cucorei_npy_write(npy, reader->piece, size));
    }
    return CUCORE_OK;
}

static CUCOREI_NOINLINE cucore_status cucorei_npy_write_batch(const cucorei_npy_file *npy,
                                                              const cucorei_values_reader *reader) {
    float singles[CUCOREI_VALUES_PER_BATCH];
    for (size_t i = 0; i < reader->batch_count; i++) singles[i] = (float)reader->numbers[i];
    return cucorei_npy_write(npy, singles, reader->batch_count * sizeof *singles);
}

static cucore_status cucorei_npy_write_as_float32(const cucorei_npy_file *npy,
                                                  cucorei_values_reader *reader) {
    for (size_t index = 0; index < reader->count; index += reader->batch_count) {
        CUCOREI_TRY(cucorei_values_read_batch(reader, index));
        CUCOREI_TRY(cucorei_npy_write_batch(npy, reader));
    }
    return CUCORE_OK;
}

static cucore_status cucorei_npy_write_contents(const cucorei_npy_file *npy,
                                                cucorei_values_reader *reader) {
    bool widens = cucorei_numpy_lacks_type(reader->type);
    cucore_dtype stored = widens ? CUCORE_FLOAT32 : reader->view.dtype;
    CUCOREI_TRY(cucorei_npy_write_header(npy, &reader->view, stored));
    return widens ? cucorei_npy_write_as_float32(npy, reader)
                  : cucorei_npy_write_unchanged(npy, reader);
}

static cucore_status cucorei_npy_save(cucorei_values_reader *reader, const char *path) {
    cucorei_file_info info;
    bool existed = cucorei_file_get_info(path, &info);
    cucorei_npy_file npy = {cucorei_file_open_to_write(path, false), path};
    if (!npy.file) return cucorei_file_fail("open", path, (uint64_t)errno);
    cucore_status status = cucorei_npy_write_contents(&npy, reader);
    /* A full disk may show only now. */
    bool is_closed = fclose(npy.file) == 0;
    if (!is_closed && status == CUCORE_OK)
        status = cucorei_file_fail("write", path, (uint64_t)errno);
    /* What was there before may be a device or a link, which is not ours to remove. */
    if (status != CUCORE_OK && !existed) cucorei_file_remove(path);
    return status;
}

static cucore_status cucorei_npy_check_view(const cucore_view *view) {
    char name[CUCORE_DTYPE_NAME_SIZE];
    cucorei_view_bounds extent;
    CUCOREI_TRY(cucorei_view_check(view, "view", &extent));
    if (cucorei_element_type_of(view->dtype) >= 0 ||
        cucore_dtype_equal(view->dtype, CUCORE_COMPLEX64) ||
        cucore_dtype_equal(view->dtype, CUCORE_COMPLEX128))
        return CUCORE_OK;
    return CUCOREI_UNSUPPORTED("view has dtype %s; only bool, integers of 8 to 64 bits, float16 to "
                               "float64, bfloat16, float8_e4m3fn, float8_e5m2, complex64 and "
                               "complex128 can be saved",
                               cucore_dtype_name(view->dtype, name));
}

CUDA_CORE_API cucore_status cucore_view_save_npy(cucore_stream *stream, const cucore_view *view,
                                                 const char *path) {
    cucorei_values_reader *reader = NULL;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_npy_check_view(view));
    CUCOREI_NEED(path);
    CUCOREI_TRY(cucorei_values_open(stream, view, &reader));
    cucore_status status = cucorei_npy_save(reader, path);
    cucorei_values_close(reader);
    return status;
}
