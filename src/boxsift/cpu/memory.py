"""Brings the caller's values to where vector instructions want them: into the cache, and into contiguous float32."""

from boxsift.cpu.primitives import prefetch
from boxsift.geometry.views import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, read, widen
from boxsift.jit.primitives import f32, f64, i8, pointer, u16
from boxsift.jit.records import Floats

LINE_BYTES = 64


def prefetch_four(address: int, step: int) -> None:
    prefetch(address)
    prefetch(address + step)
    prefetch(address + 2 * step)
    prefetch(address + 3 * step)


def convert(address: int, step: int, count: int, dtype: int, target: Floats) -> None:
    """Values that lie `step` bytes apart. Each usual kind has a loop of its own, without branches."""
    if dtype == FLOAT16 and step == 2:
        for i in range(count):
            target[i] = widen(pointer(address, u16)[i], FLOAT16)
    elif dtype == BFLOAT16 and step == 2:
        for i in range(count):
            target[i] = widen(pointer(address, u16)[i], BFLOAT16)
    elif dtype == FLOAT64 and step == 8:
        for i in range(count):
            target[i] = pointer(address, f64)[i]
    elif dtype == FLOAT32 and step == 4:
        for i in range(count):
            target[i] = pointer(address, f32)[i]
    elif dtype == FLOAT32:
        for i in range(count):
            target[i] = pointer(address + i * step, f32)[0]
    else:
        for i in range(count):
            at = address + i * step
            target[i] = f32(pointer(at, i8)[0]) if dtype == INT8 else read(at, dtype)
