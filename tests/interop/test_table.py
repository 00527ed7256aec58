"""The exchange table that our tensors offer, and when an import passes a table over."""

import sys
from types import SimpleNamespace

import numpy as np
import probe
import pytest
from frameworks import DEVICE, HOST, PINNED, address, need, settled, to_host, upload

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)


def with_table(array, **attributes):
    return type("Subclass", (probe.TableTensor,), attributes)(probe.take(array))


def refuse(*_, **__):
    raise BufferError("__dlpack__ was called")


def publishing(array, **attributes):
    """A tensor whose own class has the table and a __dlpack__ that refuses, as PyTorch's may."""
    tensor = with_table(array, __dlpack__=refuse, **attributes)
    probe.offer_exchange(type(tensor))
    return tensor


@pytest.fixture(params=["legacy", "named"])
def current(request, stream):
    """The table's current stream, of both kinds."""
    named = probe.stream() if request.param == "named" else None
    probe.set_table_stream(named)
    yield named or probe.current_stream(with_table(VALUES))
    probe.set_table_stream(None)


@pytest.mark.parametrize("take", [probe.take, probe.borrow])
def test_import_goes_through_the_table(take):
    source = publishing(VALUES.T)
    tensor = take(source)
    assert address(tensor) == VALUES.ctypes.data
    np.testing.assert_array_equal(np.asarray(tensor), VALUES.T, strict=True)


def test_table_leaves_no_reference_behind():
    array = np.arange(4)
    before = sys.getrefcount(array)
    tensor = probe.take(with_table(array))
    assert sys.getrefcount(array) == before + 1
    del tensor
    assert sys.getrefcount(array) == before


def test_read_only_tensor_is_exported_but_not_lent():
    source = publishing(np.broadcast_to(VALUES, (2, 4, 6)))
    assert probe.info(probe.take(source))["read_only"]
    with pytest.raises(BufferError, match="read-only"):
        probe.borrow(source)


@pytest.mark.parametrize("take", [probe.take, probe.borrow])
def test_exception_from_get_view_arrives(take):
    stranger = type("Stranger", (), {})
    probe.offer_exchange(stranger)
    with pytest.raises(TypeError, match="expected a Tensor"):
        take(stranger())


@pytest.mark.parametrize(
    ("without", "message"),
    [("get_view", "is NULL"), ("create", "is NULL"), ("current_stream", "already")],
)
def test_bad_offer_is_refused(without, message):
    stranger = type("Stranger", (), {})
    with pytest.raises(ValueError, match=message):
        probe.offer_exchange(stranger, without)
    assert not hasattr(stranger, "__dlpack_c_exchange_api__")


def test_table_makes_an_object_of_a_tensor():
    array, owner = np.arange(4), with_table(VALUES)
    before = sys.getrefcount(array)
    made = probe.give_to_table(array.__dlpack__(max_version=(1, 0)), owner)
    assert type(made) is probe.TableTensor
    assert address(made) == array.ctypes.data
    del made
    assert sys.getrefcount(array) == before


def test_table_allocates_host_memory():
    tensor = probe.empty_like(probe.take(VALUES), None, with_table(VALUES))
    probe.copy(tensor, probe.take(VALUES))
    assert tensor.__dlpack_device__() == HOST
    np.testing.assert_array_equal(np.asarray(tensor), VALUES)


def test_subclass_with_its_own_dlpack_is_asked():
    other = np.arange(4)
    tensor = with_table(VALUES, __dlpack__=staticmethod(other.__dlpack__))
    assert address(probe.take(tensor)) == other.ctypes.data
    grandchild = type("Grandchild", (type(tensor),), {})(tensor)
    assert address(probe.take(grandchild)) == other.ctypes.data
    # The table still leads to the framework's stream and allocator.
    assert probe.offers(tensor)["dlpack_exchange"]


def test_subclass_that_overrides_nothing_keeps_the_table():
    parent = publishing(VALUES)
    child = type("Child", (type(parent),), {})(parent)
    assert address(probe.take(child)) == VALUES.ctypes.data


def test_tensor_that_requires_a_gradient_is_taken_through_the_table():
    assert address(probe.take(publishing(VALUES, requires_grad=True)))


def test_negated_tensor_is_refused_unless_a_copy_is_asked_for():
    tensor = with_table(VALUES, is_neg=lambda _: True, resolve_neg=lambda _: -VALUES)
    for options in ({}, {"copy": False}, {"legacy": True}):
        with pytest.raises(BufferError, match="resolve_neg"):
            probe.take(tensor, **options)
    np.testing.assert_array_equal(np.asarray(probe.take(tensor, copy=True)), -VALUES)


@pytest.mark.parametrize("take", [probe.take, probe.borrow])
@pytest.mark.parametrize("name", ["is_neg", "is_conj", "storage_offset"])
def test_exception_from_a_check_arrives(name, take):
    def fail(_):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        take(with_table(np.zeros(2, complex), **{name: fail}))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"is_neg": lambda _: True}, "resolve_neg"),
        ({"is_conj": lambda _: True}, "resolve_conj"),
        ({"__dlpack__": refuse}, "type Subclass cannot lend"),
    ],
)
def test_borrowing_refuses_what_the_table_would_misread(attributes, message):
    with pytest.raises(BufferError, match=message):
        probe.borrow(with_table(np.zeros(2, complex), **attributes))


