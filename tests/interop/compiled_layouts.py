"""usage: compiled_layouts.py BENCH_PROGRAM LOOPS_LIBRARY

Times the everyday layouts of the part `layouts` against torch.compile, without its compile time.
Workers compile side by side, and then take turns on the GPU. With BENCH_EACH_LAYOUT set in the
environment, every layout gets a row.
"""

import ctypes
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

# The workers already fill the cores. PyTorch reads this when it is imported.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

import torch
import torch._dynamo

MOST_WORKERS = 12
ROUNDS = 5
ROUND_NANOSECONDS = 2e6
SECONDS_FOR_COMPILING = 1200
DTYPES = {1: torch.uint8, 2: torch.float16, 4: torch.float32, 8: torch.float64}


class Layout(NamedTuple):
    """Strides, and the position of the source's first element, count elements."""

    name: str
    size: int
    first: int
    shape: list[int]
    source: list[int]
    target: list[int]

    def lowest(self):
        steps = zip(self.source, self.shape)
        return self.first + sum(min(step, 0) * (extent - 1) for step, extent in steps)

    def bytes_reached(self, first, strides):
        steps = zip(strides, self.shape)
        last = first + sum(max(step, 0) * (extent - 1) for step, extent in steps)
        return (last + 1) * self.size

    def suits_the_compiler(self):
        """It makes no code for complex numbers, and one layout has over 2^31 bytes."""
        return self.size in DTYPES and self.bytes_reached(0, self.target) < 1 << 31


class Result(NamedTuple):
    """Times are in nanoseconds."""

    name: str
    ours: float
    theirs: float

    def speedup(self):
        return self.theirs / self.ours


def assign(target, source, flips):
    target.copy_(source.flip(flips) if flips else source)


def as_c_array(numbers):
    return (ctypes.c_int64 * len(numbers))(*numbers)


class Contest:
    """One layout's copy, both ways. Each way does it `count` times, and waits for the end."""

    def __init__(self, layout, library, source_bytes, target_bytes):
        self.layout, self.library = layout, library
        self.source_bytes, self.target_bytes = source_bytes, target_bytes
        dtype = DTYPES[layout.size]
        # PyTorch has no negative strides, so it flips a view with positive ones.
        self.flips = tuple(axis for axis, step in enumerate(layout.source) if step < 0)
        forwards = [abs(step) for step in layout.source]
        self.source = source_bytes.view(dtype).as_strided(
            layout.shape, forwards, layout.lowest()
        )
        self.target = target_bytes.view(dtype).as_strided(layout.shape, layout.target)
        self.compiled = torch.compile(assign, dynamic=False, fullgraph=True)

    def ours(self, count):
        layout = self.layout
        self.library.copy_layout(
            count,
            layout.size,
            len(layout.shape),
            as_c_array(layout.shape),
            ctypes.c_void_p(self.target_bytes.data_ptr()),
            as_c_array(layout.target),
            ctypes.c_void_p(self.source_bytes.data_ptr() + layout.first * layout.size),
            as_c_array(layout.source),
        )

    def theirs(self, count):
        for _ in range(count):
            self.compiled(self.target, self.source, self.flips)
        torch.cuda.synchronize()

    def check(self):
        """This also compiles."""
        wanted = self.source.flip(self.flips) if self.flips else self.source
        for way in (self.ours, self.theirs):
            self.target_bytes.fill_(255)
            torch.cuda.synchronize()
            way(1)
            if not torch.equal(self.target, wanted):
                raise RuntimeError(f"{self.layout.name}: {way.__name__} is wrong")

    def time(self):
        count = 1 + int(ROUND_NANOSECONDS / nanoseconds_each(self.ours, 2))
        times = {self.ours: [], self.theirs: []}
        for turn in range(1 + ROUNDS):
            for way in times if turn % 2 else reversed(times):
                times[way].append(nanoseconds_each(way, count))
        medians = (statistics.median(each[1:]) for each in times.values())
        return Result(self.layout.name, *medians)


def nanoseconds_each(way, count):
    start = time.perf_counter_ns()
    way(count)
    return (time.perf_counter_ns() - start) / count


def create_bytes(sizes):
    """Bytes under 64 make no NaN, which would not equal itself."""
    size = (max(sizes) + 15) // 16 * 16
    return torch.randint(64, (size,), dtype=torch.uint8, device="cuda")


def prepare(layouts, library_path):
    # Each layout compiles the same function again.
    torch._dynamo.config.recompile_limit = 100
    source = create_bytes(
        each.bytes_reached(each.first, each.source) for each in layouts
    )
    target = create_bytes(each.bytes_reached(0, each.target) for each in layouts)
    library = ctypes.CDLL(library_path)
    library.start_stream()
    contests = [Contest(each, library, source, target) for each in layouts]
    for contest in contests:
        contest.check()
    return contests


def work(layouts, library_path, all_compiled, gpu):
    """A worker that fails still comes to the barrier, so that the others go on."""
    try:
        contests = prepare(layouts, library_path)
    finally:
        all_compiled.wait(SECONDS_FOR_COMPILING)
    with gpu:
        return [contest.time() for contest in contests]


def time_all(layouts, library_path):
    count = min(MOST_WORKERS, len(os.sched_getaffinity(0)))
    spawner = multiprocessing.get_context("spawn")
    with spawner.Manager() as manager, ProcessPoolExecutor(count, spawner) as pool:
        shared = library_path, manager.Barrier(count), manager.Lock()
        shares = [pool.submit(work, layouts[i::count], *shared) for i in range(count)]
        return [result for share in shares for result in share.result()]


def report(name, result, target=0):
    """Prints as `make bench` does."""
    verdict = "met" if result.speedup() >= target else "MISSED"
    print(
        f"{name:<52} {result.ours:11.0f} {result.theirs:11.0f}"
        f" {result.speedup():8.2f}x faster"
        + (f"  at least {target}: {verdict}" if target else "")
    )


def main(bench, library_path):
    if not torch.cuda.is_available():
        sys.exit("this needs a GPU that PyTorch can use")
    lines = subprocess.check_output([bench, "--list-layouts"], text=True).splitlines()
    layouts = [Layout(**json.loads(line)) for line in lines]
    left_out = ", ".join(each.name for each in layouts if not each.suits_the_compiler())
    print(f"PyTorch {torch.__version__}; left out: {left_out}", flush=True)
    suitable = [each for each in layouts if each.suits_the_compiler()]
    results = time_all(suitable, library_path)
    if "BENCH_EACH_LAYOUT" in os.environ:
        for result in sorted(results):
            report(f"    {result.name}", result)
    mean = Result(
        f"Layouts, against torch.compile: mean of {len(results)}",
        statistics.geometric_mean(result.ours for result in results),
        statistics.geometric_mean(result.theirs for result in results),
    )
    worst = min(results, key=Result.speedup)
    report(mean.name, mean, 1)
    report(f"  the worst ({worst.name})", worst)


if __name__ == "__main__":
    main(*sys.argv[1:])
