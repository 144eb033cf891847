"""The two jobs that every back end does, as the records that describe them."""

from typing import NamedTuple

from boxsift.geometry.decoding import Decoding, as_measured
from boxsift.geometry.keys import key_score
from boxsift.geometry.overlap import Rule
from boxsift.geometry.scoring import Scoring
from boxsift.geometry.shapes import Shape, is_finite, load_shape, read_shape, store_shape
from boxsift.geometry.views import FLOAT64, View, locate, read, read_integer, read_number
from boxsift.jit.primitives import bitcast, f32, i64, u32
from boxsift.jit.records import I32, I64, Address, Floats, Ints, Longs

# How candidates are grouped, both for the cap before NMS and for suppression.
TOGETHER, BY_CLASS, BY_LEVEL = range(3)
GOLDEN_RATIO = 0x61C88647  # as a 32-bit multiplier, it spreads neighbouring integers far apart


class Grouping(NamedTuple):
    level_ends: Ints  # the box at which each level stops
    levels: I32
    rivals: I32  # only candidates of one group suppress each other
    capped: I32  # and only the best `cap` of each of these groups take part
    cap: I32  # 0 for none
    capped_groups: I32


class Rows(NamedTuple):
    """The arrays of `Detections`, contiguous."""

    boxes: Floats
    scores: Floats
    labels: Longs
    indices: Longs
    count: Longs
    limit: I64


class Selection(NamedTuple):
    """Score, rank, decode and suppress: `detect` and all that is built on it."""

    scoring: Scoring
    decoding: Decoding
    grouping: Grouping
    rule: Rule
    rows: Rows


class Suppression(NamedTuple):
    """Rank and suppress boxes that are ready: `nms`, `batched_nms` and `merge`."""

    boxes: View  # [image, box, -, coordinate]
    scores: View  # [image, box]
    groups: View  # [image, box]; may be absent
    rule: Rule
    count: I64  # type: ignore[assignment]
    limit: I64
    kept: Longs  # [image, limit + 1]: indices, best first, and in the last place how many there are
    owners: Address  # for `merge`, int64 [box]: where in `kept` the box or its suppressor stands; otherwise null


def group_of(grouping: Grouping, by: int, box: int, label: int) -> int:
    low, high = (0, grouping.levels - 1) if by == BY_LEVEL else (0, 0)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if box >= grouping.level_ends[middle] else (low, middle)
    return i64(label) if by == BY_CLASS else low


def hash_group(group: int, bits: int) -> int:
    return i64(u32(i64(u32(group ^ group >> 32)) * GOLDEN_RATIO)) >> 32 - bits


def kept_box(job: Selection, image: int, place: int) -> tuple[Shape, int]:
    """The shape and group by which a row that has been written suppresses."""
    rows, row = job.rows, image * job.rows.limit + place
    group = group_of(job.grouping, job.grouping.rivals, rows.indices[row], rows.labels[row])
    return as_measured(job.decoding, load_shape(rows.boxes, row)), group


def write_row(rows: Rows, image: int, place: int, shape: Shape, key: int, box: int, label: int) -> None:
    row = image * rows.limit + place
    store_shape(rows.boxes, row, shape)
    rows.scores[row], rows.labels[row], rows.indices[row] = key_score(key), i64(label), i64(box)


def write_padding(rows: Rows, image: int, place: int) -> None:
    row = image * rows.limit + place
    store_shape(rows.boxes, row, (f32(0), f32(0), f32(0), f32(0), f32(0)))
    rows.scores[row], rows.labels[row], rows.indices[row] = f32(0), -1, -1


def read_label(address: int, dtype: int) -> int:
    """Labels may be floats, as in a column of detections. Equal ones give equal bits."""
    return read_integer(address, dtype) if dtype > FLOAT64 else bitcast(read_number(address, dtype) + 0.0, i64)


def read_group(job: Suppression, image: int, box: int) -> int:
    return read_label(locate(job.groups, image, box, 0), job.groups.dtype) if job.groups.address else 0


def read_entry(job: Suppression, image: int, box: int) -> tuple[bool, Shape, float, int]:
    """Whether a box takes part, and its shape, score and group."""
    shape = read_shape(job.boxes, image, box, 0)
    score = read(locate(job.scores, image, box, 0), job.scores.dtype)
    group = read_group(job, image, box)
    return is_finite(shape) & (score == score), shape, score, group
