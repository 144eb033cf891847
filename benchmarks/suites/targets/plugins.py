"""TensorRT's plugins

Each stand-in runs beside the native call that does the same job.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import ours, workloads
from benchmarks.case import Case, Entry, instead, plus, under
from benchmarks.meters import GRAPH, WALL
from benchmarks.synthetic import Arrays, corners

ALLOWANCE = plus(5)  # microseconds of device time
SHARED = {"shareLocation": 1, "isNormalized": 1}
EFFICIENT = {
    "score_threshold": 0.25, "iou_threshold": 0.45, "max_output_boxes": 100, "background_class": -1,
    "score_activation": 0, "box_coding": 1,
}  # fmt: skip
BATCHED = SHARED | {
    "backgroundLabelId": -1, "numClasses": 80, "topK": 1000, "keepTopK": 300, "scoreThreshold": 0.001,
    "iouThreshold": 0.7, "clipBoxes": 0,
}  # fmt: skip
SSD = SHARED | {
    "varianceEncodedInTarget": 0, "backgroundLabelId": 0, "numClasses": 91, "topK": 100, "keepTopK": 100,
    "confidenceThreshold": 0.01, "nmsThreshold": 0.6, "confSigmoid": 0, "codeType": 1, "inputOrder": [0, 1, 2],
}  # fmt: skip
PROPOSAL = {
    "input_height": 600, "input_width": 900, "rpn_stride": 16, "nms_iou_threshold": 0.7, "pre_nms_top_n": 6000,
    "post_nms_top_n": 300, "anchor_sizes": [64, 128, 256, 512], "anchor_ratios": [2, 1, 0.5],
}  # fmt: skip


def plugin(name: str, attributes: dict[str, Any], *inputs: Any) -> Entry:
    from boxsift.compat import tensorrt

    return Entry(partial(tensorrt.plugin(name, **attributes), *inputs))


def permute_data(loc: Any, priors: Any, conf: Any) -> Entry:
    from boxsift.compat import tensorrt

    return Entry(partial(tensorrt.permute_data, conf[..., None], conf_sigmoid=True))


def yolo_by_box() -> Arrays:
    rows = workloads.yolo()[0].mT
    return np.ascontiguousarray(rows[..., :4]), np.ascontiguousarray(rows[..., 4:])


def yolo_corners() -> Arrays:
    boxes, scores = yolo_by_box()
    return corners(boxes[..., :2], boxes[..., 2:]), scores


def ssd_flat(batch: int) -> Arrays:
    loc, priors, conf = workloads.ssd(batch)
    planes = np.stack(
        [corners(priors[:, :2], priors[:, 2:]), np.tile(np.float32([0.1, 0.1, 0.2, 0.2]), (len(priors), 1))]
    )
    return loc.reshape(batch, -1, 1, 1), conf.reshape(batch, -1, 1, 1), planes.reshape(1, 2, -1, 1)


def rpn_objects() -> Arrays:
    """With the anchors in this plugin's order, size before ratio."""
    scores, deltas, *_ = workloads.rpn()
    reorder = np.arange(12).reshape(3, 4).T.ravel()
    deltas = deltas.reshape(1, 12, -1)[:, reorder].reshape(deltas.shape)
    return np.ascontiguousarray(scores[:, 12 + reorder]), np.ascontiguousarray(deltas)


def cases(device: str) -> Iterator[Case]:
    def beside(name: str, inputs: Callable[[], Arrays], contender: Any, native: Any) -> Case:
        floor, meter = (ALLOWANCE, GRAPH) if device == "cuda" else (None, WALL)
        return Case(name, inputs, contender, {"native call": native}, floor, meter=meter)

    native = partial(ours.detect, box_coding="cxcywh", **ours.DEPLOY)
    yield beside(
        "EfficientNMS_TRT, YOLOv8, deploy", yolo_by_box, partial(plugin, "EfficientNMS_TRT", EFFICIENT), native
    )
    yield beside(
        "BatchedNMS_TRT, YOLOv8, validation",
        yolo_corners,
        lambda boxes, scores: plugin("BatchedNMS_TRT", BATCHED, boxes[:, :, None], scores),
        partial(ours.detect, pre_nms_topk_per_class=1000, **ours.VALIDATION),
    )
    for batch in (1, 32):
        native = instead(ours.ssd, partial(workloads.ssd, batch), device)
        yield beside(f"NMS_TRT, SSD, batch {batch}", partial(ssd_flat, batch), partial(plugin, "NMS_TRT", SSD), native)
    native = instead(ours.proposals, workloads.rpn, device)
    yield beside("Proposal, RPN", rpn_objects, partial(plugin, "Proposal", PROPOSAL), native)

    permute = "permute_data with sigmoid, SSD, batch 32", partial(workloads.ssd, 32), permute_data
    yield Case(*permute, {"TensorRT": 89.9}, under(45), under(26), 20, GRAPH) if device == "cuda" else Case(*permute)
