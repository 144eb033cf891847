"""Suppression alone: `nms` and `batched_nms`."""

from boxsift.arrays import Array
from boxsift.geometry.overlap import make_rule
from boxsift.geometry.problems import Suppression
from boxsift.geometry.shapes import Variant
from boxsift.geometry.views import ABSENT, view
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.codings import ROTATED
from boxsift.ops.dispatch import backend, call_counted

MAX_BOXES = 2**30


def nms(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    max_detections: int | None = None,
    metric: str = "iou",
    box_format: str = "xyxy",
) -> Array:
    """Exact greedy non-maximum suppression, in linear memory. A drop-in for `torchvision.ops.nms`.

    Boxes are ranked by falling score, rounded to float32, and ties go to the lower index. A box with a NaN
    score or a non-finite coordinate is never returned and suppresses nothing. One without area overlaps nothing.

    Args:
        boxes: `[N, 4]`, or `[N, 5]` if rotated. float64 and integer boxes are measured in float64.
        scores: `[N]`.
        iou_threshold: A box goes if its overlap with a better, kept box is above this.
        max_detections: Return no more than so many.
        metric: `"iou"`, or `"ios"` for the intersection over the smaller area.
        box_format: `"xyxy"`, or `"cxcywha"`: centre, size, and an angle in radians that turns +x towards +y.

    Returns:
        The int64 indices of the kept boxes, best first. The call waits for the GPU.

    >>> import numpy as np
    >>> nms(np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]]), np.float32([0.8, 0.9, 0.7]), 0.5)
    array([1, 2])
    """
    options = iou_threshold, max_detections, metric, box_format
    return call_counted(plan_nms, ("boxes", "scores"), (boxes, scores), options)[0]


def batched_nms(
    boxes: Array,
    scores: Array,
    idxs: Array,
    iou_threshold: float,
    *,
    max_detections: int | None = None,
    metric: str = "iou",
    box_format: str = "xyxy",
) -> Array:
    """`nms` in which only boxes with the same label suppress each other. `idxs` is `[N]`, any integers."""
    options = iou_threshold, max_detections, metric, box_format
    return call_counted(plan_nms, ("boxes", "scores", "idxs"), (boxes, scores, idxs), options)[0]


def plan_nms(
    program: Program, arrays: dict[str, Layout], threshold: float, limit: int | None, metric: str, box_format: str
) -> None:
    threshold = checks.number("iou_threshold", threshold, 0, 1)
    job, variant = make_suppression(program, arrays, threshold, limit, metric, box_format)
    backend(program).plan_suppression(program, job, variant)


def make_suppression(
    program: Program, arrays: dict[str, Layout], threshold: float, limit: int | None, metric: str, box_format: str
) -> tuple[Suppression, Variant]:
    """Checks the arguments, and adds `kept` to the program's outputs."""
    rotated = checks.choice("box_format", box_format, ("xyxy", ROTATED)) == ROTATED
    boxes = checks.array("boxes", arrays["boxes"], checks.NUMBERS, ("N", 5 if rotated else 4))
    count = boxes.shape[0]
    if count > MAX_BOXES:
        raise ValueError(f"boxes may hold at most {MAX_BOXES:,} rows, got {count:,}")
    scores, groups = view(checks.array("scores", arrays["scores"], checks.FLOATS, (count,)), None, 0), ABSENT
    if "idxs" in arrays:
        groups = view(checks.array("idxs", arrays["idxs"], checks.NUMBERS, (count,)), None, 0)
    limit = count if limit is None else min(count, checks.integer("max_detections", limit))
    rule = make_rule(threshold, checks.choice("metric", metric, ("iou", "ios")) == "ios")
    kept = program.output((limit + 1,), "int64").address
    job = Suppression(view(boxes, None, 0, None, 1), scores, groups, rule, count, limit, kept, 0)
    return job, Variant(rotated, boxes.dtype not in ("float32", "float16", "bfloat16"))
