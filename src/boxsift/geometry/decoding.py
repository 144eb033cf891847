"""From a network's box outputs to corners: the codings, clipping and the size filter."""

import math
from typing import NamedTuple

from boxsift.geometry.elementary import exp
from boxsift.geometry.pyramid import deltas_and_anchor
from boxsift.geometry.shapes import ROTATED, Shape, is_finite, read_shape
from boxsift.geometry.views import Four, View, locate, read_number, read_sides
from boxsift.jit.primitives import f32, f64, fma, fmax, fmin, product
from boxsift.jit.records import F32, I32

CORNERS, CORNER_AND_SIZE, CENTRE_AND_SIZE, DELTAS, DISTANCES = range(5)


class Weights(NamedTuple):
    x: F32
    y: F32
    width: F32
    height: F32


class Decoding(NamedTuple):
    boxes: View  # [image, box, class, coordinate]
    anchors: View  # [image, box, -, coordinate], or the points of DISTANCES
    scales: View  # [box]; if absent, `scale` serves for all
    image_sizes: View  # [image, (height, width)]; if absent, `height` and `width` serve for all
    coding: I32
    y_first: I32
    centred_anchors: I32
    padded_anchors: I32  # an all-zero anchor yields no box
    on_pyramid: I32  # for DELTAS: `boxes` is a pyramid's table, which leads to both the deltas and the anchors
    weights: Weights
    max_log_size: F32
    bins: I32
    scale: F32
    clips: I32
    height: F32
    width: F32
    min_size: F32
    orders_corners: I32  # overlap is measured after sorting each axis's two coordinates


def corners(x: float, y: float, width: float, height: float) -> Four:
    half_width, half_height = product(width, f32(0.5)), product(height, f32(0.5))
    return x - half_width, y - half_height, x + half_width, y + half_height


def centre_and_size(box: Four) -> Four:
    width, height = box[2] - box[0], box[3] - box[1]
    return box[0] + product(width, f32(0.5)), box[1] + product(height, f32(0.5)), width, height


def apply_deltas(deltas: Four, anchor: Four, max_log_size: float) -> Four:
    """The corners that already weighted offsets make of an anchor's centre and size."""
    x, y = anchor[0] + product(deltas[0], anchor[2]), anchor[1] + product(deltas[1], anchor[3])
    width = product(exp(max_log_size if deltas[2] > max_log_size else deltas[2]), anchor[2])
    height = product(exp(max_log_size if deltas[3] > max_log_size else deltas[3]), anchor[3])
    return corners(x, y, width, height)


def clamp(value: float, limit: float) -> float:
    """To 0 .. limit. Unlike fmin and fmax, comparisons treat -0 alike on both devices."""
    return f32(0) if value < f32(0) else (limit if value > limit else value)


def from_anchor(decoding: Decoding, raw: Four, image: int, box: int) -> Four:
    if decoding.on_pyramid:
        raw, anchor = deltas_and_anchor(decoding.boxes.address, image, box)
    else:
        anchor = read_sides(decoding.anchors, locate(decoding.anchors, image, box, 0), decoding.anchors.stride3)
    is_zero = (anchor[0] == f32(0)) & (anchor[1] == f32(0)) & (anchor[2] == f32(0)) & (anchor[3] == f32(0))
    if is_zero & (decoding.padded_anchors != 0):
        return f32(math.nan), f32(0), f32(0), f32(0)
    weights = decoding.weights
    deltas = raw[0] / weights.x, raw[1] / weights.y, raw[2] / weights.width, raw[3] / weights.height
    return apply_deltas(deltas, anchor if decoding.centred_anchors else centre_and_size(anchor), decoding.max_log_size)


