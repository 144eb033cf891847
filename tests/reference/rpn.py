"""`proposals`, as `detect` on each level's flattened maps and then one ranking of what is left."""

from types import SimpleNamespace

import numpy as np

from reference.detection import detect

f32 = np.float32


def _level(scores, deltas, anchors, stride, limit, **options):
    images, _, height, width = scores.shape
    step_y, step_x = np.broadcast_to(f32(stride), 2)
    shifts = f32([[f32(x) * step_x, f32(y) * step_y] * 2 for y in range(height) for x in range(width)])
    shifted = (shifts.reshape(-1, 1, 4) + anchors.astype(f32)).reshape(-1, 4)
    coding = SimpleNamespace(
        anchors=shifted, anchor_format="xyxy", weights=[1] * 4, order="xy", max_log_size=np.log(1000 / 16)
    )
    boxes = deltas.transpose(0, 2, 3, 1).reshape(images, len(shifted), 4)
    scores = scores.transpose(0, 2, 3, 1).reshape(images, len(shifted), 1)
    return detect(boxes, scores, box_coding=coding, max_detections=limit, **options), len(shifted)


def proposals(scores, deltas, anchors, image_size, *, stride, post_nms_topk=300, **options):
    """For each image, its boxes, scores and indices."""
    options = {"pre_nms_topk": 6000, "iou_threshold": 0.7, "score_threshold": -np.inf, "clip": image_size} | options
    if not isinstance(scores, list):
        scores, deltas, anchors, stride = [scores], [deltas], [anchors], [stride]
    rows, start = [[] for _ in scores[0]], 0
    for level in zip(scores, deltas, anchors, stride, strict=True):
        (boxes, values, _, indices, counts), size = _level(*level, post_nms_topk, **options)
        for image, count in enumerate(counts):
            rows[image] += [(boxes[image, i], values[image, i], start + indices[image, i]) for i in range(count)]
        start += size
    ranked = [sorted(found, key=lambda row: (-row[1], row[2]))[:post_nms_topk] for found in rows]
    return [[[row[column].tolist() for row in found] for column in range(3)] for found in ranked]
