"""usage: flags.py pytorch|rmm|tvm_ffi CUDA_HOME

Prints the compiler's flags for a plug-in, or nothing if this Python lacks the peer.
"""

import importlib.util
import pathlib
import shlex
import sys

# Each package has its folders of headers, and the libraries to link.
PEERS = {
    "pytorch": {"torch": (["include"], ["lib/libc10_cuda.so", "lib/libc10.so"])},
    "rmm": {
        "librmm": (["include", "include/rapids"], ["lib64/librmm.so"]),
        "rapids_logger": (["include"], ["lib64/librapids_logger.so"]),
    },
    "tvm_ffi": {"tvm_ffi": (["include"], ["lib/libtvm_ffi.so"])},
}


def folder_of(package):
    """Finds a package without importing it, which takes seconds for PyTorch."""
    spec = importlib.util.find_spec(package)
    return pathlib.Path(spec.origin).parent if spec and spec.origin else None


def flags_for(peer, cuda_home):
    # librmm cannot find its logger by itself, so the plug-in must load every library.
    flags = ["-Wl,--no-as-needed"]
    for package, (includes, libraries) in PEERS[peer].items():
        folder = folder_of(package)
        if not folder or not all((folder / name).exists() for name in libraries):
            return []
        for name in includes:
            flags += ["-isystem", str(folder / name)]
        for name in libraries:
            flags += [str(folder / name), f"-Wl,-rpath,{(folder / name).parent}"]
    # RMM's headers call the CUDA runtime, which librmm has but does not export.
    if peer == "rmm":
        flags += [f"-L{cuda_home}/lib64", f"-L{cuda_home}/lib", "-lcudart_static"]
    # The toolkit comes last, since RMM needs its own version of some headers.
    return [*flags, "-isystem", f"{cuda_home}/include"]


if __name__ == "__main__":
    print(shlex.join(flags_for(*sys.argv[1:])), end="")
