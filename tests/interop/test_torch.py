"""PyTorch: its exchange table, allocator, streams and graphs."""

import pathlib
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import probe
import pytest
from frameworks import (
    HOST,
    PINNED,
    OnlyDLPack,
    address,
    need,
    need_gpu,
    settled,
    to_host,
)
from saxpy import saxpy


def allocated(torch):
    settled()
    return torch.cuda.memory_allocated()


def test_exchange_table_is_preferred(torch, monkeypatch):
    array = torch.arange(6, device="cuda").reshape(2, 3).T
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda *_, **__: 1 / 0)
    for tensor in (probe.take(array), probe.borrow(array)):
        assert address(tensor) == array.data_ptr()
        assert probe.info(tensor)["strides"] == (1, 3)


def test_exception_from_the_exchange_table_arrives(torch):
    with pytest.raises(RuntimeError, match="(?i)storage|sparse"):
        probe.take(torch.eye(3).to_sparse())


def test_lazily_conjugated_tensor_is_not_misread(torch):
    array = torch.tensor([1 + 2j], device="cuda").conj()
    with pytest.raises(BufferError, match="conjugate"):
        probe.take(array)
    assert to_host(probe.take(array.resolve_conj())).tolist() == [1 - 2j]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_lazily_negated_tensor_is_not_misread(torch, device):
    array = torch.tensor([1 + 2j, 3 + 4j], device=device).conj().imag
    assert array.is_neg()
    for options in ({}, {"legacy": True}):
        with pytest.raises(BufferError, match="negated"):
            probe.take(array, **options)
    assert to_host(probe.take(array, copy=True)).tolist() == [-2, -4]
    assert to_host(probe.take(array.resolve_neg())).tolist() == [-2, -4]


def freed(torch, array):
    view = array[2:]
    array.untyped_storage().resize_(0)
    return view


