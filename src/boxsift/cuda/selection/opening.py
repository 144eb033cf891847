"""The kernel that opens a selection, one block for each image: it clears the counters and sets the bar."""

import math
from typing import NamedTuple

from boxsift.cuda.block import lane_index, warp_index, warp_max
from boxsift.cuda.primitives import WARP, barrier, block_index, shared, store_four, thread_index, warp_min
from boxsift.cuda.runtime.launcher import CudaKernel
from boxsift.cuda.selection.candidates import Candidates
from boxsift.geometry.bars import sample_at
from boxsift.geometry.keys import MAX_NUMBER, ordered, unordered
from boxsift.geometry.scoring import Scoring, final_score, no_terms
from boxsift.geometry.views import read_four
from boxsift.jit.primitives import bitcast, f32, fmax, i32

GROUPS = 16  # of samples, a warp for each
THREADS = GROUPS * WARP
MOST_SAMPLES = 32 * WARP  # in a group

# Shared memory
MAXIMA = 0  # int32 [GROUPS]


class Opening(NamedTuple):
    scoring: Scoring
    candidates: Candidates


def group_sample(scoring: Scoring, image: int, size: int, place: int) -> tuple[int, bool]:
    address, counts = sample_at(scoring, image, warp_index() * size + place)
    return address, place < size and counts


def group_maximum(scoring: Scoring, image: int, size: int) -> int:
    """As `ordered`."""
    largest, nothing = f32(-math.inf), f32(-math.inf)
    for first in range(lane_index(), size, 4 * WARP):
        a, b = group_sample(scoring, image, size, first), group_sample(scoring, image, size, first + WARP)
        c, d = (
            group_sample(scoring, image, size, first + 2 * WARP),
            group_sample(scoring, image, size, first + 3 * WARP),
        )
        raw = read_four(
            a[0], b[0] if b[1] else a[0], c[0] if c[1] else a[0], d[0] if d[1] else a[0], scoring.scores.dtype
        )
        largest = fmax(fmax(largest, raw[0] if a[1] else nothing), raw[1] if b[1] else nothing)
        largest = fmax(fmax(largest, raw[2] if c[1] else nothing), raw[3] if d[1] else nothing)
    return warp_max(ordered(largest))


def open_selection(job: Opening, size: int) -> None:
    scoring, candidates, image, maxima = job.scoring, job.candidates, block_index(), shared(MAXIMA, i32)
    bar = scoring.threshold
    if size:
        largest = group_maximum(scoring, image, size)
        if lane_index() == 0:
            maxima[warp_index()] = largest
        barrier()
        if warp_index() == 0:
            mine, below = maxima[lane_index() & GROUPS - 1], i32(0)
            for other in range(GROUPS):
                below = i32(below + (maxima[other] <= mine))
            median = unordered(warp_min(mine if below > GROUPS // 2 else i32(MAX_NUMBER)))
            bar = fmax(bar, final_score(scoring, no_terms(), median))
    if thread_index() == 0:
        store_four(candidates.headers, image, (i32(0), i32(0), bitcast(bar, i32), i32(0)))


OPEN_SELECTION = CudaKernel(open_selection, THREADS, 4 * GROUPS)
