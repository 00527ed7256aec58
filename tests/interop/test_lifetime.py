"""Who holds a Python object, and releases on other threads and during shutdown."""

import subprocess
import sys
import threading
import weakref

import numpy as np
import probe
import pytest
from frameworks import Only

WAYS = {
    "dlpack": probe.take,
    "legacy": lambda array: probe.take(array, legacy=True),
    "array interface": lambda array: probe.take(Only(array, "__array_interface__")),
    "owner": lambda array: probe.wrap(array.ctypes.data, array.nbytes, array),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("consume", [np.from_dlpack, np.asarray])
def test_producer_lives_as_long_as_the_last_consumer(way, consume):
    array = np.arange(4, dtype=np.uint8)
    alive = weakref.ref(array)
    consumer = consume(WAYS[way](array))
    del array
    assert alive() is not None
    assert consumer.tolist() == [0, 1, 2, 3]
    del consumer
    assert alive() is None


@pytest.mark.parametrize("way", WAYS)
def test_no_reference_is_left_behind(way):
    array = np.arange(4)
    before = sys.getrefcount(array)
    for _ in range(100):
        np.from_dlpack(WAYS[way](array))
    assert sys.getrefcount(array) == before


@pytest.mark.parametrize("way", WAYS)
def test_release_on_a_thread_that_python_never_saw(way):
    array, threads = np.arange(4), []
    weakref.finalize(array, lambda: threads.append(threading.get_ident()))
    probe.keep(WAYS[way](array))
    del array
    assert threads == []
    probe.release_on_thread()
    assert len(threads) == 1
    assert threads[0] != threading.get_ident()


@pytest.mark.parametrize(
    "tensor", ["probe.take(array)", "probe.wrap(array.ctypes.data, 4, array)"]
)
def test_release_during_and_after_shutdown(tensor):
    script = f"""if True:
        import numpy, probe
        array = numpy.arange(4)
        left = [{tensor}, {tensor}.__dlpack__(), numpy.from_dlpack({tensor})]
        probe.keep({tensor})
        assert probe.release_at_exit()
        del array
    """
    command = [sys.executable, "-X", "dev", "-c", script]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ended.stdout == "released at exit\n"
