/* A Python type over a view, which any framework can take without a copy. */
#ifndef TENSOR_TYPE_H
#define TENSOR_TYPE_H

#include "dlpack/cuda_core_python.h"

typedef struct tensor {
    PyObject base;
    cucore_view view;      /* holds view.buffer */
    cucore_stream *stream; /* held; where the data is being produced, or NULL */
} tensor;

static inline tensor *as_tensor(PyObject *self) {
    return (tensor *)self;
}

static inline void tensor_dealloc(PyObject *self) {
    PyObject *type, *value, *traceback;
    /* A release may run another producer's deleter, which must not meet a pending exception. */
    PyErr_Fetch(&type, &value, &traceback);
    cucore_release(as_tensor(self)->view.buffer);
    cucore_release(as_tensor(self)->stream);
    PyErr_Restore(type, value, traceback);
    PyObject_Free(self);
}

static inline PyObject *tensor_repr(PyObject *self) {
    char text[256];
    cucore_view_describe(&as_tensor(self)->view, text, sizeof text);
    return PyUnicode_FromFormat("<Tensor %s>", text);
}

static inline PyObject *tensor_dlpack(PyObject *self, PyObject *args, PyObject *keywords) {
    return cucore_python_dlpack(&as_tensor(self)->view, as_tensor(self)->stream, args, keywords);
}

static inline PyObject *tensor_dlpack_device(PyObject *self, PyObject *Py_UNUSED(args)) {
    return cucore_python_dlpack_device(&as_tensor(self)->view);
}

static inline PyObject *tensor_cuda_array_interface(PyObject *self, void *Py_UNUSED(closure)) {
    return cucore_python_cuda_array_interface(&as_tensor(self)->view, as_tensor(self)->stream);
}

static inline PyObject *tensor_array_interface(PyObject *self, void *Py_UNUSED(closure)) {
    return cucore_python_array_interface(&as_tensor(self)->view, as_tensor(self)->stream);
}

#define WITH_KEYWORDS(function) \
    (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS

static PyMethodDef tensor_methods[] = {
    {"__dlpack__", WITH_KEYWORDS(tensor_dlpack), NULL},
    {"__dlpack_device__", tensor_dlpack_device, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef tensor_properties[] = {
    {.name = "__cuda_array_interface__", .get = tensor_cuda_array_interface},
    {.name = "__array_interface__", .get = tensor_array_interface},
    {0},
};

static PyTypeObject tensor_type = {
    .ob_base = {.ob_base = {.ob_refcnt = 1}},
    .tp_name = "Tensor",
    .tp_basicsize = sizeof(tensor),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = tensor_dealloc,
    .tp_repr = tensor_repr,
    .tp_methods = tensor_methods,
    .tp_getset = tensor_properties,
};

/* Takes references of its own to the view's buffer and the stream. */
static inline PyObject *tensor_new(const cucore_view *view, cucore_stream *stream) {
    tensor *self = PyObject_New(tensor, &tensor_type);
    if (!self) return NULL;
    self->view = *view;
    self->stream = stream;
    cucore_retain(view->buffer);
    cucore_retain(stream);
    return &self->base;
}

#endif
