"""TensorRT's box codings, which run over every box before the engine starts."""

import math
from typing import NamedTuple

from boxsift.geometry.decoding import apply_deltas, centre_and_size, clamp
from boxsift.geometry.indices import split
from boxsift.geometry.views import Four, View, locate, read, read_sides, write
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import advance, f32, fmax, fmin, product
from boxsift.jit.records import F32, I32, Floats

CORNER, CENTER_SIZE, CORNER_SIZE, TF_CENTER = range(4)


class PriorCoding(NamedTuple):
    offsets: View  # [image, box, class, coordinate]
    priors: View  # [image, box, (corners, variances), coordinate]
    decoded: View  # as `offsets`
    boxes: I32
    classes: I32
    code_type: I32
    uses_variances: I32
    orders_priors: I32
    clips: I32


class AnchorCoding(NamedTuple):
    scores: View  # [image, anchor, row, column]
    deltas: View  # [image, 4 * anchor + coordinate, row, column]
    image_info: View  # [image, (height, width, scale)]; if absent, the two sides below serve for all
    anchors: Floats  # [anchor, (x, y, width, height)], of the first cell
    decoded: Floats  # [image, anchor, row, column, coordinate]
    listed: Floats  # [image, anchor, row, column]: the scores, NaN for a box that is too small
    depth: I32
    height: I32
    width: I32
    run: I32  # the columns of one item: 1 or `width`
    stride: F32
    image_height: F32
    image_width: F32
    side_offset: F32  # added to a side before it is held against `least_side`
    least_side: F32


def scaled(values: Four, by: Four) -> Four:
    return product(values[0], by[0]), product(values[1], by[1]), product(values[2], by[2]), product(values[3], by[3])


def clamped(box: Four, width: float, height: float) -> Four:
    return clamp(box[0], width), clamp(box[1], height), clamp(box[2], width), clamp(box[3], height)


def write_sides(boxes: View, at: int, side: int, box: Four) -> None:
    write(at, boxes.dtype, box[0])
    write(at + side, boxes.dtype, box[1])
    write(at + 2 * side, boxes.dtype, box[2])
    write(at + 3 * side, boxes.dtype, box[3])


def from_prior(code_type: int, offsets: Four, prior: Four) -> Four:
    anchor = centre_and_size(prior)
    if code_type == CENTER_SIZE or code_type == TF_CENTER:
        return apply_deltas(offsets, anchor, f32(math.inf))
    if code_type == CORNER_SIZE:
        offsets = scaled(offsets, (anchor[2], anchor[3], anchor[2], anchor[3]))
    return prior[0] + offsets[0], prior[1] + offsets[1], prior[2] + offsets[2], prior[3] + offsets[3]


@elementwise
def decode_with_prior(job: PriorCoding, item: int) -> None:
    line, label = split(item, job.classes)
    image, box = split(line, job.boxes)
    offsets = read_sides(job.offsets, locate(job.offsets, image, box, label), job.offsets.stride3)
    prior = read_sides(job.priors, locate(job.priors, image, box, 0), job.priors.stride3)
    if job.orders_priors:
        prior = fmin(prior[0], prior[2]), fmin(prior[1], prior[3]), fmax(prior[0], prior[2]), fmax(prior[1], prior[3])
    if job.code_type == TF_CENTER:
        offsets = offsets[1], offsets[0], offsets[3], offsets[2]
    if job.uses_variances:
        offsets = scaled(offsets, read_sides(job.priors, locate(job.priors, image, box, 1), job.priors.stride3))
    decoded = from_prior(job.code_type, offsets, prior)
    if job.clips:
        decoded = clamped(decoded, f32(1), f32(1))
    write_sides(job.decoded, locate(job.decoded, image, box, label), job.decoded.stride3, decoded)


def image_limits(job: AnchorCoding, image: int) -> tuple[float, float, float]:
    """The image's height and width, and the least side of its boxes."""
    info = job.image_info
    if info.address == 0:
        return job.image_height, job.image_width, job.least_side
    at, step = locate(info, image, 0, 0), info.stride1
    return read(at, info.dtype), read(at + step, info.dtype), product(job.least_side, read(at + 2 * step, info.dtype))


@elementwise
def decode_with_anchor(job: AnchorCoding, item: int) -> None:
    """TensorRT drops small boxes before it counts to its cap, so unlike `proposals` this decodes them all."""
    line, start = split(item * job.run, job.width)
    channel, row = split(line, job.height)
    image, anchor = split(channel, job.depth)
    scores, deltas, first = job.scores, job.deltas, advance(job.anchors, 4 * anchor)
    x, y, shape = first[0], first[1] + product(f32(row), job.stride), (first[2], first[3])
    height, width, least = image_limits(job, image)
    for column in range(start, start + job.run):
        score = read(locate(scores, image, anchor, row) + column * scores.stride3, scores.dtype)
        raw = read_sides(deltas, locate(deltas, image, 4 * anchor, row) + column * deltas.stride3, deltas.stride1)
        box = apply_deltas(raw, (x + product(f32(column), job.stride), y, shape[0], shape[1]), f32(math.inf))
        x1, y1, x2, y2 = clamped(box, width - f32(1), height - f32(1))
        is_large = (x2 - x1 + job.side_offset >= least) & (y2 - y1 + job.side_offset >= least)
        decoded = advance(job.decoded, 4 * (line * job.width + column))
        decoded[0], decoded[1], decoded[2], decoded[3] = x1, y1, x2, y2
        job.listed[line * job.width + column] = score if is_large else f32(math.nan)
