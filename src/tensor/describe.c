#include "internal.h"

/* ---- Views: describing and checking ---- */

static void cucorei_location_append(char *text, size_t capacity, cucore_location location) {
    const char *kind = cucorei_memory_kind_name(location.kind);
    if (location.kind != CUCORE_MEMORY_DEVICE)
        cucorei_message_append(text, capacity, "in %s memory", kind ? kind : "unknown");
    else if (location.device < 0)
        cucorei_message_append(text, capacity, "on a device");
    else
        cucorei_message_append(text, capacity, "on device %d", (int)location.device);
}

CUDA_CORE_API const char *cucore_view_describe(const cucore_view *view, char *text,
                                               size_t capacity) {
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    if (!text || !capacity) return "";
    if (!view || view->ndim < 0 || view->ndim > CUCORE_MAX_DIMS) {
        snprintf(text, capacity, "(not a view)");
        return text;
    }
    snprintf(text, capacity, "%s[", cucore_dtype_name(view->dtype, dtype));
    cucorei_dims_append(text, capacity, view->shape, view->ndim);
    cucorei_message_append(text, capacity, "] ");
    if (!cucore_view_is_contiguous(view)) {
        cucorei_message_append(text, capacity, "strides (");
        cucorei_dims_append(text, capacity, view->strides, view->ndim);
        cucorei_message_append(text, capacity, ") ");
    }
    cucorei_location_append(text, capacity, view->location);
    cucorei_message_append(text, capacity, "%s%s", view->read_only ? ", read-only" : "",
                           view->padded ? ", padded" : "");
    return text;
}

/* Returns whether a view has this rank and shape. A NULL shape, or an extent of -1, matches any. */
static bool cucorei_view_has_shape(const cucore_view *view, int ndim, const int64_t *shape) {
    if (view->ndim != ndim) return false;
    for (int axis = 0; shape && axis < ndim; axis++)
        if (shape[axis] != -1 && shape[axis] != view->shape[axis]) return false;
    return true;
}

/* Returns whether a location is the wanted one. A negative wanted device matches any device. */
static bool cucorei_location_matches(cucore_location actual, cucore_location wanted) {
    return actual.kind == wanted.kind && (wanted.kind != CUCORE_MEMORY_DEVICE ||
                                          wanted.device < 0 || wanted.device == actual.device);
}

/* Appends ", ..." for each requirement that the view does not meet. */
static void cucorei_view_list_unmet(const cucore_view *view, const cucore_view_requirements *wanted,
                                    char *text, size_t capacity) {
    char dtype[CUCORE_DTYPE_NAME_SIZE];
    cucorei_dims_text shape;
    if (wanted->dtype.bits && !cucore_dtype_equal(view->dtype, wanted->dtype))
        cucorei_message_append(text, capacity, ", of dtype %s",
                               cucore_dtype_name(wanted->dtype, dtype));
    if ((wanted->ndim || wanted->shape) &&
        !cucorei_view_has_shape(view, wanted->ndim, wanted->shape)) {
        cucorei_message_append(text, capacity, ", of rank %d", wanted->ndim);
        if (wanted->shape)
            cucorei_message_append(text, capacity, " and shape [%s]",
                                   cucorei_dims_format(&shape, wanted->shape, wanted->ndim));
    }
    if (wanted->contiguous && !cucore_view_is_contiguous(view))
        cucorei_message_append(text, capacity, ", contiguous");
    if (wanted->fortran_contiguous && !cucore_view_is_fortran_contiguous(view))
        cucorei_message_append(text, capacity, ", Fortran-contiguous");
    if (wanted->writable && cucorei_view_is_read_only(view))
        cucorei_message_append(text, capacity, ", writable");
    if (wanted->location.kind && !cucorei_location_matches(view->location, wanted->location)) {
        cucorei_message_append(text, capacity, ", ");
        cucorei_location_append(text, capacity, wanted->location);
    }
}

CUDA_CORE_API cucore_status cucore_view_check(const cucore_view *view,
                                              const cucore_view_requirements *requirements) {
    char unmet[CUCOREI_MESSAGE_SIZE / 2], actual[CUCOREI_MESSAGE_SIZE / 2];
    const char *name = requirements && requirements->name ? requirements->name : "the view";
    cucorei_view_bounds extent;
    CUCOREI_ENTER();
    CUCOREI_TRY(cucorei_view_check(view, name, &extent));
    if (!requirements) return CUCORE_OK;
    if (requirements->ndim < 0 || requirements->ndim > CUCORE_MAX_DIMS)
        return CUCOREI_INVALID("the required rank is %d; the limits are 0 and %d",
                               requirements->ndim, CUCORE_MAX_DIMS);
    unmet[0] = '\0';
    cucorei_view_list_unmet(view, requirements, unmet, sizeof unmet);
    if (!unmet[0]) return CUCORE_OK;
    return CUCOREI_INVALID("%s must be %s; it is %s", name, unmet + 2,
                           cucore_view_describe(view, actual, sizeof actual));
}
