"""Detections as Ultralytics lays them out: box, score, class, and then the head's extra channels."""

from typing import NamedTuple

from boxsift.geometry.problems import Rows
from boxsift.geometry.views import View, locate, read
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import advance, f32
from boxsift.jit.records import I64, Floats

SCORE, LABEL, FIRST_EXTRA = 4, 5, 6


class Packing(NamedTuple):
    rows: Rows
    extra_channels: View  # [image, channel, box]
    packed: Floats  # [image, row, FIRST_EXTRA + extras]
    box_size: I64
    extras: I64


@elementwise
def pack_row(job: Packing, row: int) -> None:
    rows, channels = job.rows, job.extra_channels
    packed, image, box = advance(job.packed, row * (FIRST_EXTRA + job.extras)), row // rows.limit, rows.indices[row]
    for side in range(4):
        packed[side] = rows.boxes[row * job.box_size + side]
    packed[SCORE], packed[LABEL] = rows.scores[row], f32(rows.labels[row])
    for extra in range(job.extras):
        packed[FIRST_EXTRA + extra] = read(locate(channels, image, extra, box), channels.dtype) if box >= 0 else f32(0)
