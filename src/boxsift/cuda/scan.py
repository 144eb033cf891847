"""Reads every score once, on the whole GPU, and lists the candidates.

A thread first compares its run of raw scores with a floor, free of branches so that the loads overlap. Its warp
then reserves room in the image's list with one atomic, and only the scores that passed are activated.
"""

import math
from typing import NamedTuple

from boxsift.cuda.block import warp_running_total
from boxsift.cuda.candidates import (
    STANDALONE,
    Candidates,
    Runs,
    ceiling,
    first_pair,
    key_of,
    note_best,
    pair_at,
    peaks_of,
    score_of,
)
from boxsift.cuda.elementwise import plan_elementwise
from boxsift.cuda.primitives import (
    WARP,
    atomic_add,
    await_previous_kernel,
    ballot,
    block_index,
    shuffle,
    thread_index,
    warp_min,
)
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY, key_score, make_key
from boxsift.geometry.scoring import (
    SOFTMAX,
    BoxTerms,
    Scoring,
    candidate,
    final_score,
    has_box_terms,
    is_allowed,
    objectness,
    raw_floor,
    softmax_term,
)
from boxsift.geometry.views import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, locate, read
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import atomic_min, count_ones, f32, fmax, i32, i64, pointer, trailing_zeros, u32
from boxsift.jit.program import Program
from boxsift.jit.records import Ints

THREADS = 128
MASK_BITS = 32  # slots screened at once, and the longest run of standalone scores
LOADS = 8  # in flight where a run's length is not fixed
SHORTEST_RUN, USUAL_RUNS = 4, 12_288  # standalone runs grow until an image has no more than so many
SCAN_ROOM = 8192
LISTED_RUNS, USUAL_ROOM, FEWEST_RUNS = 1024, 32_768, 64  # a list has room for so many whole runs, unless they are long

DTYPE = FLOAT32  # of the scores; each variant has its own


class Scan(NamedTuple):
    scoring: Scoring
    candidates: Candidates


def slots_before(stop: int) -> int:
    return i32((1 << max(min(stop, MASK_BITS), 0)) - 1)


def screen(address: int, step: int, first: int, apart: int, last: int, slots: int, floor: float) -> tuple[int, float]:
    """A bit for each slot whose score reaches the floor, and their largest score.

    Slot k holds score number `first + k * apart`, or else `last`.
    """
    mask, largest = i32(0), f32(-math.inf)
    for slot in range(slots):
        raw = read(address + i64(min(u32(first + slot * apart), u32(last))) * step, DTYPE)
        mask, largest = i32(mask | i32(1 << slot)) if raw >= floor else mask, fmax(largest, raw)
    return mask, largest


def reserve(candidates: Candidates, image: int, amount: int) -> int:
    """Where this lane's `amount` of keys go in the image's list."""
    total, start = warp_running_total(amount), i32(0)
    if thread_index() & WARP - 1 == WARP - 1:
        start = atomic_add(candidates.counts, image, total)
    return i64(shuffle(start, WARP - 1)) + total - amount


def list_key(candidates: Candidates, image: int, place: int, key: int) -> None:
    if place < candidates.scan_room:
        candidates.listed[image * candidates.room + place] = key


def list_slots(job: Scan, terms: BoxTerms, image: int, run: int, first: int, mask: int, wants_peak: bool) -> int:
    """Lists the slots of a run that `mask` marks, counting from `first`. Returns their best key, if that is wanted."""
    peak, place = NO_KEY, reserve(job.candidates, image, count_ones(mask))
    while mask and (wants_peak or place < job.candidates.scan_room):
        box, label = pair_at(job.scoring, job.candidates.runs, run, first + trailing_zeros(mask))
        key = key_of(job.scoring, terms, image, box, label, DTYPE)
        list_key(job.candidates, image, place, key)
        peak, place, mask = min(peak, key), place + 1, i32(mask & mask - 1)
    return peak


def record_peak(candidates: Candidates, image: int, run: int, peak: int) -> None:
    if candidates.peaks:
        peaks_of(candidates, image)[run] = peak
    best = warp_min(note_best(peak))
    if best != note_best(NO_KEY) and thread_index() & WARP - 1 == 0:
        atomic_min(candidates.bests, image, best)


