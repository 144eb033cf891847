"""`detect`: a detector's raw output to final detections."""

from collections.abc import Iterable, Sequence
from typing import Any

from boxsift.arrays import Array
from boxsift.jit.program import Layout, Program
from boxsift.ops.checks import frozen
from boxsift.ops.codings import ROTATED, Deltas, Distances, split_coding
from boxsift.ops.detections import Detections
from boxsift.ops.dispatch import Planner, backend, call, call_unbounded
from boxsift.ops.selection import Options, check_scores, make_rows, make_selection, rows_to_try

_NAMES = "boxes", "scores"


def detect(
    boxes: Array,
    scores: Array,
    *,
    box_coding: str | Deltas | Distances = "xyxy",
    activation: str | None = None,
    objectness: Array | None = None,
    score_power: float = 1.0,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_detections: int | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
    background: int | None = None,
    classes: Iterable[int] | None = None,
    clip: Sequence[float] | Array | None = None,
    min_size: float = 0.0,
    pre_nms_topk: int | None = None,
    pre_nms_topk_per_class: int | None = None,
    levels: Sequence[int] | None = None,
) -> Detections:
    """Scores, ranks, decodes and suppresses a batch of raw detector outputs, with exact greedy NMS.

    The result is as if these steps ran in order: activation, objectness and power; dropping the background
    and NaN scores; best class, `classes` and the threshold; ranking by falling score, with ties going to the
    lower box and then the lower class; the cap before NMS; decoding, dropping non-finite boxes, clipping and
    `min_size`; NMS and `max_detections`. Empty input gives empty output.

    Args:
        boxes: `[B, N, 4]`, or `[B, N, C, 4]` with a box for each class. Any strides are read in place.
        scores: `[B, N, C]`, with `N * C` below 2 ** 31.
        box_coding: `"xyxy"`, `"yxyx"`, `"xywh"`, `"cxcywh"`, `Deltas(...)`, `Distances(...)`, or `"cxcywha"`
            for rotated boxes of five numbers.
        activation: None, `"sigmoid"` (applied to `objectness` too) or `"softmax"` (background included).
        objectness: `[B, N]`; multiplies each class score.
        score_power: 0.5 takes the root of that product. Unless it is 1, a negative product is dropped.
        score_threshold: A candidate's score must be above it.
        iou_threshold: A candidate goes if its IoU with a kept box is above it; 1 skips NMS.
        max_detections: With a number, the shapes are fixed, nothing waits for the GPU, and after one warm-up
            the call can be captured in a CUDA graph. With None, `K` is the largest count, and the call waits.
        multi_label: If False, each box stands only for its best class.
        class_agnostic: If True, boxes of different classes suppress each other too.
        background: A class that is never returned.
        classes: Return only these.
        clip: `(height, width)` or an array `[B, 2]`; boxes are clipped to it before NMS.
        min_size: Boxes with a shorter side are dropped.
        pre_nms_topk: Only the best so many candidates of an image take part, or of each level with `levels`.
        pre_nms_topk_per_class: Or of each class; not both.
        levels: The number of boxes in each pyramid level, summing to `N`.

    Returns:
        `Detections` of the inputs' kind, on their device.

    >>> import numpy as np
    >>> boxes = np.float32([[[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]])
    >>> detect(boxes, np.float32([[[0.9], [0.8], [0.7]]])).indices
    array([[0, 2]])
    """
    extras: dict[str, Array] = {}
    if type(box_coding) is not str:
        box_coding = split_coding(box_coding, extras)
    if objectness is not None:
        extras["objectness"] = objectness
    if not (classes is clip is levels is None):
        if getattr(clip, "ndim", 0) > 1:
            extras["clip"], clip = clip, None
        classes, clip, levels = frozen(classes), frozen(clip), frozen(levels)
    options = (
        box_coding, activation, score_power, score_threshold, iou_threshold, multi_label, class_agnostic, background,
        classes, clip, min_size, pre_nms_topk, pre_nms_topk_per_class, levels,
    )  # fmt: skip
    if extras:
        return select(plan_detect, (*_NAMES, *extras), (boxes, scores, *extras.values()), max_detections, options)
    return select(plan_detect, _NAMES, (boxes, scores), max_detections, options)


def plan_detect(program: Program, arrays: dict[str, Layout], limit: int, tentative: bool, *values: Any) -> None:
    options, images = Options(*values), check_scores(arrays["scores"]).shape[0]
    rotated = options.box_coding == ROTATED
    limit = rows_to_try(limit, arrays["scores"]) if tentative else limit
    rows = make_rows(program.output, images, limit, 5 if rotated else 4)
    backend(program).plan_selection(program, make_selection(program, arrays, options, rows), images, rotated, tentative)


def select(
    planner: Planner, names: tuple[str, ...], arrays: tuple[Array, ...], limit: int | None, options: tuple[Any, ...]
) -> Detections:
    """Calls `planner(program, arrays, limit, tentative, *options)`. Without a limit, raises one until it is enough."""
    if limit is None:
        return Detections(*call_unbounded(planner, names, arrays, options))
    return tuple.__new__(Detections, call(planner, names, arrays, (limit, False, *options)))  # spares a Python call
