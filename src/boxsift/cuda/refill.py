"""Refills an image's list of candidates from the runs with the best peaks. Few real images ever need it."""

import math

from boxsift.cuda.block import TALLY, THREADS, read_tally, reset_tally
from boxsift.cuda.candidates import (
    BLANK,
    STANDALONE,
    Candidates,
    best_noted,
    key_of,
    list_of,
    pair_at,
    peak_of,
    peaks_of,
    read_header,
    terms_of_run,
)
from boxsift.cuda.caps import is_full
from boxsift.cuda.picking import PICKED, find_cut, pick
from boxsift.cuda.primitives import WARP, atomic_add, ballot, barrier, block_index, shared, thread_index
from boxsift.cuda.screening import MASK_BITS, screen, slots_before, slots_of
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY, key_score, make_key
from boxsift.geometry.problems import Grouping, Selection
from boxsift.geometry.scoring import Scoring, raw_floor
from boxsift.jit.primitives import f32, fmax, i32, i64, trailing_zeros
from boxsift.jit.records import Ints

NEXT_SCORE = 1 << 32  # added to a key, it gives the next lower score


def relist_run(
    scoring: Scoring,
    grouping: Grouping,
    candidates: Candidates,
    taken: Ints,
    run: int,
    start: int,
    stop: int,
    any_full: bool,
) -> int:
    """Lists the run's keys from `start` to before `stop`, and returns a peak for those after them."""
    image, runs, peak = block_index(), candidates.runs, NO_KEY
    terms = terms_of_run(scoring, candidates, image, run)
    for first in range(0, runs.length, MASK_BITS):
        mask = slots_before(runs.length - first)
        if runs.part_bits == STANDALONE:
            least = fmax(scoring.threshold, key_score(stop + NEXT_SCORE))
            floor = f32(-math.inf) if any_full else raw_floor(scoring, terms, least)
            mask, _, below = screen(
                slots_of(scoring, runs, image, run, scoring.scores.dtype), runs.length, floor, False
            )
            peak = peak_of(scoring, below, run) if floor > f32(-math.inf) else NO_KEY
        while mask:
            box, label = pair_at(scoring, runs, run, first + trailing_zeros(mask))
            mask, key = i32(mask & mask - 1), NO_KEY
            if label < scoring.classes:
                key = key_of(scoring, terms, image, box, label, scoring.scores.dtype)
            if start <= key < NO_KEY and not (any_full and is_full(grouping, taken, box, label)):
                if key < stop:
                    list_of(candidates, image)[atomic_add(shared(TALLY, i32), 0, 1)] = key
                else:
                    peak = min(peak, key)
    return peak


def fill_blanks(candidates: Candidates) -> None:
    """Must come before the first refill."""
    peaks, run = peaks_of(candidates, block_index()), i32(thread_index())
    while run < candidates.runs.per_image:
        if ballot(run & WARP - 1 == 0 and peaks[run] == BLANK):
            peaks[run] = NO_KEY
        run = i32(run + THREADS)
    barrier()


def refill(
    job: Selection, candidates: Candidates, taken: Ints, start: int, wanted: int, any_full: bool
) -> tuple[int, int]:
    """Lists all keys from `start` to some stop, from at most `wanted` runs. Returns their number and that stop.

    Those runs get new peaks, so that none is read again until it has more to give.
    """
    runs, peaks, best = (
        candidates.runs,
        peaks_of(candidates, block_index()),
        best_noted(read_header(candidates, block_index())[1]),
    )
    wanted = min(wanted, split(candidates.room, runs.length)[0], THREADS)
    cut = find_cut(peaks, runs.per_image, best, make_key(job.scoring.threshold, 0), wanted)
    found, stop = pick(peaks, runs.per_image, best, cut), max(start, cut)  # the scan's peaks may have been seen since
    reset_tally()
    if thread_index() < found:
        run = i64(shared(PICKED, i32)[thread_index()])
        peaks[run] = relist_run(job.scoring, job.grouping, candidates, taken, run, start, stop, any_full)
    return i32(read_tally()), stop
