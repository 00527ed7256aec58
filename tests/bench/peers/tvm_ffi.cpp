// tvm-ffi's DLPack exchange. Its C++ headers do all of it inline, which is its fastest way.
#include <optional>

#include <tvm/ffi/container/tensor.h>

#include "../exchange.h"

namespace {

std::optional<tvm::ffi::Tensor> source;

void open(DLManagedTensorVersioned *tensor) {
    source = tvm::ffi::Tensor::FromDLPackVersioned(tensor);
}

void *exchange(int count) {
    void *seen = nullptr;
    for (int i = 0; i < count; i++) {
        // A real export goes to another library, so the compiler must not optimise it away.
        DLManagedTensorVersioned *volatile exported = source->ToDLPackVersioned();
        seen = tvm::ffi::Tensor::FromDLPackVersioned(exported).data_ptr();
    }
    return seen;
}

void close() {
    source.reset();
}

} // namespace

extern "C" const exchanger tvm_ffi_exchanger = {open, exchange, close};
