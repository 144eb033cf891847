"""A planned call: the arrays to allocate and the kernels to run, for inputs of one layout."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from boxsift.jit.records import Addresses, placeholder

CPU = -1  # any other device is the number of a GPU
ITEM_BYTES = {
    "float32": 4, "float16": 2, "bfloat16": 2, "float64": 8,
    "int64": 8, "int32": 4, "int16": 2, "int8": 1, "uint64": 8, "uint32": 4, "uint16": 2, "uint8": 1,
}  # fmt: skip
_SCRATCH_ALIGNMENT = 256

Step = Callable[[Addresses, int], None]  # the second argument is the stream


class Layout(NamedTuple):
    """An array as the planner sees it. Strides are in bytes, and the address is a placeholder."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    address: int


def contiguous(shape: Sequence[int], dtype: str, address: int) -> Layout:
    strides = [ITEM_BYTES[dtype] * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return Layout(tuple(shape), tuple(strides), dtype, address)


class Program:
    """Built once by a planner, then run by a framework on the addresses of its inputs, outputs and scratch.

    Running changes nothing in the program, so threads and streams can share it.
    """

    def __init__(self, device: int, inputs: int) -> None:
        self.device = device
        self.outputs: list[tuple[tuple[int, ...], str]] = []
        self.scratch_bytes = 0
        self.steps: list[Step] = []
        self._inputs = inputs

    @staticmethod
    def input_address(position: int) -> int:
        return placeholder(1 + position)

    def output(self, shape: Sequence[int], dtype: str) -> Layout:
        """Adds a contiguous array to the call's results."""
        self.outputs.append((tuple(shape), dtype))
        return contiguous(shape, dtype, placeholder(self._inputs + len(self.outputs)))

    def scratch(self, shape: Sequence[int], dtype: str) -> Layout:
        """Reserves a contiguous, uninitialised array that lasts for one run."""
        layout = contiguous(shape, dtype, placeholder(0) + self.scratch_bytes)
        self.scratch_bytes += -(-math.prod(shape) * ITEM_BYTES[dtype] // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return layout

    def run(self, addresses: Addresses, stream: int) -> None:
        for step in self.steps:
            step(addresses, stream)
