"""The kernel that triton_kernel.c launches. After a change, run generate.py."""

# Triton need not be installed to check the types here, and its decorator then has none.
# mypy: disable-error-code="import-not-found, import-untyped, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def softmax(
    x: tl.tensor, y: tl.tensor, rows: int, columns: int, MAX_COLUMNS: tl.constexpr
) -> None:
    """Writes the softmax of each row of x to y. One program, a CUDA block, takes one row."""
    row = tl.program_id(0)
    column = tl.arange(0, MAX_COLUMNS)
    inside = (row < rows) & (column < columns)
    offset = row * columns + column
    values = tl.load(x + offset, mask=inside, other=-float("inf"))
    # Subtracting the largest value keeps the exponentials from overflowing.
    weights = tl.exp(values - tl.max(values, axis=0))
    tl.store(y + offset, weights / tl.sum(weights, axis=0), mask=inside)
