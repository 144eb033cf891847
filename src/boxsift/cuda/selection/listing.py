"""How a scanning warp adds to its image's list: one atomic reserves the room, and only what passed is activated."""

from typing import NamedTuple

from boxsift.cuda.block import lane_index, warp_running_total
from boxsift.cuda.primitives import atomic_add, shuffle, warp_min, warp_sum
from boxsift.cuda.selection.candidates import (
    BEST,
    BLANK,
    COUNT,
    HEADER_WORDS,
    Candidates,
    key_of,
    list_of,
    note_best,
    pair_at,
    peaks_of,
)
from boxsift.cuda.sorting import INVALID
from boxsift.geometry.keys import NO_KEY
from boxsift.geometry.scoring import BoxTerms, Scoring
from boxsift.geometry.views import FLOAT32
from boxsift.jit.primitives import atomic_min, count_ones, i32, i64, trailing_zeros

THREADS = 128
SECTOR_KEYS = 4  # the least that memory writes

DTYPE = FLOAT32  # of the scores; each variant has its own

Ticket = tuple[int, int]  # in the first lane, where the warp's keys start; and how many come before this lane's


class Scan(NamedTuple):
    scoring: Scoring
    candidates: Candidates


def reserve(candidates: Candidates, image: int, amount: int) -> Ticket:
    """Room for this lane's `amount` of keys. The atomic is under way until `place_of` needs its answer."""
    total, start = warp_sum(amount), i32(0)
    if lane_index() == 0:
        start = atomic_add(candidates.headers, HEADER_WORDS * image + COUNT, total)
    return start, i32(warp_running_total(amount) - amount)


def place_of(ticket: Ticket) -> int:
    return i64(shuffle(ticket[0], 0)) + ticket[1]


def list_key(candidates: Candidates, image: int, place: int, key: int) -> None:
    if place < candidates.scan_room:
        list_of(candidates, image)[place] = min(key, INVALID | place)


def list_slots(job: Scan, terms: BoxTerms, image: int, run: int, first: int, mask: int, wants_peak: bool) -> int:
    """Lists the slots of a run that `mask` marks, counting from `first`. Returns their best key, if that is wanted."""
    peak, place = NO_KEY, place_of(reserve(job.candidates, image, count_ones(mask)))
    while mask and (wants_peak or place < job.candidates.scan_room):
        box, label = pair_at(job.candidates.runs, run, first + trailing_zeros(mask))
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
