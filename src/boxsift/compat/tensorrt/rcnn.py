"""The plugins between the two stages of a Faster R-CNN: RPROI, Proposal and CropAndResize."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

from boxsift.compat.tensorrt.attributes import Count, NotNegative, Positive, Positives, integer
from boxsift.compat.tensorrt.blocks import generate_anchors
from boxsift.compat.tensorrt.kernels.boxes import AnchorCoding, decode_with_anchor
from boxsift.compat.tensorrt.kernels.outputs import Normalisation, normalise_row
from boxsift.compat.tensorrt.passes import FLOATS, axes, below, foreground, plan_floats, plan_pass, run_along
from boxsift.geometry.overlap import make_rule
from boxsift.geometry.problems import Rows
from boxsift.geometry.views import ABSENT, view
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.dispatch import backend
from boxsift.ops.pooling import plan_crop_and_resize, plan_max_pool
from boxsift.ops.selection import Options, make_rows, make_selection

ImageSide = Annotated[int, partial(integer, low=2)]  # coordinates are divided by one less


@dataclass(frozen=True, kw_only=True)
class Rproi:
    poolingH: Count
    poolingW: Count
    featureStride: Count
    preNmsTop: Count
    nmsMaxOut: Count
    iouThreshold: NotNegative
    minBoxSize: NotNegative
    spatialScale: Positive
    anchorsRatios: Positives
    anchorsScales: Positives
    anchorsRatioCount: Count
    anchorsScaleCount: Count

    inputs: ClassVar = ("scores", "deltas", "features", "im_info")

    def __post_init__(self) -> None:
        for name in ("anchorsRatio", "anchorsScale"):
            count, length = getattr(self, f"{name}Count"), len(getattr(self, f"{name}s"))
            if count != length:
                raise ValueError(f"{name}Count must be {length}, the length of {name}s, got {count}")

    def plan(self, program: Program, arrays: dict[str, Layout]) -> None:
        anchors = generate_anchors(self.anchorsRatios, self.anchorsScales, self.featureStride)
        scores = _check_channels(arrays["scores"], ("float32",), 2 * len(anchors), "anchorsRatios and anchorsScales")
        images = scores.shape[0]
        features = checks.array("features", arrays["features"], (*FLOATS, "int8"), (images, "F", "H", "W"))
        info = checks.array("im_info", arrays["im_info"], ("float32",), (images, 1, 1, 3), (images, 3))
        rois = axes(program.output((images, 1, self.nmsMaxOut, 4), "float32"), 0, 2, 3)
        pooled = program.output((*rois.shape[:2], features.shape[1], self.poolingH, self.poolingW), features.dtype)

        boxes, scores = _plan_decoding(
            program, foreground(scores, FLOATS), arrays["deltas"], anchors, stride=self.featureStride,
            image_info=view(info, 0, -1), image_height=0, image_width=0, side_offset=1, least_side=self.minBoxSize,
        )  # fmt: skip
        rows = make_rows(program.scratch, images, self.nmsMaxOut)._replace(boxes=rois.address)
        _plan_nms(program, boxes, scores, self.preNmsTop, self.iouThreshold, rows)
        plan_max_pool(program, features, rois, pooled, self.spatialScale)


@dataclass(frozen=True, kw_only=True)
class Proposal:
    input_height: ImageSide
    input_width: ImageSide
    rpn_stride: Count
    nms_iou_threshold: NotNegative
    pre_nms_top_n: Count
    post_nms_top_n: Count
    anchor_sizes: Positives
    anchor_ratios: Positives
    roi_min_size: NotNegative = 0.0

    inputs: ClassVar = ("scores", "deltas")

    def plan(self, program: Program, arrays: dict[str, Layout]) -> None:
        centre, roots = self.rpn_stride / 2, [math.sqrt(ratio) for ratio in self.anchor_ratios]
        anchors = [(centre, centre, size * root, size / root) for size in self.anchor_sizes for root in roots]
        scores = _check_channels(arrays["scores"], FLOATS, len(anchors), "anchor_sizes and anchor_ratios")
        images = scores.shape[0]
        rois = program.output((images, self.post_nms_top_n, 4, 1), scores.dtype)

        boxes, scores = _plan_decoding(
            program, scores, arrays["deltas"], anchors, stride=self.rpn_stride, image_info=ABSENT,
            image_height=self.input_height, image_width=self.input_width,
            side_offset=0, least_side=-below(-self.roi_min_size),  # a side must exceed it
        )  # fmt: skip
        rows = make_rows(program.scratch, images, self.post_nms_top_n)
        _plan_nms(program, boxes, scores, self.pre_nms_top_n, self.nms_iou_threshold, rows)
        record = Normalisation(rows.boxes, view(rois, 1, 2), self.input_height - 1, self.input_width - 1)
        plan_pass(program, normalise_row, record, images * self.post_nms_top_n, 5)


@dataclass(frozen=True, kw_only=True)
class CropAndResize:
    crop_height: Count
    crop_width: Count

    inputs: ClassVar = ("features", "rois")

    def plan(self, program: Program, arrays: dict[str, Layout]) -> None:
        features = checks.array("features", arrays["features"], FLOATS, ("N", "F", "H", "W"))
        images, channels = features.shape[:2]
        rois = axes(checks.array("rois", arrays["rois"], FLOATS, (images, "R", 4, 1)), 0, 1, 2)
        crops = program.output((*rois.shape[:2], channels, self.crop_height, self.crop_width), features.dtype)
        plan_crop_and_resize(program, features, rois, crops)


def _check_channels(scores: Layout, dtypes: tuple[str, ...], channels: int, attributes: str) -> Layout:
    if checks.array("scores", scores, dtypes, ("N", "C", "H", "W")).shape[1] != channels:
        raise ValueError(f"scores must have {channels} channels for these {attributes}, got {scores.shape[1]}")
    return scores


def _plan_decoding(
    program: Program, scores: Layout, deltas: Layout, anchors: Any, **fields: Any
) -> tuple[Layout, Layout]:
    """The boxes and scores as lists, by anchor, row and column. `fields` are the rest of an `AnchorCoding`."""
    images, depth, height, width = scores.shape
    checks.array("deltas", deltas, (scores.dtype,), (images, 4 * depth, height, width))
    count, table = depth * height * width, plan_floats(program, anchors)
    boxes, listed = program.scratch((images, count, 4), "float32"), program.scratch((images, count, 1), "float32")
    fields |= {"anchors": table, "decoded": boxes.address, "listed": listed.address}
    run = run_along(program, width)
    record = AnchorCoding(view(scores), view(deltas), depth=depth, height=height, width=width, run=run, **fields)
    plan_pass(program, decode_with_anchor, record, images * count, 20, run)
    return boxes, listed


def _plan_nms(program: Program, boxes: Layout, scores: Layout, cap: int, threshold: float, rows: Rows) -> None:
    options = Options(score_threshold=-math.inf, pre_nms_topk=cap)
    job = make_selection(program, {"boxes": boxes, "scores": scores}, options, rows)
    rule = make_rule(threshold, area_offset=1, overlap_offset=1, least_side=-1)  # every side is high - low + 1
    backend(program).plan_selection(program, job._replace(rule=rule), scores.shape[0], False, False)
