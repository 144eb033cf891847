"""The scan for scores that depend on the rest of their box: on its best class, its objectness or a softmax.

It screens a run of boxes cheaply, and scores only those that are left.
"""

import math
from typing import Any

from boxsift.cpu.primitives import rarely
from boxsift.cpu.scanning.pool import Pool, least_score, offer
from boxsift.cpu.scanning.runs import (
    RUN,
    WIDE,
    Buffers,
    Slices,
    bounds_of,
    is_box_major,
    is_ready,
    load_run,
    may_pass,
    passing,
)
from boxsift.geometry.scoring import (
    IDENTITY,
    SIGMOID,
    SOFTMAX,
    BoxTerms,
    Scoring,
    candidate,
    final_score,
    no_terms,
    objectness,
    raw_floor,
    softmax_term,
)
from boxsift.geometry.views import locate, read
from boxsift.jit.primitives import advance, f32, f64, fmax, i32, pointer, trailing_zeros
from boxsift.jit.records import Floats, Ints

ROUNDING = 1e-6
MARK_BITS = 32


def fill_floors(scoring: Scoring, image: int, start: int, count: int, score: float, buffers: Buffers) -> None:
    """For each of a run of boxes, a cheap raw score that one of its classes must reach for any to score `score`."""
    floors, scores, weights = buffers.floors, scoring.scores, scoring.objectness
    floor = raw_floor(scoring, no_terms(), score)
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


def mark_four(marks: Ints, floors: Floats, address: int, step: int, count: int, bit: int) -> None:
    """Four classes of contiguous float32 at once, which saves three stores in four."""
    a, b = pointer(address, f32), pointer(address + step, f32)
    c, d = pointer(address + 2 * step, f32), pointer(address + 3 * step, f32)
    for i in range(count):
        passes = (a[i] >= floors[i]) | (b[i] >= floors[i]) | (c[i] >= floors[i]) | (d[i] >= floors[i])
        marks[i] = i32(marks[i] | bit & -i32(passes))


def mark_of(label: int) -> int:
    """Classes go in fours, which take the bits in turn."""
    return i32(1 << (label >> 2) % MARK_BITS)


def mark_classes(scoring: Scoring, image: int, start: int, count: int, buffers: Buffers) -> None:
    """For each of a run of boxes, the `mark_of` every class that reaches its floor, the background aside."""
    scores, marks, floors, label = scoring.scores, buffers.marks, buffers.floors, 0
    for i in range(count):
        marks[i] = 0
    while label < scoring.classes:
        address, bit = locate(scores, image, start, label), mark_of(label)
        is_four = label & 3 == 0 and label + 4 <= scoring.classes and scoring.background >> 2 != label >> 2
        if is_four and is_ready(scores.stride1, scores.dtype):
            mark_four(marks, floors, address, scores.stride2, count, bit)
            label += 3
        elif label != scoring.background:
            values = load_run(address, scores.stride1, count, scores.dtype, buffers.values)
            for i in range(count):
                marks[i] = i32(marks[i] | bit & -i32(values[i] >= floors[i]))
        label += 1


def load_row(scoring: Scoring, address: int, marks: int, row: Floats) -> Floats:
    """A box's raw scores. Where each is a cache miss, those that cannot matter are left as NaN."""
    scores = scoring.scores
    if is_box_major(scoring) or scoring.activation == SOFTMAX:
        return load_run(address, scores.stride2, scoring.classes, scores.dtype, row)
    for label in range(scoring.classes):
        row[label] = f32(math.nan)
    while marks:
        first, marks = 4 * trailing_zeros(marks), i32(marks & marks - 1)
        while first < scoring.classes:
            for label in range(first, min(first + 4, scoring.classes)):
                row[label] = read(address + label * scores.stride2, scores.dtype)
            first += 4 * MARK_BITS
    return row


def foreground(scoring: Scoring, row: Floats, first: int, floor: float) -> int:
    """`passing` for a box's classes, without the background."""
    background = scoring.background - first
    return passing(row, first, scoring.classes, floor) & ~(1 << background if 0 <= background < WIDE else 0)


def any_passes(scoring: Scoring, row: Floats, floor: float) -> bool:
    after = scoring.background + 1
    before = scoring.background > 0 and may_pass(row, scoring.background, floor)
    return before or may_pass(advance(row, after), scoring.classes - after, floor)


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


def mark_hopeful(scoring: Scoring, image: int, start: int, count: int, buffers: Buffers) -> None:
    """1 for each of a run of boxes that may reach its floor, and 0 for the others."""
    if is_box_major(scoring):
        for i in range(count):
            buffers.hopeful[i] = f32(buffers.floors[i] == buffers.floors[i])
    else:
        mark_classes(scoring, image, start, count, buffers)
        for i in range(count):
            buffers.hopeful[i] = f32(buffers.marks[i] != 0)


def scan_boxes(scoring: Scoring, image: int, slices: Slices, pool: Pool, buffers: Buffers) -> None:
    scores, (first_box, stop) = scoring.scores, bounds_of(slices, scoring.boxes)
    for start in range(first_box, stop, RUN):
        count = min(RUN, stop - start)
        fill_floors(scoring, image, start, count, least_score(pool), buffers)
        mark_hopeful(scoring, image, start, count, buffers)
        for first in range(0, count, WIDE):
            mask = passing(buffers.hopeful, first, count, f32(1))
            while mask:
                i = first + trailing_zeros(mask)
                mask &= mask - 1
                address = locate(scores, image, start + i, 0)
                row = load_row(scoring, address, buffers.marks[i], buffers.values)
                if rarely(any_passes(scoring, row, buffers.floors[i])):
                    offer_box(scoring, image, start + i, row, pool, buffers)
