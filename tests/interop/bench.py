"""Times DLPack exchange and cache hits against cuda.core, and copies against PyTorch.

Both sides take turns within each round, and each figure is the median of the rounds.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import probe

ROUNDS = 41
EXCHANGES = 20_000
COPIES = 10
FRESH_ROUNDS = 5


def compare(name, ours, theirs, target=0, rounds=ROUNDS):
    """Each side runs one round and gives its nanoseconds. Prints as `make bench` does."""
    times = {ours: [], theirs: []}
    for turn in range(1 + rounds):
        for side in (ours, theirs) if turn % 2 else (theirs, ours):
            times[side].append(side())
    our_time, their_time = (statistics.median(each[1:]) for each in times.values())
    ratio = their_time / our_time
    verdict = f"  at least {target}: {'met' if ratio >= target else 'MISSED'}"
    print(
        f"{name:<52} {our_time:11.0f} {their_time:11.0f} {ratio:8.2f}x faster"
        f"{verdict if target else ''}",
        flush=True,
    )


def nanoseconds_each(loop):
    start = time.perf_counter_ns()
    loop()
    return (time.perf_counter_ns() - start) / EXCHANGES


def bench_exchange(torch, view_type):
    array = torch.zeros(2, 3, 4, 5, device="cuda")
    tensor = probe.take(array)
    # cuda.core imports its own view, so that no third party's code is timed.
    view, take = view_type.from_dlpack(tensor, -1), view_type.from_dlpack
    assert take(view, -1).ptr == array.data_ptr()

    def ours():
        assert probe.exchange_repeatedly(tensor, EXCHANGES) == array.data_ptr()

    def theirs():
        for _ in range(EXCHANGES):
            take(view, -1)

    compare(
        "DLPack exchange, 4-D, against cuda.core",
        lambda: nanoseconds_each(ours),
        lambda: nanoseconds_each(theirs),
        5,
    )


def nanoseconds_on_gpu(torch, work):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()  # keeps the GPU busy while the timed calls are queued
    start.record()
    for _ in range(COPIES):
        work()
    end.record()
    end.synchronize()
    return 1e6 * start.elapsed_time(end) / COPIES


def bench_copy(torch, name, array, target):
    result = torch.zeros(array.shape, device="cuda")
    stream = probe.current_stream(array)
    source, destination = probe.take(array, stream), probe.take(result, stream)
    theirs = array.clone if array.is_contiguous() else array.contiguous
    compare(
        name,
        lambda: nanoseconds_on_gpu(
            torch, lambda: probe.copy(destination, source, stream)
        ),
        lambda: nanoseconds_on_gpu(torch, theirs),
        target,
    )
    assert torch.equal(result, array), f"{name}: the copy is wrong"


def bench_copies(torch):
    square = torch.rand(8192, 8192, device="cuda")
    images = torch.rand(64, 64, 128, 128, device="cuda")
    bench_copy(torch, "Transpose 8192 x 8192, against PyTorch", square.T, 2.5)
    bench_copy(
        torch,
        "NCHW to NHWC 64 x 64 x 128 x 128, against PyTorch",
        images.permute(0, 2, 3, 1),
        1.4,
    )
    bench_copy(
        torch,
        "Every second column of 8192 x 8192, against PyTorch",
        square[:, ::2],
        0.95,
    )
    bench_copy(torch, "Dense copy 8192 x 8192, against PyTorch", square, 0.95)


def bench_first_hit():
    script = Path(__file__).with_name("first_hit.py")

    def fresh(side, folder):
        return float(subprocess.check_output([sys.executable, script, side, folder]))

    # The round that compare leaves out fills the caches.
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        compare(
            "Cache hit in a fresh process, against cuda.core",
            lambda: fresh("ours", ours),
            lambda: fresh("theirs", theirs),
            8,
            FRESH_ROUNDS,
        )


def main():
    try:
        probe.settle()
        import cuda.core.utils
        import torch
    except (ImportError, RuntimeError) as error:
        sys.exit(f"this needs a GPU, PyTorch and cuda.core: {error}")
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__},"
        f" cuda.core {cuda.core.__version__}; float32; medians of {ROUNDS} rounds"
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        bench_exchange(torch, cuda.core.utils.StridedMemoryView)
        bench_copies(torch)
    bench_first_hit()


if __name__ == "__main__":
    main()
