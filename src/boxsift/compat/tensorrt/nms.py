"""The plugins that end a detector: BatchedNMS, SSD's NMS and EfficientNMS."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from boxsift.compat.tensorrt.attributes import (
    CodeType,
    Count,
    Flag,
    NotNegative,
    Number,
    OptionalIndex,
    Positive,
    Sizes,
)
from boxsift.compat.tensorrt.kernels.boxes import CORNER, TF_CENTER
from boxsift.compat.tensorrt.kernels.outputs import Conversion, Outputs, convert_row
from boxsift.compat.tensorrt.kernels.scores import HalfRanking, HalfScoring, rank_half_score
from boxsift.compat.tensorrt.passes import (
    FLOATS,
    ROW_SIZE,
    axes,
    below,
    check_ids,
    plan_pass,
    plan_prior_decoding,
    row_outputs,
    unfolded,
)
from boxsift.geometry.overlap import Rule, make_rule
from boxsift.geometry.views import ABSENT, view
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.dispatch import backend
from boxsift.ops.selection import Options, make_rows, make_selection

MAX_SCORE_BITS = 10  # a float16's mantissa
_EXACT_SCORES = HalfScoring(ABSENT, False, 0, 0, 0)


@dataclass(frozen=True, kw_only=True)
class PerClassNms:
    """What BatchedNMS and SSD's NMS share: each class is capped and suppressed on its own."""

    shareLocation: Flag
    backgroundLabelId: OptionalIndex
    numClasses: Count
    topK: Count
    keepTopK: Count
    scoreBits: OptionalIndex = 16

    def __post_init__(self) -> None:
        if self.backgroundLabelId >= self.numClasses:
            raise ValueError(
                f"backgroundLabelId must be -1 or below numClasses={self.numClasses}, got {self.backgroundLabelId}"
            )

    @property
    def locations(self) -> int:
        return 1 if self.shareLocation else self.numClasses

    def check(self, name: str, array: Layout, dtypes: tuple[str, ...], *shapes: tuple[int | str, ...]) -> Layout:
        """`checks.array` for a shape that follows from the attributes."""
        try:
            return checks.array(name, array, dtypes, *shapes)
        except ValueError as error:
            raise ValueError(f"{error} (numClasses={self.numClasses}, shareLocation={self.shareLocation:d})") from None

    def plan_per_class(
        self,
        program: Program,
        boxes: Layout,
        scores: Layout,
        activates: bool,
        threshold: float,
        rule: Rule,
        to: Outputs,
    ) -> None:
        check_ids("numClasses", self.numClasses, scores.dtype)
        steps, half_scoring = 2**self.scoreBits if 1 <= self.scoreBits <= MAX_SCORE_BITS else 0, _EXACT_SCORES
        if scores.dtype == "float16" and (activates or steps):  # rounding makes ties, which change the order
            half_scoring = HalfScoring(view(scores), activates, _least_logit(threshold), threshold, steps)
            scores, activates, threshold = program.scratch(scores.shape, "float32"), False, -math.inf
            record = HalfRanking(half_scoring, scores.address, *scores.shape[1:])
            plan_pass(program, rank_half_score, record, math.prod(scores.shape), 6)
        options = Options(
            activation="sigmoid" if activates else None,
            score_threshold=threshold,
            background=None if self.backgroundLabelId < 0 else self.backgroundLabelId,
            pre_nms_topk_per_class=self.topK,
        )
        arrays = {"boxes": boxes, "scores": scores}
        _plan_nms(program, arrays, options, rule, to, class_first=True, half_scoring=half_scoring)


@dataclass(frozen=True, kw_only=True)
class BatchedNms(PerClassNms):
    scoreThreshold: Number
    iouThreshold: NotNegative
    isNormalized: Flag = True
    clipBoxes: Flag = True
    caffeSemantics: Flag = True

    inputs: ClassVar = ("boxes", "scores")
    count_axes: ClassVar[tuple[int, ...]] = ()

    def plan(self, program: Program, arrays: dict[str, Layout]) -> None:
        boxes = self.check("boxes", arrays["boxes"], FLOATS, ("N", "P", self.locations, 4))
        shape = *boxes.shape[:2], self.numClasses
        scores = axes(self.check("scores", arrays["scores"], (boxes.dtype,), shape, (*shape, 1)), 0, 1, 2)
        count = program.output((shape[0], *self.count_axes), "int32")
        outputs = _separate_outputs(program, count, self.keepTopK, boxes.dtype, boxes.dtype)
        outputs = outputs._replace(padding_label=-1, clips=self.clipBoxes)
        rule = _pixel_rule(self.iouThreshold, self.isNormalized, self.caffeSemantics)
        self.plan_per_class(program, boxes, scores, False, self.scoreThreshold, rule, outputs)


