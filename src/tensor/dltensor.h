#pragma once
#include "measure.h"

/* ---- Views and DLTensors ----
 *
 * These need DLPack's own header, but not this library's implementation: they allocate nothing,
 * call nothing and set no last error. If you include dlpack.h after this header, include this
 * header again after it.
 *
 * A DLTensor cannot say that it is read-only or padded, so such views are refused. */

#if defined(DLPACK_DLPACK_H_) && !defined(CUCOREI_DLTENSOR_CONVERTERS)
#define CUCOREI_DLTENSOR_CONVERTERS

/* Makes a view that borrows the tensor's memory. */
static inline cucore_status cucore_view_from_dltensor(const DLTensor *tensor, cucore_view *view) {
    cucorei_view_bounds extent;
    if (view) memset(view, 0, sizeof *view);
    if (!view || !tensor) return CUCORE_ERROR_INVALID_ARGUMENT;
    view->data = tensor->data;
    memcpy(&view->location, &tensor->device, sizeof view->location);
    view->dtype = cucore_dtype_of(tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    cucorei_flaw flaw = cucorei_view_set_tensor_layout(view, tensor->byte_offset, tensor->ndim,
                                                       tensor->shape, tensor->strides, &extent);
    if (flaw) memset(view, 0, sizeof *view);
    return cucorei_flaw_status(flaw);
}

/* Fills in a tensor that points to the view's shape and strides. A DLTensor cannot say that it is
 * read-only or padded, so such a view gives CUCORE_ERROR_UNSUPPORTED. If the consumer only reads,
 * clear read_only first. */
static inline cucore_status cucore_view_to_dltensor(cucore_view *view, DLTensor *tensor) {
    cucorei_view_bounds extent;
    if (tensor) memset(tensor, 0, sizeof *tensor);
    if (!view || !tensor) return CUCORE_ERROR_INVALID_ARGUMENT;
    cucorei_flaw flaw = cucorei_view_measure(view, &extent);
    if (flaw) return cucorei_flaw_status(flaw);
    if (view->read_only || cucorei_view_is_padded(view)) return CUCORE_ERROR_UNSUPPORTED;
    tensor->data = extent.count ? view->data : NULL;
    memcpy(&tensor->device, &view->location, sizeof view->location);
    if (view->location.kind != CUCORE_MEMORY_DEVICE) tensor->device.device_id = 0;
    memcpy(&tensor->dtype, &view->dtype, sizeof view->dtype);
    tensor->ndim = view->ndim;
    tensor->shape = view->shape;
    tensor->strides = view->strides;
    return CUCORE_OK;
}
#endif
