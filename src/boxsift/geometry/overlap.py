"""When one box suppresses another, and the small region by which a box can find all that might."""

import math
from typing import NamedTuple

from boxsift.geometry.rotated import hull, intersection
from boxsift.geometry.shapes import ROTATED, Shape, real
from boxsift.jit.primitives import f32, f64, fmax, fmin, product
from boxsift.jit.records import F32, F64, I32

Core = tuple[float, float, float, float]

# Within these, and from MIN_INSET_THRESHOLD up, an IoU is accurate to a few roundings, which INSET_MARGIN covers.
MIN_AREA, MAX_AREA = 1e-30, 1e38
MIN_INSET_THRESHOLD = 1e-6
INSET_MARGIN = 0.999
CLOSE_CALL = 1e-6  # of the whole: many times what rounding, fused or not, can do to a product and a quotient


class Rule(NamedTuple):
    threshold: F64
    over_smaller: I32  # divide by the smaller area instead of the union
    inset: F32  # see `core`
    area_offset: F32  # added to each side of a box: Caffe's "+ 1"
    overlap_offset: F32  # and of an intersection; no greater than area_offset
    least_side: F32  # an intersection's sides must exceed this, before the offset


def make_rule(
    threshold: float,
    over_smaller: bool = False,
    area_offset: float = 0.0,
    overlap_offset: float = 0.0,
    least_side: float = 0.0,
) -> Rule:
    has_inset = threshold >= MIN_INSET_THRESHOLD and not over_smaller
    inset = INSET_MARGIN * threshold / (1 + threshold) if has_inset else 0.0
    return Rule(threshold, over_smaller, inset, area_offset, overlap_offset, least_side)


def area(box: Shape, rule: Rule) -> float:
    offset = real(rule.area_offset)
    return product(box[2] - box[0] + offset, box[3] - box[1] + offset)


def exceeds(common: float, area_a: float, area_b: float, rule: Rule) -> bool:
    """Whether the rounded quotient is above the threshold. Only a close call needs the slow division."""
    whole, threshold = fmin(area_a, area_b) if rule.over_smaller else area_a + area_b - common, real(rule.threshold)
    surplus = common - whole * threshold
    if (abs(surplus) > whole * real(CLOSE_CALL)) & (whole > real(MIN_AREA)):
        return surplus > real(0)
    return real(common / whole) > threshold


def suppresses(better: Shape, worse: Shape, rule: Rule) -> bool:
    """For finite boxes. Rounding could tell the two orders apart, so callers keep to this one."""
    if ROTATED:
        if not (better[2] > 0 and better[3] > 0 and worse[2] > 0 and worse[3] > 0):
            return False
        area_a, area_b = product(f64(better[2]), f64(better[3])), product(f64(worse[2]), f64(worse[3]))
        common = fmin(fmin(area_a, area_b), fmax(0.0, intersection(better, worse)))
        return exceeds(common, area_a, area_b, rule)
    width = fmin(better[2], worse[2]) - fmax(better[0], worse[0])
    height = fmin(better[3], worse[3]) - fmax(better[1], worse[1])
    meet = (width > real(rule.least_side)) & (height > real(rule.least_side))
    common = product(width + real(rule.overlap_offset), height + real(rule.overlap_offset))
    return meet & exceeds(common, area(better, rule), area(worse, rule), rule)


def no_core() -> Core:
    return f32(math.inf), f32(math.inf), f32(-math.inf), f32(-math.inf)


def core(box: Shape, rule: Rule) -> Core:
    """An upright float32 box that touches the core of every box that suppresses this one, or that this one does.

    Boxes with an IoU above t still touch once each side of each has moved inward by t / (1 + t) of its
    size. Rounding is monotonic, so it cannot part them. A box that overlaps nothing gets `no_core()`.
    """
    if real(rule.threshold) >= real(1):
        return no_core()
    if ROTATED:
        if not (box[2] > 0 and box[3] > 0):
            return no_core()
        left, top, right, bottom = hull(box)
        return f32(left), f32(top), f32(right), f32(bottom)
    offset = real(rule.overlap_offset)
    width, height = box[2] - box[0] + offset, box[3] - box[1] + offset
    if not (width > real(0) and height > real(0)):
        return no_core()
    size = width * height
    ordinary = (size > real(MIN_AREA)) & (size < real(MAX_AREA))
    x, y = (width * real(rule.inset), height * real(rule.inset)) if ordinary else (real(0), real(0))
    return f32(box[0] + x), f32(box[1] + y), f32(box[2] + (offset - x)), f32(box[3] + (offset - y))


def is_empty(region: Core) -> bool:
    return region[0] > region[2]


def touches(a: Core, b: Core) -> bool:
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])
