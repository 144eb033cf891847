"""Plans region features in two stages: list each bin's taps, then reduce them for every channel."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from boxsift.geometry.pooling import Pooling, make_relayout
from boxsift.geometry.sampling import CROP, LINE_NANOSECONDS, POOL, Boxes, Map, Sampling, Taps, list_taps, room
from boxsift.geometry.views import ABSENT, DTYPES, view
from boxsift.jit.program import ITEM_BYTES, Layout, Program
from boxsift.ops.checks import MAX_INDEX
from boxsift.ops.dispatch import backend

MAX_SIDE = 2**24  # of a map: past it, float32 cannot name every cell
MAX_BINS_A_SIDE = 2**15
TAPS_A_BATCH = 2**22  # 48 MB. Regions with more between them go in turns.


class Level(NamedTuple):
    features: Layout  # [B, C, H, W]
    scale: float
    least_area: float = 0  # of its boxes, in their own units


def plan_max_pool(program: Program, features: Layout, boxes: Layout, output: Layout, scale: float) -> None:
    """`roi_pool` of `boxes [B, L, 4]` into a contiguous `output [..., C, height, width]`. `features` may be int8."""
    plan_regions(program, [Level(features, scale)], [boxes], output, POOL, 0)


def plan_crop_and_resize(program: Program, features: Layout, boxes: Layout, output: Layout) -> None:
    """Bilinear crops into a contiguous `output [..., C, height, width]`, for relative `y1, x1, y2, x2` in `[B, L, 4]`.

    The first and last samples lie on the box's edges, and those outside the map are 0.
    """
    plan_regions(program, [Level(features, 1.0)], [boxes], output, CROP, 1)


def plan_regions(
    program: Program, levels: Sequence[Level], boxes: Sequence[Layout], output: Layout, mode: int, ratio: int
) -> None:
    """Fills `output`, which has the maps' dtype. `boxes` holds a `[K, 5]`, a `[B, L, 4]`, or an `[L, 4]` an image."""
    rows, columns = output.shape[-2:]
    maps, channels = [level.features for level in levels], levels[0].features.shape[1]
    height, width = (max(features.shape[axis] for features in maps) for axis in (2, 3))
    if max(height, width) > MAX_SIDE:
        raise ValueError(f"a feature map may have at most {MAX_SIDE:,} cells a side, got {height:,} x {width:,}")
    if max(rows, columns) > MAX_BINS_A_SIDE:
        raise ValueError(f"the output size may be at most {MAX_BINS_A_SIDE:,} a side, got {rows:,} x {columns:,}")
    device, count = backend(program), math.prod(output.shape[:-3])
    if count > MAX_INDEX:
        raise ValueError(f"boxes may hold at most {MAX_INDEX:,} regions, got {count:,}")
    if 0 in output.shape:
        return
    tiled = device.tiled_layouts(program, maps, count * rows * columns)
    copies = [None if new == old else make_relayout(old, new) for old, new in zip(maps, tiled or maps, strict=True)]
    limits = [level.least_area for level in levels[1:]] + [math.inf]
    sampled = list(map(_describe_map, tiled or maps, levels, limits))
    row_room, column_room = room(height, rows, ratio), room(width, columns, ratio)
    batch = min(count, max(1, TAPS_A_BATCH // max(row_room + column_room, rows + columns)))
    taps = _reserve_taps(program, batch, rows, columns, row_room + column_room)

    item_bytes = ITEM_BYTES[output.dtype]
    for start in range(0, count, batch):
        regions = min(batch, count - start)
        for (run, first, length), level in itertools.product(_runs(boxes, start, start + regions), sampled):
            job = Sampling(taps, run, level, first, row_room, column_room, mode, ratio)
            if copies and (copy := copies.pop(0)):  # each goes with the first taps on its level
                device.plan_copy_and_taps(program, copy, job, length * (rows + columns))
            else:
                device.plan_elementwise(program, list_taps, job, length * (rows + columns), LINE_NANOSECONDS)
        address = output.address + start * channels * rows * columns * item_bytes
        pooling = Pooling(taps, address, regions, channels, DTYPES[output.dtype], item_bytes, mode == POOL)
        device.plan_pooling(program, pooling, bool(tiled))


def _describe_map(features: Layout, level: Level, area_limit: float) -> Map:
    images, _, height, width = features.shape
    images = images if height and width else 0  # without cells, no region can be read
    return Map(view(features), images, height, width, level.scale, level.least_area, area_limit)


def _reserve_taps(program: Program, regions: int, rows: int, columns: int, taps: int) -> Taps:
    spans = program.scratch((regions, rows + columns, 2), "int32")
    offsets, weights = (program.scratch((regions, taps), dtype) for dtype in ("int64", "float32"))
    strides = program.scratch((regions,), "int64")
    return Taps(spans.address, offsets.address, weights.address, strides.address, rows, columns)


def _runs(boxes: Sequence[Layout], start: int, stop: int) -> Iterator[tuple[Boxes, int, int]]:
    """Each array's share of the regions from `start` up to `stop`, with its place among them and its length."""
    before = 0
    for image, part in enumerate(boxes):
        count = math.prod(part.shape[:-1])
        first, end = max(start, before), min(stop, before + count)
        if first < end:
            corners, indices = view(part) if len(part.shape) == 3 else view(part, None, 0, 1), ABSENT
            if part.shape[-1] == 5:
                corners, indices = corners._replace(address=corners.address + corners.stride2), corners
            yield Boxes(corners, indices, part.shape[-2], first - before, image), first - start, end - first
        before += count
