"""Reads every score once, on the whole GPU, and lists the candidates.

A thread first compares its run of raw scores with a floor, free of branches so that the loads overlap. Its warp
then reserves room in the image's list with one atomic, and only the scores that passed are activated.
"""

import math
from typing import NamedTuple

from boxsift.cuda.block import lane_index, warp_running_total
from boxsift.cuda.candidates import (
    BEST,
    BLANK,
    COUNT,
    HEADER_WORDS,
    STANDALONE,
    Candidates,
    Runs,
    key_of,
    list_of,
    note_best,
    pair_at,
    peak_of,
    peaks_of,
    read_header,
    score_of,
)
from boxsift.cuda.opening import HIGH_THRESHOLD, OPEN_SELECTION, Opening, group_size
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
from boxsift.cuda.screening import MASK_BITS, SHORT_RUN, screen_quickly, slots_of
from boxsift.cuda.sorting import INVALID
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY, key_score, make_key
from boxsift.geometry.problems import Selection
from boxsift.geometry.scoring import (
    SOFTMAX,
    BoxTerms,
    Scoring,
    candidate,
    final_score,
    has_box_terms,
    is_wanted,
    no_terms,
    objectness,
    raw_floor,
    softmax_term,
)
from boxsift.geometry.views import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, locate, read
from boxsift.jit.primitives import atomic_min, count_ones, f32, fmax, i32, i64, pointer, trailing_zeros, u32
from boxsift.jit.program import Program

THREADS = 128
SECTOR_KEYS = 4  # the least that memory writes
LOADS = 8  # in flight while a box is searched
FEW_SCORES = 200_000  # a call with no more leaves the GPU idle unless its standalone runs are short
SCAN_ROOM = 16_384
LEAST_EXPECTED, EXPECTED_PER_ROW, MOST_EXPECTED = 512, 16, 6144  # how many scores the bar should leave
LISTED_RUNS, FEWEST_RUNS = 1024, 64  # a list has room for so many whole runs, if they are standalone and if not

DTYPE = FLOAT32  # of the scores; each variant has its own


class Scan(NamedTuple):
    scoring: Scoring
    candidates: Candidates


def reserve(candidates: Candidates, image: int, amount: int) -> int:
    """Where this lane's `amount` of keys go in the image's list."""
    total, start = warp_running_total(amount), i32(0)
    if lane_index() == WARP - 1:
        start = atomic_add(candidates.headers, HEADER_WORDS * image + COUNT, total)
    return i64(shuffle(start, WARP - 1)) + total - amount


def list_key(candidates: Candidates, image: int, place: int, key: int) -> None:
    if place < candidates.scan_room:
        list_of(candidates, image)[place] = min(key, INVALID | place)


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
    best = warp_min(note_best(peak))
    is_blank = best == note_best(NO_KEY)
    if candidates.peaks and (not is_blank or lane_index() < SECTOR_KEYS):
        peaks_of(candidates, image)[run] = BLANK if is_blank else peak
    if not is_blank and lane_index() == 0:
        atomic_min(candidates.headers, HEADER_WORDS * image + BEST, best)


def wanted_slots(scoring: Scoring, runs: Runs, run: int, mask: int) -> int:
    """Leaves out the background, whose scores would often fill the list."""
    rest = mask
    while rest:
        if not is_wanted(scoring, pair_at(scoring, runs, run, trailing_zeros(rest))[1]):
            mask = i32(mask & ~(rest & -rest))
        rest = i32(rest & rest - 1)
    return mask