class BatchedNmsDynamic(BatchedNms):
    count_axes = (1,)


@dataclass(frozen=True, kw_only=True)
class SsdNms(PerClassNms):
    varianceEncodedInTarget: Flag
    confidenceThreshold: Number
    nmsThreshold: NotNegative
    confSigmoid: Flag
    isNormalized: Flag
    inputOrder: Sizes = (0, 2, 1)
    codeType: CodeType = TF_CENTER
    isBatchAgnostic: Flag = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if sorted(self.inputOrder) != [0, 1, 2]:
            raise ValueError(f"inputOrder must hold 0, 1 and 2, in any order, got {list(self.inputOrder)}")

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for _, name in sorted(zip(self.inputOrder, ("loc", "conf", "priors"), strict=True)))

    def priors_for(self, priors: Layout, images: int) -> Layout:
        """The priors of `[B, 2, P, 4]` that the batch uses: one image's for all, or each image's own."""
        if self.isBatchAgnostic and priors.shape[0] >= min(images, 1):
            return priors._replace(shape=(1, *priors.shape[1:]))
        if priors.shape[0] != images:
            raise ValueError(
                f"priors must have a batch of {images} like loc, got {priors.shape[0]} "
                f"(isBatchAgnostic={self.isBatchAgnostic:d})"
            )
        return priors

    def plan(self, program: Program, arrays: dict[str, Layout]) -> None:
        priors = checks.array("priors", arrays["priors"], FLOATS, ("B", 2, "P * 4", 1))
        count, dtypes = priors.shape[2] // 4, (priors.dtype,)
        checks.array("priors", priors, dtypes, ("B", 2, count * 4, 1))
        loc = self.check("loc", arrays["loc"], dtypes, ("N", count * self.locations * 4, 1, 1))
        images = loc.shape[0]
        conf = self.check("conf", arrays["conf"], dtypes, (images, count * self.numClasses, 1, 1))
        detections = program.output((images, 1, self.keepTopK, ROW_SIZE), loc.dtype)
        outputs = row_outputs(axes(detections, 0, 2, 3), program.output((images, 1, 1, 1), "int32"))

        loc, priors = unfolded(loc, 1, count, self.locations, 4), self.priors_for(unfolded(priors, 2, count, 4), images)
        boxes, scores = program.scratch(loc.shape, "float32"), unfolded(conf, 1, count, self.numClasses)
        plan_prior_decoding(program, loc, priors, boxes, self.codeType, variance_in_target=self.varianceEncodedInTarget)
        rule = _pixel_rule(self.nmsThreshold, self.isNormalized, caffe_semantics=True)
        self.plan_per_class(program, boxes, scores, self.confSigmoid, self.confidenceThreshold, rule, outputs)


class SsdNmsDynamic(SsdNms):
    def priors_for(self, priors: Layout, images: int) -> Layout:
        """Each image's own, whatever `isBatchAgnostic` says, unless there is only one set."""
        if priors.shape[0] not in (1, images):
            raise ValueError(f"priors must have a batch of 1 or {images} like loc, got {priors.shape[0]}")
        return priors


