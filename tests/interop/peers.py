"""usage: peers.py LOOPS_LIBRARY

Times launch, allocation and upload in C against cuda.core, CuPy and PyTorch. Their times
include Python's, since that is how they are used.
"""

import ctypes
import sys
import time

import cuda.core
import cupy
import numpy
import torch
from bench import compare
from first_hit import SOURCE

LAUNCHES = 100
ALLOCATIONS = 2000
MIB = 1 << 20
UPLOAD = 512 * MIB


def timed(work, count=1, then=lambda: None):
    """A round of count operations. What comes then is not timed."""

    def one_round():
        start = time.perf_counter_ns()
        work()
        each = (time.perf_counter_ns() - start) / count
        then()
        return each

    return one_round


def repeated(call, count, then=lambda: None):
    def loop():
        for _ in range(count):
            call()

    return timed(loop, count, then)


def bench_launches(ours, stream):
    mine = timed(lambda: ours.launch(LAUNCHES), LAUNCHES, ours.finish)
    x, a, n = cupy.zeros(256, "float32"), numpy.float32(2), numpy.int32(256)
    kernel = cuda.core.Program(SOURCE, "c++").compile("cubin").get_kernel("saxpy")
    config, at = cuda.core.LaunchConfig(grid=1, block=256), x.data.ptr
    raw = cupy.RawKernel(SOURCE, "saxpy")
    for name, call in {
        "cuda.core": lambda: cuda.core.launch(stream, config, kernel, a, at, at, n),
        "CuPy": lambda: raw((1,), (256,), (a, x, x, n)),
    }.items():
        theirs = repeated(call, LAUNCHES, torch.cuda.synchronize)
        compare(f"Launch, against {name}", mine, theirs)


def bench_allocations(ours, device, stream):
    mine = timed(lambda: ours.allocate(ALLOCATIONS, ctypes.c_size_t(MIB)), ALLOCATIONS)
    for name, call in {
        "cuda.core": lambda: device.allocate(MIB, stream=stream).close(),
        "CuPy": lambda: cupy.cuda.alloc(MIB),
        "PyTorch": lambda: torch.empty(MIB, dtype=torch.uint8, device="cuda"),
    }.items():
        compare(f"Allocate 1 MiB, against {name}", mine, repeated(call, ALLOCATIONS))


def bench_uploads(ours):
    host = numpy.ones(UPLOAD, "uint8")
    arguments = ctypes.c_void_p(host.ctypes.data), ctypes.c_size_t(UPLOAD)
    tensor = torch.empty(UPLOAD, dtype=torch.uint8, device="cuda")
    array = cupy.empty(UPLOAD, "uint8")
    for name, call in {
        "CuPy": lambda: array.set(host),
        "PyTorch": lambda: tensor.copy_(torch.from_numpy(host)),
    }.items():
        compare(
            f"Upload 512 MiB, against {name}",
            timed(lambda: ours.upload(*arguments)),
            timed(lambda call=call: (call(), torch.cuda.synchronize())),
            rounds=5,
        )


def main(library):
    ours = ctypes.CDLL(library)
    ours.start(ctypes.c_size_t(UPLOAD))
    device = cuda.core.Device()
    device.set_current()
    stream = device.create_stream()
    print(f"CuPy {cupy.__version__}")
    bench_launches(ours, stream)
    bench_allocations(ours, device, stream)
    bench_uploads(ours)


if __name__ == "__main__":
    main(*sys.argv[1:])
