"""`proposals`: a region proposal network's maps to the regions for a second stage."""

import math
from collections.abc import Sequence
from typing import Any

from boxsift.arrays import Array
from boxsift.geometry.decoding import DELTAS
from boxsift.geometry.problems import BY_LEVEL
from boxsift.geometry.pyramid import LEVEL_WORDS, Level, list_scores
from boxsift.geometry.views import view
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.codings import MAX_LOG_SIZE
from boxsift.ops.detect import select
from boxsift.ops.detections import Detections
from boxsift.ops.dispatch import backend
from boxsift.ops.selection import MAX_DETECTIONS, Options, make_rows, make_selection, rows_to_try

Stride = float | Sequence[float]


def proposals(
    scores: Array | Sequence[Array],
    deltas: Array | Sequence[Array],
    anchors: Array | Sequence[Array],
    image_size: Sequence[float] | Array,
    *,
    stride: Stride | Sequence[Stride],
    pre_nms_topk: int | None = 6000,
    post_nms_topk: int | None = 300,
    iou_threshold: float = 0.7,
    min_size: float = 0.0,
    activation: str | None = None,
    score_threshold: float = -math.inf,
) -> Detections:
    """Ranks, decodes, clips and suppresses an RPN's output, as torchvision's RPN does.

    For a feature pyramid, `scores`, `deltas`, `anchors` and `stride` are lists with an entry for each level, and
    each level is capped and suppressed on its own. A NaN score or a non-finite box is never returned.

    Args:
        scores: `[B, A, H, W]`. Of Caffe's `2 * A` channels, pass the view `scores[:, A:]`.
        deltas: `[B, 4 * A, H, W]`: dx, dy, dw and dh for each anchor, decoded as by `Deltas`.
        anchors: `[A, 4]`, the corners of the first cell's anchors, such as `boxsift.anchors.cell` gives.
        image_size: `(height, width)` or an array `[B, 2]`; boxes are clipped to it.
        stride: The pixels from one cell to the next: a number, or `(y, x)`.
        pre_nms_topk: Only the best so many boxes of a level take part. None for all.
        post_nms_topk: The rows returned. With None nothing is cut off, and the call waits for the GPU.
        iou_threshold: A box goes if its IoU with a kept box of its level is above it.
        min_size: Boxes with a shorter side after clipping are dropped. They still count towards `pre_nms_topk`.
        activation: None or `"sigmoid"`.
        score_threshold: A score must be above it, after the activation.

    Returns:
        `Detections` with label 0. `indices` counts by level, row, column and anchor, like the rows of
        `boxsift.anchors.grid`, and ties go to the lower one.

    >>> import numpy as np
    >>> scores, deltas = np.float32([[[[0.2, 0.9]]]]), np.zeros((1, 4, 1, 2), np.float32)
    >>> proposals(scores, deltas, np.float32([[0, 0, 16, 16]]), (16, 30), stride=16, post_nms_topk=2).boxes
    array([[[16.,  0., 30., 16.],
            [ 0.,  0., 16., 16.]]], dtype=float32)
    """
    if isinstance(scores, list | tuple):
        arrays, strides = _levels(scores, deltas, anchors, stride)
    else:
        arrays, strides = {"scores": scores, "deltas": deltas, "anchors": anchors}, (checks.frozen(stride),)
    size = None
    if getattr(image_size, "ndim", 0) > 1:
        arrays["image_size"] = image_size
    else:
        size = checks.frozen(image_size)
    options = strides, size, pre_nms_topk, iou_threshold, min_size, activation, score_threshold
    return select(plan_proposals, tuple(arrays), tuple(arrays.values()), post_nms_topk, options)


def _levels(scores: Sequence[Array], deltas: Any, anchors: Any, strides: Any) -> tuple[dict[str, Array], Any]:
    if not scores:
        raise ValueError("scores must hold at least one level, got an empty list")
    for name, values in (("deltas", deltas), ("anchors", anchors), ("stride", strides)):
        if not isinstance(values, list | tuple):
            raise TypeError(f"{name} must be a list of levels like scores, got {type(values).__name__}")
        if len(values) != len(scores):
            raise ValueError(f"{name} must hold {len(scores)} levels like scores, got {len(values)}")
    arrays = {}
    for level in range(len(scores)):
        arrays[f"scores[{level}]"], arrays[f"deltas[{level}]"] = scores[level], deltas[level]
        arrays[f"anchors[{level}]"] = anchors[level]
    return arrays, tuple([checks.frozen(stride) for stride in strides])


