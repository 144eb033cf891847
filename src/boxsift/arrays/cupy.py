"""CuPy arrays."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import cupy

from boxsift.arrays import Runner
from boxsift.jit.program import Program

NAME = "CuPy"
namespace = cupy
describe = operator.attrgetter("shape", "strides", "dtype", "data.device_id")


def interpret(description: Any) -> tuple[tuple[int, ...], tuple[int, ...], str, int]:
    shape, strides, dtype, device = description
    return shape, strides, dtype.name, device


def runner(program: Program) -> Runner:
    return functools.partial(_run, program)


def _run(program: Program, arrays: Sequence[cupy.ndarray]) -> list[cupy.ndarray]:
    with cupy.cuda.Device(program.device):
        outputs = [cupy.ndarray(shape, dtype) for shape, dtype in program.outputs]
        scratch = cupy.cuda.alloc(program.scratch_bytes)
        program.run(
            [scratch.ptr, *[array.data.ptr for array in (*arrays, *outputs)]], cupy.cuda.get_current_stream().ptr
        )
    return outputs


def from_numpy(values: Any, like: cupy.ndarray) -> cupy.ndarray:
    with like.device:
        return cupy.asarray(values)


def zeros(shape: Sequence[int], like: cupy.ndarray) -> cupy.ndarray:
    with like.device:
        return cupy.zeros(shape, like.dtype)


def trim(array: cupy.ndarray, length: int) -> cupy.ndarray:
    with array.device:
        return cupy.ascontiguousarray(array[:, :length])


def refuse_gradient(name: str, array: cupy.ndarray) -> cupy.ndarray:
    return array
