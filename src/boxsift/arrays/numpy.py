"""NumPy arrays."""

import ctypes
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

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


def run(program: Program, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    scratch = np.empty(program.scratch_bytes + 63, np.uint8) if program.scratch_bytes else arrays[0]
    outputs, addresses = [], [_WORDS[id(scratch) >> 3] + 63 & -64]  # NumPy does not align to cache lines
    for array in arrays:  # plain loops: before Python 3.12 each comprehension costs a call
        addresses.append(_WORDS[id(array) >> 3])
    for shape, dtype in program.outputs:
        outputs.append(output := np.empty(shape, dtype))
        addresses.append(_WORDS[id(output) >> 3])
    for step in program.steps:
        step(addresses, 0)
    return outputs


def from_numpy(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values


def zeros(shape: Sequence[int], like: np.ndarray) -> np.ndarray:
    return np.zeros(shape, like.dtype)


def trim(array: np.ndarray, length: int) -> np.ndarray:
    return array[:, :length].copy()


def refuse_gradient(name: str, array: np.ndarray) -> np.ndarray:
    return array
