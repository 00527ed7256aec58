"""usage: first_hit.py ours|theirs FOLDER

Prints the nanoseconds from source text to a cubin through the disk cache in FOLDER, as
this process's first call. Imports are not timed. It needs no GPU.
"""

import sys
import time
from pathlib import Path

ARCH = "sm_90"
SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""


def ours(folder):
    import probe

    return lambda: probe.compile_cached(SOURCE, ARCH, folder)


def theirs(folder):
    from cuda.core import Program, ProgramOptions
    from cuda.core.utils import FileStreamProgramCache

    cache = FileStreamProgramCache(folder)
    return lambda: Program(SOURCE, "c++", ProgramOptions(arch=ARCH)).compile(
        "cubin", cache=cache
    )


def files_in(folder):
    """A miss adds a file or replaces one."""
    return {
        path: path.stat().st_ino for path in Path(folder).rglob("*") if path.is_file()
    }


def main(side, folder):
    before = files_in(folder)
    fetch = {"ours": ours, "theirs": theirs}[side](folder)
    start = time.perf_counter_ns()
    fetch()
    elapsed = time.perf_counter_ns() - start
    after = files_in(folder)
    assert after, f"{side}: nothing was cached"
    assert not before or after == before, f"{side}: a filled cache missed"
    print(elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
