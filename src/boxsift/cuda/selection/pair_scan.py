"""The scan for scores that stand alone, so that one floor serves all. A thread screens one run of them."""

from boxsift.cuda.primitives import await_previous_kernel, ballot, block_index, thread_index
from boxsift.cuda.selection.candidates import Runs, pair_at, peak_of, read_header
from boxsift.cuda.selection.listing import DTYPE, THREADS, Scan, list_slots, record_peak
from boxsift.cuda.selection.opening import HIGH_THRESHOLD
from boxsift.cuda.selection.screening import screen_quickly, slots_of
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY
from boxsift.geometry.scoring import Scoring, is_wanted, no_terms, raw_floor
from boxsift.jit.primitives import f32, i32, trailing_zeros


def wanted_slots(scoring: Scoring, runs: Runs, run: int, mask: int) -> int:
    """Leaves out the background, whose scores would often fill the list."""
    rest = mask
    while rest:
        if not is_wanted(scoring, pair_at(scoring, runs, run, trailing_zeros(rest))[1]):
            mask = i32(mask & ~(rest & -rest))
        rest = i32(rest & rest - 1)
    return mask


def scan_pairs(job: Scan, blocks: int) -> None:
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
