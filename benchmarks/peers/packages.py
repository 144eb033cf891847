"""Libraries with a function for the job, on NumPy arrays."""

import math
from typing import Any

import numpy as np

from benchmarks.arrays import index_set
from benchmarks.case import Entry


def lsnms(boxes: Any, scores: Any, labels: Any = None, *, threshold: float) -> Entry:
    from lsnms import nms

    boxes, scores = boxes.astype(np.float64), scores.astype(np.float64)
    return Entry(lambda: nms(boxes, scores, threshold, class_ids=labels), index_set)


def powerboxes(name: str, boxes: Any, scores: Any, *, threshold: float) -> Entry:
    import powerboxes

    function, scores = getattr(powerboxes, name), scores.astype(np.float64)
    return Entry(lambda: function(boxes, scores, threshold, 0.0), index_set)


def opencv_rotated(boxes: Any, scores: Any, *, threshold: float = 0.45) -> Entry:
    import cv2

    rectangles = [((x, y), (width, height), math.degrees(angle)) for x, y, width, height, angle in boxes.tolist()]
    return Entry(lambda: cv2.dnn.NMSBoxesRotated(rectangles, scores, 0, threshold), index_set)


def sahi_merge(boxes: Any, scores: Any) -> Entry:
    """Only finds the groups: growing the boxes is a further step in SAHI."""
    from sahi.postprocess.combine import greedy_nmm

    rows = np.column_stack([boxes, scores, np.zeros_like(scores)])
    return Entry(lambda: greedy_nmm(rows, "IOS", 0.5), set)
