"""NVIDIA's cuda.core: streams, buffers and strided views, both ways."""

import numpy as np
import probe
import pytest
from frameworks import COMMON, DEVICE, address, settled, to_host


def on_device(host):
    return probe.take(probe.take(host), device=DEVICE)


def test_it_accepts_our_stream(cuda_core, stream):
    theirs = cuda_core.Device().create_stream(stream)
    assert int(theirs.handle) == stream.__cuda_stream__()[1]
    stream.stall()
    theirs.sync()
    assert stream.done()


def test_we_accept_its_stream_and_keep_it_alive(cuda_core):
    theirs = cuda_core.Device().create_stream()
    handle, ours = int(theirs.handle), probe.stream(theirs)
    del theirs
    assert ours.__cuda_stream__() == (0, handle)
    ours.stall()
    assert not ours.done()


def test_its_buffer(cuda_core, stream):
    device = cuda_core.Device()
    theirs = device.create_stream(stream)
    buffer = device.allocate(256, stream=theirs)
    buffer.fill(7, stream=theirs)
    tensor = probe.take(buffer, stream)
    assert address(tensor) == int(buffer.handle)
    del buffer
    assert to_host(tensor).tolist() == [7] * 256


@pytest.mark.parametrize("dtype", COMMON)
def test_its_view_of_ours_and_back(cuda_core, dtype):
    host = np.arange(6).astype(dtype).reshape(2, 3)
    before = settled()
    tensor = on_device(host)
    view = cuda_core.utils.StridedMemoryView.from_dlpack(tensor, stream_ptr=1)
    assert (view.ptr, view.shape, view.dtype) == (address(tensor), (2, 3), host.dtype)
    back = probe.take(view)
    assert address(back) == address(tensor)
    np.testing.assert_array_equal(to_host(back), host, strict=True)
    del tensor, view, back
    assert settled() == before


def test_its_view_keeps_our_strides(cuda_core):
    host = np.arange(24.0).reshape(4, 6)[::-1, ::2]
    view = cuda_core.utils.StridedMemoryView.from_dlpack(probe.take(host), -1)
    assert (view.ptr, view.strides) == (host.ctypes.data, (-6, 2))


@pytest.mark.parametrize("reader", ["from_dlpack", "from_cuda_array_interface"])
def test_we_are_the_slow_producer(cuda_core, stream, reader):
    theirs = cuda_core.Device().create_stream()
    tensor = probe.take(on_device(np.zeros(4)), stream)
    stream.stall()
    getattr(cuda_core.utils.StridedMemoryView, reader)(tensor, int(theirs.handle))
    assert not stream.done()
    theirs.sync()
    assert stream.done()
