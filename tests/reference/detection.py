"""`detect`, one documented step after another.

Arithmetic is float32. Exponentials, powers and a softmax's sums are taken in float64 and rounded, which
makes them correctly rounded for all but about one input in a hundred million.
"""

from collections import Counter

import numpy as np

from reference.suppression import greedy

f32, f64 = np.float32, np.float64


def exp(x):
    return np.exp(x.astype(f64)).astype(f32)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def _growth(logits):
    return exp(logits - logits.max(-1, keepdims=True, initial=-np.inf))


def final_scores(scores, activation, objectness, power):
    scores = scores.astype(f32)
    if activation == "sigmoid":
        scores = sigmoid(scores)
    elif activation == "softmax":
        scores = _growth(scores) / _growth(scores).sum(-1, f64, keepdims=True).astype(f32)
    if objectness is not None:
        objectness = objectness.astype(f32)[..., None]
        scores = scores * (sigmoid(objectness) if activation == "sigmoid" else objectness)
    if power != 1:
        scores = np.where(scores < 0, np.nan, scores.astype(f64) ** f64(f32(power))).astype(f32)
    return scores


def rank(scores, threshold, multi_label, background, classes):
    """The boxes and labels of one image's candidates, best first."""
    labels = np.arange(scores.shape[1])
    eligible = ~np.isnan(scores) & (labels != background)
    if not multi_label and scores.size:
        eligible &= labels == np.where(eligible, scores, -np.inf).argmax(1)[:, None]
    if classes is not None:
        eligible &= np.isin(labels, list(classes))
    boxes, labels = np.nonzero(eligible & (scores > f32(threshold)))
    order = np.argsort(-scores[boxes, labels], kind="stable")
    return boxes[order], labels[order]


def within_cap(groups, cap):
    """Which entries are among the first `cap` of their group."""
    seen, inside = Counter(), []
    for group in groups.tolist():
        inside.append(seen[group] < cap)
        seen[group] += 1
    return np.array(inside, bool)


def _corners(centre, size):
    return np.hstack([centre - size / 2, centre + size / 2])


def _from_deltas(raw, anchors, coding):
    centre, size = anchors[:, :2], anchors[:, 2:]
    if coding.anchor_format == "xyxy":
        size = anchors[:, 2:] - anchors[:, :2]
        centre = anchors[:, :2] + size / 2
    deltas = raw / f32(coding.weights)
    boxes = _corners(centre + deltas[:, :2] * size, size * exp(np.minimum(deltas[:, 2:], f32(coding.max_log_size))))
    boxes[(anchors == 0).all(1)] = np.nan
    return boxes[:, [1, 0, 3, 2]] if coding.order == "yx" else boxes


def _from_distances(raw, indices, coding):
    if coding.bins > 1:
        weights = _growth(raw.reshape(len(raw), 4, coding.bins)).astype(f64)
        raw = ((weights * np.arange(coding.bins)).sum(-1) / weights.sum(-1)).astype(f32)
    points, scale = coding.points.astype(f32), np.asarray(coding.scale).astype(f32)
    distances = raw * np.broadcast_to(scale, len(points))[indices, None]
    return np.hstack([points[indices] - distances[:, :2], points[indices] + distances[:, 2:]])


def decode(raw, coding, image, indices):
    """`coding` is a name, or any object with the attributes of `Deltas` or of `Distances`."""
    if hasattr(coding, "anchors"):
        anchors = coding.anchors[image] if coding.anchors.ndim == 3 else coding.anchors
        return _from_deltas(raw, anchors[indices].astype(f32), coding)
    if hasattr(coding, "points"):
        return _from_distances(raw, indices, coding)
    if coding == "cxcywh":
        return _corners(raw[:, :2], raw[:, 2:])
    if coding == "xywh":
        return np.hstack([raw[:, :2], raw[:, :2] + raw[:, 2:]])
    return raw[:, [1, 0, 3, 2]] if coding == "yxyx" else raw


@np.errstate(all="ignore")
def detect(
    boxes,
    scores,
    *,
    box_coding="xyxy",
    activation=None,
    objectness=None,
    score_power=1.0,
    score_threshold=0.25,
    iou_threshold=0.45,
    max_detections=None,
    multi_label=True,
    class_agnostic=False,
    background=None,
    classes=None,
    clip=None,
    min_size=0.0,
    pre_nms_topk=None,
    pre_nms_topk_per_class=None,
    levels=None,
):
    """Returns the five arrays of `Detections`."""
    rotated, found = box_coding == "cxcywha", []
    for image, table in enumerate(final_scores(scores, activation, objectness, score_power)):
        indices, labels = rank(table, score_threshold, multi_label, background, classes)

        inside = slice(None)
        if pre_nms_topk is not None:
            level_of_box = np.repeat(np.arange(len(levels)), levels) if levels else np.zeros(len(table))
            inside = within_cap(level_of_box[indices], pre_nms_topk)
        if pre_nms_topk_per_class is not None:
            inside = within_cap(labels, pre_nms_topk_per_class)
        indices, labels = indices[inside], labels[inside]

        raw = boxes[image, indices, labels] if boxes.ndim == 4 else boxes[image, indices]
        decoded = decode(raw.astype(f32), box_coding, image, indices)
        valid = np.isfinite(decoded).all(1)
        if clip is not None:
            height, width = np.broadcast_to(np.asarray(clip).astype(f32), (len(scores), 2))[image]
            decoded = np.clip(decoded, 0, f32([width, height, width, height]))
        if min_size > 0:
            sides = decoded[:, 2:4] if rotated else decoded[:, 2:] - decoded[:, :2]
            valid &= (sides >= f32(min_size)).all(1)

        rivals = np.zeros_like(labels) if class_agnostic else labels
        kept, _ = greedy(decoded, rivals, np.flatnonzero(valid), iou_threshold, limit=max_detections)
        found.append((decoded[kept], table[indices, labels][kept], labels[kept], indices[kept]))
    return _padded(found, max_detections, 5 if rotated else 4)


def _padded(found, limit, box_size):
    count = np.array([len(boxes) for boxes, *_ in found], np.int64)
    shape = len(found), count.max(initial=0) if limit is None else limit
    arrays = np.zeros((*shape, box_size), f32), np.zeros(shape, f32), np.full(shape, -1), np.full(shape, -1)
    for image, columns in enumerate(found):
        for array, column in zip(arrays, columns, strict=True):
            array[image, : len(column)] = column
    return (*arrays, count)
