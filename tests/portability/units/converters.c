/* Takes a DLTensor to a view and back, with no implementation. */
#include "dlpack/dlpack.h"

#include "cuda_core.h"

int main(void) {
    float values[7];
    int64_t shape[] = {2, 3};
    DLTensor given = {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, sizeof(float)}, back;
    cucore_view view;
    if (cucore_view_from_dltensor(&given, &view) != CUCORE_OK) return 1;
    if (view.data != values + 1 || view.strides[0] != 3 || view.strides[1] != 1) return 2;
    if (cucore_view_to_dltensor(&view, &back) != CUCORE_OK) return 3;
    if (back.data != values + 1 || back.byte_offset != 0 || back.shape[1] != 3) return 4;
    if (back.device.device_type != kDLCPU || back.dtype.code != kDLFloat) return 5;
    shape[0] = -1;
    return cucore_view_from_dltensor(&given, &view) == CUCORE_ERROR_INVALID_ARGUMENT ? 0 : 6;
}
