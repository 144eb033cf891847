"""One line for a known model.

Each function takes a family's outputs as they are exported, sets that family's conventions, and passes any other
option on to `detect`. Thresholds are `detect`'s own, and there is no cap unless `max_detections` is given.
"""

import math
from collections.abc import Sequence
from typing import Any

from boxsift.arrays import Array
from boxsift.geometry.cells import FINEST_STRIDE, Cells, fill_cells
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.codings import Deltas
from boxsift.ops.detect import detect, plan_detect, select
from boxsift.ops.detections import Detections
from boxsift.ops.dispatch import Planner, backend, framework_for
from boxsift.ops.letterbox import pixel_size
from boxsift.ops.selection import Options

__all__ = ["detr", "ssd", "yolov5", "yolov8", "yolox"]

_COCO_CLASSES = 80
_SSD_WEIGHTS = (10, 10, 5, 5)  # variances of 0.1 and 0.2
_YOLO = Options(box_coding="cxcywh", multi_label=False)
_YOLOX = _YOLO._replace(box_coding=("deltas", "cxcywh", (1, 1, 1, 1), "xy", math.inf))
_YOLO_OPTIONS = {*Options._fields, "max_detections"} - {"box_coding"}


def yolov8(output: Array, num_classes: int | None = None, **options: Any) -> Detections:
    """YOLOv8 and YOLO11. Each box stands for its best class, and comes in the input's pixels.

    Args:
        output: `[B, 4 + C + extra, N]`: centre and size, class scores, then any mask or keypoint channels.
        num_classes: `C`. Required unless there are 84 channels, since extra channels look like classes.

    >>> import numpy as np
    >>> output = np.float32([[[50, 52], [50, 50], [20, 20], [40, 40], [0.1, 0.2], [0.9, 0.8]]])
    >>> found = yolov8(output, num_classes=2)
    >>> found.boxes.tolist(), found.labels.tolist()
    ([[[40.0, 30.0, 60.0, 70.0]]], [[1]])
    """
    return _yolo(plan_yolov8, output, num_classes, _YOLO, options)


def yolov5(output: Array, num_classes: int | None = None, **options: Any) -> Detections:
    """YOLOv5, v6 and v7. The score is objectness times the best class, and boxes come in the input's pixels.

    Args:
        output: `[B, N, 5 + C + extra]`: centre and size, objectness, class scores, then any mask channels.
        num_classes: `C`. Required unless there are 85 channels, since extra channels look like classes.
    """
    return _yolo(plan_yolov5, output, num_classes, _YOLO, options)


def yolox(output: Array, input_size: Sequence[int], **options: Any) -> Detections:
    """YOLOX. The score is objectness times the best class, and boxes come in the input's pixels.

    Args:
        output: `[B, N, 5 + C]`, not yet decoded, for strides 8, 16 and 32, and 64 if the model has it. An export
            that decodes its own boxes has YOLOv5's layout.
        input_size: The network's `(height, width)`.
    """
    return _yolo(plan_yolox, output, checks.frozen(input_size), _YOLOX, options)


def ssd(
    loc: Array, conf: Array, priors: Array, *, activation: str | None, order: str = "xy", **options: Any
) -> Detections:
    """SSD, with variances 0.1 and 0.2 and class 0 as the background. Boxes come in the units of `priors`.

    Args:
        loc: `[B, N, 4]` offsets.
        conf: `[B, N, C]`.
        priors: `[N, 4]` or `[B, N, 4]` centres and sizes, usually fractions of the input.
        activation: `"softmax"` or `"sigmoid"` for logits, None for probabilities. It has no default, because a
            second softmax would be silently wrong.
        order: `"yx"` for TensorFlow's models, whose offsets and priors have y first.
    """
    coding = Deltas(priors, anchor_format="cxcywh", weights=_SSD_WEIGHTS, order=order)
    return detect(loc, conf, box_coding=coding, activation=activation, **{"background": 0, **options})


