"""The operations that kernels may use on both devices, beyond Python's operators.

These are declarations. `binding` swaps each for its namesake in a back end's `runtime/intrinsics.py`.

Kernels follow Numba's arithmetic: integers widen to 64 bits and a bare literal such as 0.5 is a float64,
so constants are written `f32(0.5)`.
"""

from typing import Any

import numpy as np

i8: Any = np.int8
i16: Any = np.int16
i32: Any = np.int32
i64: Any = np.int64
u8: Any = np.uint8
u16: Any = np.uint16
u32: Any = np.uint32
u64: Any = np.uint64
f32: Any = np.float32
f64: Any = np.float64


def pointer(address: int, dtype: Any) -> Any:
    """The values of `dtype` that start at `address`, to be indexed without any check."""


def advance(values: Any, count: int) -> Any:
    """The pointer that lies `count` values past `values`."""


def atomic_min(values: Any, index: int, value: int) -> None:
    """Lowers an integer that other threads may be lowering too."""


def product(a: float, b: float) -> Any:
    """`a * b`, rounded. Any product that feeds a sum needs this, or the GPU would fuse the two."""


def fma(a: float, b: float, c: float) -> Any:
    """`a * b + c`, rounded once."""


def fmin(a: float, b: float) -> Any:
    """The smaller float, or `a` if `b` is NaN. The sign of a zero may differ between devices."""


def fmax(a: float, b: float) -> Any:
    """The larger float, on the same terms as `fmin`."""


def bitcast(value: float, dtype: Any) -> Any:
    """The same bits as another type of the same size."""


def widen_half(bits: int) -> Any:
    """The float32 value of a float16's bits."""


def narrow_half(value: float) -> Any:
    """The bits of the float16 nearest to a float32."""


def count_ones(bits: int) -> Any:
    """How many bits are set in a 32-bit or 64-bit integer."""


def trailing_zeros(bits: int) -> Any:
    """The position of the lowest set bit, of which there must be one."""


def leading_zeros(bits: int) -> Any:
    """How many of the integer's 32 or 64 bits lie above its highest set bit."""
