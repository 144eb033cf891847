"""Plans the engine's `Selection` from `detect`'s options. Proposals and the stand-ins plan theirs here too."""

import itertools
import math
from typing import Any, NamedTuple

from boxsift.geometry import scoring
from boxsift.geometry.decoding import Decoding
from boxsift.geometry.overlap import make_rule
from boxsift.geometry.problems import BY_CLASS, BY_LEVEL, TOGETHER, Grouping, Rows, Selection
from boxsift.geometry.scoring import Scoring
from boxsift.geometry.views import ABSENT, view
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.codings import ROTATED, plan_decoding
from boxsift.ops.dispatch import backend

_ACTIVATIONS = {None: scoring.IDENTITY, "sigmoid": scoring.SIGMOID, "softmax": scoring.SOFTMAX}
MAX_DETECTIONS = 2**31 - 1


class Options(NamedTuple):
    """`detect`'s options as plain values: sequences are tuples, and `box_coding` is from `split_coding`."""

    box_coding: Any = "xyxy"
    activation: str | None = None
    score_power: float = 1.0
    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    multi_label: bool = True
    class_agnostic: bool = False
    background: int | None = None
    classes: tuple[int, ...] | None = None
    clip: tuple[float, float] | None = None
    min_size: float = 0.0
    pre_nms_topk: int | None = None
    pre_nms_topk_per_class: int | None = None
    levels: tuple[int, ...] | None = None


def make_selection(program: Program, arrays: dict[str, Layout], options: Options, rows: Rows) -> Selection:
    """Checks `boxes`, `scores` and any `objectness`, `anchors`, `points`, `scale` or `clip` in `arrays`."""
    images, count, classes = check_scores(arrays["scores"]).shape
    decoding = plan_decoding(arrays, options.box_coding, images, count, classes)
    return Selection(
        _scoring(program, arrays, options),
        _with_limits(decoding, arrays, options, images),
        _grouping(program, options, count, classes),
        make_rule(checks.float32(checks.number("iou_threshold", options.iou_threshold, 0, 1))),
        rows,
    )


def rows_to_try(guess: int, scores: Layout) -> int:
    """For a tentative program, which never fills one more than there are scores."""
    return min(guess, math.prod(map(int, scores.shape[1:])) + 1, MAX_DETECTIONS)


def make_rows(reserve: Any, images: int, limit: int, box_size: int = 4) -> Rows:
    """The five arrays of `Detections`, from `program.output` or `program.scratch`."""
    limit = checks.integer("max_detections", limit, 0, MAX_DETECTIONS)
    boxes, scores = reserve((images, limit, box_size), "float32"), reserve((images, limit), "float32")
    labels, indices = reserve((images, limit), "int64"), reserve((images, limit), "int64")
    return Rows(
        boxes.address, scores.address, labels.address, indices.address, reserve((images,), "int64").address, limit
    )


def check_scores(scores: Layout) -> Layout:
    _, count, classes = checks.array("scores", scores, checks.FLOATS, ("B", "N", "C")).shape
    if max(count * classes, count, classes) > checks.MAX_INDEX:
        raise ValueError(f"scores may hold at most {checks.MAX_INDEX:,} values an image, got {count:,} x {classes:,}")
    return scores


def _scoring(program: Program, arrays: dict[str, Layout], options: Options) -> Scoring:
    images, count, classes = arrays["scores"].shape
    activation = _ACTIVATIONS[checks.choice("activation", options.activation, _ACTIVATIONS)]
    if activation == scoring.SOFTMAX and classes == 1:
        raise ValueError("activation='softmax' needs more than one class, got scores with C = 1; try 'sigmoid'")
    objectness, allowed, background = ABSENT, 0, -1
    if "objectness" in arrays:
        objectness = view(checks.array("objectness", arrays["objectness"], checks.FLOATS, (images, count)))
    if options.background is not None:
        background = checks.integer("background", options.background, 0, classes - 1)
    if options.classes is not None:
        words = [0] * (classes // 32 + 1)
        for label in checks.sequence("classes", options.classes):
            words[checks.integer("classes", label, 0, classes - 1) // 32] |= 1 << int(label) % 32
        allowed = backend(program).plan_table(program, words)
    return Scoring(
        scores=view(arrays["scores"]),
        objectness=objectness,
        allowed=allowed,
        boxes=count,
        classes=classes,
        activation=activation,
        power=checks.positive("score_power", options.score_power),
        threshold=checks.float32(checks.number("score_threshold", options.score_threshold)),
        background=background,
        best_only=not checks.flag("multi_label", options.multi_label) and classes > 1,
        class_first=False,
    )


def _with_limits(decoding: Decoding, arrays: dict[str, Layout], options: Options, images: int) -> Decoding:
    fields: dict[str, Any] = {"min_size": checks.float32(checks.number("min_size", options.min_size, 0))}
    if "clip" in arrays:
        fields |= {
            "clips": True,
            "image_sizes": view(checks.array("clip", arrays["clip"], checks.NUMBERS, (images, 2))),
        }
    elif options.clip is not None:
        height, width = (
            checks.float32(checks.number("clip", side, 0)) for side in checks.sequence("clip", options.clip, 2)
        )
        fields |= {"clips": True, "height": height, "width": width}
    if "clips" in fields and options.box_coding == ROTATED:
        raise ValueError(
            f"clip must be None with box_coding={ROTATED!r}: a clipped rotated box is no longer a rectangle"
        )
    return decoding._replace(**fields)


def _grouping(program: Program, options: Options, count: int, classes: int) -> Grouping:
    rivals = TOGETHER if checks.flag("class_agnostic", options.class_agnostic) else BY_CLASS
    level_ends, levels = 0, 1
    if options.levels is not None:
        sizes = [checks.integer("levels", size) for size in checks.sequence("levels", options.levels)]
        if sum(sizes) != count or not sizes:
            raise ValueError(f"levels must sum to the {count} boxes, got {sizes}, which sum to {sum(sizes)}")
        if len(sizes) > 1:
            level_ends, levels = backend(program).plan_table(program, list(itertools.accumulate(sizes))), len(sizes)
    if options.pre_nms_topk_per_class is not None:
        if options.pre_nms_topk is not None:
            raise ValueError("give pre_nms_topk or pre_nms_topk_per_class, not both")
        cap = checks.integer("pre_nms_topk_per_class", options.pre_nms_topk_per_class, 1)
        if cap < count:
            return Grouping(level_ends, levels, rivals, BY_CLASS, cap, max(classes, 1))
    elif options.pre_nms_topk is not None:
        cap = checks.integer("pre_nms_topk", options.pre_nms_topk, 1)
        if cap < count * classes:
            return Grouping(level_ends, levels, rivals, BY_LEVEL, cap, levels)
    return Grouping(level_ends, levels, rivals, TOGETHER, 0, 1)
