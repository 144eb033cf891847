"""One call of each public operation, for what must hold of them all: tracing, exporting, streams.

Each function takes arrays of any library. Its parameters' names say which of `make_inputs` it needs.
"""

import inspect

import numpy as np

import boxsift
from boxsift.compat import tensorrt, ultralytics


def make_inputs(function, batch, seed=0):
    """The first axis of every array follows `batch`, but for those in `SHARED`."""
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 30, (batch, 21, 2))
    arrays = {
        "boxes": np.concatenate([starts, starts + rng.uniform(5, 30, starts.shape)], -1),
        "scores": rng.random((batch, 21, 3)),
        "rows": rng.random((batch, 21, 8)) * ([30] * 4 + [1] * 4),
        "offsets": rng.normal(0, 0.3, (batch, 21, 4)),
        "maps": rng.normal(0, 0.5, (batch, 8, 6, 5)),
        "sizes": rng.integers(20, 50, (batch, 2)),
        "anchors": rng.uniform(0, 10, (21, 4)) + np.array([0, 0, 10, 10]),
    }
    return {name: arrays[name].astype(np.float32) for name in inspect.signature(function).parameters}


SHARED = {"anchors"}


def detect(boxes, scores, sizes):
    return boxsift.detect(boxes, scores, classes=[0, 2], clip=sizes, max_detections=8, levels=[16, 5], pre_nms_topk=9)


def detect_from_points(offsets, scores, anchors):
    coding = boxsift.Distances(anchors[:, :2], scale=anchors[:, 2])
    options = {"activation": "sigmoid", "objectness": scores[..., 0], "score_threshold": -np.inf}
    return boxsift.detect(abs(offsets), scores, box_coding=coding, max_detections=8, **options)


def heads(rows, offsets, scores, anchors):
    return (
        boxsift.heads.yolov8(rows.swapaxes(1, 2), 4, max_detections=5, classes=[1, 2]),
        boxsift.heads.yolov5(rows, 3, max_detections=5),
        boxsift.heads.yolox(rows, (32, 32), max_detections=5),
        boxsift.heads.ssd(offsets, scores, anchors, activation="softmax", max_detections=5),
        boxsift.heads.detr(scores, rows[..., :4], activation="softmax", max_detections=5),
    )


def restore_and_take(boxes, scores, sizes):
    found = boxsift.detect(boxes, scores, max_detections=40)
    points = boxsift.Letterbox((30, 50), (64, 64)).restore(boxes[..., :2])
    return boxsift.Letterbox(sizes, (64, 64)).restore(found), found.take(points)


def proposals(maps, anchors):
    levels, options = [maps, maps[..., ::2, ::2]], {"stride": [8, (16, 16)], "post_nms_topk": 10}
    return boxsift.proposals([level[:, :2] for level in levels], levels, [anchors[:2]] * 2, (48, 40), **options)


def regions(maps, boxes):
    return boxsift.roi_pool(maps, boxes, 2, 1 / 8), boxsift.roi_align(maps, [boxes[0]], (2, 3), 1 / 8, aligned=True)


EFFICIENT_NMS = tensorrt.plugin(
    "EfficientNMS_TRT",
    score_threshold=0.25,
    iou_threshold=0.5,
    max_output_boxes=6,
    background_class=-1,
    score_activation=0,
    box_coding=0,
)


def tensorrt_functions(boxes, scores, maps):
    return EFFICIENT_NMS(boxes, scores), tensorrt.permute_data(maps, True), tensorrt.extract_fg_scores(maps)


def detect_all(boxes, scores):
    found = boxsift.detect(boxes, scores)
    return found, found.take(scores)


def nms(boxes, scores):
    boxes, scores = boxes.reshape(-1, 4), scores.reshape(-1, 3)
    confident = scores[:, 1] > 0.3  # so that the input's size depends on data too
    return (
        boxes[boxsift.nms(boxes, scores[:, 0], 0.4)],
        boxsift.nms(boxes[confident], scores[:, 0][confident], 0.4, max_detections=30),
        boxsift.batched_nms(boxes, scores[:, 0], (scores[:, 1] * 3).round(), 0.4),
    )


def merge(boxes, scores):
    return boxsift.merge(boxes.reshape(-1, 4), scores[..., 0].reshape(-1), 0.5)


def ultralytics_rows(rows):
    return ultralytics.non_max_suppression(rows[:2].swapaxes(1, 2), nc=3, rotated=True, return_idxs=True)


FIXED_SHAPES = [detect, detect_from_points, heads, restore_and_take, proposals, regions, tensorrt_functions]
ALL = [*FIXED_SHAPES, detect_all, nms, merge, ultralytics_rows]


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, list | tuple) else [result]


def assert_same(result, expected, get):
    """`result` holds what `expected`, from NumPy, does."""
    for ours, theirs in zip(leaves(result), leaves(expected), strict=True):
        assert theirs.size
        np.testing.assert_array_equal(get(ours), theirs)
