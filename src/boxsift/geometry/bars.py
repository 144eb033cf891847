"""A low threshold lets through far more scores than will ever be examined, so a scan takes only those above a bar.

The bar is the median of the maxima of some groups of samples. A poor guess costs another scan, never a result.
"""

import math

from boxsift.geometry.elementary import LN2
from boxsift.geometry.problems import GOLDEN_RATIO
from boxsift.geometry.scoring import Scoring, is_wanted
from boxsift.geometry.views import locate
from boxsift.jit.primitives import f32, i64, u32

HIGH_THRESHOLD = 0.1875  # real heads have few scores above it


def group_size(scoring: Scoring, expected: int, most: int) -> int:
    """So many samples have an even chance of holding one of the `expected` best scores. 0 for no sample."""
    size = math.ceil(LN2 * scoring.boxes * scoring.classes / expected)
    return size if size <= most and scoring.threshold < f32(HIGH_THRESHOLD) else 0


def sample_at(scoring: Scoring, image: int, sample: int) -> tuple[int, bool]:
    """The address of a sample, and whether it counts."""
    place = i64(u32(sample * GOLDEN_RATIO)) * scoring.boxes  # with 32 bits of fraction
    box, label = place >> 32, i64(u32(place)) * scoring.classes >> 32
    return locate(scoring.scores, image, box, label), is_wanted(scoring, label)