def scan_pairs(job: Scan, blocks: int) -> None:
    """For scores that stand alone, so that one floor serves all."""
    image, block = split(block_index(), blocks)
    scoring, run, terms = job.scoring, block * THREADS + thread_index(), no_terms()
    slots, length = slots_of(scoring, job.candidates.runs, image, run, DTYPE), job.candidates.runs.length
    mask, largest, _ = screen_quickly(slots, length, raw_floor(scoring, terms, scoring.threshold))
    await_previous_kernel()
    peak = NO_KEY
    if ballot(mask != 0):
        peak = peak_of(scoring, largest, run) if mask else NO_KEY
        bar = read_header(job.candidates, image)[2] if scoring.threshold < f32(HIGH_THRESHOLD) else scoring.threshold
        if bar > scoring.threshold:
            floor = raw_floor(scoring, terms, bar)
            mask = screen_quickly(slots, length, floor)[0] if largest >= floor else i32(0)
        if scoring.background >= 0 or scoring.allowed != 0:
            mask = wanted_slots(scoring, job.candidates.runs, run, mask)
        list_slots(job, terms, image, run, 0, mask, False)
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


_DTYPES = (FLOAT32, FLOAT16, BFLOAT16, FLOAT64)
SCAN_PAIRS = {dtype: CudaKernel(scan_pairs, THREADS, residents=8, early=True, DTYPE=dtype) for dtype in _DTYPES}
SCAN_BOXES = {dtype: CudaKernel(scan_boxes, THREADS, residents=8, early=True, DTYPE=dtype) for dtype in _DTYPES}


def plan_runs(scoring: Scoring, images: int) -> Runs:
    boxes, classes, scores = scoring.boxes, scoring.classes, scoring.scores
    box_major = boxes == 1 or (classes > 1 and abs(scores.stride2) <= abs(scores.stride1))
    step, line_step = (scores.stride2, scores.stride1) if box_major else (scores.stride1, scores.stride2)
    gap = line_step - step * (classes if box_major else boxes) if min(boxes, classes) > 1 else 0
    if scoring.best_only or has_box_terms(scoring):
        # With at most four lanes to a box, a class-major load still fills its sectors.
        part_bits = min(((classes - 1) // MASK_BITS).bit_length(), 5 if box_major else 2)
        count, length = boxes << part_bits, -(-classes >> part_bits)
    else:
        part_bits, length = STANDALONE, SHORT_RUN if images * boxes * classes <= FEW_SCORES else MASK_BITS
        count = -(-boxes * classes // (WARP * length)) * WARP
    return Runs(-(-count // THREADS) * THREADS, step, gap, length, part_bits, box_major)


def plan_scan(program: Program, job: Selection, images: int, room: int | None) -> Candidates:
    """Lists at most `room` candidates of each image. With None the list is short, and its peaks make up for that."""
    scoring, groups = job.scoring, job.grouping.capped_groups if job.grouping.cap else 0
    most = scoring.boxes * (min(scoring.classes, 1) if scoring.best_only else scoring.classes)
    runs, peaks, softmaxes, samples = (
        plan_runs(scoring, images) if most else Runs(0, 0, 0, 1, STANDALONE, False),
        0,
        0,
        0,
    )
    if room is None and most > SCAN_ROOM and not scoring.best_only:
        room = max((LISTED_RUNS if runs.part_bits == STANDALONE else FEWEST_RUNS) * runs.length, SCAN_ROOM)
        scan_room, peaks = SCAN_ROOM, program.scratch((images, runs.per_image), "int64").address
        if scoring.activation == SOFTMAX:
            softmaxes = program.scratch((images, scoring.boxes, 2), "float32").address
        if runs.part_bits == STANDALONE:
            samples = group_size(scoring, min(LEAST_EXPECTED + EXPECTED_PER_ROW * job.rows.limit, MOST_EXPECTED))
    else:
        room = scan_room = most if room is None else min(room, most)
    headers = program.scratch((images, HEADER_WORDS), "int32").address
    taken, listed = program.scratch((images, groups), "int32").address, program.scratch((images, room), "int64").address
    candidates = Candidates(headers, taken, listed, room, scan_room, peaks, softmaxes, runs)
    launch(program, OPEN_SELECTION, Opening(scoring, candidates), images, samples)
    kernel, blocks = (SCAN_PAIRS if runs.part_bits == STANDALONE else SCAN_BOXES), runs.per_image // THREADS
    launch(program, kernel[scoring.scores.dtype], Scan(scoring, candidates), images * blocks, blocks)
    return candidates
