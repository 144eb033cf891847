"""The operations that only CUDA kernels have: declarations, defined in `runtime/intrinsics.py`.

Grids and blocks have one axis. Every thread of a block must reach a barrier unless its whole warp has returned, and
every lane of a warp a vote or a shuffle. Masks are int32.
"""

from typing import Any

WARP = 32


def thread_index() -> Any:
    """Within the block."""


def block_index() -> Any:
    """Within the grid."""


def shared(offset: int, dtype: Any) -> Any:
    """The values of `dtype` that start `offset` bytes into the block's shared memory."""


def barrier() -> None:
    """Waits for the block. What its threads wrote before is then visible to all of them."""


def block_count(condition: bool) -> Any:
    """A `barrier` that returns for how many threads the condition holds."""


def await_previous_kernel() -> None:
    """For a kernel that is declared `early`: waits for the one before it. Every thread must call it."""


def ballot(condition: bool) -> Any:
    """The mask of the lanes for which the condition holds."""


def shuffle(value: Any, lane: int) -> Any:
    """That lane's value, of 32 or 64 bits. Lanes count modulo WARP."""


def warp_min(value: int) -> Any:
    """The least of the warp's int32 values."""


def warp_sum(value: int) -> Any:
    """The sum of the warp's int32 values."""


def atomic_add(values: Any, index: int, amount: int) -> Any:
    """Returns the integer that was there before."""


def load_four(values: Any, index: int) -> Any:
    """`values[4 * index : 4 * index + 4]` in one load. They have 32 bits each, and `values` is aligned to 16 bytes."""


def store_four(values: Any, index: int, four: Any) -> None:
    """The reverse of `load_four`."""


def poll(values: Any, index: int) -> Any:
    """Reads an int32 that another block may `publish` meanwhile."""


def publish(values: Any, index: int, value: int) -> None:
    """Writes an int32 for other blocks to `poll`."""


def store_once(address: int, value: Any) -> None:
    """Writes a float32 or a uint16 to global memory, marked as the first to leave the cache."""


def narrow_bfloat(value: float, by_hand: int) -> Any:
    """The bits of the nearest bfloat16, in one instruction. GPUs without it return `by_hand`, which must equal that."""
