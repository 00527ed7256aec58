"""What the adapter finds on an object, what it asks, and what it makes of the answer."""

import types

import numpy as np
import probe
import pytest
from frameworks import HOST, Only, OnlyDLPack, address

PROTOCOLS = ["__cuda_array_interface__", "__array_interface__"]


def offered(thing):
    return {name for name, is_offered in probe.offers(thing).items() if is_offered}


def instance_with(**attributes):
    return type("Producer", (), attributes)()


def test_what_is_offered():
    assert offered(object()) == set()
    assert offered(np.arange(4)) == {"dlpack", "dlpack_device", "array_interface"}
    assert offered(np.ndarray) <= {"array_interface"}
    assert offered(instance_with(__cuda_stream__=lambda _: (0, 1))) == {"cuda_stream"}
    assert offered(instance_with(__dlpack__=None, __array_interface__=None)) == set()
    assert offered(instance_with(__dlpack_c_exchange_api__=4096)) == set()
    with pytest.raises(BufferError, match="of type list offers neither"):
        probe.take([1, 2])


def test_lookup_runs_no_property():
    runs = []
    names = ["__cuda_stream__", "__dlpack__", "__dlpack_c_exchange_api__", *PROTOCOLS]
    thing = instance_with(**dict.fromkeys(names, property(runs.append)))
    assert offered(thing) == {"cuda_array_interface", "array_interface"}
    assert runs == []


@pytest.mark.parametrize(
    ("options", "request_sent"),
    [
        ({}, {"max_version": (1, 4)}),
        ({"unordered": True}, {"max_version": (1, 4)}),
        ({"legacy": True}, {}),
        ({"copy": True}, {"max_version": (1, 4), "copy": True}),
        ({"copy": False}, {"max_version": (1, 4), "copy": False}),
        ({"device": HOST}, {"max_version": (1, 4), "dl_device": HOST}),
    ],
)
def test_request_for_host_memory(options, request_sent):
    producer = OnlyDLPack(np.arange(4))
    probe.take(producer, **options)
    assert producer.requests == [request_sent]


@pytest.mark.parametrize("kind", [TypeError, BufferError, KeyboardInterrupt])
@pytest.mark.parametrize("name", ["__dlpack__", "__dlpack_device__", *PROTOCOLS])
def test_exception_arrives_unchanged_and_is_final(name, kind):
    error, calls = kind("the producer's own"), []

    def fail(self, **request):
        calls.append(request)
        raise error

    array = np.arange(4)
    attributes = {"__array_interface__": array.__array_interface__}
    if name == "__dlpack_device__":
        attributes["__dlpack__"] = staticmethod(array.__dlpack__)
    attributes[name] = property(fail) if name in PROTOCOLS else fail
    with pytest.raises(kind) as caught:
        probe.take(instance_with(**attributes))
    assert caught.value is error
    assert caught.traceback[-1].name == "fail"
    assert len(calls) == 1


def test_exception_during_lookup_arrives_unchanged():
    with pytest.raises(ZeroDivisionError):
        probe.take(instance_with(__getattr__=lambda *_: 1 / 0))


def test_answer_that_is_no_capsule_is_refused():
    with pytest.raises(ValueError, match="expected a capsule"):
        probe.take(instance_with(__dlpack__=lambda *_, **__: 7))


def test_other_device_is_refused_before_it_is_asked():
    producer = OnlyDLPack(instance_with(__dlpack_device__=lambda _: (8, 0)))
    with pytest.raises(BufferError, match="(?i)metal"):
        probe.take(producer)
    assert producer.requests == []


def test_array_interface_is_read_once():
    array, reads = np.arange(4), []
    getter = property(lambda _: reads.append(1) or array.__array_interface__)
    tensor = probe.take(instance_with(__array_interface__=getter))
    assert address(tensor) == array.ctypes.data
    assert reads == [1]


