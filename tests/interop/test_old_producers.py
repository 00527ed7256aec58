"""Producers that lack __dlpack_device__, or whose __dlpack__ takes few keywords."""

import numpy as np
import probe
import pytest
from frameworks import HOST, OLD_PRODUCERS, NoKeywords, OnlyStream, address


def producer_with(method, **attributes):
    return type("Producer", (), {"__dlpack__": method, **attributes})()


@pytest.mark.parametrize("old", OLD_PRODUCERS)
@pytest.mark.parametrize(
    "options",
    [{}, {"legacy": True}, {"unordered": True}, {"copy": False}, {"device": HOST}],
)
def test_old_producer_is_shared(old, options):
    array = np.arange(4)
    tensor = probe.take(old(array), **options)
    assert address(tensor) == array.ctypes.data
    assert not probe.info(tensor)["copied"]


@pytest.mark.parametrize("old", OLD_PRODUCERS)
@pytest.mark.parametrize("legacy", [False, True])
def test_copy_that_the_producer_cannot_be_asked_for_is_still_made(old, legacy):
    array = np.arange(4)
    tensor = probe.take(old(array), copy=True, legacy=legacy)
    array[:] = 0
    assert probe.info(tensor)["copied"]
    assert np.asarray(tensor).tolist() == [0, 1, 2, 3]


def test_oldest_producer_needs_no_device_method():
    array = np.arange(4)
    tensor = probe.take(producer_with(lambda _: array.__dlpack__()))
    assert address(tensor) == array.ctypes.data


def test_method_in_c_that_takes_no_keywords():
    capsules = [np.arange(4).__dlpack__()]
    tensor = probe.take(producer_with(staticmethod(capsules.pop)))
    assert np.asarray(tensor).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("copy", [None, False, True])
def test_no_stream_is_sent_to_an_unknown_device(copy):
    array, seen = np.arange(4), []

    def export(_, *, max_version=None, copy=None):
        seen.append((max_version, copy))
        return array.__dlpack__(max_version=max_version, copy=copy)

    tensor = probe.take(producer_with(export), copy=copy)
    assert seen == [((1, 4), copy)]
    assert (address(tensor) != array.ctypes.data) == bool(copy)


def test_version_is_kept_if_only_copy_is_unknown():
    array = np.arange(4)
    array.flags.writeable = False
    producer = producer_with(
        lambda _, max_version=None: array.__dlpack__(max_version=max_version),
        __dlpack_device__=lambda _: HOST,
    )
    assert probe.info(probe.take(producer, copy=False))["read_only"]


def test_copy_that_was_forbidden_is_refused():
    producer = producer_with(
        lambda _, max_version=None: np.arange(4).__dlpack__(
            max_version=max_version, copy=True
        ),
        __dlpack_device__=lambda _: HOST,
    )
    with pytest.raises(BufferError, match="forbid"):
        probe.take(producer, copy=False)


def test_keywords_go_newest_first():
    array, seen = np.arange(4), []

    def forward(_, **request):
        seen.append(sorted(request))
        return NoKeywords(array).__dlpack__(**request)

    probe.take(producer_with(forward, __dlpack_device__=lambda _: HOST), copy=False)
    assert seen == [["copy", "max_version"], ["max_version"], []]


def test_producers_own_type_error_is_not_retried():
    calls = []

    def export(_, stream=None):
        calls.append(stream)
        raise TypeError("out of order")

    with pytest.raises(TypeError, match="out of order"):
        probe.take(producer_with(export))
    assert len(calls) == 1


def test_signature_that_nothing_fits_is_reported():
    with pytest.raises(TypeError, match="colour"):
        probe.take(producer_with(lambda _, colour: None))


def test_capsule_that_is_handed_out_twice_is_taken_once():
    capsule = OnlyStream(np.arange(4)).__dlpack__()
    producer = producer_with(lambda _: capsule)
    assert probe.info(probe.take(producer))["shape"] == (4,)
    for copy in (None, True):
        with pytest.raises(ValueError, match="consumed already"):
            probe.take(producer, copy=copy)
