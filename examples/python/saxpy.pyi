from typing import Any, Protocol

class _Stream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

class Tensor:
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    @property
    def __array_interface__(self) -> dict[str, Any]: ...

def saxpy(
    a: float, x: object, y: object, *, stream: _Stream | None = None
) -> Tensor: ...