def stride_pair(name: str, stride: Any) -> tuple[float, float]:
    """A frozen number or `(y, x)` as `(y, x)`."""
    y, x = checks.sequence(name, stride, 2) if isinstance(stride, tuple) else (stride, stride)
    return checks.positive(name, y), checks.positive(name, x)


def plan_proposals(
    program: Program,
    arrays: dict[str, Layout],
    limit: int,
    tentative: bool,
    strides: tuple[Any, ...],
    size: Any,
    pre_nms_topk: int | None,
    iou_threshold: float,
    min_size: float,
    activation: str | None,
    score_threshold: float,
) -> None:
    listed, table, sizes = _plan_listing(program, arrays, strides)
    images, count, _ = listed.shape
    boxes = Layout((images, count, 4), (0, 0, 0), "float32", table.address)  # every box is found through the table
    inputs = {"scores": listed, "boxes": boxes}
    if "image_size" in arrays:
        inputs["clip"] = checks.array("image_size", arrays["image_size"], checks.NUMBERS, (images, 2))
    else:
        size = tuple(checks.number("image_size", side, 0) for side in checks.sequence("image_size", size, 2))
    options = Options(
        activation=checks.choice("activation", activation, (None, "sigmoid")),
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        clip=size,
        min_size=min_size,
        pre_nms_topk=pre_nms_topk,
        levels=sizes,
    )
    limit = rows_to_try(limit, listed) if tentative else limit
    rows = make_rows(program.output, images, checks.integer("post_nms_topk", limit, 0, MAX_DETECTIONS))
    job = make_selection(program, inputs, options, rows)
    job = job._replace(
        decoding=job.decoding._replace(coding=DELTAS, on_pyramid=True, max_log_size=MAX_LOG_SIZE),
        grouping=job.grouping._replace(rivals=BY_LEVEL),
    )
    backend(program).plan_selection(program, job, images, False, tentative)


def _plan_listing(
    program: Program, arrays: dict[str, Layout], strides: tuple[Any, ...]
) -> tuple[Layout, Layout, tuple[int, ...]]:
    """Checks the maps, and adds the steps that list them. Returns the scores, the table and the levels' sizes."""
    names, levels = list(arrays), []
    images = checks.array(names[0], arrays[names[0]], checks.FLOATS, ("B", "A", "H", "W")).shape[0]
    for level, stride in enumerate(strides):
        scores, deltas, anchors = names[3 * level : 3 * level + 3]
        _, depth, height, width = checks.array(scores, arrays[scores], checks.FLOATS, (images, "A", "H", "W")).shape
        checks.array(deltas, arrays[deltas], checks.FLOATS, (images, 4 * depth, height, width))
        checks.array(anchors, arrays[anchors], checks.FLOATS, (depth, 4))
        views, steps = [view(arrays[name]) for name in (scores, deltas, anchors)], stride_pair("stride", stride)
        if depth * height * width:
            levels.append((views, (height, width, depth), steps))
    sizes = tuple(math.prod(shape) for _, shape, _ in levels) or (0,)
    count = sum(sizes)
    if max(images, 1) * count > checks.MAX_INDEX:
        raise ValueError(f"scores may hold at most {checks.MAX_INDEX:,} values in all, got {images:,} x {count:,}")
    listed, table = program.scratch((images, count, 1), "float32"), program.scratch((len(sizes), LEVEL_WORDS), "int64")
    for level, ((scores_view, deltas_view, anchors_view), (height, width, depth), steps) in enumerate(levels):
        entry, start = table.address + level * table.strides[0], sum(sizes[:level])
        record = Level(
            scores_view, deltas_view, anchors_view, entry, listed.address, count, start, height, width, depth, *steps
        )
        backend(program).plan_elementwise(program, list_scores, record, images * height * width, 3 + depth / 2)
    return listed, table, sizes
