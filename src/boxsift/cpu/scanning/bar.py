"""Samples the bar that `geometry/bars.py` describes, and gives up as soon as few scores seem to pass anyway."""

import math

from boxsift.cpu.sorting import median
from boxsift.geometry.bars import group_size, sample_at
from boxsift.geometry.keys import MAX_NUMBER, NO_KEY, make_key
from boxsift.geometry.scoring import Scoring, final_score, no_terms, raw_floor
from boxsift.geometry.views import read
from boxsift.jit.primitives import f32, fmax
from boxsift.jit.records import Floats

GROUPS = 15
CANDIDATES_A_SAMPLE = 4  # with fewer expected for each sample in a group, sampling takes longer than it saves
FEW_PASSING = 2  # in a group; the threshold alone then leaves no more than three times what is expected


def sampled_stop(scoring: Scoring, image: int, expected: int, maxima: Floats) -> int:
    """A key before which about so many candidates should lie, or NO_KEY if a sample would not repay its time."""
    size = group_size(scoring, expected, expected // CANDIDATES_A_SAMPLE)
    if size == 0:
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
