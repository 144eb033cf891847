"""Compares a run of standalone raw scores with a floor, free of branches so that the loads overlap."""

import math
from typing import NamedTuple

from boxsift.cuda.primitives import WARP
from boxsift.cuda.selection.candidates import Runs, first_pair
from boxsift.geometry.indices import Divisor, split_by
from boxsift.geometry.scoring import Scoring
from boxsift.geometry.views import FLOAT32, FLOAT64, locate, read
from boxsift.jit.primitives import f32, fmax, i32, i64, u32
from boxsift.jit.records import I32, I64

SHORT_RUN, MASK_BITS = 8, 32  # a run's length is one or the other

Screened = tuple[int, float, float]  # a bit for each slot from floor to ceiling; the largest score; the largest below


class Slots(NamedTuple):
    """Where a run's scores lie."""

    address: I64  # of the image
    step: I64
    gap: I64
    line: Divisor
    first: I32
    last: I32
    present: I32  # a bit for each slot that is not past the last score
    dtype: I32


def slots_before(stop: int) -> int:
    return i32((1 << max(min(stop, MASK_BITS), 0)) - 1)


def slots_of(scoring: Scoring, runs: Runs, image: int, run: int, dtype: int) -> Slots:
    first, last = first_pair(runs, run), scoring.boxes * scoring.classes - 1
    address, present = locate(scoring.scores, image, 0, 0), slots_before(last - first + WARP >> 5)
    return Slots(address, runs.step, runs.gap, runs.line, i32(min(first, last)), i32(last), present, i32(dtype))


def add_slot(screened: Screened, slot: int, raw: float, floor: float, ceiling: float) -> Screened:
    mask, largest, below = screened
    bit = i32(1 << slot) if (raw >= floor) & (not raw > ceiling) else i32(0)
    return i32(mask | bit), fmax(largest, raw), below if raw >= floor else fmax(below, raw)


def screen_some(slots: Slots, start: int, has_gaps: bool, floor: float, ceiling: float, screened: Screened) -> Screened:
    """`has_gaps` is a constant, so that each caller gets its own unrolled loop."""
    for slot in range(SHORT_RUN):
        pair = i64(min(u32(slots.first + WARP * (start + slot)), u32(slots.last)))
        address = slots.address + pair * slots.step + (split_by(pair, slots.line)[0] * slots.gap if has_gaps else 0)
        screened = add_slot(screened, start + slot, read(address, slots.dtype), floor, ceiling)
    return screened


def screen(slots: Slots, length: int, floor: float, ceiling: float) -> Screened:
    screened = i32(0), f32(-math.inf), f32(-math.inf)
    for start in range(0, length, SHORT_RUN):
        if slots.present >> start == 0:  # the last warp's short runs would otherwise end the scan late
            break
        if slots.gap == 0:
            screened = screen_some(slots, start, False, floor, ceiling, screened)
        else:
            screened = screen_some(slots, start, True, floor, ceiling, screened)
    return i32(screened[0] & slots.present), screened[1], screened[2]


def screen_dense(slots: Slots, size: int, length: int, floor: float) -> Screened:
    """`size` and `length` are constants, so that all the loads share one address register."""
    screened, address = (i32(0), f32(-math.inf), f32(-math.inf)), slots.address + slots.first * size
    for slot in range(length):
        screened = add_slot(screened, slot, read(address + slot * WARP * size, slots.dtype), floor, f32(math.inf))
    return screened


def screen_quickly(slots: Slots, length: int, floor: float) -> Screened:
    """For a constant dtype. The usual run is whole and dense."""
    size = 4 if slots.dtype == FLOAT32 else (8 if slots.dtype == FLOAT64 else 2)
    if slots.gap != 0 or slots.step != size or slots.present != -1:
        return screen(slots, length, floor, f32(math.inf))
    if length == SHORT_RUN:
        return screen_dense(slots, size, SHORT_RUN, floor)
    return screen_dense(slots, size, MASK_BITS, floor)
