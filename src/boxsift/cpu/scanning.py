"""Fills a pool with an image's best candidates.

Threads share the first scan of a lone image, each with a pool of its own. One that ends pours its pool together with
any that waits in the launch's common word, and leaves the result there. The last has the whole, and goes on alone.
"""

import math

from boxsift.cpu.box_scan import scan_boxes
from boxsift.cpu.pair_scan import scan_pairs
from boxsift.cpu.pool import COUNT, SCANNED, Pool, pool_at, pour
from boxsift.cpu.primitives import address_of, atomic_load, release, swap_if
from boxsift.cpu.runs import SLICES, Slices, make_buffers
from boxsift.cpu.sorting import median
from boxsift.geometry.bars import group_size, sample_at
from boxsift.geometry.keys import MAX_NUMBER, NO_KEY, make_key
from boxsift.geometry.scoring import Scoring, final_score, has_box_terms, no_terms, raw_floor
from boxsift.geometry.views import read
from boxsift.jit.primitives import f32, fmax
from boxsift.jit.records import Floats, Longs

GROUPS = 15
CANDIDATES_A_SAMPLE = (
    4  # with fewer expected for each sample in a group, sampling takes longer than it saves
)
FEW_PASSING = 2  # in a group; the threshold alone then leaves no more than three times what is expected


def sampled_stop(scoring: Scoring, image: int, expected: int, maxima: Floats) -> int:
    """A key before which about so many candidates should lie, or NO_KEY if a sample would not repay its time."""
    size = group_size(scoring, expected, expected // CANDIDATES_A_SAMPLE)
    if scoring.best_only or has_box_terms(scoring):
        return NO_KEY
    floor, passed = raw_floor(scoring, no_terms(), scoring.threshold), 0
    for group in range(GROUPS):
        largest = f32(-math.inf)
        for sample in range(group * size, (group + 1) * size):
            address, counts = sample_at(scoring, image, sample)
            raw = read(address, scoring.scores.dtype) if counts else f32(math.nan)
            largest, passed = fmax(largest, raw), passed + (raw >= floor)
        if passed <= FEW_PASSING * (group + 1):
            return NO_KEY
        maxima[group] = largest
    bar = final_score(scoring, no_terms(), median(maxima, GROUPS))
    return make_key(bar, MAX_NUMBER) if bar > scoring.threshold else NO_KEY


def scan(scoring: Scoring, image: int, slices: Slices, pool: Pool, buffers: int) -> None:
    if scoring.best_only or has_box_terms(scoring):
        scan_boxes(scoring, image, slices, pool, make_buffers(buffers, scoring.classes))
    else:
        scan_pairs(scoring, image, slices, pool, make_buffers(buffers, scoring.classes))
    pool.state[SCANNED] = slices[1] - slices[0]


def join(a: Pool, b: Pool) -> Pool:
    """The fuller pool, with the other's keys. The other's memory is released."""
    source, target = (a, b) if a.state[COUNT] < b.state[COUNT] else (b, a)
    pour(source, target)
    target.state[SCANNED] += source.state[SCANNED]
    release(address_of(source.state))
    return target


def gather(pool: Pool, common: Longs) -> int:
    """The memory of the pool for the whole image, or 0 if that is left to another thread."""
    while pool.state[SCANNED] < SLICES:
        waiting = atomic_load(common, 0)
        if swap_if(common, 0, waiting, 0 if waiting else address_of(pool.state)):
            if waiting == 0:
                return 0
            pool = join(pool, pool_at(waiting, pool.start, pool.room))
    return address_of(pool.state)
