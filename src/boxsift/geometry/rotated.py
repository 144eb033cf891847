"""The exact overlap of rotated boxes, in float64.

One box is moved into the other's frame, so distance from the origin costs no precision. Clamping its outline
into the upright box then leaves a curve that encloses just their intersection. That needs no list of
vertices, and since clamping is continuous, shared edges and corners are not special cases.
"""

from boxsift.geometry.elementary import cosine_and_sine
from boxsift.geometry.shapes import Shape
from boxsift.jit.primitives import f64, fma, fmax, fmin, product

Point = tuple[float, float]
HULL_MARGIN = 0.5 + 1e-9  # half, and enough to cover the error of a sine


def turn(x: float, y: float, cosine: float, sine: float) -> Point:
    return fma(x, cosine, -product(y, sine)), fma(x, sine, product(y, cosine))


def reach(half_x: float, half_y: float, cosine: float, sine: float) -> Point:
    """How far a turned box extends from its centre along each axis."""
    return fma(half_x, abs(cosine), product(half_y, abs(sine))), fma(half_x, abs(sine), product(half_y, abs(cosine)))


def hull(box: Shape) -> tuple[float, float, float, float]:
    cosine, sine = cosine_and_sine(f64(box[4]))
    x, y = reach(product(f64(box[2]), HULL_MARGIN), product(f64(box[3]), HULL_MARGIN), cosine, sine)
    return f64(box[0]) - x, f64(box[1]) - y, f64(box[0]) + x, f64(box[1]) + y


def mean_height(a: float, b: float, limit: float) -> float:
    """The mean of a line that runs from a to b, once clamped to -limit .. limit."""
    low, high = fmin(a, b), fmax(a, b)
    bottom, top = fmin(fmax(low, -limit), limit), fmin(fmax(high, -limit), limit)
    if bottom == top:
        return top
    outside = product(limit, (high - top) - (bottom - low))
    return fma(top - bottom, product(top + bottom, 0.5), outside) / (high - low)


def area_under(start: Point, end: Point, half: Point) -> float:
    """The signed area between the x axis and an edge that is clamped into the box -half .. half."""
    left, right = fmin(fmax(start[0], -half[0]), half[0]), fmin(fmax(end[0], -half[0]), half[0])
    if left == right:
        return 0.0
    run, rise = end[0] - start[0], end[1] - start[1]
    first, last = fma((left - start[0]) / run, rise, start[1]), fma((right - end[0]) / run, rise, end[1])
    return product(right - left, mean_height(first, last, half[1]))


def intersection(a: Shape, b: Shape) -> float:
    """Of two boxes with positive sides."""
    half_a = product(f64(a[2]), 0.5), product(f64(a[3]), 0.5)
    half_b = product(f64(b[2]), 0.5), product(f64(b[3]), 0.5)
    cosine, sine = cosine_and_sine(f64(a[4]))
    x, y = turn(f64(b[0]) - f64(a[0]), f64(b[1]) - f64(a[1]), cosine, -sine)
    cosine, sine = cosine_and_sine(fmin(fmax(f64(b[4]) - f64(a[4]), -1e308), 1e308))

    # Boxes that one of their four axes separates get exactly zero, and quickly.
    reach_a, reach_b = reach(half_a[0], half_a[1], cosine, sine), reach(half_b[0], half_b[1], cosine, sine)
    along, across = turn(x, y, cosine, -sine)
    if abs(x) >= half_a[0] + reach_b[0] or abs(y) >= half_a[1] + reach_b[1]:
        return 0.0
    if abs(along) >= half_b[0] + reach_a[0] or abs(across) >= half_b[1] + reach_a[1]:
        return 0.0

    ahead, aside = turn(half_b[0], half_b[1], cosine, sine), turn(half_b[0], -half_b[1], cosine, sine)
    corner, area = (x - aside[0], y - aside[1]), 0.0
    for _ in range(4):
        following = x + ahead[0], y + ahead[1]
        area += area_under(corner, following, half_a)
        corner, ahead, aside = following, aside, (-ahead[0], -ahead[1])
    return area