def slice_at(data, **attributes):
    """A tensor at an address, which says as PyTorch's do that it is 8 bytes into its storage."""
    interface = {"version": 3, "shape": (2,), "typestr": "<f4", "data": (data, False)}
    return with_table(
        SimpleNamespace(__array_interface__=interface),
        storage_offset=lambda _: 2,
        element_size=lambda _: 4,
        data_ptr=lambda _: data,
        **attributes,
    )


def inherited_dlpack(self, **request):
    return probe.TableTensor.__dlpack__(self, **request)


@pytest.mark.parametrize("options", [{}, {"legacy": True}, {"copy": True}])
def test_slice_without_storage_is_refused(options):
    with pytest.raises(ValueError, match="no storage"):
        probe.take(slice_at(8), **options)


def test_slice_without_storage_is_refused_before_it_is_moved(stream):
    with pytest.raises(ValueError, match="no storage"):
        probe.take(slice_at(8), stream, device=DEVICE)


def test_slice_without_storage_is_not_lent():
    with pytest.raises(ValueError, match="no storage"):
        probe.borrow(slice_at(8))


@pytest.mark.parametrize("legacy", [False, True])
def test_slice_without_storage_is_refused_from_its_own_dlpack(legacy):
    with pytest.raises(ValueError, match="no storage"):
        probe.take(slice_at(8, __dlpack__=inherited_dlpack), legacy=legacy)


def test_wrapper_without_storage_may_give_the_tensor_inside():
    wrapper = slice_at(8, __dlpack__=staticmethod(VALUES.__dlpack__))
    assert address(probe.take(wrapper)) == VALUES.ctypes.data


@pytest.mark.parametrize("take", [probe.take, probe.borrow])
def test_slice_with_storage_is_taken(take):
    data = VALUES.ctypes.data + 8
    assert address(take(slice_at(data))) == data


def test_borrowing_need_not_give_a_stream(stream):
    tensor = probe.TableTensor(upload(VALUES, stream))
    assert probe.borrow_address(tensor) == address(tensor)


def test_borrowing_needs_a_table():
    with pytest.raises(BufferError, match="type numpy.ndarray cannot lend"):
        probe.borrow(VALUES)


def test_borrowing_holds_nothing_and_gives_the_current_stream(stream, current):
    tensor = probe.TableTensor(upload(VALUES, stream))
    before = sys.getrefcount(tensor)
    borrowed = probe.borrow(tensor)
    assert sys.getrefcount(tensor) == before
    assert borrowed.__cuda_array_interface__["stream"] == current.__cuda_stream__()[1]


def test_current_stream_is_the_extensions(stream):
    tensor = with_table(VALUES)
    assert probe.current_stream(tensor).__cuda_stream__() == (0, 1)
    probe.set_table_stream(stream)
    told = probe.current_stream(tensor).__cuda_stream__()
    probe.set_table_stream(None)
    assert told == stream.__cuda_stream__()


@pytest.mark.parametrize("lend", [False, True])
def test_current_stream_follows_the_tensors_own(stream, current, lend):
    source, result = upload(VALUES, stream), upload(0 * VALUES, current)
    tensor = probe.TableTensor(upload(0 * VALUES, stream))
    stream.stall()
    probe.copy(tensor, source, stream)
    taken = probe.borrow(tensor) if lend else probe.take(tensor, current)
    probe.copy(result, taken, current)
    assert not current.done()
    np.testing.assert_array_equal(to_host(result), VALUES)


def test_object_that_the_table_makes_is_on_the_current_stream(stream, current):
    capsule = upload(VALUES, stream).__dlpack__(max_version=(1, 4))
    made = probe.give_to_table(capsule, with_table(VALUES))
    assert made.__cuda_array_interface__["stream"] == current.__cuda_stream__()[1]


@pytest.mark.usefixtures("current")
def test_table_allocates_device_memory(stream):
    model = upload(VALUES, stream)
    before = settled()
    tensor = probe.empty_like(model, stream, with_table(VALUES))
    probe.copy(tensor, model, stream)
    assert tensor.__dlpack_device__() == DEVICE
    np.testing.assert_array_equal(to_host(tensor), VALUES)
    del tensor
    assert settled() == before


def test_table_says_why_it_cannot_allocate():
    owner = with_table(VALUES)
    with pytest.raises(RuntimeError, match="BufferError: .*only host and device"):
        probe.allocate_by_table(owner, PINNED, 4)
    with pytest.raises(RuntimeError, match="ValueError: .*negative"):
        probe.allocate_by_table(owner, HOST, -4)
    empty = probe.take(probe.allocate_by_table(owner, HOST, 0))
    assert probe.info(empty)["shape"] == (0,)


def test_tvm_ffi_takes_and_returns_our_type():
    tvm_ffi = need("tvm_ffi")
    source = publishing(VALUES)
    assert np.from_dlpack(tvm_ffi.from_dlpack(source)).ctypes.data == address(source)
    need("tvm_ffi.testing")
    echoed = tvm_ffi.get_global_func("testing.echo")(source)
    assert type(echoed) is probe.TableTensor
    assert address(echoed) == address(source)
