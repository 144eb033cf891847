"""Refills an image's list of candidates from the runs with the best peaks. Few real images ever need it."""

import math

from boxsift.cuda.block import TALLY, THREADS, read_tally, reset_tally
from boxsift.cuda.primitives import WARP, atomic_add, ballot, barrier, block_index, shared, thread_index
from boxsift.cuda.selection.candidates import (
    BETWEEN_SCORES,
    BLANK,
    STANDALONE,
    Candidates,
    key_of,
    list_of,
    pair_at,
    peak_of,
    peaks_of,
    terms_of_run,
)
from boxsift.cuda.selection.caps import is_full
from boxsift.cuda.selection.picking import PICKED, distance, pick
from boxsift.cuda.selection.screening import MASK_BITS, screen, slots_before, slots_of
from boxsift.cuda.suppression.batch import BATCH_END
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY, key_score, make_key
from boxsift.geometry.problems import Grouping, Selection
from boxsift.geometry.scoring import Scoring, is_raw, raw_floor
from boxsift.jit.primitives import f32, fmax, fmin, i32, i64, trailing_zeros, u64
from boxsift.jit.records import Ints

NEXT_SCORE = 1 << 32  # added to a key, it gives the next lower score
FAR = 1 << 61

# Shared memory
REACH = BATCH_END  # one int64: twice the span of the last refill, within which one histogram finds the next cut; or 0
REFILL_END = REACH + 8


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
            ceiling = fmin(f32(math.inf), key_score(start)) if is_raw(scoring) else f32(math.inf)
            slots = slots_of(scoring, runs, image, run, scoring.scores.dtype)
            mask, _, below = screen(slots, runs.length, floor, ceiling)
            peak = peak_of(scoring, below, run) if floor > f32(-math.inf) else NO_KEY
        while mask:
            box, label = pair_at(runs, run, first + trailing_zeros(mask))
            mask, key = i32(mask & mask - 1), NO_KEY
            if label < scoring.classes:
                key = key_of(scoring, terms, image, box, label, scoring.scores.dtype)
            if start <= key < NO_KEY and not (any_full and is_full(grouping, taken, box, label)):
                if key < stop:
                    list_of(candidates, image)[atomic_add(shared(TALLY, i32), 0, 1)] = key
                else:
                    peak = min(peak, key)
    return peak


def prepare_peaks(candidates: Candidates, start: int) -> int:
    """Must come before the first refill. Returns a start just before the given one, and no peak comes before that.

    It fills in the peaks that the scan left blank, and lowers those whose keys have been seen to the new start.
    """
    peaks, run, start = peaks_of(candidates, block_index()), i32(thread_index()), start - BETWEEN_SCORES
    while run < candidates.runs.per_image:
        is_blank = ballot(run & WARP - 1 == 0 and peaks[run] == BLANK)
        peaks[run], run = NO_KEY if is_blank else max(peaks[run], start + run), i32(run + THREADS)
    if thread_index() == 0:
        shared(REACH, i64)[0] = 0
    barrier()
    return start


def refill(
    job: Selection, candidates: Candidates, taken: Ints, start: int, wanted: int, any_full: bool
) -> tuple[int, int]:
    """Lists all keys from `start` to some stop, from at most `wanted` runs. Returns their number and that stop.

    Those runs get new peaks, so that none is read again until it has more to give.
    """
    runs, peaks, stop = candidates.runs, peaks_of(candidates, block_index()), make_key(job.scoring.threshold, 0)
    wanted, reach = min(wanted, split(candidates.room, runs.length)[0]), shared(REACH, i64)
    if reach[0] and u64(reach[0]) < distance(start, stop):
        stop = start + reach[0]
    found, stop = pick(peaks, runs.per_image, start, stop, wanted, False)  # neighbouring runs load together
    if thread_index() == 0:
        reach[0] = i64(min(distance(start, stop), u64(FAR))) * 2 if 2 * found > wanted else 0
    reset_tally()
    if thread_index() < found:
        run = i64(shared(PICKED, i32)[thread_index()])
        peaks[run] = relist_run(job.scoring, job.grouping, candidates, taken, run, start, stop, any_full)
    return i32(read_tally()), stop
