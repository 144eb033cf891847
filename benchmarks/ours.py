"""boxsift as a contender, and the settings that its peers share."""

from collections.abc import Callable
from typing import Any

import boxsift
from benchmarks.arrays import detection_set, index_set, tensor, to_numpy
from benchmarks.case import Entry

DEPLOY = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 100}
VALIDATION = {"score_threshold": 0.001, "iou_threshold": 0.7, "max_detections": 300}
CROWD = DEPLOY | {"max_detections": 1000}
SSD = {"score_threshold": 0.01, "iou_threshold": 0.6, "max_detections": 100, "pre_nms_topk_per_class": 100}
RPN = {"stride": 16, "pre_nms_topk": 6000, "post_nms_topk": 300, "iou_threshold": 0.7}

Detector = Callable[..., Entry]  # takes `boxsift.detect`'s arguments


def detect(boxes: Any, scores: Any, **options: Any) -> Entry:
    return Entry(lambda: boxsift.detect(boxes, scores, **options), detection_set)


def on_yolo(detector: Detector, head: Any, dtype: str | None = None, **options: Any) -> Entry:
    """A `dtype` makes the head a PyTorch tensor of that type."""
    if dtype:
        import torch

        head = tensor(head).to(getattr(torch, dtype))
    return detector(head[:, :4].mT, head[:, 4:].mT, **{"box_coding": "cxcywh"} | options)


def on_one_class(detector: Detector, boxes: Any, scores: Any, **options: Any) -> Entry:
    return detector(boxes[None], scores[None, :, None], **options)


def ssd(loc: Any, priors: Any, conf: Any, **options: Any) -> Entry:
    coding = boxsift.Deltas(priors, anchor_format="cxcywh", weights=(10, 10, 5, 5), order="yx")
    call = detect(loc, conf, box_coding=coding, background=0, **SSD | options).call
    return Entry(call, lambda found: to_numpy(found.scores).ravel())  # peers break the many ties differently


def proposals(scores: Any, deltas: Any, image_info: Any, anchors: Any) -> Entry:
    objects, sizes = scores[:, len(anchors) :], image_info[:, :2]
    return Entry(
        lambda: boxsift.proposals(objects, deltas, anchors, sizes, **RPN),
        lambda found: set(to_numpy(found.scores).ravel().tolist()),
    )


def nms(boxes: Any, scores: Any, labels: Any = None, *, threshold: float = 0.45, **options: Any) -> Entry:
    if labels is not None:
        return Entry(lambda: boxsift.batched_nms(boxes, scores, labels, threshold, **options), index_set)
    if options:
        return Entry(lambda: boxsift.nms(boxes, scores, threshold, **options), index_set)
    return Entry(lambda: boxsift.nms(boxes, scores, threshold), index_set)


def merge(boxes: Any, scores: Any) -> Entry:
    return Entry(lambda: boxsift.merge(boxes, scores, 0.5), lambda merged: index_set(merged[1]))


def roi(library: Any, name: str, features: Any, regions: Any, **options: Any) -> Entry:
    """7 x 7 bins, by `boxsift` or `torchvision.ops`."""
    function = getattr(library, name)
    return Entry(lambda: function(features, regions, 7, **options), lambda pooled: to_numpy(pooled[::10]))
