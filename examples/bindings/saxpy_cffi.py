"""Launches y = a * x + y through cffi's API mode, and checks the result.

usage: python saxpy_cffi.py FOLDER, where FOLDER holds what `make library` built.
"""

import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import cffi  # type: ignore[import-not-found, import-untyped, unused-ignore]

SOURCE = b"""
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""


def build_module(library: Path, folder: str) -> Any:
    """Compiles and imports the extension module. A package would compile it when it is built."""
    lines = (library / "cuda_core_declarations.h").read_text().splitlines()
    builder = cffi.FFI()
    # cffi knows the standard types already, and does not read #include.
    builder.cdef("\n".join(line for line in lines if not line.startswith("#include")))
    builder.set_source(
        "_cuda_core",
        '#include "cuda_core_declarations.h"',
        include_dirs=[str(library)],
        library_dirs=[str(library)],
        runtime_library_dirs=[str(library)],
        libraries=["cuda_core"],
    )
    builder.compile(tmpdir=folder)
    sys.path.insert(0, folder)
    return importlib.import_module("_cuda_core")


def saxpy(ffi: Any, lib: Any, a: float, x: list[float], y: list[float]) -> list[float]:
    held = []

    def check(status: int) -> None:
        if status == lib.CUCORE_OK:
            return
        print(ffi.string(lib.cucore_last_error().message).decode(), file=sys.stderr)
        lacking = (
            lib.CUCORE_ERROR_NO_DRIVER,
            lib.CUCORE_ERROR_NO_DEVICE,
            lib.CUCORE_ERROR_NO_COMPILER,
        )
        sys.exit(77 if status in lacking else 1)

    def create(kind: str, function: Any, *arguments: Any) -> Any:
        """Calls a function whose last parameter receives a new object."""
        output = ffi.new(f"{kind} **")
        check(function(*arguments, output))
        held.append(output[0])
        return output[0]

    def upload(values: list[float]) -> Any:
        host = ffi.new("float[]", values)
        function = lib.cucore_buffer_from_bytes
        return create(
            "cucore_buffer", function, ffi.NULL, host, ffi.sizeof(host), stream
        )

    gpu = create("cucore_context", lib.cucore_context_create, ffi.NULL)
    stream = create("cucore_stream", lib.cucore_stream_create, gpu, ffi.NULL)
    code = create("cucore_code", lib.cucore_code_compile, gpu, SOURCE, ffi.NULL)
    kernel = create("cucore_kernel", lib.cucore_kernel_from_code, code, b"saxpy")
    device_x = upload(x)
    device_y = upload(y)

    items = ffi.new("cucore_arg[4]")
    items[0] = lib.cucore_arg_float(a)
    items[1] = lib.cucore_arg_buffer(device_x)
    items[2] = lib.cucore_arg_buffer(device_y)
    items[3] = lib.cucore_arg_int(len(x))
    arguments = lib.cucore_args_of(len(items), items)
    check(lib.cucore_launch(stream, kernel, lib.cucore_cover(len(x)), arguments))

    result = ffi.new("float[]", len(y))
    check(lib.cucore_read(stream, result, device_y, ffi.sizeof(result)))
    for each in held:
        lib.cucore_release(each)
    return list(result)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        module = build_module(Path(sys.argv[1]).resolve(), folder)
    if module.lib.cucore_version() != module.lib.CUCORE_VERSION:
        sys.exit("the library and its declarations are of different versions")
    result = saxpy(module.ffi, module.lib, 2, [1, 2, 3, 4], [10, 10, 10, 10])
    print(result)
    return 0 if result == [12, 14, 16, 18] else 1


if __name__ == "__main__":
    sys.exit(main())
