"""What the scans share: reading a run of scores as contiguous float32, and comparing them 64 at a time."""

from typing import NamedTuple

from boxsift.cpu.memory import convert
from boxsift.cpu.primitives import address_of, any_at_least, at_least
from boxsift.geometry.scoring import Scoring
from boxsift.geometry.views import FLOAT16, FLOAT32, bfloat16_bits
from boxsift.jit.primitives import advance, f32, i32, i64, narrow_half, pointer, u16
from boxsift.jit.records import Address, Floats, Ints, Longs

RUN = 2048  # values converted at a time; they stay in the first-level cache
LONG_RUN = 1 << 16  # values that need no converting; they stay in the second-level cache
WIDE, NARROW = 64, 16  # values in one comparison
HITS = 128  # that become candidates together
WANTED_BYTES = LONG_RUN // 8 + 64
HALF_SIGN = 0x8000
SLICES = 24  # of an image, for threads to share

Slices = tuple[int, int]  # the first, and the one past the last


class Buffers(NamedTuple):
    wanted: Longs  # LONG_RUN bits, and spare words
    keys: Longs  # HITS + WIDE
    raw: Floats  # HITS + WIDE
    floors: Floats  # RUN
    marks: Ints  # RUN
    values: Floats  # RUN + classes
    hopeful: Floats  # RUN + classes
    terms: Address  # a float64 for each class


def buffer_bytes(classes: int) -> int:
    return WANTED_BYTES + 12 * (HITS + WIDE) + 16 * (RUN + classes)


def make_buffers(memory: int, classes: int) -> Buffers:
    keys, raw = pointer(memory + WANTED_BYTES, i64), pointer(memory + WANTED_BYTES + 8 * (HITS + WIDE), f32)
    floors = advance(raw, HITS + WIDE)
    marks, values = pointer(address_of(floors) + 4 * RUN, i32), advance(floors, 2 * RUN)
    terms = memory + buffer_bytes(classes) - 8 * classes
    return Buffers(pointer(memory, i64), keys, raw, floors, marks, values, advance(values, RUN + classes), terms)


def bounds_of(slices: Slices, length: int) -> tuple[int, int]:
    return length * slices[0] // SLICES, length * slices[1] // SLICES


def is_ready(step: int, dtype: int) -> bool:
    """Whether values that lie `step` bytes apart are contiguous float32."""
    return dtype == FLOAT32 and step == 4


def load_run(address: int, step: int, count: int, dtype: int, buffer: Floats) -> Floats:
    """The values where they lie if they are ready, and otherwise converted into `buffer`."""
    if is_ready(step, dtype):
        return pointer(address, f32)
    convert(address, step, count, dtype, buffer)
    return buffer


def passing(values: Floats, first: int, count: int, floor: float) -> int:
    """A bit for each of up to WIDE values from `first` that is at least `floor`. There are `count` in all."""
    if first + WIDE <= count:
        return at_least(advance(values, first), WIDE, floor)
    mask = 0
    if count < NARROW:
        for i in range(count):
            mask |= (values[i] >= floor) << i
        return mask
    at = first
    while at + NARROW < count:
        mask |= at_least(advance(values, at), NARROW, floor) << at - first
        at += NARROW
    return mask | at_least(advance(values, count - NARROW), NARROW, floor) >> at + NARROW - count << at - first


def may_pass(values: Floats, count: int, floor: float) -> bool:
    """True if any of the values is at least `floor`."""
    if count < NARROW:
        return passing(values, 0, count, floor) != 0
    found = any_at_least(advance(values, count - NARROW), NARROW, floor)
    for first in range(0, count - NARROW, NARROW):
        found |= any_at_least(advance(values, first), NARROW, floor)
    return found != 0


def halves_may_pass(address: int, count: int, dtype: int, floor: float) -> bool:
    """`may_pass` for contiguous float16 or bfloat16, without converting them. Those that pass are one range of bits."""
    nearest = narrow_half(floor) if dtype == FLOAT16 else bfloat16_bits(floor)
    low, high = (nearest, u16(HALF_SIGN - 1)) if 0 < nearest < HALF_SIGN else (u16(0), u16(nearest | HALF_SIGN))
    least = u16(-1)
    for i in range(count):
        least = min(least, u16(pointer(address, u16)[i] - low))
    return least <= u16(high - low)


def is_box_major(scoring: Scoring) -> bool:
    """Whether to read along the classes: the denser axis, unless it is short."""
    return scoring.classes >= NARROW and abs(scoring.scores.stride2) <= abs(scoring.scores.stride1)
