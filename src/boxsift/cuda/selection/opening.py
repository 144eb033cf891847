"""The kernel that opens a selection, one block for each image: it clears the counters and sets the bar.

A low threshold lets through far more scores than will ever be examined. So the scan lists only those above a bar,
which a sample places where a few thousand should be left. A poor guess costs a refill, never a result.
"""

import math
from typing import NamedTuple

from boxsift.cuda.block import lane_index, warp_index, warp_max
from boxsift.cuda.primitives import WARP, barrier, block_index, shared, store_four, thread_index, warp_min
from boxsift.cuda.runtime.launcher import CudaKernel
from boxsift.cuda.selection.candidates import Candidates
from boxsift.geometry.keys import MAX_NUMBER, ordered, unordered
from boxsift.geometry.problems import GOLDEN_RATIO
from boxsift.geometry.scoring import Scoring, final_score, is_wanted, no_terms
from boxsift.geometry.views import locate, read_four
from boxsift.jit.primitives import bitcast, f32, fmax, i32, i64, u32

GROUPS = 16  # of samples, a warp for each
THREADS = GROUPS * WARP
MOST_SAMPLES = 32 * WARP  # in a group
HIGH_THRESHOLD = 0.1875  # real heads have few scores above it

# Shared memory
MAXIMA = 0  # int32 [GROUPS]


class Opening(NamedTuple):
    scoring: Scoring
    candidates: Candidates


def group_size(scoring: Scoring, expected: int) -> int:
    """So many samples have an even chance of holding one of the `expected` best scores. 0 for no sample."""
    size = math.ceil(math.log(2) * scoring.boxes * scoring.classes / expected)
    return size if size <= MOST_SAMPLES and scoring.threshold < HIGH_THRESHOLD else 0


def sample_at(scoring: Scoring, image: int, size: int, sample: int) -> tuple[int, bool]:
    """The address of one of the warp's samples, and whether it counts."""
    place = i64(u32((warp_index() * size + sample) * GOLDEN_RATIO)) * scoring.boxes  # with 32 bits of fraction
    box, label = place >> 32, i64(u32(place)) * scoring.classes >> 32
    return locate(scoring.scores, image, box, label), sample < size and is_wanted(scoring, label)


def group_maximum(scoring: Scoring, image: int, size: int) -> int:
    """As `ordered`."""
    largest, nothing = f32(-math.inf), f32(-math.inf)
    for first in range(lane_index(), size, 4 * WARP):
        a, b = sample_at(scoring, image, size, first), sample_at(scoring, image, size, first + WARP)
        c, d = sample_at(scoring, image, size, first + 2 * WARP), sample_at(scoring, image, size, first + 3 * WARP)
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
