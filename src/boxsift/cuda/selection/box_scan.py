"""The scan for scores that depend on the rest of their box. Most boxes are ruled out by their largest raw score."""

import math

from boxsift.cuda.primitives import await_previous_kernel, ballot, block_index, shuffle, thread_index
from boxsift.cuda.selection.candidates import Runs, pair_at, score_of
from boxsift.cuda.selection.listing import DTYPE, THREADS, Scan, list_key, list_slots, place_of, record_peak, reserve
from boxsift.cuda.selection.screening import MASK_BITS
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY, key_score, make_key
from boxsift.geometry.scoring import (
    SOFTMAX,
    BoxTerms,
    Scoring,
    candidate,
    final_score,
    objectness,
    raw_floor,
    softmax_term,
)
from boxsift.geometry.views import locate, read
from boxsift.jit.primitives import f32, fmax, i32, i64, pointer, trailing_zeros, u32

LOADS = 8  # in flight while a box is searched


def box_maxima(scoring: Scoring, runs: Runs, address: int, part: int) -> tuple[float, float]:
    """The largest raw score of a box, with and without the background."""
    largest = foreground = f32(-math.inf)
    for first in range(0, runs.length, LOADS):
        for k in range(LOADS):
            label = min(u32((first + k << runs.part_bits) + part), u32(scoring.classes - 1))
            raw = read(address + i64(label) * scoring.scores.stride2, DTYPE)
            largest = fmax(largest, raw)
            foreground = fmax(foreground, f32(-math.inf) if i32(label) == scoring.background else raw)
    for power in range(runs.part_bits):
        partner = thread_index() ^ 1 << power
        largest, foreground = fmax(largest, shuffle(largest, partner)), fmax(foreground, shuffle(foreground, partner))
    return largest, foreground


def softmax_total(scoring: Scoring, runs: Runs, address: int, part: int, largest: float, wanted: bool) -> float:
    total, label = 0.0, part
    while wanted and label < scoring.classes:
        total += softmax_term(read(address + label * scoring.scores.stride2, DTYPE), largest, scoring.classes)
        label += 1 << runs.part_bits
    for power in range(runs.part_bits):
        total += shuffle(total, thread_index() ^ 1 << power)
    return f32(total)


def best_of_slots(job: Scan, terms: BoxTerms, image: int, run: int, first: int, mask: int) -> int:
    """The best of the slots that `mask` marks, as a key whose number is the class."""
    best = NO_KEY
    while mask:
        box, label = pair_at(job.candidates.runs, run, first + trailing_zeros(mask))
        score, mask = score_of(job.scoring, terms, image, box, label, DTYPE), i32(mask & mask - 1)
        if score > job.scoring.threshold and label != job.scoring.background:
            best = min(best, make_key(score, label))
    return best


def list_best(job: Scan, image: int, box: int, part: int, best: int) -> int:
    for power in range(job.candidates.runs.part_bits):
        best = min(best, shuffle(best, thread_index() ^ 1 << power))
    key = candidate(job.scoring, key_score(best), box, i32(best)) if part == 0 and best != NO_KEY else NO_KEY
    place = place_of(reserve(job.candidates, image, i64(key != NO_KEY)))
    if key != NO_KEY:
        list_key(job.candidates, image, place, key)
    return key


def list_box(job: Scan, terms: BoxTerms, image: int, run: int, floor: float, hopeful: bool) -> int:
    """Lists the classes of a run that pass, or only its box's best, and returns the run's peak."""
    scoring, runs, peak = job.scoring, job.candidates.runs, NO_KEY
    box, part = pair_at(runs, run, 0)
    address, length = locate(scoring.scores, image, box, 0), (scoring.classes - 1 - part >> runs.part_bits) + 1
    for first in range(0, runs.length, MASK_BITS):
        mask = i32(0)
        for slot in range(min(length - first, MASK_BITS) if hopeful else 0):
            if read(address + ((first + slot << runs.part_bits) + part) * scoring.scores.stride2, DTYPE) >= floor:
                mask = i32(mask | 1 << slot)
        if scoring.best_only:
            peak = min(peak, best_of_slots(job, terms, image, run, first, mask))
        else:
            peak = min(peak, list_slots(job, terms, image, run, first, mask, True))
    return list_best(job, image, box, part, peak) if scoring.best_only else peak


def scan_boxes(job: Scan, blocks: int) -> None:
    image, block = split(block_index(), blocks)
    scoring, candidates, run = job.scoring, job.candidates, block * THREADS + thread_index()
    own, part = pair_at(candidates.runs, run, 0)
    box = min(own, scoring.boxes - 1)
    address, weight = locate(scoring.scores, image, box, 0), objectness(scoring, image, box)
    largest, foreground = box_maxima(scoring, candidates.runs, address, part)
    terms, peak = BoxTerms(weight, largest, f32(1)), NO_KEY  # a softmax's denominator is at least 1
    hopeful = own == box and foreground >= raw_floor(scoring, terms, scoring.threshold)
    await_previous_kernel()
    if ballot(hopeful):
        if scoring.activation == SOFTMAX:
            terms = BoxTerms(weight, largest, softmax_total(scoring, candidates.runs, address, part, largest, hopeful))
            if hopeful and part == 0 and candidates.softmaxes:
                softmax = pointer(candidates.softmaxes + 8 * (image * scoring.boxes + box), f32)
                softmax[0], softmax[1] = largest, terms.total
        bar = scoring.threshold
        if scoring.best_only:
            bar = fmax(bar, final_score(scoring, terms, foreground))
        peak = list_box(job, terms, image, run, raw_floor(scoring, terms, bar), hopeful)
    record_peak(candidates, image, run, peak)
