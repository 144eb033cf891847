"""Reads an image's scores once, 64 to a comparison, and offers those that could matter to the pool."""

import math
from typing import Any, NamedTuple

from boxsift.cpu.pool import Pool, least_score, offer
from boxsift.cpu.primitives import at_least
from boxsift.geometry.scoring import (
    IDENTITY,
    SIGMOID,
    SOFTMAX,
    BoxTerms,
    Scoring,
    candidate,
    final_score,
    has_box_terms,
    objectness,
    raw_floor,
    softmax_term,
)
from boxsift.geometry.views import BFLOAT16, FLOAT16, FLOAT32, locate, read, widen
from boxsift.jit.primitives import advance, f32, f64, fmax, pointer, trailing_zeros, u16
from boxsift.jit.records import Address, Floats

RUN = 1024  # values converted at a time; they stay in the first-level cache
WIDE, NARROW = 64, 16  # values in one comparison
ROUNDING = 1e-6


class Buffers(NamedTuple):
    values: Floats  # RUN of them, or a box's classes if those are more
    floors: Floats  # RUN
    peaks: Floats  # RUN
    terms: Address  # a float64 for each class


def buffer_bytes(classes: int) -> int:
    return 4 * (3 * RUN + 4 * classes)


def make_buffers(memory: int, classes: int) -> Buffers:
    floors = pointer(memory + 8 * classes, f32)
    return Buffers(advance(floors, 2 * RUN), floors, advance(floors, RUN), memory)


def load_run(address: int, step: int, count: int, dtype: int, buffer: Floats) -> Floats:
    """Values as contiguous float32: where they lie if they are that already, and otherwise in `buffer`."""
    if dtype == FLOAT32 and step == 4:
        return pointer(address, f32)
    if dtype == FLOAT16 and step == 2:
        for i in range(count):
            buffer[i] = widen(pointer(address, u16)[i], FLOAT16)
    elif dtype == BFLOAT16 and step == 2:
        for i in range(count):
            buffer[i] = widen(pointer(address, u16)[i], BFLOAT16)
    else:
        for i in range(count):
            buffer[i] = read(address + i * step, dtype)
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


def is_box_major(scoring: Scoring) -> bool:
    """Whether to read along the classes: the denser axis, unless it is short."""
    return scoring.classes >= NARROW and abs(scoring.scores.stride2) <= abs(scoring.scores.stride1)


def scan_pairs(scoring: Scoring, image: int, pool: Pool, buffers: Buffers) -> None:
    """For scores that stand alone, so that one floor serves all."""
    scores, terms, box_major = scoring.scores, BoxTerms(f32(1), f32(0), f32(1)), is_box_major(scoring)
    lines, length = (scoring.boxes, scoring.classes) if box_major else (scoring.classes, scoring.boxes)
    line_step, step = (scores.stride1, scores.stride2) if box_major else (scores.stride2, scores.stride1)
    floor = raw_floor(scoring, terms, least_score(pool))
    for line in range(lines):
        if not box_major and line == scoring.background:
            continue
        for start in range(0, length, RUN):
            count, address = min(RUN, length - start), locate(scores, image, 0, 0) + line * line_step + start * step
            values = load_run(address, step, count, scores.dtype, buffers.values)
            for first in range(0, count, WIDE):
                mask = passing(values, first, count, floor)
                while mask:
                    i = first + trailing_zeros(mask)
                    mask &= mask - 1
                    box, label = (line, start + i) if box_major else (start + i, line)
                    if offer(pool, candidate(scoring, final_score(scoring, terms, values[i]), box, label)):
                        floor = raw_floor(scoring, terms, least_score(pool))


def fill_floors(scoring: Scoring, image: int, start: int, count: int, score: float, buffers: Buffers) -> None:
    """For each of a run of boxes, a cheap raw score that one of its classes must reach for any to score `score`."""
    floors, scores, weights = buffers.floors, scoring.scores, scoring.objectness
    floor = raw_floor(scoring, BoxTerms(f32(1), f32(0), f32(1)), score)
    if scoring.activation == SOFTMAX and scoring.background >= 0:  # the background alone bounds the denominator
        address = locate(scores, image, start, scoring.background)
        logits = load_run(address, scores.stride1, count, scores.dtype, buffers.values)
        for i in range(count):
            floors[i] = fmax(f32(-math.inf), logits[i] + floor)
    else:
        for i in range(count):
            floors[i] = f32(-math.inf) if scoring.activation == SOFTMAX else floor
    if weights.address == 0:
        return
    raw = load_run(locate(weights, image, start, 0), weights.stride1, count, weights.dtype, buffers.values)
    if scoring.activation == SIGMOID:  # neither factor exceeds 1, so each must reach the score alone
        for i in range(count):
            floors[i] = floor if raw[i] >= floor else f32(math.nan)
    elif scoring.activation == IDENTITY and floor > f32(ROUNDING):
        for i in range(count):
            floors[i] = floor * f32(1 - ROUNDING) / raw[i] if raw[i] >= f32(0) else f32(-math.inf)
    else:
        for i in range(count):
            floors[i] = f32(-math.inf)