def expected_distances(boxes: View, at: int, bins: int) -> Four:
    """For each of the four sides, the mean bin under a softmax."""
    side, step = bins * boxes.stride3, boxes.stride3
    top = f32(-math.inf), f32(-math.inf), f32(-math.inf), f32(-math.inf)
    for k in range(bins):
        raw = read_sides(boxes, at + k * step, side)
        top = fmax(top[0], raw[0]), fmax(top[1], raw[1]), fmax(top[2], raw[2]), fmax(top[3], raw[3])
    left = up = right = down = 0.0, 0.0
    for k in range(bins):
        raw = read_sides(boxes, at + k * step, side)
        left, up = add_bin(left, raw[0] - top[0], k), add_bin(up, raw[1] - top[1], k)
        right, down = add_bin(right, raw[2] - top[2], k), add_bin(down, raw[3] - top[3], k)
    return f32(left[0] / left[1]), f32(up[0] / up[1]), f32(right[0] / right[1]), f32(down[0] / down[1])


def add_bin(sums: tuple[float, float], logit: float, position: int) -> tuple[float, float]:
    weight = f64(exp(logit))
    return fma(weight, f64(position), sums[0]), sums[1] + weight


def from_point(decoding: Decoding, distances: Four, box: int) -> Four:
    points, scales, scale = decoding.anchors, decoding.scales, decoding.scale
    at = locate(points, 0, box, 0)
    x, y = f32(read_number(at, points.dtype)), f32(read_number(at + points.stride3, points.dtype))
    if scales.address != 0:
        scale = f32(read_number(locate(scales, box, 0, 0), scales.dtype))
    left, up = product(distances[0], scale), product(distances[1], scale)
    return x - left, y - up, x + product(distances[2], scale), y + product(distances[3], scale)


def to_corners(decoding: Decoding, raw: Four, image: int, box: int, label: int) -> Four:
    if decoding.coding == CENTRE_AND_SIZE:
        raw = corners(raw[0], raw[1], raw[2], raw[3])
    elif decoding.coding == CORNER_AND_SIZE:
        raw = raw[0], raw[1], raw[0] + raw[2], raw[1] + raw[3]
    elif decoding.coding == DELTAS:
        raw = from_anchor(decoding, raw, image, box)
    elif decoding.coding == DISTANCES:
        if decoding.bins > 1:
            raw = expected_distances(decoding.boxes, locate(decoding.boxes, image, box, label), decoding.bins)
        raw = from_point(decoding, raw, box)
    x1, y1, x2, y2 = raw
    return (y1, x1, y2, x2) if decoding.y_first else (x1, y1, x2, y2)


def clip(decoding: Decoding, box: Four, image: int) -> Four:
    sizes, height, width = decoding.image_sizes, decoding.height, decoding.width
    if sizes.address != 0:
        at = locate(sizes, image, 0, 0)
        height, width = f32(read_number(at, sizes.dtype)), f32(read_number(at + sizes.stride1, sizes.dtype))
    return clamp(box[0], width), clamp(box[1], height), clamp(box[2], width), clamp(box[3], height)


def decode(decoding: Decoding, image: int, box: int, label: int) -> tuple[bool, Shape]:
    """Whether the box survives decoding, and its shape."""
    shape = read_shape(decoding.boxes, image, box, label)
    if ROTATED:
        finite, width, height = is_finite(shape), shape[2], shape[3]
    else:
        four = to_corners(decoding, (shape[0], shape[1], shape[2], shape[3]), image, box, label)
        finite = is_finite((four[0], four[1], four[2], four[3], f32(0)))
        if decoding.clips:
            four = clip(decoding, four, image)
        shape, width, height = (four[0], four[1], four[2], four[3], f32(0)), four[2] - four[0], four[3] - four[1]
    too_small = decoding.min_size > f32(0) and (width < decoding.min_size) | (height < decoding.min_size)
    return finite and not too_small, shape


def as_measured(decoding: Decoding, shape: Shape) -> Shape:
    """The shape whose overlap counts, which for TensorRT is not quite the one returned."""
    if not decoding.orders_corners:
        return shape
    x1, y1, x2, y2, angle = shape
    return fmin(x1, x2), fmin(y1, y2), fmax(x1, x2), fmax(y1, y2), angle
