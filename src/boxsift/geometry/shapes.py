"""A box as kernels hold it: x1, y1, x2, y2 and an unused 0, or for a rotated box cx, cy, w, h and its angle."""

from typing import Any, NamedTuple

from boxsift.geometry.views import View, locate, read, read_number, read_sides
from boxsift.jit.primitives import f32, f64

Shape = tuple[float, float, float, float, float]

# Kernel variants override these three.
ROTATED = False
DOUBLE = False
real = f32


class Variant(NamedTuple):
    rotated: bool
    double: bool


VARIANTS: dict[Variant, dict[str, Any]] = {
    Variant(rotated, double): {"ROTATED": rotated, "DOUBLE": double, "real": f64 if double else f32}
    for rotated in (False, True)
    for double in (False, True)
}


def shape_size() -> int:
    return 5 if ROTATED else 4


def real_bytes() -> int:
    return 8 if DOUBLE else 4


def read_shape(boxes: View, image: int, box: int, label: int) -> Shape:
    """From a view [image, box, class, coordinate]."""
    at, step, dtype = locate(boxes, image, box, label), boxes.stride3, boxes.dtype
    if DOUBLE:
        a, b = read_number(at, dtype), read_number(at + step, dtype)
        c, d = read_number(at + 2 * step, dtype), read_number(at + 3 * step, dtype)
        return a, b, c, d, read_number(at + 4 * step, dtype) if ROTATED else 0.0
    a, b, c, d = read_sides(boxes, at, step)
    return a, b, c, d, read(at + 4 * step, dtype) if ROTATED else f32(0)


def load_shape(shapes: Any, index: int) -> Shape:
    at = index * shape_size()
    return shapes[at], shapes[at + 1], shapes[at + 2], shapes[at + 3], shapes[at + 4] if ROTATED else real(0)


def store_shape(shapes: Any, index: int, shape: Shape) -> None:
    at = index * shape_size()
    shapes[at], shapes[at + 1], shapes[at + 2], shapes[at + 3] = shape[0], shape[1], shape[2], shape[3]
    if ROTATED:
        shapes[at + 4] = shape[4]


def is_finite(shape: Shape) -> bool:
    """Only a finite number minus itself is 0."""
    a, b, c, d, e = shape
    return ((a - a) + (b - b)) + ((c - c) + (d - d)) + (e - e if ROTATED else real(0)) == real(0)
