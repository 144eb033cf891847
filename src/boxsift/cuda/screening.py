"""Compares a run of standalone raw scores with a floor, free of branches so that the loads overlap."""

import math
from typing import NamedTuple

from boxsift.cuda.candidates import Runs, first_pair
from boxsift.cuda.primitives import WARP
from boxsift.geometry.indices import split
from boxsift.geometry.scoring import Scoring
from boxsift.geometry.views import locate, read
from boxsift.jit.primitives import f32, fmax, i32, i64, u32
from boxsift.jit.records import I32, I64

SHORTEST_RUN, MASK_BITS = 8, 32  # a run's length is a power of two from one to the other

Screened = tuple[int, float, float]  # a bit for each slot that reaches the floor; the largest score; the largest below


class Slots(NamedTuple):
    """Where a run's scores lie."""

    address: I64  # of the image
    step: I64
    gap: I64
    line: I32
    first: I32
    last: I32
    present: I32  # a bit for each slot that is not past the last score
    dtype: I32


def slots_before(stop: int) -> int:
    return i32((1 << max(min(stop, MASK_BITS), 0)) - 1)


def slots_of(scoring: Scoring, runs: Runs, image: int, run: int, dtype: int) -> Slots:
    first, last = first_pair(runs, run), scoring.boxes * scoring.classes - 1
    address, line = locate(scoring.scores, image, 0, 0), scoring.classes if runs.box_major else scoring.boxes
    present = slots_before(last - first + WARP >> 5)
    return Slots(address, runs.step, runs.gap, line, i32(min(first, last)), i32(last), present, i32(dtype))


def screen_some(slots: Slots, start: int, count: int, has_gaps: bool, floor: float, screened: Screened) -> Screened:
    """`count` and `has_gaps` are constants, so that each caller gets its own unrolled loop."""
    mask, largest, below = screened
    for slot in range(count):
        pair, bit = i64(min(u32(slots.first + WARP * (start + slot)), u32(slots.last))), i32(1 << start + slot)
        address = slots.address + pair * slots.step + (split(pair, slots.line)[0] * slots.gap if has_gaps else 0)
        raw = read(address, slots.dtype)
        largest = fmax(largest, raw)
        mask, below = i32(mask | (bit if raw >= floor else i32(0))), below if raw >= floor else fmax(below, raw)
    return i32(mask & slots.present), largest, below


def screen(slots: Slots, length: int, floor: float, in_a_hurry: bool) -> Screened:
    """A caller that is `in_a_hurry` pays with more code to have all the loads of a usual run in flight."""
    screened = i32(0), f32(-math.inf), f32(-math.inf)
    if in_a_hurry and length == MASK_BITS and slots.gap == 0:
        return screen_some(slots, 0, MASK_BITS, False, floor, screened)
    for start in range(0, length, SHORTEST_RUN):
        if slots.gap == 0:
            screened = screen_some(slots, start, SHORTEST_RUN, False, floor, screened)
        else:
            screened = screen_some(slots, start, SHORTEST_RUN, True, floor, screened)
    return screened
