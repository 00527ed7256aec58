"""CuPy: its streams, its pool and managed memory."""

import numpy as np
import probe
import pytest
from frameworks import MANAGED, Only, settled, to_host
from saxpy import saxpy

OFFERS = {"dlpack": lambda a: a, "cai": lambda a: Only(a, "__cuda_array_interface__")}


@pytest.mark.parametrize("offer", OFFERS)
def test_its_memory_is_given_back(cupy, offer):
    pool = cupy.get_default_memory_pool()
    settled()
    before = pool.used_bytes()
    tensor = probe.take(OFFERS[offer](cupy.zeros(1024)))
    assert pool.used_bytes() == before + 8192
    del tensor
    settled()
    assert pool.used_bytes() == before


@pytest.mark.parametrize("offer", OFFERS)
def test_managed_memory(cupy, offer):
    array = cupy.ndarray(4, np.int32, cupy.cuda.malloc_managed(16))
    array.fill(7)
    tensor = probe.take(OFFERS[offer](array), probe.stream())
    assert tensor.__dlpack_device__() == MANAGED
    assert np.asarray(tensor).tolist() == [7] * 4
    assert cupy.from_dlpack(tensor).data.ptr == array.data.ptr


@pytest.mark.parametrize("offer", OFFERS)
def test_slow_producer(cupy, stream, offer):
    array = cupy.full(1024, 2.0)
    array.fill(3)
    result = probe.empty_like(probe.take(array), stream)
    probe.settle()
    with cupy.cuda.Stream(non_blocking=True) as side:
        probe.stream(side).stall()
        array.fill(7)
        probe.copy(result, probe.take(OFFERS[offer](array), stream), stream)
    assert not side.done
    assert (to_host(result) == 7).all()


def test_we_are_the_slow_producer(cupy, stream):
    source = probe.take(cupy.full(1024, 7.0))
    tensor = probe.take(cupy.zeros(1024), stream)
    result = cupy.zeros(1024)
    probe.settle()
    stream.stall()
    probe.copy(tensor, source, stream)
    with cupy.cuda.Stream(non_blocking=True):
        result.data.copy_from_device_async(cupy.from_dlpack(tensor).data, result.nbytes)
        assert not stream.done()
        assert (result.get() == 7).all()


def test_it_accepts_our_stream(cupy, stream):
    assert cupy.cuda.Stream.from_external(stream).ptr == stream.__cuda_stream__()[1]


def test_example_on_its_stream(cupy):
    with cupy.cuda.Stream(non_blocking=True) as side:
        x = cupy.arange(8, dtype=np.float32)
        ours = saxpy(2, x, x[::-1], stream=side)
        assert ours.__cuda_array_interface__["stream"] == side.ptr
        assert cupy.from_dlpack(ours).tolist() == list(range(7, 15))
