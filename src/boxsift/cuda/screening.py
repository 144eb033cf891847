"""Compares a run of standalone raw scores with a floor, free of branches so that the loads overlap."""

import math
from typing import NamedTuple

from boxsift.cuda.candidates import Runs, first_pair, pair_at
from boxsift.cuda.primitives import WARP
from boxsift.geometry.indices import split
from boxsift.geometry.scoring import Scoring, is_allowed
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
    eligible: I32  # a bit for each slot that holds a class which may be returned
    dtype: I32


def slots_before(stop: int) -> int:
    return i32((1 << max(min(stop, MASK_BITS), 0)) - 1)


def without_unwanted(scoring: Scoring, runs: Runs, run: int, slots: int) -> int:
    (box, label), (box_step, label_step) = pair_at(scoring, runs, run, 0), pair_at(scoring, runs, 0, 1)
    box, label, bit = i32(box), i32(label), i32(1)
    while i32(slots & -bit):
        if label == scoring.background or not is_allowed(scoring, label):
            slots = i32(slots & ~bit)
        box, label, bit = i32(box + box_step), i32(label + label_step), i32(bit << 1)
        if runs.box_major and label >= scoring.classes:
            label = i32(label - scoring.classes)
        if not runs.box_major and box >= scoring.boxes:
            box, label = i32(box - scoring.boxes), i32(label + 1)
    return slots


def slots_of(scoring: Scoring, runs: Runs, image: int, run: int, dtype: int) -> Slots:
    first, last = first_pair(runs, run), scoring.boxes * scoring.classes - 1
    eligible = slots_before(min(last - first + WARP >> 5, runs.length))
    if scoring.background >= 0 or scoring.allowed != 0:
        eligible = without_unwanted(scoring, runs, run, eligible)
    address, line = locate(scoring.scores, image, 0, 0), scoring.classes if runs.box_major else scoring.boxes
    return Slots(address, runs.step, runs.gap, line, i32(min(first, last)), i32(last), eligible, i32(dtype))


def screen_some(slots: Slots, start: int, count: int, has_gaps: bool, floor: float, screened: Screened) -> Screened:
    """`count` and `has_gaps` are constants, so that each caller gets its own unrolled loop."""
    mask, largest, below = screened
    for slot in range(count):
        pair, bit = i64(min(u32(slots.first + WARP * (start + slot)), u32(slots.last))), i32(1 << start + slot)
        address = slots.address + pair * slots.step + (split(pair, slots.line)[0] * slots.gap if has_gaps else 0)
        raw = read(address, slots.dtype)
        raw = raw if i32(slots.eligible & bit) else f32(math.nan)
        largest = fmax(largest, raw)
        mask, below = i32(mask | (bit if raw >= floor else i32(0))), below if raw >= floor else fmax(below, raw)
    return mask, largest, below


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