def raise_peaks(peaks: Floats, address: int, step: int, count: int) -> None:
    """Four classes of contiguous float32 at once, which saves three stores in four."""
    a, b = pointer(address, f32), pointer(address + step, f32)
    c, d = pointer(address + 2 * step, f32), pointer(address + 3 * step, f32)
    for i in range(count):
        peaks[i] = fmax(fmax(fmax(fmax(peaks[i], a[i]), b[i]), c[i]), d[i])


def fill_peaks(scoring: Scoring, image: int, start: int, count: int, buffers: Buffers) -> None:
    """The largest raw score of each of a run of boxes, the background aside."""
    scores, peaks = scoring.scores, buffers.peaks
    for i in range(count):
        peaks[i] = f32(-math.inf)
    done = 0
    if scores.dtype == FLOAT32 and scores.stride1 == 4 and scoring.background <= 0:
        done = scoring.background + 1
        while done + 4 <= scoring.classes:
            raise_peaks(peaks, locate(scores, image, start, done), scores.stride2, count)
            done += 4
    for label in range(done, scoring.classes):
        if label != scoring.background:
            values = load_run(locate(scores, image, start, label), scores.stride1, count, scores.dtype, buffers.values)
            for i in range(count):
                peaks[i] = fmax(peaks[i], values[i]) + f32(0)  # else LLVM emits masked stores, which AMD runs slowly


def foreground(scoring: Scoring, row: Floats, first: int, floor: float) -> int:
    """`passing` for a box's classes, without the background."""
    background = scoring.background - first
    return passing(row, first, scoring.classes, floor) & ~(1 << background if 0 <= background < WIDE else 0)


def any_passes(scoring: Scoring, row: Floats, floor: float) -> bool:
    mask = 0
    for first in range(0, scoring.classes, WIDE):
        mask |= foreground(scoring, row, first, floor)
    return mask != 0


def softmax_terms(row: Floats, classes: int, terms: Any) -> tuple[float, float]:
    largest, total = f32(-math.inf), 0.0
    for label in range(classes):
        largest = fmax(largest, row[label])
    for label in range(classes):  # a loop of its own, so that it vectorises
        terms[label] = softmax_term(row[label], largest, classes)
    for label in range(classes):
        total += terms[label]
    return largest, f32(total)


def offer_box(scoring: Scoring, image: int, box: int, row: Floats, pool: Pool, buffers: Buffers) -> None:
    largest, total = f32(0), f32(1)
    if scoring.activation == SOFTMAX:
        largest, total = softmax_terms(row, scoring.classes, pointer(buffers.terms, f64))
    terms = BoxTerms(objectness(scoring, image, box), largest, total)
    floor, best, best_label = raw_floor(scoring, terms, least_score(pool)), f32(-math.inf), 0
    for first in range(0, scoring.classes, WIDE):
        mask = foreground(scoring, row, first, floor)
        while mask:
            label = first + trailing_zeros(mask)
            mask &= mask - 1
            score = final_score(scoring, terms, row[label])
            if not scoring.best_only:
                offer(pool, candidate(scoring, score, box, label))
            elif score > best:
                best, best_label = score, label
    offer(pool, candidate(scoring, best, box, best_label))


def scan_boxes(scoring: Scoring, image: int, pool: Pool, buffers: Buffers) -> None:
    """For scores that depend on the rest of their box: screens each box, and scores only those that are left."""
    scores, box_major = scoring.scores, is_box_major(scoring)
    for start in range(0, scoring.boxes, RUN):
        count = min(RUN, scoring.boxes - start)
        fill_floors(scoring, image, start, count, least_score(pool), buffers)
        if not box_major:
            fill_peaks(scoring, image, start, count, buffers)
        for i in range(count):
            floor = buffers.floors[i]
            if floor == floor if box_major else buffers.peaks[i] >= floor:
                address = locate(scores, image, start + i, 0)
                row = load_run(address, scores.stride2, scoring.classes, scores.dtype, buffers.values)
                if any_passes(scoring, row, floor):
                    offer_box(scoring, image, start + i, row, pool, buffers)


def scan(scoring: Scoring, image: int, pool: Pool, buffers: Buffers) -> None:
    if scoring.best_only or has_box_terms(scoring):
        scan_boxes(scoring, image, pool, buffers)
    else:
        scan_pairs(scoring, image, pool, buffers)
