"""The scan for scores that depend on the rest of their box: on its best class, its objectness or a softmax.

It screens a run of boxes cheaply, and scores only those that are left.
"""

import math
from typing import Any

from boxsift.cpu.pool import Pool, least_score, offer
from boxsift.cpu.primitives import rarely
from boxsift.cpu.runs import RUN, WIDE, Buffers, is_box_major, is_ready, load_run, may_pass, passing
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
from boxsift.geometry.views import locate
from boxsift.jit.primitives import advance, f32, f64, fmax, pointer, trailing_zeros
from boxsift.jit.records import Floats

ROUNDING = 1e-6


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
    if is_ready(scores.stride1, scores.dtype) and scoring.background <= 0:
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


def mark_hopeful(scoring: Scoring, image: int, start: int, count: int, buffers: Buffers) -> Floats:
    """1 for each of a run of boxes that may reach its floor, and 0 for the others."""
    marks, floors = buffers.peaks, buffers.floors
    if is_box_major(scoring):
        for i in range(count):
            marks[i] = f32(floors[i] == floors[i])
    else:
        fill_peaks(scoring, image, start, count, buffers)
        for i in range(count):
            marks[i] = f32(marks[i] >= floors[i])
    return marks


def scan_boxes(scoring: Scoring, image: int, pool: Pool, buffers: Buffers) -> None:
    scores = scoring.scores
    for start in range(0, scoring.boxes, RUN):
        count = min(RUN, scoring.boxes - start)
        fill_floors(scoring, image, start, count, least_score(pool), buffers)
        marks = mark_hopeful(scoring, image, start, count, buffers)
        for first in range(0, count, WIDE):
            mask = passing(marks, first, count, f32(1))
            while mask:
                i = first + trailing_zeros(mask)
                mask &= mask - 1
                address = locate(scores, image, start + i, 0)
                row = load_run(address, scores.stride2, scoring.classes, scores.dtype, buffers.values)
                if rarely(any_passes(scoring, row, buffers.floors[i])):
                    offer_box(scoring, image, start + i, row, pool, buffers)
