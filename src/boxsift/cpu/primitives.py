"""The operations that only CPU kernels have: declarations, defined in `runtime/intrinsics.py`."""

from typing import Any


def allocate(size: int) -> Any:
    """The address of `size` uninitialised bytes, or 0 if there is no memory left."""


def release(address: int) -> None:
    """Frees what `allocate` returned."""


def at_least(values: Any, lanes: int, bound: float) -> Any:
    """An int64 with a bit for each of `lanes` float32 values that is >= `bound`. `lanes` is a constant up to 64."""


def at_most(values: Any, lanes: int, bound: float) -> Any:
    """As `at_least`, for <=."""