def detr(logits: Array, boxes: Array, *, activation: str, **options: Any) -> Detections:
    """DETR and its descendants, without NMS. Boxes come as fractions of the input.

    Args:
        logits: `[B, N, C]`.
        boxes: `[B, N, 4]` centres and sizes.
        activation: `"softmax"` for DETR, where the last class is "no object" and each query stands for its best
            other class. `"sigmoid"` for RT-DETR and Deformable DETR, where it may stand for several.
    """
    defaults: dict[str, Any] = {"box_coding": "cxcywh", "iou_threshold": 1.0}
    framework_for("logits", logits)
    if checks.choice("activation", activation, ("softmax", "sigmoid")) == "softmax" and logits.ndim:
        defaults |= {"background": logits.shape[-1] - 1, "multi_label": False}
    return detect(boxes, logits, activation=activation, **(defaults | options))


def _yolo(planner: Planner, output: Array, detail: Any, defaults: Options, options: dict[str, Any]) -> Detections:
    """The planners cut `output` up by its strides, which costs no call into the array library, nor a copy in JAX."""
    arrays, limit = {"output": output}, options.pop("max_detections", None)
    if options:
        if unknown := options.keys() - _YOLO_OPTIONS:
            raise TypeError(f"a YOLO head has no option {min(unknown)!r}; it takes {', '.join(sorted(_YOLO_OPTIONS))}")
        if getattr(options.get("clip"), "ndim", 0) > 1:
            arrays["clip"] = options.pop("clip")
        defaults = defaults._replace(**{name: checks.frozen(value) for name, value in options.items()})
    return select(planner, tuple(arrays), tuple(arrays.values()), limit, (detail, *defaults))


def plan_yolov8(
    program: Program, arrays: dict[str, Layout], limit: int, tentative: bool, num_classes: int | None, *options: Any
) -> None:
    shape, strides, dtype, address = checks.array("output", arrays["output"], checks.FLOATS, ("B", "4 + C", "N"))
    rows = Layout((shape[0], shape[2], shape[1]), (strides[0], strides[2], strides[1]), dtype, address)
    plan_detect(program, arrays | _columns(rows, 4, num_classes), limit, tentative, *options)


def plan_yolov5(
    program: Program, arrays: dict[str, Layout], limit: int, tentative: bool, num_classes: int | None, *options: Any
) -> None:
    rows = checks.array("output", arrays["output"], checks.FLOATS, ("B", "N", "5 + C"))
    plan_detect(program, arrays | _columns(rows, 5, num_classes), limit, tentative, *options)


def plan_yolox(
    program: Program, arrays: dict[str, Layout], limit: int, tentative: bool, input_size: Any, *options: Any
) -> None:
    _, count, channels = checks.array("output", arrays["output"], checks.FLOATS, ("B", "N", "5 + C")).shape
    height, width = pixel_size("input_size", input_size)
    maps = [(height // (FINEST_STRIDE << level), width // (FINEST_STRIDE << level)) for level in range(4)]
    if count != sum(map(math.prod, maps)):
        del maps[3]
    if count != (cells := sum(map(math.prod, maps))):
        raise ValueError(f"output must have {cells} rows for input_size {height, width}, got {count}")
    # Writing the grid anew takes microseconds. A cached one could be evicted while a CUDA graph still reads it.
    anchors, rows = program.scratch((count, 4), "float32"), sum(rows for rows, _ in maps)
    backend(program).plan_elementwise(program, fill_cells, Cells(anchors.address, height, width), rows, maps[0][1])
    plan_yolov5(program, arrays | {"anchors": anchors}, limit, tentative, max(channels - 5, 1), *options)


def _columns(rows: Layout, first_class: int, num_classes: int | None) -> dict[str, Layout]:
    """`detect`'s arrays within rows of a box, perhaps an objectness, and then the classes."""
    (images, count, channels), step = rows.shape, rows.strides[2]
    if num_classes is None and channels != first_class + _COCO_CLASSES:
        usual = first_class + _COCO_CLASSES
        raise ValueError(f"num_classes is required unless output has {usual} channels, got {channels}")
    classes = checks.integer("num_classes", _COCO_CLASSES if num_classes is None else num_classes, 1)
    if channels < first_class + classes:
        raise ValueError(f"output must have at least {first_class} + {classes} channels, got {channels}")
    columns = {
        "boxes": rows._replace(shape=(images, count, 4)),
        "scores": rows._replace(shape=(images, count, classes), address=rows.address + first_class * step),
    }
    if first_class == 5:
        columns["objectness"] = Layout((images, count), rows.strides[:2], rows.dtype, rows.address + 4 * step)
    return columns
