"""Every dtype and layout, from each framework and to each, with no copy."""

import numpy as np
import probe
import pytest
from frameworks import (
    DEVICE,
    FRAMEWORKS,
    HOST,
    Only,
    OnlyDLPack,
    address,
    settled,
    to_host,
)
from saxpy import saxpy

VALUES = np.arange(4 * 6 * 8, dtype=np.float32).reshape(4, 6, 8)

# Each takes an array and its framework's module.
LAYOUTS = {
    "dense": lambda a, xp: a,
    "transposed": lambda a, xp: xp.swapaxes(a, 0, 2),
    "empty": lambda a, xp: a[:, :0],
    "rank 0": lambda a, xp: a[:1, :1, :1].reshape(()),
    "rank 8": lambda a, xp: a.reshape(2, 2, 1, 2, 3, 1, 2, 4),
    "offset": lambda a, xp: a[1:, 1:, 1:],
    "stepped": lambda a, xp: a[::2, :, ::3],
    "broadcast": lambda a, xp: xp.broadcast_to(a[:1], (5, 6, 8)),
    "reversed": lambda a, xp: a[::-1, :, ::-2],
}
WITH_GAPS = {"offset", "stepped", "broadcast", "reversed"}

SHARED_DTYPES = [
    (source, target, dtype)
    for source, producer in FRAMEWORKS.items()
    for target, consumer in FRAMEWORKS.items()
    for dtype in producer.dtypes
    if dtype in consumer.dtypes
]


def lay_out(framework, layout):
    if layout == "reversed" and isinstance(framework, FRAMEWORKS["torch"]):
        pytest.skip("PyTorch has no negative strides")
    return LAYOUTS[layout](framework.make(VALUES), framework.module)


@pytest.mark.parametrize(("source", "target", "dtype"), SHARED_DTYPES)
def test_dtype(source, target, dtype):
    producer, consumer = FRAMEWORKS[source](), FRAMEWORKS[target]()
    raw = np.arange(64, dtype=np.uint8) % (2 if dtype == "bool" else 64)
    array = producer.from_bytes(raw, dtype)
    tensor = probe.take(array)
    assert probe.info(tensor)["dtype"] == dtype
    assert address(tensor) == producer.address(array)
    if consumer.location != producer.location:
        tensor = probe.take(tensor, device=consumer.location)
    taken = consumer.from_dlpack(tensor)
    assert str(taken.dtype).removeprefix("torch.") == dtype
    assert consumer.to_bytes(taken) == raw.tobytes()
    assert consumer.address(taken) == address(tensor)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("offer", [lambda a: a, OnlyDLPack], ids=["best", "dlpack"])
def test_layout_in(framework, layout, offer):
    array, expected = lay_out(framework, layout), LAYOUTS[layout](VALUES, np)
    tensor = probe.take(offer(array))
    assert tensor.__dlpack_device__() == framework.location
    assert not expected.size or address(tensor) == framework.address(array)
    np.testing.assert_array_equal(to_host(tensor), expected, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_in_by_array_interface(framework, layout):
    on_host = framework.location == HOST
    name = "__array_interface__" if on_host else "__cuda_array_interface__"
    array = lay_out(framework, layout)
    if hasattr(array, "block_until_ready"):
        array.block_until_ready()  # JAX's interface names no stream
    tensor = probe.take(Only(array, name))
    assert tensor.__dlpack_device__() == framework.location
    expected = LAYOUTS[layout](VALUES, np)
    np.testing.assert_array_equal(to_host(tensor), expected, strict=True)


def ours_like(expected, location):
    """A tensor of ours at this location, laid out as a view of VALUES is."""
    whole = probe.take(probe.take(VALUES), device=location, copy=True)
    name = "__array_interface__" if location == HOST else "__cuda_array_interface__"
    offset = expected.ctypes.data - VALUES.ctypes.data
    part = Only(whole, name)
    getattr(part, name).update(
        data=(address(whole) + offset, False),
        shape=expected.shape,
        strides=expected.strides,
    )
    return probe.take(part)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_out(framework, layout):
    if layout in WITH_GAPS and not framework.takes_gaps:
        pytest.skip("the framework takes only dense layouts")
    if layout == "reversed" and not framework.takes_reversed:
        pytest.skip("the framework has no negative strides")
    expected = LAYOUTS[layout](VALUES, np)
    tensor = ours_like(expected, framework.location)
    taken = framework.from_dlpack(tensor)
    np.testing.assert_array_equal(framework.read(taken), expected, strict=True)
    if framework.takes_gaps and expected.size:
        assert framework.address(taken) == address(tensor)


@pytest.mark.parametrize("layout", ["dense", "transposed", "stepped"])
@pytest.mark.parametrize("name", ["numpy", "torch", "cupy"])
def test_layout_out_by_array_interface(name, layout):
    framework, expected = FRAMEWORKS[name](), LAYOUTS[layout](VALUES, np)
    tensor = ours_like(expected, framework.location)
    if name == "numpy":
        taken = np.asarray(Only(tensor, "__array_interface__"))
    elif name == "torch":
        taken = framework.module.as_tensor(Only(tensor, "__cuda_array_interface__"))
    else:
        taken = framework.module.asarray(Only(tensor, "__cuda_array_interface__"))
    assert framework.address(taken) == address(tensor)
    np.testing.assert_array_equal(framework.read(taken), expected, strict=True)


@pytest.mark.parametrize("options", [{"legacy": True}, {"copy": True}, {"copy": False}])
def test_negotiation(framework, options):
    array, copied = framework.make(VALUES), options.get("copy", False)
    if copied and isinstance(framework, FRAMEWORKS["cupy"]):
        pytest.skip("CuPy refuses copy=True within the device")
    tensor = probe.take(array, **options)
    assert probe.info(tensor)["copied"] == copied
    assert (address(tensor) != framework.address(array)) == copied
    np.testing.assert_array_equal(to_host(tensor), VALUES)


def test_import_to_the_host(framework):
    tensor = probe.take(framework.make(VALUES), device=HOST)
    np.testing.assert_array_equal(np.asarray(tensor), VALUES)


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
def test_example(name):
    framework = FRAMEWORKS[name]()
    x, y = framework.make(VALUES), framework.make(VALUES.T.copy())
    taken = framework.from_dlpack(saxpy(2, x, framework.module.swapaxes(y, 0, 2)))
    np.testing.assert_array_equal(framework.read(taken), 3 * VALUES)


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
def test_our_memory_is_given_back(name):
    framework = FRAMEWORKS[name]()
    before = settled()
    taken = framework.from_dlpack(probe.take(probe.take(VALUES), device=DEVICE))
    assert settled() >= before + VALUES.nbytes
    del taken
    assert settled() == before