def test_import_inside_an_import():
    class Extent:
        def __index__(self):
            probe.take(Only(np.zeros((7, 7), np.int8), "__array_interface__"))
            return 3

    producer = Only(np.arange(6.0).reshape(2, 3), "__array_interface__")
    producer.__array_interface__["shape"] = (2, Extent())
    np.testing.assert_array_equal(np.asarray(probe.take(producer)), producer.inner)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"version": None}, TypeError, "version"),
        ({"version": 3 - 2**32}, BufferError, "version"),
        ({"shape": [4]}, TypeError, "shape"),
        ({"shape": (1,) * 65}, TypeError, "at most 64"),
        ({"shape": (-1,)}, ValueError, "negative"),
        ({"shape": (2**40, 2**40)}, ValueError, "overflow"),
        ({"strides": (4, 4)}, TypeError, "strides"),
        ({"strides": (3,)}, BufferError, "does not divide"),
        ({"typestr": 4}, TypeError, "typestr"),
        ({"typestr": ">f4"}, BufferError, "endian|order"),
        ({"typestr": "<f4\0"}, BufferError, "typestr"),
        ({"typestr": "<m8[100ns]"}, BufferError, "typestr"),
        ({"data": "abcd"}, TypeError, "data"),
        ({"data": None}, TypeError, "data"),
        ({"data": (1,)}, TypeError, "data"),
        ({"data": memoryview(bytes(32))[::2]}, TypeError, "contiguous"),
        ({"data": bytes(15)}, ValueError, "outside its buffer"),
        ({"data": bytes(16), "offset": 4}, ValueError, "outside its buffer"),
        ({"data": bytes(16), "offset": -4}, ValueError, "outside its buffer"),
        ({"data": bytes(16), "offset": 2**62}, ValueError, "outside its buffer"),
        ({"data": bytes(16), "offset": "4"}, TypeError, "offset"),
        ({"data": bytes(32), "offset": 8, "strides": (-4,)}, ValueError, "outside"),
        ({"data": bytes(16), "shape": (-1,)}, ValueError, "negative"),
        ({"__ref": np.zeros(())}, TypeError, "not a scalar"),
        ({"mask": np.ones(4, bool)}, BufferError, "mask"),
    ],
)
def test_bad_array_interface_is_refused(change, error, message):
    array = np.zeros(4, np.float32)
    with pytest.raises(error, match=message):
        probe.take(
            types.SimpleNamespace(
                __array_interface__=array.__array_interface__ | change
            )
        )


def test_host_tensor_has_no_cuda_array_interface():
    tensor = probe.take(np.arange(4))
    assert hasattr(tensor, "__array_interface__")
    assert not hasattr(tensor, "__cuda_array_interface__")


BYTES = {"version": 3, "typestr": "|u1", "shape": (4,)}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"offset": 2}, [2, 3, 4, 5]),
        ({"offset": 3, "strides": (-1,)}, [3, 2, 1, 0]),
        ({"offset": 6, "shape": (0,)}, []),
    ],
)
@pytest.mark.parametrize("kind", [bytes, bytearray])
def test_data_as_a_buffer_object(kind, change, expected):
    # Only the import keeps this buffer alive.
    getter = property(lambda _: BYTES | change | {"data": kind(range(6))})
    tensor = probe.take(instance_with(__array_interface__=getter))
    assert probe.info(tensor)["read_only"] == (kind is bytes)
    assert np.asarray(tensor).tolist() == expected


@pytest.mark.parametrize("data", [{}, {"data": None}])
def test_object_that_is_its_own_buffer_is_held_in_place(data):
    array = type("Bytes", (bytearray,), {"__array_interface__": BYTES | data})(4)
    tensor = probe.take(array)
    array[1] = 7
    assert np.asarray(tensor).tolist() == [0, 7, 0, 0]
    with pytest.raises(BufferError):
        array.append(0)
    del tensor
    array.append(0)
    assert len(array) == 5


def test_cuda_array_interface_takes_no_buffer_object():
    with pytest.raises(TypeError, match="data must be a tuple"):
        probe.take(instance_with(__cuda_array_interface__=BYTES | {"data": bytes(4)}))
