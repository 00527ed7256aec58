"""One face for the array frameworks. Making one skips the test if it cannot be used."""

import gc

import numpy as np
import probe
import pytest

HOST, DEVICE, PINNED, MANAGED = (1, 0), (2, 0), (3, 0), (13, 0)

COMMON = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
COMMON += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOAT8 = [
    f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
]


def need(name):
    return pytest.importorskip(name, reason=f"{name} is not installed")


def need_gpu():
    try:
        probe.settle()
    except RuntimeError as error:
        pytest.skip(f"no GPU: {error}")


def settled():
    """Our device memory in use, once all that can be released has been."""
    gc.collect()
    return probe.settle()


def to_host(tensor):
    """One of our tensors as a NumPy array, by our own copy if it is on the GPU."""
    return np.from_dlpack(tensor, device="cpu")


def address(tensor):
    return probe.info(tensor)["data"]


def upload(host, stream):
    source = probe.take(host)
    tensor = probe.empty_like(source, stream)
    probe.copy(tensor, source, stream)
    stream.sync()
    return tensor


class Only:
    """Offers one attribute of another object, and hides the rest."""

    def __init__(self, inner, name):
        self.inner = inner
        setattr(self, name, getattr(inner, name))


class OnlyDLPack:
    """Hides an array's exchange table, and records what __dlpack__ is asked."""

    def __init__(self, inner):
        self.inner, self.requests = inner, []

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, **request):
        self.requests.append(request)
        return self.inner.__dlpack__(**request)


class OnlyStream(OnlyDLPack):
    """A producer from before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class NoKeywords(OnlyDLPack):
    """A producer that cannot be told a stream."""

    def __dlpack__(self):
        return super().__dlpack__()


OLD_PRODUCERS = [OnlyStream, NoKeywords]


class NumPy:
    location, dtypes = HOST, COMMON
    takes_gaps = takes_reversed = True
    module = np

    def make(self, host):
        return host.copy()

    def from_bytes(self, raw, dtype):
        return self.make(raw.view(dtype))

    def read(self, array):
        return array

    def to_bytes(self, array):
        return self.read(array).tobytes()

    def from_dlpack(self, tensor):
        return self.module.from_dlpack(tensor)

    def address(self, array):
        return array.ctypes.data


class Torch(NumPy):
    location = DEVICE
    dtypes = (*COMMON, *FLOAT8, "bfloat16", "complex32", "float4_e2m1fn_x2")
    takes_reversed = False

    def __init__(self):
        self.module = need("torch")
        need_gpu()
        if not self.module.cuda.is_available():
            pytest.skip("this build of PyTorch cannot use the GPU")

    def make(self, host):
        return self.module.from_numpy(host).cuda()

    def from_bytes(self, raw, dtype):
        return self.make(raw).view(getattr(self.module, dtype))

    def read(self, array):
        return array.cpu().numpy()

    def to_bytes(self, array):
        return self.read(array.view(self.module.uint8)).tobytes()

    def address(self, array):
        return array.data_ptr()


class CuPy(NumPy):
    location = DEVICE
    dtypes = (*COMMON, "bfloat16")

    def __init__(self):
        self.module = need("cupy")
        need_gpu()

    def make(self, host):
        return self.module.asarray(host)

    def from_bytes(self, raw, dtype):
        if dtype == "bfloat16":
            dtype = need("ml_dtypes").bfloat16
        return self.make(raw).view(dtype)

    def read(self, array):
        return array.get()

    def address(self, array):
        return array.data.ptr


class Jax(NumPy):
    location = DEVICE
    dtypes = (*COMMON, *FLOAT8, "bfloat16")
    dtypes += ("float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz")
    takes_gaps = takes_reversed = False

    def __init__(self):
        jax = need("jax")
        need_gpu()
        if jax.default_backend() != "gpu":
            pytest.skip("this build of JAX cannot use the GPU")
        jax.config.update("jax_enable_x64", True)
        self.module = jax.numpy

    def make(self, host):
        return self.module.asarray(host)

    def from_bytes(self, raw, dtype):
        return self.make(raw.view(self.module.dtype(dtype)))

    def read(self, array):
        return np.asarray(array)

    def address(self, array):
        return array.unsafe_buffer_pointer()


FRAMEWORKS = {"numpy": NumPy, "torch": Torch, "cupy": CuPy, "jax": Jax}