def wrapped(torch, array):
    return torch.Tensor._make_wrapper_subclass(
        type("Wrapper", (torch.Tensor,), {"__torch_dispatch__": NotImplemented}),
        array.shape,
        strides=array.stride(),
        storage_offset=2,
        device=array.device,
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("without_storage", [freed, wrapped])
def test_slice_without_storage_is_refused(without_storage, device):
    torch = need("torch")
    if device == "cuda":
        need_gpu()
    array = without_storage(torch, torch.ones(8, device=device))
    # Nothing here may read the data, which would fault the GPU. A lambda would, since pytest
    # prints the arguments of each function in a traceback.
    for take in (probe.take, probe.borrow, partial(probe.take, legacy=True)):
        with pytest.raises(ValueError, match="no storage"):
            take(array)


def test_slices_with_storage_are_taken():
    array = need("torch").arange(8.0)
    for take in (probe.take, probe.borrow):
        assert np.asarray(take(array[5:])).tolist() == [5, 6, 7]
        assert probe.info(take(array[5:5]))["shape"] == (0,)


def test_tensor_that_requires_a_gradient_is_taken_as_in_an_autograd_function(torch):
    array = torch.ones(2, device="cuda", requires_grad=True)
    assert address(probe.take(array)) == array.data_ptr()


def test_subclass_with_its_own_dlpack_is_asked(torch):
    class Guarded(torch.Tensor):
        def __dlpack__(self, **request):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        probe.take(torch.ones(2, device="cuda").as_subclass(Guarded))


def test_host_and_pinned_memory(torch):
    array = torch.arange(4)
    assert probe.take(array).__dlpack_device__() == HOST
    assert torch.from_dlpack(probe.take(array)).data_ptr() == array.data_ptr()
    pinned = probe.take(OnlyDLPack(array.pin_memory()))
    assert pinned.__dlpack_device__() == PINNED
    assert np.asarray(pinned).tolist() == [0, 1, 2, 3]


def test_current_stream(torch):
    array, side = torch.zeros(1, device="cuda"), torch.cuda.Stream()
    assert probe.current_stream(array).__cuda_stream__() == (0, 1)
    with torch.cuda.stream(side):
        assert probe.current_stream(array).__cuda_stream__() == (0, side.cuda_stream)
    assert probe.stream(side).__cuda_stream__() == (0, side.cuda_stream)


def test_borrowed_tensors_are_reused_while_their_work_is_pending(torch):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        array = torch.arange(1024.0, device="cuda")
        current = probe.current_stream(array)
        current.stall()
        before = torch.cuda.memory_allocated()
        for _ in range(20):
            result = torch.empty_like(array)
            probe.copy(probe.borrow(result), probe.borrow(array), current)
            array = result
        assert torch.cuda.memory_allocated() == before
        assert not current.done()
        told = probe.borrow(array).__cuda_array_interface__["stream"]
        assert told == side.cuda_stream
        assert array.tolist() == list(range(1024))


def test_borrowing_gives_each_thread_its_own_current_stream(torch):
    array = torch.zeros(1, device="cuda")

    def stream_told_under(side):
        with torch.cuda.stream(side):
            return probe.borrow(array).__cuda_array_interface__["stream"]

    sides = [torch.cuda.Stream() for _ in range(8)]
    with ThreadPoolExecutor(4) as threads:
        told = list(threads.map(stream_told_under, sides))
    assert told == [side.cuda_stream for side in sides]


def test_borrowing_inside_a_graph(torch):
    x, result = torch.ones(64, device="cuda"), torch.zeros(64, device="cuda")
    doubled = 2 * x  # loads the kernel
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = 2 * x
        probe.copy(probe.borrow(result), probe.borrow(doubled), probe.current_stream(x))
    for value in range(3):
        x.fill_(value)
        graph.replay()
        assert (result == 2 * value).all()


def test_allocator_as_a_resource(torch, stream):
    array = torch.arange(1024.0, device="cuda")
    before = allocated(torch)
    tensor = probe.empty_like(probe.take(array), stream, array)
    assert allocated(torch) == before + array.nbytes
    probe.copy(tensor, probe.take(array, stream), stream)
    np.testing.assert_array_equal(to_host(tensor), np.arange(1024.0))
    del tensor
    assert allocated(torch) == before


def test_its_memory_outlives_our_work_and_is_given_back(torch, stream):
    result = probe.empty_like(probe.take(np.zeros(1024, np.float32)), stream)
    before = allocated(torch)
    tensor = probe.take(torch.ones(1024, device="cuda"), stream)
    stream.stall()
    probe.copy(result, tensor, stream)
    del tensor
    assert torch.cuda.memory_allocated() == before + 4096
    assert allocated(torch) == before
    assert (to_host(result) == 1).all()


@pytest.mark.parametrize("offer", [lambda a: a, OnlyDLPack], ids=["table", "dlpack"])
def test_slow_producer(torch, stream, offer):
    array, side = torch.empty(1024, device="cuda").fill_(2), torch.cuda.Stream()
    result = probe.empty_like(probe.take(array), stream)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        probe.stream(side).stall()
        array.fill_(7)
        probe.copy(result, probe.take(offer(array), stream), stream)
    assert not side.query()
    assert (to_host(result) == 7).all()


@pytest.mark.parametrize("on_default_stream", [False, True])
def test_we_are_the_slow_producer(torch, stream, on_default_stream):
    source = probe.take(torch.full((1024,), 7.0, device="cuda"))
    tensor = probe.take(torch.zeros(1024, device="cuda"), stream)
    with torch.cuda.stream(None if on_default_stream else torch.cuda.Stream()):
        result = torch.zeros(1024, device="cuda")
        torch.cuda.synchronize()
        stream.stall()
        probe.copy(tensor, source, stream)
        result.copy_(torch.from_dlpack(tensor))
        assert not stream.done()
        assert (result == 7).all()


def test_example_runs_on_the_current_stream(torch):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = torch.ones(8, device="cuda")
        ours = saxpy(2, x, x)
    assert ours.__cuda_array_interface__["stream"] == side.cuda_stream
    assert torch.from_dlpack(ours).tolist() == [3] * 8


def test_example_inside_a_graph(torch):
    x, y = torch.ones(64, 64, device="cuda"), torch.zeros(64, 64, device="cuda")
    saxpy(2, x + 1, y.T)  # loads the kernels
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = torch.from_dlpack(saxpy(2, x + 1, y.T)).clone()
    for _ in range(3):
        x.copy_(torch.randint(100, x.shape))
        y.copy_(torch.randint(100, y.shape))
        expected = 2 * (x + 1) + y.T
        # These would get the captured result's memory, if the graph did not hold it.
        others = [torch.from_dlpack(saxpy(0, x, x)) for _ in range(4)]
        graph.replay()
        assert torch.equal(result, expected)
        assert all(torch.equal(other, x) for other in others)


def test_graph_holds_our_memory_until_it_goes(torch):
    x = torch.ones(1024, device="cuda")
    model, result = probe.take(x), torch.zeros_like(x)
    before, graph = settled(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        current = probe.current_stream(x)
        scratch = probe.empty_like(model, current)
        probe.copy(scratch, model, current)
        result.copy_(torch.from_dlpack(scratch))
        del scratch
    assert settled() >= before + x.nbytes
    graph.replay()
    assert torch.equal(result, x)
    del graph
    # The driver lets go of a graph's objects on a thread of its own.
    deadline = time.monotonic() + 5
    while settled() != before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert settled() == before


@pytest.fixture
def most_of_the_device(torch):
    """The sizes of blocks that add up to three quarters of the free memory."""

    def give_all_back():
        settled()
        probe.trim()
        torch.cuda.empty_cache()

    give_all_back()
    free, total = torch.cuda.mem_get_info()
    # The quarter that is left must cover the eighth of the device that our heap may hide.
    if free // 4 < total // 8:
        pytest.skip("more than half of the device's memory is in use")
    # One huge block would go back whole, whereas the heap can keep some of these.
    size = 256 << 20
    yield [size] * (free * 3 // 4 // size)
    probe.on_shortage(None)
    give_all_back()


@pytest.mark.parametrize("way", ["synchronize", "trim", "on_shortage"])
def test_each_in_turn_takes_most_of_the_device(torch, stream, most_of_the_device, way):
    def our_turn():
        blocks = [probe.filled_bytes(size, stream) for size in most_of_the_device]
        del blocks
        if way == "trim":
            probe.trim()
        else:
            torch.cuda.synchronize()

    def its_turn():
        blocks = [
            torch.ones(size, dtype=torch.uint8, device="cuda")
            for size in most_of_the_device
        ]
        del blocks
        if way != "on_shortage":
            torch.cuda.empty_cache()

    handler = mock.Mock(side_effect=torch.cuda.empty_cache)
    if way == "on_shortage":
        probe.on_shortage(handler)
    our_turn()
    # In the second round our heap has seen the peak recur, and would like to keep it.
    for _ in range(2):
        its_turn()
        handler.reset_mock()
        our_turn()
        assert handler.called == (way == "on_shortage")


@pytest.mark.usefixtures("torch")
def test_demo():
    demo = pathlib.Path(__file__).parents[2] / "examples/python/demo.py"
    assert runpy.run_path(str(demo))["main"]() == 0


def test_copy_that_pytorch_makes_is_waited_for(torch, stream):
    array = torch.zeros(1 << 20, device="cuda")
    for value in range(1, 6):
        torch.cuda._sleep(20_000_000)
        array.fill_(value)
        assert (to_host(probe.take(array, copy=True, stream=stream)) == value).all()
