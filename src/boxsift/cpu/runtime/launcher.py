"""Adds CPU kernels to programs, and decides how many threads share each launch."""

import ctypes
import struct
from time import perf_counter
from typing import Any

from boxsift.cpu.runtime import threads
from boxsift.cpu.runtime.crew import LEAD, ORDER_WORDS, SERVE
from boxsift.cpu.runtime.loader import load
from boxsift.jit import records
from boxsift.jit.kernel import Kernel
from boxsift.jit.program import Program

# The least work that repays a helper: one that has to be woken, and one that is still awake from the last launch.
WAKING_NANOSECONDS, AWAKE_NANOSECONDS = 50_000, 12_000
STREAK_SECONDS = 100e-6  # helpers stay awake only between launches that follow each other this closely

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)  # releases the GIL
_last_end = 0.0


def launch(program: Program, kernel: Kernel, record: tuple[Any, ...], items: int, nanoseconds: float) -> None:
    """Adds `kernel(record, part)` over `items`, each of which takes roughly `nanoseconds`."""
    lead, function, encoded = _PROTOTYPE(load(LEAD)), load(kernel), records.encode(record)
    used = 1 + max(array for _, array, _ in records.placeholders(type(record), encoded))
    pack = struct.Struct(f"{ORDER_WORDS}q {len(encoded)}s {used}q").pack
    waking, awake = (min(items, int(items * nanoseconds / least)) for least in (WAKING_NANOSECONDS, AWAKE_NANOSECONDS))
    failure = f"boxsift ran out of memory in {kernel.name}"

    def run_alone(addresses: records.Addresses, stream: int) -> None:
        if lead(pack(function, items, 1, False, 0, encoded, *addresses[:used])):
            raise MemoryError(failure)

    def run_shared(addresses: records.Addresses, stream: int) -> None:
        global _last_end
        in_streak = perf_counter() - _last_end < STREAK_SECONDS
        parts, board = threads.muster(awake if in_streak else waking)
        if lead(pack(function, items, parts, in_streak, board, encoded, *addresses[:used])):
            raise MemoryError(failure)
        _last_end = perf_counter()

    if awake > 1:
        load(SERVE)  # now, so that no later call stops to compile it
    program.steps.append(run_shared if awake > 1 else run_alone)
