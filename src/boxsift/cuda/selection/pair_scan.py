"""The scan for scores that stand alone, so that one floor serves all. A thread screens one run of them."""

from boxsift.cuda.primitives import await_previous_kernel, ballot, block_index, thread_index
from boxsift.cuda.selection.candidates import Runs, peak_of, read_header, standalone_pair
from boxsift.cuda.selection.listing import DTYPE, THREADS, Scan, list_key, list_slots, place_of, record_peak, reserve
from boxsift.cuda.selection.screening import screen_quickly, slots_of
from boxsift.geometry.bars import HIGH_THRESHOLD
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY, make_key
from boxsift.geometry.scoring import Scoring, is_raw, is_wanted, no_terms, pair_number, raw_floor
from boxsift.geometry.views import locate, read
from boxsift.jit.primitives import count_ones, f32, i32, trailing_zeros


def wanted_slots(scoring: Scoring, runs: Runs, run: int, mask: int) -> int:
    """Leaves out the background, whose scores would often fill the list."""
    rest = mask
    while rest:
        if not is_wanted(scoring, standalone_pair(runs, run, trailing_zeros(rest))[1]):
            mask = i32(mask & ~(rest & -rest))
        rest = i32(rest & rest - 1)
    return mask


def take_raw(job: Scan, image: int, run: int, mask: int) -> tuple[int, int]:
    """The key of the first slot in the mask, and the rest of the mask. An empty one reads the first score of all."""
    box, label = standalone_pair(job.candidates.runs, run if mask else 0, trailing_zeros(mask if mask else i32(1)))
    score = read(locate(job.scoring.scores, image, box, label), DTYPE)
    key = make_key(score, pair_number(job.scoring, box, label))
    return key if score > job.scoring.threshold else NO_KEY, i32(mask & mask - 1)


def list_raw(job: Scan, image: int, run: int, mask: int) -> None:
    """`list_slots` for final scores of wanted classes. An object fills a few runs, so four go at once, unbranched."""
    left = i32(count_ones(mask))
    ticket = reserve(job.candidates, image, left)
    while ballot(left > i32(0)):
        a, mask = take_raw(job, image, run, mask)
        b, mask = take_raw(job, image, run, mask)
        c, mask = take_raw(job, image, run, mask)
        d, mask = take_raw(job, image, run, mask)
        keys, place = (a, b, c, d), place_of(ticket)
        for k in range(4):
            if i32(k) < left:
                list_key(job.candidates, image, place + k, keys[k])
        ticket, left = (ticket[0], i32(ticket[1] + 4)), i32(left - 4) if place < job.candidates.scan_room else i32(0)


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
        if is_raw(scoring):
            list_raw(job, image, run, mask)
        else:
            list_slots(job, terms, image, run, 0, mask, False)
    record_peak(job.candidates, image, run, peak)
