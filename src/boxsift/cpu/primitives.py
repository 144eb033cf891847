"""The operations that only CPU kernels have: declarations, defined in `runtime/intrinsics.py`."""

from typing import Any


def allocate(size: int) -> Any:
    """The address of `size` uninitialised bytes, or 0 if there is no memory left."""


def release(address: int) -> None:
    """Frees what `allocate` returned."""


def address_of(values: Any) -> Any:
    """The reverse of `pointer`."""


def local_floats(count: int) -> Any:
    """Room for a constant number of float32 values until the calling function returns, in registers if possible."""


def at_least(values: Any, lanes: int, bound: float) -> Any:
    """An int64 with a bit for each of `lanes` float32 values that is >= `bound`. `lanes` is a constant up to 64."""


def any_at_least(values: Any, lanes: int, bound: float) -> Any:
    """Nonzero if `at_least` is, or if `bound` is -inf, and quicker. `lanes` is a multiple of 8."""


def rarely(condition: bool) -> Any:
    """The condition. The compiler then saves its registers for the loop that runs while it is false."""


def atomic_load(words: Any, index: int) -> Any:
    """An int64 that other threads may write. All threads see this and the next two happen in one order."""


def atomic_add(words: Any, index: int, amount: int) -> Any:
    """Returns the int64 that was there before."""


def swap_if(words: Any, index: int, expected: int, value: int) -> Any:
    """Writes the int64 if `expected` is there, and returns whether it was."""


def give_way() -> None:
    """Lets any other thread that is ready have this core."""


def acquire_lock(lock: int) -> None:
    """Waits for one of CPython's locks, which needs no GIL."""


def release_lock(lock: int) -> None:
    """Any thread may, if it is held."""


def invoke(kernel: int, message: int, start: int, stop: int, common: int) -> Any:
    """Calls the kernel at this address; see `compiler.compile_kernel`."""


VECTOR_LANES = 64
SQUARE = 8


def load_vector(address: int) -> Any:
    """`VECTOR_LANES` float32 values as one vector, which stays in registers."""


def store_vector(address: int, vector: Any) -> None:
    """The reverse of `load_vector`."""


def fill_vector(value: float) -> Any:
    """A vector with this float32 in every lane."""


def add_vector(total: Any, weight: float, vector: Any) -> Any:
    """`fma(weight, vector, total)` in every lane."""


def larger_vector(best: Any, vector: Any) -> Any:
    """In every lane, `vector if vector > best else best`."""


def replace_vector_nan(vector: Any, value: float) -> Any:
    """The vector with `value` in place of each NaN."""


def transpose_square(source: int, source_pitch: int, target: int, target_pitch: int) -> None:
    """Copies `SQUARE` rows of `SQUARE` float32 values as columns. Pitches are in bytes."""


def prefetch(address: int) -> None:
    """Asks for a cache line that will soon be needed. Any address will do."""
