"""Sequential greedy NMS."""

import numpy as np

from reference.overlap import overlap


def greedy(boxes, labels, order, threshold, metric="iou", limit=None):
    """Visits the boxes in `order`. Returns those kept, and where among them each box or its suppressor stands."""
    kept, count, groups = np.zeros(len(order), np.int64), 0, np.full(len(boxes), -1)
    for i in order:
        if count == limit:
            break
        rivals = np.flatnonzero(labels[kept[:count]] == labels[i])
        suppressors = rivals[overlap(boxes[kept[rivals]], boxes[i], metric) > boxes.dtype.type(threshold)]
        if len(suppressors):
            groups[i] = suppressors[0]
        else:
            kept[count], groups[i], count = i, count, count + 1
    return kept[:count], groups


@np.errstate(all="ignore")
def _suppress(boxes, scores, idxs, threshold, metric, limit=None):
    is_wide = boxes.dtype == np.float64 or boxes.dtype.kind in "iu"
    boxes, scores = boxes.astype(np.float64 if is_wide else np.float32), scores.astype(np.float32)
    valid = np.isfinite(boxes).all(1) & ~np.isnan(scores)
    order = [i for i in np.argsort(-scores, kind="stable") if valid[i]]
    return greedy(boxes, np.zeros(len(boxes)) if idxs is None else idxs, order, threshold, metric, limit)


def batched_nms(boxes, scores, idxs, iou_threshold, *, max_detections=None, metric="iou", box_format="xyxy"):
    assert boxes.shape[1] == {"xyxy": 4, "cxcywha": 5}[box_format]
    return _suppress(boxes, scores, idxs, iou_threshold, metric, max_detections)[0]


def nms(boxes, scores, iou_threshold, **options):
    return batched_nms(boxes, scores, None, iou_threshold, **options)


def merge(boxes, scores, threshold, *, idxs=None, metric="ios"):
    kept, groups = _suppress(boxes, scores, idxs, threshold, metric)
    merged = boxes[kept]
    for place in range(len(kept)):
        members = boxes[groups == place]
        merged[place] = *members[:, :2].min(0), *members[:, 2:].max(0)
    return merged, kept, groups
