"""The scan for scores that stand alone, so that one floor serves all.

A first pass without branches marks the groups of values that deserve a second, which collects the hits.
"""

from typing import NamedTuple

from boxsift.cpu.primitives import any_at_least, at_least
from boxsift.cpu.scanning.pool import STOP, Pool, least_score, offer_all
from boxsift.cpu.scanning.runs import HITS, RUN, WIDE, Buffers, Slices, bounds_of, halves_may_pass, load_run, passing
from boxsift.cpu.scanning.walk import Walk, make_walk, mark_scores
from boxsift.geometry.indices import make_divisor, split_by
from boxsift.geometry.keys import NO_KEY, make_key
from boxsift.geometry.scoring import Scoring, final_score, is_raw, is_wanted, no_terms, pair_number, raw_floor
from boxsift.geometry.views import BFLOAT16, FLOAT16, locate
from boxsift.jit.primitives import advance, f32, trailing_zeros
from boxsift.jit.records import I64, Floats

STREAMS = 4  # read in so many places at once, main memory gives nearly twice as much


class Run(NamedTuple):
    values: Floats
    count: I64  # type: ignore[assignment]
    box: I64  # the first, counted along its line
    label: I64  # the line's first class


def mark_groups(walk: Walk, run: Run, floor: float, buffers: Buffers) -> int:
    """Returns how many groups of WIDE values there are. The hopeful are those in which a score passes, and the last."""
    last = (run.count - 1) // WIDE
    stride, group, turn = -(-last // STREAMS) if run.count > RUN else 1, 0, 0
    for _ in range(last):
        some = advance(run.values, group * WIDE)
        if walk.is_masked:
            buffers.hopeful[group] = f32(at_least(some, WIDE, floor) & buffers.wanted[group] != 0)
        else:
            buffers.hopeful[group] = f32(any_at_least(some, WIDE, floor) != 0)
        group, turn = (group + stride, turn) if group + stride < last else (turn + 1, turn + 1)
    buffers.hopeful[last] = f32(1)
    return last + 1


def offer_hits(scoring: Scoring, walk: Walk, run: Run, hits: int, pool: Pool, buffers: Buffers) -> None:
    """Takes the raw scores in `buffers.raw`, and their places in `buffers.marks`. The loops vectorise."""
    scores, keys = buffers.raw, buffers.keys
    by_pitch, by_boxes = make_divisor(walk.pitch), make_divisor(scoring.boxes)
    for hit in range(0 if is_raw(scoring) else hits):
        scores[hit] = final_score(scoring, no_terms(), scores[hit])
    for hit in range(hits):
        place, label = split_by(buffers.marks[hit], by_pitch)
        later, box = split_by(run.box + place, by_boxes)  # in a line of joined classes
        buffers.marks[hit] = label = run.label + later + label
        keys[hit] = make_key(scores[hit], pair_number(scoring, box, label))  # the pool applies the threshold
    for hit in range(hits if scoring.background >= 0 or scoring.allowed else 0):
        keys[hit] = keys[hit] if is_wanted(scoring, buffers.marks[hit]) else NO_KEY
    offer_all(pool, keys, hits)


def scan_run(scoring: Scoring, walk: Walk, run: Run, floor: float, pool: Pool, buffers: Buffers) -> float:
    """Returns the floor, which rises with the pool's bar."""
    groups, hits = mark_groups(walk, run, floor, buffers), 0
    for first in range(0, groups, WIDE):
        hopeful = passing(buffers.hopeful, first, groups, f32(1))
        while hopeful:
            group, hopeful = first + trailing_zeros(hopeful), hopeful & hopeful - 1
            mask = passing(run.values, group * WIDE, run.count, floor)
            mask &= buffers.wanted[group] if walk.is_masked else -1
            while mask:
                i, mask = group * WIDE + trailing_zeros(mask), mask & mask - 1
                buffers.marks[hits], buffers.raw[hits], hits = i, run.values[i], hits + 1
            if hits >= (HITS if group < groups - 1 else 1):
                stop = pool.state[STOP]
                offer_hits(scoring, walk, run, hits, pool, buffers)
                hits, floor = 0, floor if stop == pool.state[STOP] else floor_of(scoring, pool)
    return floor


def floor_of(scoring: Scoring, pool: Pool) -> float:
    return raw_floor(scoring, no_terms(), least_score(pool))


def scan_pairs(scoring: Scoring, image: int, slices: Slices, pool: Pool, buffers: Buffers) -> None:
    walk = make_walk(scoring)
    if walk.is_masked:
        mark_scores(walk, scoring.background, min(walk.boxes, scoring.boxes), buffers.wanted)
    scores, floor = scoring.scores, floor_of(scoring, pool)
    has_halves = (scores.dtype == FLOAT16 or scores.dtype == BFLOAT16) and walk.step == 2 and not walk.is_masked
    for line in range(scoring.classes if walk.width * walk.joined == 1 else 1):
        box, stop = bounds_of(slices, scoring.boxes * walk.joined)
        while box < stop and (walk.width > 1 or line != scoring.background):
            count = (min(walk.boxes, stop - box) - 1) * walk.pitch + walk.width
            address = locate(scores, image, box, line)
            if not has_halves or halves_may_pass(address, count, scores.dtype, floor):
                values = load_run(address, walk.step, count, scores.dtype, buffers.values)
                floor = scan_run(scoring, walk, Run(values, count, box, line), floor, pool, buffers)
            box += walk.boxes
