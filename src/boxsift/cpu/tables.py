"""Small constant tables, such as the allowed classes."""

import ctypes
from collections.abc import Sequence

import numpy as np

from boxsift.jit import records
from boxsift.jit.program import Program


def plan_table(program: Program, words: Sequence[int]) -> int:
    """Adds a step that writes 32-bit words to scratch, and returns their address."""
    data, address = np.array(words, np.int64).astype(np.int32).tobytes(), program.scratch([len(words)], "int32").address
    offset = address - records.placeholder(0)

    def step(addresses: records.Addresses, stream: int) -> None:
        ctypes.memmove(addresses[0] + offset, data, len(data))

    program.steps.append(step)
    return address
