"""Writes detections in the plugins' layouts."""

from typing import NamedTuple

from boxsift.compat.tensorrt.kernels.boxes import clamped, write_sides
from boxsift.compat.tensorrt.kernels.scores import HalfScoring, half_score
from boxsift.geometry.elementary import sigmoid
from boxsift.geometry.indices import split
from boxsift.geometry.problems import Rows
from boxsift.geometry.views import INT32, Four, View, locate, read, read_sides, write
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import advance, f32, i32, i64, pointer
from boxsift.jit.records import F32, I32, Floats, Ints


class Outputs(NamedTuple):
    """The columns of the result, which may be arrays of their own or lie side by side in one."""

    images: View  # [image, place]; may be absent
    labels: View  # [image, place], int32 or float
    scores: View  # [image, place]
    boxes: View  # [image, place, coordinate]
    count: Ints
    limit: I32
    padding_label: I32
    clips: I32


class Conversion(NamedTuple):
    rows: Rows
    outputs: Outputs
    activates: I32  # the engine ranked logits
    half_scoring: HalfScoring  # unless its scores are absent, the engine ranked stand-ins for them


class Gathering(NamedTuple):
    indices: View  # [image, place], int32
    scores: View  # [image, place]
    source: View  # [image, class, box, coordinate]
    outputs: Outputs
    entries: I32  # places that have an index; no more than the outputs' limit
    classes: I32
    boxes: I32
    score_shift: F32


class Normalisation(NamedTuple):
    corners: Floats  # [row, (x1, y1, x2, y2)]
    relative: View  # [row, (y1, x1, y2, x2)]
    height: F32
    width: F32


def write_detection(outputs: Outputs, image: int, place: int, label: int, score: float, box: Four) -> None:
    if outputs.images.address != 0:
        write(locate(outputs.images, image, place, 0), outputs.images.dtype, f32(image))
    if outputs.labels.dtype == INT32:
        pointer(locate(outputs.labels, image, place, 0), i32)[0] = i32(label)
    else:
        write(locate(outputs.labels, image, place, 0), outputs.labels.dtype, f32(label))
    write(locate(outputs.scores, image, place, 0), outputs.scores.dtype, score)
    if outputs.clips:
        box = clamped(box, f32(1), f32(1))
    write_sides(outputs.boxes, locate(outputs.boxes, image, place, 0), outputs.boxes.stride2, box)


@elementwise
def convert_row(job: Conversion, row: int) -> None:
    rows, outputs = job.rows, job.outputs
    image, place = split(row, outputs.limit)
    label, score, box = rows.labels[row], rows.scores[row], advance(rows.boxes, 4 * row)
    if place == 0:
        outputs.count[image] = i32(rows.count[image])
    if label < 0:
        label = i64(outputs.padding_label)
    elif job.activates:
        score = sigmoid(score)
    elif job.half_scoring.scores.address != 0:
        score = half_score(job.half_scoring, image, rows.indices[row], label)
    write_detection(outputs, image, place, label, score, (box[0], box[1], box[2], box[3]))


def pair_at(job: Gathering, image: int, place: int) -> int:
    """`class * boxes + box`, or -1 for padding and for an index that is not one of this image's."""
    if place >= job.entries:
        return i64(-1)
    pairs = i64(job.classes) * job.boxes
    pair = i64(pointer(locate(job.indices, image, place, 0), i32)[0]) - image * pairs
    return pair if pair >= 0 and pair < pairs else i64(-1)


@elementwise
def gather_row(job: Gathering, row: int) -> None:
    image, place = split(row, job.outputs.limit)
    if place == 0:
        count = 0
        for entry in range(job.entries):
            count += 1 if pair_at(job, image, entry) >= 0 else 0
        job.outputs.count[image] = i32(count)
    pair, label, score, corners = pair_at(job, image, place), i64(-1), f32(0), (f32(0), f32(0), f32(0), f32(0))
    if pair >= 0:
        label, box = split(pair, job.boxes)
        score = read(locate(job.scores, image, place, 0), job.scores.dtype) - job.score_shift
        corners = read_sides(job.source, locate(job.source, image, label, box), job.source.stride3)
    write_detection(job.outputs, image, place, label, score, corners)


@elementwise
def normalise_row(job: Normalisation, row: int) -> None:
    box = advance(job.corners, 4 * row)
    relative = box[1] / job.height, box[0] / job.width, box[3] / job.height, box[2] / job.width
    write_sides(job.relative, locate(job.relative, row, 0, 0), job.relative.stride1, relative)
