"""TensorRT's NMS and proposal rules, one image at a time, without its faults."""

import numpy as np

from reference.detection import exp, sigmoid

f16, f32 = np.float16, np.float32


def _ordered(boxes):
    return np.minimum(boxes[..., :2], boxes[..., 2:]), np.maximum(boxes[..., :2], boxes[..., 2:])


def _overlaps(boxes, box, area_offset=0, overlap_offset=0, least_side=0):
    (lows, highs), (low, high) = _ordered(boxes), _ordered(box)
    sides = np.minimum(highs, high) - np.maximum(lows, low)
    common = (sides + f32(overlap_offset)).prod(1)
    union = (highs - lows + f32(area_offset)).prod(1) + (high - low + f32(area_offset)).prod() - common
    return np.divide(common, union, np.zeros_like(common), where=(sides >= least_side).all(1) & (common > 0))


def _greedy(order, goes, limit=None):
    kept = []
    for i in order:
        if len(kept) != limit and not goes(kept, i).any():
            kept.append(i)
    return kept


def _ranked(keys, passes):
    return [i for i in np.argsort(-keys, kind="stable") if passes[i]]


def per_class_nms(boxes, scores, attributes, score_threshold, iou_threshold, caffe_semantics=1):
    """Rows of class, score and corners, from `boxes [P, L, 4]` and `scores [P, C]`."""
    bits = attributes.get("scoreBits", 16) if scores.dtype == f16 else 16
    keys = reported = scores.astype(f32)
    passes = reported > f32(score_threshold)
    if 1 <= bits <= 10:
        reported = np.minimum((reported + 1).astype(f16), 2 - 1 / 1024).astype(f32) - 1
        keys = np.floor(reported * 2**bits)
    pixel, rows = 1 - attributes["isNormalized"], []
    for label in sorted(set(range(scores.shape[1])) - {attributes["backgroundLabelId"]}):
        own = boxes[:, label % boxes.shape[1]].astype(f32)

        def goes(kept, i, own=own):
            return _overlaps(own[kept], own[i], pixel, pixel * caffe_semantics) > f32(iou_threshold)

        for i in _greedy(_ranked(keys[:, label], passes[:, label])[: attributes["topK"]], goes):
            rows.append((keys[i, label], label, reported[i, label], *own[i]))
    return f32(sorted(rows, key=lambda row: -row[0])[: attributes["keepTopK"]]).reshape(-1, 7)[:, 1:]


def efficient_nms(boxes, scores, attributes):
    """Rows of class, score and corners, from corners `[P, L, 4]` and `scores [P, C]`."""
    least = f32(attributes["score_threshold"])
    if attributes["score_activation"]:
        least = np.log(least / (1 - least)) if least else f32(-np.inf)
    labels, flat = np.tile(np.arange(scores.shape[1]), len(scores)), scores.ravel().astype(f32)
    boxes = np.broadcast_to(boxes, (*scores.shape, 4)).reshape(-1, 4).astype(f32)

    def goes(kept, i):
        is_rival = (labels[kept] == labels[i]) | bool(attributes["class_agnostic"])
        return is_rival & (_overlaps(boxes[kept], boxes[i]) >= f32(attributes["iou_threshold"]))

    passes = (flat >= least.astype(scores.dtype)) & (labels != attributes["background_class"])
    kept = _greedy(_ranked(flat, passes), goes, attributes["max_output_boxes"])
    reported = sigmoid(flat) if attributes["score_activation"] else flat
    return f32(np.column_stack([labels[kept], reported[kept], boxes[kept]]))


def from_anchors(offsets, anchors):
    """Corners, from anchors given as centre and size."""
    centre, size = anchors[..., :2] + offsets[..., :2] * anchors[..., 2:], anchors[..., 2:] * exp(offsets[..., 2:])
    return np.concatenate([centre - size / 2, centre + size / 2], -1)


def decode(loc, priors, code_type, variance_in_target):
    """Corners `[P, L, 4]`, from `loc [P, L, 4]` and `priors [2, P, 4]`."""
    loc, (priors, variances) = loc.astype(f32), priors.astype(f32)[:, :, None]
    size = priors[..., 2:] - priors[..., :2]
    if code_type == 3:
        loc = loc[..., [1, 0, 3, 2]] * variances
    elif not variance_in_target:
        loc = loc * variances
    if code_type in (1, 3):
        return from_anchors(loc, np.concatenate([priors[..., :2] + size / 2, size], -1))
    return priors + (loc * np.tile(size, 2) if code_type == 2 else loc)


def rois(scores, deltas, info, anchors, attributes):
    """RPROI's corners, from `scores [2 * A, H, W]`, `deltas [4 * A, H, W]` and the first cell's anchors."""
    depth, (height, width) = len(anchors), scores.shape[1:]
    shifts = f32([[x, y, 0, 0] for y in range(height) for x in range(width)]) * attributes["featureStride"]
    offsets = deltas.reshape(depth, 4, -1).transpose(0, 2, 1)
    boxes = np.clip(from_anchors(offsets, anchors[:, None] + shifts).reshape(-1, 4), 0, info[[1, 0, 1, 0]] - 1)
    scores = scores[depth:].ravel()
    is_large = (boxes[:, 2:] - boxes[:, :2] + 1 >= f32(attributes["minBoxSize"]) * info[2]).all(1)
    order = _ranked(scores, is_large & ~np.isnan(scores))[: attributes["preNmsTop"]]

    def goes(kept, i):
        return _overlaps(boxes[kept], boxes[i], 1, 1, -1) > f32(attributes["iouThreshold"])

    return boxes[_greedy(order, goes, attributes["nmsMaxOut"])]
