"""NumPy arrays."""

import ctypes
import operator
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np

from boxsift.arrays import Runner
from boxsift.jit.program import CPU, Program

NAME = "NumPy"
ARRAY = np.ndarray
namespace = np
describe = operator.attrgetter("shape", "strides", "dtype")

# In NumPy's C ABI the data pointer follows the object's header, so it is `_WORDS[id(array) >> 3]`.
# `array.ctypes.data` takes twenty times as long, which is more than a small `nms`.
_WORDS = memoryview((ctypes.c_char * (1 << 62)).from_address(object.__basicsize__)).cast("B").cast("q")


def interpret(description: Any) -> tuple[tuple[int, ...], tuple[int, ...], str, int]:
    shape, strides, dtype = description
    return shape, strides, dtype.name if dtype.isnative else f"byte-swapped {dtype.name}", CPU


def runner(program: Program) -> Runner:
    layouts = [(shape, np.dtype(dtype)) for shape, dtype in program.outputs]
    steps, scratch_bytes, empty = program.steps, program.scratch_bytes, np.empty

    def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        scratch = empty(scratch_bytes + 63, np.uint8) if scratch_bytes else None
        addresses = [_WORDS[id(scratch) >> 3] + 63 & -64 if scratch_bytes else 0]  # NumPy does not align to cache lines
        outputs = [*starmap(empty, layouts)]
        for array in (*arrays, *outputs):  # before Python 3.12 a comprehension costs a call
            addresses.append(_WORDS[id(array) >> 3])
        for step in steps:
            step(addresses, 0)
        return outputs

    return run


def from_numpy(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values


def zeros(shape: Sequence[int], like: np.ndarray) -> np.ndarray:
    return np.zeros(shape, like.dtype)


def trim(array: np.ndarray, length: int) -> np.ndarray:
    return array[:, :length].copy()


def refuse_gradient(name: str, array: np.ndarray) -> np.ndarray:
    return array
