"""Device memory and streams with no framework, so the simulated driver can run these too."""

import functools
import types
import weakref

import numpy as np
import probe
import pytest
from frameworks import (
    DEVICE,
    HOST,
    OLD_PRODUCERS,
    PINNED,
    Only,
    OnlyDLPack,
    address,
    settled,
    to_host,
    upload,
)
from saxpy import saxpy

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)


def stream_answering(method):
    return type("Foreign", (), {"__cuda_stream__": method})()


def test_stream_is_asked_once_and_held(stream):
    calls = []
    foreign = stream_answering(lambda _: calls.append(1) or stream.__cuda_stream__())
    alive = weakref.ref(foreign)
    wrapper = probe.stream(foreign)
    del foreign
    assert wrapper.__cuda_stream__() == stream.__cuda_stream__()
    assert calls == [1]
    assert alive() is not None
    del wrapper
    probe.settle()
    assert alive() is None


@pytest.mark.usefixtures("stream")
@pytest.mark.parametrize(
    ("method", "error", "message"),
    [
        (lambda _: (1, 1), BufferError, "version 1"),
        (lambda _: (0, -5), ValueError, "no handle"),
        (lambda _: 1, TypeError, "tuple of 2"),
        (lambda _: 1 / 0, ZeroDivisionError, "zero"),
        (property(lambda _: (0, 1)), BufferError, "has no __cuda_stream__ method"),
        ((0, 1), BufferError, "has no __cuda_stream__ method"),
    ],
)
def test_bad_stream_is_refused(method, error, message):
    with pytest.raises(error, match=message):
        probe.stream(stream_answering(method))


def test_stream_that_is_requested(stream):
    producer = OnlyDLPack(upload(VALUES, stream))
    probe.take(producer)
    probe.take(producer, stream)
    probe.take(producer, stream, unordered=True)
    sent = [request["stream"] for request in producer.requests]
    assert sent == [1, stream.__cuda_stream__()[1], -1]


def test_bare_capsule_cannot_negotiate_a_stream(stream):
    tensor = upload(VALUES, stream)
    capsule = tensor.__dlpack__()
    for consumer in (None, stream):
        with pytest.raises(BufferError, match="cannot negotiate a stream"):
            probe.take(capsule, consumer)
    assert address(probe.take(capsule, stream, unordered=True)) == address(tensor)


@pytest.mark.parametrize("location", [DEVICE, PINNED])
def test_moving_there_and_back(stream, location):
    there = probe.take(probe.take(VALUES.T), stream, device=location)
    assert there.__dlpack_device__() == location
    back = probe.take(there, device=HOST)
    np.testing.assert_array_equal(np.asarray(back), VALUES.T)


def test_cuda_array_interface(stream):
    tensor = upload(VALUES, stream)
    assert not hasattr(tensor, "__array_interface__")
    assert tensor.__cuda_array_interface__ == {
        "version": 3,
        "typestr": "<f4",
        "shape": (4, 6),
        "strides": None,
        "data": (address(tensor), False),
        "stream": stream.__cuda_stream__()[1],
    }


@pytest.mark.parametrize(
    "offer", [OnlyDLPack, lambda tensor: Only(tensor, "__cuda_array_interface__")]
)
def test_slow_producer_is_followed_without_blocking(stream, offer):
    producer = probe.stream()
    source, tensor = upload(VALUES, producer), upload(0 * VALUES, producer)
    result = upload(0 * VALUES, stream)
    producer.stall()
    probe.copy(tensor, source, producer)
    probe.copy(result, probe.take(offer(tensor), stream), stream)
    assert not stream.done()
    np.testing.assert_array_equal(to_host(result), VALUES)


def test_device_memory_is_given_back(stream):
    before = settled()
    capsule = upload(VALUES, stream).__dlpack__()
    assert settled() > before
    del capsule
    assert settled() == before


@pytest.mark.parametrize("shape", [(), (0, 3), (1000,), (3, 5, 7)])
def test_example(stream, shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    before = settled()
    for given in (stream, None):
        result = saxpy(
            2, upload(x, stream), upload(np.ones_like(x), stream), stream=given
        )
        np.testing.assert_array_equal(to_host(result), 2 * x + 1, strict=True)
    del result
    assert settled() == before


def test_example_says_what_is_wrong(stream):
    x = upload(VALUES, stream)
    with pytest.raises(ValueError, match="GPU"):
        saxpy(2, VALUES, x)
    with pytest.raises(ValueError, match="x.*float64"):
        saxpy(2, upload(np.zeros(3), stream), x)
    with pytest.raises(ValueError, match=r"y.*\[2, 6\]"):
        saxpy(2, x, upload(VALUES[:2], stream))


STREAM_METHODS = {
    "classmethod": lambda pair: stream_answering(classmethod(lambda _: pair)),
    "staticmethod": lambda pair: stream_answering(staticmethod(lambda: pair)),
    "partialmethod": lambda pair: stream_answering(
        functools.partialmethod(lambda _, given: given, pair)
    ),
    "instance": lambda pair: types.SimpleNamespace(__cuda_stream__=lambda: pair),
    "__getattr__": lambda pair: Proxy(stream_answering(lambda _: pair)),
    "slot": lambda pair: Slotted(lambda: pair),
}


class Proxy:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Slotted:
    __slots__ = ("__cuda_stream__",)

    def __init__(self, method):
        self.__cuda_stream__ = method


@pytest.mark.parametrize("kind", STREAM_METHODS)
def test_every_kind_of_stream_method(stream, kind):
    foreign = STREAM_METHODS[kind](stream.__cuda_stream__())
    assert probe.offers(foreign)["cuda_stream"]
    assert probe.stream(foreign).__cuda_stream__() == stream.__cuda_stream__()


def test_stream_on_the_instance_of_a_tensor(stream):
    foreign = OnlyDLPack(VALUES)
    foreign.__cuda_stream__ = stream.__cuda_stream__
    assert probe.stream(foreign).__cuda_stream__() == stream.__cuda_stream__()


@pytest.mark.usefixtures("stream")
def test_exception_while_looking_for_a_stream_arrives():
    with pytest.raises(ZeroDivisionError):
        probe.stream(stream_answering(property(lambda _: 1 / 0)))


@pytest.mark.parametrize("old", OLD_PRODUCERS)
@pytest.mark.parametrize("copy", [None, True])
def test_old_producer_that_is_slow_is_followed(stream, old, copy):
    producer = probe.stream()
    source, tensor = upload(VALUES, producer), upload(0 * VALUES, producer)
    result = upload(0 * VALUES, stream)
    producer.stall()
    probe.copy(tensor, source, producer)
    taken = probe.take(old(tensor), stream, copy=copy)
    probe.copy(result, taken, stream)
    assert (address(taken) != address(tensor)) == bool(copy)
    np.testing.assert_array_equal(to_host(result), VALUES)


@pytest.mark.parametrize("old", OLD_PRODUCERS)
@pytest.mark.parametrize("copy", [None, True])
def test_old_producer_is_moved_to_the_host(stream, old, copy):
    source, tensor = upload(VALUES, stream), upload(0 * VALUES, stream)
    stream.stall()
    probe.copy(tensor, source, stream)
    taken = probe.take(old(tensor), device=HOST, copy=copy)
    np.testing.assert_array_equal(np.asarray(taken), VALUES)


@pytest.mark.parametrize("location", [DEVICE, PINNED])
def test_numpy_array_is_moved(stream, location):
    there = probe.take(VALUES, stream, device=location)
    assert there.__dlpack_device__() == location
    np.testing.assert_array_equal(to_host(there), VALUES)
