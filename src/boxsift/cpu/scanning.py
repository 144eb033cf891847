"""Fills a pool with an image's best candidates.

Threads share the first scan of a lone image, each with a pool of its own. One that ends pours its pool together with
any that waits in the launch's common word, and leaves the result there. The last has the whole, and goes on alone.
"""

import math

from boxsift.cpu.box_scan import scan_boxes
from boxsift.cpu.pair_scan import scan_pairs
from boxsift.cpu.pool import COUNT, SCANNED, STOP, Pool, pool_at, pour
from boxsift.cpu.primitives import address_of, atomic_load, release, swap_if
from boxsift.cpu.runs import SLICES, Slices, make_buffers
from boxsift.cpu.sorting import median
from boxsift.geometry.bars import group_size, sample_at
from boxsift.geometry.keys import FIRST_KEY, MAX_NUMBER, NO_KEY, make_key
from boxsift.geometry.scoring import Scoring, box_and_label, final_score, has_box_terms, no_terms, raw_floor
from boxsift.geometry.views import read
from boxsift.jit.primitives import f32, fmax, pointer
from boxsift.jit.records import Floats, Longs

GROUPS = 15
CANDIDATES_A_SAMPLE = 4  # with fewer expected for each sample in a group, sampling takes longer than it saves
FEW_PASSING = 2  # in a group; the threshold alone then leaves no more than three times what is expected


def scans_pairs(scoring: Scoring, start: int) -> bool:
    """That is the quicker scan, but it pools every class of a box. Where only the best counts, it gets one round."""
    return not has_box_terms(scoring) and not (scoring.best_only and (scoring.allowed != 0 or start != FIRST_KEY))


def keep_best_classes(scoring: Scoring, pool: Pool, seen: Longs) -> None:
    """Of a sorted pool, keeps each box's first key. `seen` has room for a bit a box."""
    for word in range(scoring.boxes // 64 + 1):
        seen[word] = 0
    count = 0
    for rank in range(pool.state[COUNT]):
        pool.keys[count] = key = pool.keys[rank]
        box = box_and_label(scoring, key)[0]
        count += ~seen[box >> 6] >> (box & 63) & 1
        seen[box >> 6] |= 1 << (box & 63)
    pool.state[COUNT] = count


def sampled_stop(scoring: Scoring, image: int, expected: int, maxima: Floats) -> int:
    """A key before which about so many candidates should lie, or NO_KEY if a sample would not repay its time."""
    size = group_size(scoring, expected, expected // CANDIDATES_A_SAMPLE)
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
    if scans_pairs(scoring, pool.start):
        stop = sampled_stop(scoring, image, 2 * pool.room // 3, pointer(buffers, f32))
        if pool.start < stop < pool.state[STOP]:
            pool.state[STOP] = stop
        scan_pairs(scoring, image, slices, pool, make_buffers(buffers, scoring.classes))
    else:
        scan_boxes(scoring, image, slices, pool, make_buffers(buffers, scoring.classes))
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
