"""Calls the saxpy module on PyTorch's tensors and current stream, and checks the result."""

import sys

import torch  # type: ignore[import-not-found, unused-ignore]
from saxpy import saxpy


def main() -> int:
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(6.0, device="cuda").reshape(2, 3)
        y = torch.arange(6.0, device="cuda").reshape(3, 2).T
        ours = saxpy(2.0, x, y)
        result = torch.from_dlpack(ours)
        print(ours, result, sep="\n")
        return 0 if torch.equal(result, 2 * x + y) else 1


if __name__ == "__main__":
    sys.exit(main())
