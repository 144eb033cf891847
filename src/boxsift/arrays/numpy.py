"""NumPy arrays."""

import ctypes
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxsift.jit.program import CPU, Program

NAME = "NumPy"
namespace = np
describe = operator.attrgetter("shape", "strides", "dtype")

# In NumPy's C ABI the data pointer follows the object's header. `array.ctypes.data` takes ten times as long.
_pointer_at, _DATA_OFFSET = ctypes.c_ssize_t.from_address, object.__basicsize__


def interpret(description: Any) -> tuple[tuple[int, ...], tuple[int, ...], str, int]:
    shape, strides, dtype = description
    return shape, strides, dtype.name if dtype.isnative else f"byte-swapped {dtype.name}", CPU


def run(program: Program, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    outputs = [np.empty(shape, dtype) for shape, dtype in program.outputs]
    scratch = np.empty(program.scratch_bytes, np.uint8) if program.scratch_bytes else arrays[0]
    program.run([_pointer_at(id(array) + _DATA_OFFSET).value for array in (scratch, *arrays, *outputs)], 0)
    return outputs


def from_numpy(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values


def zeros(shape: Sequence[int], like: np.ndarray) -> np.ndarray:
    return np.zeros(shape, like.dtype)


def trim(array: np.ndarray, length: int) -> np.ndarray:
    return array[:, :length].copy()