def screen_by_class(scoring: Scoring, runs: Runs, image: int, run: int, floor: float) -> tuple[int, float]:
    """`screen` for any strides, which also leaves out the classes that are never returned."""
    box, label = pair_at(scoring, runs, run, 0)
    box_step, label_step = pair_at(scoring, runs, 0, 1)
    box, label, boxes, classes = u32(box), u32(label), u32(scoring.boxes), u32(scoring.classes)
    mask, largest = i32(0), f32(-math.inf)
    for first in range(0, runs.length, SHORTEST_RUN):
        for k in range(SHORTEST_RUN):
            some_box, some_label = min(box, u32(boxes - u32(1))), min(label, u32(classes - u32(1)))
            raw = read(locate(scoring.scores, image, i64(some_box), i64(some_label)), DTYPE)
            raw = f32(math.nan) if i32(label) == scoring.background or not is_allowed(scoring, some_label) else raw
            mask, largest = i32(mask | i32(1 << first + k)) if raw >= floor else mask, fmax(largest, raw)
            box, label = u32(box + u32(box_step)), u32(label + u32(label_step))
            if runs.box_major and label >= classes:
                box, label = u32(box + u32(1)), u32(label - classes)
            if not runs.box_major and box >= boxes:
                box, label = u32(box - boxes), u32(label + u32(1))
    return mask, largest


def screen_pairs(scoring: Scoring, runs: Runs, image: int, run: int, floor: float) -> tuple[int, float]:
    first, last = first_pair(runs, run), scoring.boxes * scoring.classes - 1
    address = locate(scoring.scores, image, 0, 0)
    if runs.step == 0 or scoring.background >= 0 or scoring.allowed != 0:
        mask, largest = screen_by_class(scoring, runs, image, run, floor)
    elif runs.length == MASK_BITS:
        mask, largest = screen(address, runs.step, first, WARP, last, MASK_BITS, floor)
    else:
        mask, largest = screen(address, runs.step, first, WARP, last, runs.length, floor)
    return i32(mask & slots_before(last - first + WARP >> 5)), largest


def scan_pairs(job: Scan, blocks: int) -> None:
    """For scores that stand alone, so that one floor serves all."""
    image, block = split(block_index(), blocks)
    scoring, run, terms = job.scoring, block * THREADS + thread_index(), BoxTerms(f32(1), f32(0), f32(1))
    mask, largest = screen_pairs(scoring, job.candidates.runs, image, run, raw_floor(scoring, terms, scoring.threshold))
    await_previous_kernel()
    peak = NO_KEY
    if ballot(mask != 0):
        list_slots(job, terms, image, run, 0, mask, False)
        score = final_score(scoring, terms, largest)
        peak = ceiling(score, run) if mask != 0 and score > scoring.threshold else NO_KEY
    record_peak(job.candidates, image, run, peak)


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
        box, label = pair_at(job.scoring, job.candidates.runs, run, first + trailing_zeros(mask))
        score, mask = score_of(job.scoring, terms, image, box, label, DTYPE), i32(mask & mask - 1)
        if score > job.scoring.threshold and label != job.scoring.background:
            best = min(best, make_key(score, label))
    return best


def list_best(job: Scan, image: int, box: int, part: int, best: int) -> int:
    for power in range(job.candidates.runs.part_bits):
        best = min(best, shuffle(best, thread_index() ^ 1 << power))
    key = candidate(job.scoring, key_score(best), box, i32(best)) if part == 0 and best != NO_KEY else NO_KEY
    place = reserve(job.candidates, image, i64(key != NO_KEY))
    if key != NO_KEY:
        list_key(job.candidates, image, place, key)
    return key


def list_box(job: Scan, terms: BoxTerms, image: int, run: int, floor: float, hopeful: bool) -> int:
    """Lists the classes of a run that pass, or only its box's best, and returns the run's peak."""
    scoring, runs, peak = job.scoring, job.candidates.runs, NO_KEY
    box, part = pair_at(scoring, runs, run, 0)
    address, length = locate(scoring.scores, image, box, 0), (scoring.classes - 1 - part >> runs.part_bits) + 1
    for first in range(0, runs.length, MASK_BITS):
        label, slots = (first << runs.part_bits) + part, min(length - first, MASK_BITS) if hopeful else 0
        mask = screen(address, scoring.scores.stride2, label, 1 << runs.part_bits, scoring.classes - 1, slots, floor)[0]
        if scoring.best_only:
            peak = min(peak, best_of_slots(job, terms, image, run, first, mask))
        else:
            peak = min(peak, list_slots(job, terms, image, run, first, mask, True))
    return list_best(job, image, box, part, peak) if scoring.best_only else peak


