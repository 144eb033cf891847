"""From a raw class score to a candidate's key: activation, objectness, power and the filters."""

import math
from typing import NamedTuple

from boxsift.geometry.elementary import exp, power, sigmoid, wide_exp, wide_log
from boxsift.geometry.keys import NO_KEY, key_number, make_key
from boxsift.geometry.views import View, locate, read
from boxsift.jit.primitives import f32, f64, i32, i64, leading_zeros, pointer, product, u32
from boxsift.jit.records import F32, I32, Address

IDENTITY, SIGMOID, SOFTMAX = range(3)
SAFE_SCORE = 1e-30  # below it, underflow could defeat MARGIN
MARGIN = 1 - 1e-4  # covers the rounding of every step between a raw score and the final one


class Scoring(NamedTuple):
    scores: View  # [image, box, class]
    objectness: View  # [image, box]; may be absent
    allowed: Address  # a bit for each class that may be returned, or null for all
    boxes: I32
    classes: I32
    activation: I32
    power: F32
    threshold: F32
    background: I32  # -1 for none
    best_only: I32
    class_first: I32  # ties go to the lower class before the lower box


class BoxTerms(NamedTuple):
    """What all of a box's scores share."""

    objectness: F32
    largest: F32  # of the logits under a softmax
    total: F32  # the softmax's denominator


def no_terms() -> BoxTerms:
    """For scores that stand alone."""
    return BoxTerms(f32(1), f32(0), f32(1))


def has_box_terms(scoring: Scoring) -> bool:
    return scoring.activation == SOFTMAX or scoring.objectness.address != 0


def is_raw(scoring: Scoring) -> bool:
    """Whether the scores are final as they stand, objectness aside."""
    return scoring.activation == IDENTITY and scoring.power == f32(1)


def raw_objectness(scoring: Scoring, image: int, box: int) -> float:
    return read(locate(scoring.objectness, image, box, 0), scoring.objectness.dtype)


def objectness(scoring: Scoring, image: int, box: int) -> float:
    if scoring.objectness.address == 0:
        return f32(1)
    raw = raw_objectness(scoring, image, box)
    return sigmoid(raw) if scoring.activation == SIGMOID else raw


def softmax_term(raw: float, largest: float, classes: int) -> float:
    """One term of a denominator, on a lattice coarse enough that float64 sums it exactly, in any order."""
    lattice = f64(i64(1) << 32 - leading_zeros(i32(classes)))
    return (f64(exp(raw - largest)) + lattice) - lattice


def final_score(scoring: Scoring, terms: BoxTerms, raw: float) -> float:
    if scoring.activation != IDENTITY:
        is_sigmoid = scoring.activation == SIGMOID
        growth = exp(-raw if is_sigmoid else raw - terms.largest)
        raw = (f32(1) if is_sigmoid else growth) / (f32(1) + growth if is_sigmoid else terms.total)
    score = product(raw, terms.objectness)
    return score if scoring.power == f32(1) else power(score, scoring.power)


def raw_floor(scoring: Scoring, terms: BoxTerms, score: float) -> float:
    """A raw score below which the final one is certainly below `score`, so that it need not be computed."""
    if is_raw(scoring) and terms.objectness == f32(1):
        return score
    if not (score > f32(SAFE_SCORE) and terms.objectness > f32(0)):
        return f32(-math.inf)
    needed = f64(score) * MARGIN
    if scoring.power != f32(1):
        needed = wide_exp(wide_log(needed) / f64(scoring.power)) * MARGIN
    share = needed / f64(terms.objectness)
    if not (needed > SAFE_SCORE and share > SAFE_SCORE):
        return f32(-math.inf)
    if scoring.activation == IDENTITY:
        return f32(share)
    if share >= 1.0:
        return f32(math.inf)
    if scoring.activation == SIGMOID:
        return f32(wide_log(share / (1.0 - share)))
    return f32(f64(terms.largest) + wide_log(share * f64(terms.total)))


def is_allowed(scoring: Scoring, label: int) -> bool:
    return scoring.allowed == 0 or pointer(scoring.allowed, i32)[label >> 5] >> (label & 31) & 1 != 0


def is_wanted(scoring: Scoring, label: int) -> bool:
    return label != scoring.background and is_allowed(scoring, label)


def pair_number(scoring: Scoring, box: int, label: int) -> int:
    return i32(label * scoring.boxes + box if scoring.class_first else box * scoring.classes + label)


def box_and_label(scoring: Scoring, key: int) -> tuple[int, int]:
    number, span = u32(key_number(key)), u32(scoring.boxes if scoring.class_first else scoring.classes)
    major = u32(number // span)
    minor = i32(number - major * span)
    return (minor, i32(major)) if scoring.class_first else (i32(major), minor)


def candidate(scoring: Scoring, score: float, box: int, label: int) -> int:
    """The key of a pair with this final score, or NO_KEY if a filter drops it."""
    if score > scoring.threshold and is_wanted(scoring, label):
        return make_key(score, pair_number(scoring, box, label))
    return NO_KEY