@dataclass(frozen=True, kw_only=True)
class EfficientNms:
    score_threshold: NotNegative
    iou_threshold: Positive
    max_output_boxes: Count
    background_class: OptionalIndex
    score_activation: Flag
    box_coding: Flag
    class_agnostic: Flag = False

    inputs: ClassVar = ("boxes", "scores", "anchors")
    optional_inputs: ClassVar = 1

    @np.errstate(divide="ignore", over="ignore")
    def least_score(self, dtype: str) -> float:
        """The lowest raw score that passes. Logits are compared and ranked as they are."""
        least = np.float32(self.score_threshold)
        if self.score_activation:
            least = np.log(least / (1 - least)) if least < 1 else np.float32(np.inf)
        return float(least.astype(dtype))

    def plan(self, program: Program, arrays: dict[str, Layout]) -> None:
        scores = axes(checks.array("scores", arrays["scores"], FLOATS, ("N", "P", "C"), ("N", "P", "C", 1)), 0, 1, 2)
        (images, count, classes), dtypes = scores.shape, (scores.dtype,)
        shapes = [(images, count, *locations, 4) for locations in ((), (1,), (classes,))]
        boxes = checks.array("boxes", arrays["boxes"], dtypes, *shapes)
        boxes = unfolded(boxes, 2, 1, 4) if len(boxes.shape) == 3 else boxes
        inputs = {"boxes": boxes, "scores": scores}
        coding: object = "cxcywh" if self.box_coding else "xyxy"
        if "anchors" in arrays:
            anchors = checks.array("anchors", arrays["anchors"], dtypes, (1, count, 4), (images, count, 4))
            if self.box_coding:
                inputs["anchors"], coding = anchors, ("deltas", "cxcywh", (1, 1, 1, 1), "xy", math.inf)
            else:
                decoded = inputs["boxes"] = program.scratch(boxes.shape, "float32")
                plane = axes(unfolded(anchors, 2, 1, 4), 0, 2, 1, 3)
                plan_prior_decoding(program, boxes, plane, decoded, CORNER, variance_in_target=True, orders_priors=True)
        options = Options(
            box_coding=coding,
            score_threshold=below(self.least_score(scores.dtype)),
            class_agnostic=self.class_agnostic,
            background=self.background_class if 0 <= self.background_class < classes else None,
        )
        count_output = program.output((images, 1), "int32")
        outputs = _separate_outputs(program, count_output, self.max_output_boxes, scores.dtype, "int32")
        rule = make_rule(below(self.iou_threshold))
        _plan_nms(program, inputs, options, rule, outputs, activates=self.score_activation)


def _least_logit(threshold: float) -> float:
    """A score that rounds to a float16 above the threshold is more than half of it, even if it is subnormal."""
    score = min(threshold, 1) / 2
    return math.log(score / (1 - score)) if score > 0 else -math.inf


def _pixel_rule(threshold: float, is_normalized: bool, caffe_semantics: bool) -> Rule:
    """In pixels a side counts both its ends. Under Caffe's rule so do an intersection's, if the boxes meet at all."""
    if is_normalized:
        return make_rule(threshold)
    if caffe_semantics:
        return make_rule(threshold, area_offset=1, overlap_offset=1, least_side=below(0))
    return make_rule(threshold, area_offset=1)


def _separate_outputs(program: Program, count: Layout, limit: int, dtype: str, label_dtype: str) -> Outputs:
    """Adds the boxes, the scores and the classes to the outputs."""
    shape = count.shape[0], limit
    boxes, scores = program.output((*shape, 4), dtype), program.output(shape, dtype)
    labels = program.output(shape, label_dtype)
    return Outputs(ABSENT, view(labels), view(scores), view(boxes), count.address, limit, padding_label=0, clips=False)


def _plan_nms(
    program: Program,
    arrays: dict[str, Layout],
    options: Options,
    rule: Rule,
    outputs: Outputs,
    *,
    class_first: bool = False,
    activates: bool = False,
    half_scoring: HalfScoring = _EXACT_SCORES,
) -> None:
    """Runs the engine on boxes `[N, P, L, 4]`, and converts its rows."""
    boxes, images = arrays["boxes"], arrays["boxes"].shape[0]
    rows = make_rows(program.scratch, images, outputs.limit)
    job = make_selection(
        program, arrays | {"boxes": axes(boxes, 0, 1, 3) if boxes.shape[2] == 1 else boxes}, options, rows
    )
    job = job._replace(
        scoring=job.scoring._replace(class_first=class_first),
        decoding=job.decoding._replace(orders_corners=True, padded_anchors=False),
        rule=rule,
    )
    backend(program).plan_selection(program, job, images, False, False)
    plan_pass(program, convert_row, Conversion(rows, outputs, activates, half_scoring), images * outputs.limit, 8)