def scan_boxes(job: Scan, blocks: int) -> None:
    """For scores that depend on the rest of their box. Most boxes are ruled out by their largest raw score."""
    image, block = split(block_index(), blocks)
    scoring, candidates, run = job.scoring, job.candidates, block * THREADS + thread_index()
    own, part = pair_at(scoring, candidates.runs, run, 0)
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


class Counters(NamedTuple):
    values: Ints


@elementwise
def clear_counters(counters: Counters, index: int) -> None:
    counters.values[index] = i32(0)


_DTYPES = (FLOAT32, FLOAT16, BFLOAT16, FLOAT64)
SCAN_PAIRS = {dtype: CudaKernel(scan_pairs, THREADS, residents=8, early=True, DTYPE=dtype) for dtype in _DTYPES}
SCAN_BOXES = {dtype: CudaKernel(scan_boxes, THREADS, residents=8, early=True, DTYPE=dtype) for dtype in _DTYPES}


def plan_runs(scoring: Scoring) -> Runs:
    boxes, classes, scores = scoring.boxes, scoring.classes, scoring.scores
    box_major = boxes == 1 or (classes > 1 and abs(scores.stride2) <= abs(scores.stride1))
    step, line_step = (scores.stride2, scores.stride1) if box_major else (scores.stride1, scores.stride2)
    if min(boxes, classes) > 1 and line_step != step * (classes if box_major else boxes):
        step = 0
    if scoring.best_only or has_box_terms(scoring):
        # With at most four lanes to a box, a class-major load still fills its sectors.
        part_bits = min(((classes - 1) // MASK_BITS).bit_length(), 5 if box_major else 2)
        count, length = boxes << part_bits, -(-classes >> part_bits)
    else:
        part_bits, length = STANDALONE, 1 << (boxes * classes // USUAL_RUNS).bit_length()
        length = min(max(length, SHORTEST_RUN), MASK_BITS)
        count = -(-boxes * classes // (WARP * length)) * WARP
    return Runs(-(-count // THREADS) * THREADS, step, length, part_bits, box_major)


def plan_scan(program: Program, scoring: Scoring, images: int, room: int | None, counters: int = 0) -> Candidates:
    """Lists at most `room` candidates of each image. With None the list is short, and its peaks make up for that.

    After the images' `bests` come `counters` more int32 zeros, for the caller's use.
    """
    most = scoring.boxes * (min(scoring.classes, 1) if scoring.best_only else scoring.classes)
    runs, peaks, softmaxes = plan_runs(scoring) if most else Runs(0, 0, 1, STANDALONE, False), 0, 0
    if room is None and most > SCAN_ROOM and not scoring.best_only:
        room = max(min(LISTED_RUNS * runs.length, USUAL_ROOM), FEWEST_RUNS * runs.length, SCAN_ROOM)
        scan_room, peaks = SCAN_ROOM, program.scratch((images, runs.per_image), "int64").address
        if scoring.activation == SOFTMAX:
            softmaxes = program.scratch((images, scoring.boxes, 2), "float32").address
    else:
        room = scan_room = most if room is None else min(room, most)
    counts, listed = program.scratch((2 * images + counters,), "int32"), program.scratch((images, room), "int64")
    bests, blocks = counts.address + 4 * images, runs.per_image // THREADS
    candidates = Candidates(counts.address, bests, listed.address, room, scan_room, peaks, softmaxes, runs)
    plan_elementwise(program, clear_counters, Counters(counts.address), counts.shape[0])
    kernel = (SCAN_PAIRS if runs.part_bits == STANDALONE else SCAN_BOXES)[scoring.scores.dtype]
    launch(program, kernel, Scan(scoring, candidates), images * blocks, blocks)
    return candidates
