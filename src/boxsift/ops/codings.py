"""The box codings that carry arrays, and how any coding becomes the kernels' `Decoding`."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from boxsift.arrays import Array
from boxsift.geometry import decoding
from boxsift.geometry.decoding import Decoding, Weights
from boxsift.geometry.views import ABSENT, view
from boxsift.jit.program import Layout
from boxsift.ops import checks

ROTATED = "cxcywha"
MAX_LOG_SIZE = math.log(1000 / 16)
_PLAIN = {
    "xyxy": decoding.CORNERS,
    "yxyx": decoding.CORNERS,
    "xywh": decoding.CORNER_AND_SIZE,
    "cxcywh": decoding.CENTRE_AND_SIZE,
    ROTATED: decoding.CORNERS,
}
PLAIN_DECODING = Decoding(
    boxes=ABSENT, anchors=ABSENT, scales=ABSENT, image_sizes=ABSENT, coding=decoding.CORNERS, y_first=False,
    centred_anchors=False, padded_anchors=False, on_pyramid=False, weights=Weights(1, 1, 1, 1), max_log_size=math.inf,
    bins=1, scale=1, clips=False, height=0, width=0, min_size=0, orders_corners=False,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Deltas:
    """Boxes given as offsets from anchors: SSD, RetinaNet, R-CNN and YOLOX.

    With `d = boxes / weights`, the centre is the anchor's plus `d[:2]` times its size, and the size is the
    anchor's times `exp(min(d[2:], max_log_size))`. An all-zero anchor is padding and yields no box.

    Args:
        anchors: `[N, 4]` or `[B, N, 4]`.
        anchor_format: `"xyxy"` or `"cxcywh"`.
        weights: Variances of 0.1 and 0.2 are `(10, 10, 5, 5)`.
        order: `"yx"` reads offsets and anchors y first, as TensorFlow writes them. The result is x first.
    """

    anchors: Array
    _: KW_ONLY
    anchor_format: str
    weights: Sequence[float] = (1, 1, 1, 1)
    order: str = "xy"
    max_log_size: float = MAX_LOG_SIZE


@dataclass(frozen=True, eq=False)
class Distances:
    """Boxes given as left, top, right and bottom distances from points: FCOS, NanoDet, YOLOv8's raw head.

    Args:
        points: `[N, 2]`, x and y in pixels.
        scale: Multiplies the distances; a number or `[N]`.
        bins: Above 1, `boxes` is `[B, N, 4 * bins]`, side by side, and each distance is the expectation of a
            softmax over its bins.
    """

    points: Array
    _: KW_ONLY
    scale: float | Array = 1.0
    bins: int = 1


def split_coding(coding: Any, arrays: dict[str, Array]) -> Any:
    """Moves a coding's arrays into `arrays`, and returns the rest of it as plain values."""
    if isinstance(coding, Deltas):
        arrays["anchors"] = coding.anchors
        return "deltas", coding.anchor_format, checks.frozen(coding.weights), coding.order, coding.max_log_size
    if isinstance(coding, Distances):
        arrays["points"] = coding.points
        if getattr(coding.scale, "ndim", 0):
            arrays["scale"] = coding.scale
            return "distances", 1.0, coding.bins
        return "distances", coding.scale, coding.bins
    if not isinstance(coding, str):
        raise TypeError(f"box_coding must be a string, Deltas or Distances, got {type(coding).__name__}")
    return coding


def plan_decoding(arrays: dict[str, Layout], coding: Any, images: int, count: int, classes: int) -> Decoding:
    """The `Decoding` of `arrays["boxes"]`, for a coding from `split_coding`."""
    fields: dict[str, Any]
    if isinstance(coding, str):
        kind = _PLAIN[checks.choice("box_coding", coding, _PLAIN)]
        fields = {"coding": kind, "y_first": coding == "yxyx"}
    elif coding[0] == "deltas":
        fields = _deltas(arrays["anchors"], images, count, *coding[1:])
    else:
        fields = _distances(arrays, count, *coding[1:])
    size = 5 if coding == ROTATED else 4 * fields.get("bins", 1)
    boxes = checks.array("boxes", arrays["boxes"], checks.FLOATS, (images, count, size), (images, count, classes, size))
    return PLAIN_DECODING._replace(boxes=view(boxes, 0, 1, 2 if len(boxes.shape) == 4 else None, -1), **fields)


def _deltas(
    anchors: Layout, images: int, count: int, anchor_format: str, weights: Any, order: str, max_log_size: float
) -> dict[str, Any]:
    checks.array("anchors", anchors, checks.FLOATS, (count, 4), (images, count, 4), (1, count, 4))
    return {
        "coding": decoding.DELTAS,
        "anchors": view(anchors, 0 if anchors.shape[:-2] == (images,) else None, -2, None, -1),
        "centred_anchors": checks.choice("anchor_format", anchor_format, ("xyxy", "cxcywh")) == "cxcywh",
        "padded_anchors": True,
        "weights": Weights(*(checks.positive("weights", weight) for weight in checks.sequence("weights", weights, 4))),
        "y_first": checks.choice("order", order, ("xy", "yx")) == "yx",
        "max_log_size": checks.float32(checks.number("max_log_size", max_log_size)),
    }


def _distances(arrays: dict[str, Layout], count: int, scale: float, bins: int) -> dict[str, Any]:
    points = checks.array("points", arrays["points"], checks.NUMBERS, (count, 2))
    return {
        "coding": decoding.DISTANCES,
        "anchors": view(points, None, 0, None, 1),
        "scales": view(checks.array("scale", arrays["scale"], checks.NUMBERS, (count,)))
        if "scale" in arrays
        else ABSENT,
        "scale": checks.positive("scale", scale),
        "bins": checks.integer("bins", bins, 1, checks.MAX_INDEX),
    }
