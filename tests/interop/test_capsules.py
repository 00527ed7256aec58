"""Capsules in and out, and the arguments of our __dlpack__."""

import sys
import weakref

import numpy as np
import probe
import pytest
from frameworks import DEVICE, HOST, address

KINDS = [(None, "dltensor"), ((0, 8), "dltensor"), ((0, 0), "dltensor")]
KINDS += [(version, "dltensor_versioned") for version in ((1, 0), (1, 3), (2, 0))]


def name_of(capsule):
    return repr(capsule).split('"')[1]


def read_only_array():
    array = np.arange(4)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(("version", "name"), KINDS)
def test_capsule_is_renamed_and_taken_once(version, name):
    array = np.arange(4)
    capsule = probe.take(array).__dlpack__(max_version=version)
    assert name_of(capsule) == name
    assert address(probe.take(capsule)) == array.ctypes.data
    assert name_of(capsule) == "used_" + name
    with pytest.raises(ValueError, match="consumed already"):
        probe.take(capsule)


@pytest.mark.parametrize("version", [None, (1, 3)])
def test_untaken_capsule_frees_its_tensor(version):
    array = np.arange(4)
    alive = weakref.ref(array)
    capsule = probe.take(array).__dlpack__(max_version=version)
    del array
    assert alive() is not None
    del capsule
    assert alive() is None


@pytest.mark.parametrize("version", [None, (1, 3)])
def test_taken_capsule_leaves_the_deleter_to_its_taker(version):
    array = np.arange(4)
    before = sys.getrefcount(array)
    tensor = probe.take(array.__dlpack__(max_version=version))
    assert sys.getrefcount(array) == before + 1
    del tensor
    assert sys.getrefcount(array) == before


def test_capsule_freed_while_unwinding_keeps_the_exception():
    with pytest.raises(ZeroDivisionError):
        print(probe.take(np.arange(4)).__dlpack__(), 1 / 0)


def test_bare_capsule_cannot_negotiate_a_copy():
    capsule = np.arange(4).__dlpack__()
    with pytest.raises(BufferError, match="cannot negotiate a copy"):
        probe.take(capsule, copy=True)
    assert name_of(capsule) == "dltensor"
    assert probe.info(probe.take(capsule, copy=False, device=HOST))["shape"] == (4,)


def test_capsule_of_another_kind_is_refused():
    with pytest.raises(ValueError, match="expected a capsule named"):
        probe.take(np.arange(4).__array_struct__)


@pytest.mark.parametrize("copy", [None, False, True])
def test_export_copies_only_when_told(copy):
    array = np.arange(4)
    capsule = probe.take(array).__dlpack__(max_version=(1, 3), copy=copy)
    tensor = probe.take(capsule)
    assert probe.info(tensor)["copied"] == bool(copy)
    assert (address(tensor) != array.ctypes.data) == bool(copy)
    assert np.from_dlpack(tensor).tolist() == [0, 1, 2, 3]


def test_read_only_survives_the_round_trip():
    tensor = probe.take(read_only_array())
    assert not np.from_dlpack(tensor).flags.writeable
    assert not np.asarray(tensor).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        probe.copy(tensor, probe.take(np.arange(4)))


def test_legacy_export_of_read_only_is_copied_or_refused():
    tensor = probe.take(read_only_array())
    assert address(probe.take(tensor.__dlpack__())) != address(tensor)
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__(copy=False)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"stream": "1"}, TypeError, "stream"),
        ({"stream": -2}, ValueError, "stream -2"),
        ({"stream": 2**70}, OverflowError, "too"),
        ({"max_version": 1}, TypeError, "max_version"),
        ({"max_version": (1,)}, TypeError, "max_version"),
        ({"dl_device": (0, 0)}, TypeError, "dl_device"),
        ({"dl_device": (10, 0)}, BufferError, "(?i)rocm"),
        ({"dl_device": (2**32 + 1, 0)}, BufferError, "device"),
        ({"dl_device": DEVICE, "copy": False}, BufferError, "forbids a copy"),
        ({"copy": "no"}, TypeError, "copy"),
        ({"colour": 1}, TypeError, "colour"),
    ],
)
def test_bad_request_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        probe.take(np.arange(4)).__dlpack__(**arguments)


def test_a_tensor_moves_from_one_capsule_to_another():
    array = np.arange(4)
    first = array.__dlpack__(max_version=(1, 0))
    second = probe.repack(first)
    assert (name_of(first), name_of(second)) == (
        "used_dltensor_versioned",
        "dltensor_versioned",
    )
    assert address(probe.take(second)) == array.ctypes.data
    with pytest.raises(Exception, match="taken|consumed"):
        probe.repack(first)


@pytest.mark.parametrize("caught", [ValueError, BufferError])
def test_refusal_of_a_capsule_is_caught_as_either_exception(caught):
    capsule = np.arange(4).__dlpack__()
    with pytest.raises(caught, match="cannot negotiate"):
        probe.take(capsule, copy=True)
    probe.take(capsule)
    with pytest.raises(caught, match="consumed already"):
        probe.take(capsule)
    with pytest.raises(caught, match="expected a capsule named"):
        probe.take(np.arange(4).__array_struct__)
    with pytest.raises(caught, match="exactly one untaken tensor"):
        probe.empty_capsule()


@pytest.mark.parametrize("number", [-1, 1, 2])
def test_stream_is_ignored_for_host_memory(number):
    array = np.arange(4)
    capsule = probe.take(array).__dlpack__(stream=number)
    assert address(probe.take(capsule)) == array.ctypes.data
