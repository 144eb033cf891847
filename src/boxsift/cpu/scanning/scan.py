"""Fills a pool with an image's best candidates."""

from boxsift.cpu.scanning.bar import sampled_stop
from boxsift.cpu.scanning.box_scan import scan_boxes
from boxsift.cpu.scanning.pair_scan import scan_pairs
from boxsift.cpu.scanning.pool import COUNT, SCANNED, STOP, Pool
from boxsift.cpu.scanning.runs import Slices, make_buffers
from boxsift.geometry.keys import FIRST_KEY
from boxsift.geometry.scoring import Scoring, box_and_label, has_box_terms
from boxsift.jit.records import Longs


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


def scan(scoring: Scoring, image: int, slices: Slices, pool: Pool, memory: int) -> None:
    buffers = make_buffers(memory, scoring.classes)
    if scans_pairs(scoring, pool.start):
        stop = sampled_stop(scoring, image, 2 * pool.room // 3, buffers.floors)
        if pool.start < stop < pool.state[STOP]:
            pool.state[STOP] = stop
        scan_pairs(scoring, image, slices, pool, buffers)
    else:
        scan_boxes(scoring, image, slices, pool, buffers)
    pool.state[SCANNED] = slices[1] - slices[0]
