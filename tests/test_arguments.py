"""A bad argument gets an error that names it, what was expected and what came."""

import numpy as np
import pytest

import boxsift
from boxsift import Deltas, Distances
from calls import Call


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def deltas(anchors=None, **options):
    return {"box_coding": Deltas(ones(5, 4) if anchors is None else anchors, **{"anchor_format": "xyxy"} | options)}


DETECT = [
    ({"boxes": ones(5, 4)}, ValueError, r"boxes must have shape \[2, 5, 4\] or \[2, 5, 3, 4\], got \[5, 4\]"),
    ({"boxes": ones(2, 4, 5)}, ValueError, r"boxes .* got \[2, 4, 5\]"),
    ({"boxes": ones(1, 5, 4)}, ValueError, r"boxes .* got \[1, 5, 4\]"),
    ({"boxes": ones(2, 5, 2, 4)}, ValueError, r"boxes .* got \[2, 5, 2, 4\]"),
    ({"boxes": ones(2, 5, 4, dtype=np.int32)}, TypeError, "boxes must have dtype float32.* got int32"),
    ({"boxes": [[[0, 0, 1, 1]]]}, TypeError, "boxes must be a NumPy.* got list"),
    ({"scores": None}, TypeError, "scores must be a .* got NoneType"),
    ({"scores": ones(2, 5)}, ValueError, r"scores must have shape \[B, N, C\], got \[2, 5\]"),
    ({"scores": ones(2, 5, 3, dtype=np.uint8)}, TypeError, "scores .* got uint8"),
    ({"scores": ones(2, 5, 3, dtype=bool)}, TypeError, "scores .* got bool"),
    ({"scores": ones(2, 5, 1), "activation": "softmax"}, ValueError, "softmax.* more than one class"),
    ({"objectness": ones(2, 5, 1)}, ValueError, r"objectness must have shape \[2, 5\], got \[2, 5, 1\]"),
    ({"objectness": 0.5}, TypeError, "objectness .* got float"),
    ({"activation": "relu"}, ValueError, "activation must be None, 'sigmoid' or 'softmax', got 'relu'"),
    ({"activation": ["sigmoid"]}, ValueError, r"activation .* got \['sigmoid'\]"),
    ({"box_coding": "ltrb"}, ValueError, "box_coding must be 'xyxy'.* got 'ltrb'"),
    ({"box_coding": None}, TypeError, "box_coding .* got NoneType"),
    ({"box_coding": "cxcywha"}, ValueError, r"boxes must have shape \[2, 5, 5\]"),
    ({"box_coding": "cxcywha", "boxes": ones(2, 5, 5), "clip": (9, 9)}, ValueError, "clip .*cxcywha"),
    ({"score_power": 0}, ValueError, "score_power must be positive.* got 0"),
    ({"score_threshold": np.nan}, ValueError, "score_threshold .* got nan"),
    ({"score_threshold": "0.5"}, TypeError, "score_threshold must be a number, got '0.5'"),
    ({"iou_threshold": 45}, ValueError, "iou_threshold .* from 0 to 1, got 45"),
    ({"iou_threshold": -0.1}, ValueError, "iou_threshold .* got -0.1"),
    ({"iou_threshold": None}, TypeError, "iou_threshold .* got None"),
    ({"max_detections": -1}, ValueError, "max_detections .* got -1"),
    ({"max_detections": 2.5}, TypeError, "max_detections must be an integer, got 2.5"),
    ({"max_detections": 2**31}, ValueError, "max_detections .* 2147483647, got 2147483648"),
    ({"multi_label": "no"}, TypeError, "multi_label must be True or False, got 'no'"),
    ({"class_agnostic": None}, TypeError, "class_agnostic .* got None"),
    ({"background": -1}, ValueError, "background .* from 0 to 2, got -1"),
    ({"background": 3}, ValueError, "background .* got 3"),
    ({"classes": [0, 3]}, ValueError, "classes .* from 0 to 2, got 3"),
    ({"classes": 1}, TypeError, "classes must be a sequence, got 1"),
    ({"classes": ["cat"]}, TypeError, "classes .* got 'cat'"),
    ({"clip": 640}, TypeError, "clip .* got 640"),
    ({"clip": (3, 640, 640)}, ValueError, r"clip must hold 2 values, got \(3, 640, 640\)"),
    ({"clip": (-1, 640)}, ValueError, "clip .* got -1"),
    ({"clip": ones(3, 2)}, ValueError, r"clip must have shape \[2, 2\], got \[3, 2\]"),
    ({"min_size": -1}, ValueError, "min_size .* at least 0, got -1"),
    ({"pre_nms_topk": 0}, ValueError, "pre_nms_topk .* at least 1, got 0"),
    ({"pre_nms_topk_per_class": -1}, ValueError, "pre_nms_topk_per_class .* got -1"),
    ({"pre_nms_topk": 2, "pre_nms_topk_per_class": 2}, ValueError, "pre_nms_topk_per_class, not both"),
    ({"levels": [2, 2]}, ValueError, r"levels must sum to the 5 boxes, got \[2, 2\]"),
    ({"levels": [6, -1]}, ValueError, "levels .* got -1"),
    (deltas(ones(4, 4)), ValueError, r"anchors must have shape \[5, 4\].* got \[4, 4\]"),
    (deltas([[0, 0, 1, 1]] * 5), TypeError, "anchors .* got list"),
    (deltas(anchor_format="xywh"), ValueError, "anchor_format must be 'xyxy' or 'cxcywh', got 'xywh'"),
    (deltas(weights=(10, 5)), ValueError, "weights must hold 4 values"),
    (deltas(weights=(1, 1, 0, 1)), ValueError, "weights must be positive.* got 0"),
    (deltas(order="hw"), ValueError, "order must be 'xy' or 'yx', got 'hw'"),
    (deltas(max_log_size=np.nan), ValueError, "max_log_size .* got nan"),
    ({"box_coding": Distances(ones(5, 4))}, ValueError, r"points must have shape \[5, 2\], got \[5, 4\]"),
    ({"box_coding": Distances(ones(5, 2), scale=ones(4))}, ValueError, r"scale must have shape \[5\], got \[4\]"),
    ({"box_coding": Distances(ones(5, 2), bins=0)}, ValueError, "bins .* got 0"),
    ({"box_coding": Distances(ones(5, 2), bins=16)}, ValueError, r"boxes must have shape \[2, 5, 64\]"),
]

BATCHED_NMS = [
    ({"boxes": ones(1, 5, 4)}, ValueError, r"boxes must have shape \[N, 4\], got \[1, 5, 4\]"),
    ({"boxes": ones(5, 5)}, ValueError, r"boxes .* got \[5, 5\]"),
    ({"boxes": ones(5, 4, dtype=np.complex64)}, TypeError, "boxes .* got complex64"),
    ({"scores": ones(4)}, ValueError, r"scores must have shape \[5\], got \[4\]"),
    ({"scores": [1] * 5}, TypeError, "scores .* got list"),
    ({"idxs": ones(5, 1, dtype=np.int32)}, ValueError, r"idxs must have shape \[5\], got \[5, 1\]"),
    ({"idxs": None}, TypeError, "idxs .* got NoneType"),
    ({"iou_threshold": np.nan}, ValueError, "iou_threshold .* from 0 to 1, got nan"),
    ({"max_detections": -1}, ValueError, "max_detections .* got -1"),
    ({"metric": "giou"}, ValueError, "metric must be 'iou' or 'ios', got 'giou'"),
    ({"box_format": "cxcywhr"}, ValueError, "box_format must be 'xyxy' or 'cxcywha', got 'cxcywhr'"),
    ({"box_format": "cxcywha"}, ValueError, r"boxes must have shape \[N, 5\], got \[5, 4\]"),
]


@pytest.mark.parametrize(("changes", "error", "message"), DETECT)
def test_detect(device, changes, error, message):
    with pytest.raises(error, match=message):
        Call("detect", **{"boxes": ones(2, 5, 4), "scores": ones(2, 5, 3)} | changes).on(device)


@pytest.mark.parametrize(("changes", "error", "message"), BATCHED_NMS)
def test_batched_nms(device, changes, error, message):
    arguments = {"boxes": ones(5, 4), "scores": ones(5), "idxs": ones(5, dtype=np.int32), "iou_threshold": 0.5}
    with pytest.raises(error, match=message):
        Call("batched_nms", **arguments | changes).on(device)


def test_array_libraries_cannot_be_mixed():
    import torch

    with pytest.raises(TypeError, match="scores must be a NumPy array like boxes, got Tensor"):
        boxsift.nms(ones(5, 4), torch.ones(5), 0.5)


def test_byte_swapped_arrays_are_refused():
    with pytest.raises(TypeError, match=r"scores .* got byte-swapped float32"):
        boxsift.nms(ones(5, 4), ones(5, dtype=np.dtype(np.float32).newbyteorder()), 0.5)


def test_options_may_be_numpy_scalars_and_any_kind_of_sequence():
    boxes, scores = ones(1, 5, 4), ones(1, 5, 3)
    call = Call("detect", boxes, scores, classes=[0, 2], clip=(1, 2), levels=[2, 3], max_detections=3)
    for classes in {2, 0}, range(0, 3, 2), np.int32([0, 2]), iter([0, 2]):
        options = {"clip": np.array([1, 2]), "max_detections": np.int64(3), "score_threshold": np.float32(0.25)}
        call.check_bytes(boxsift.detect(boxes, scores, classes=classes, levels=(2, 3), **options))


def repeated(*shape):
    return np.broadcast_to(np.float32(0), shape)


@pytest.mark.parametrize(("count", "classes"), [(2**31, 1), (1, 2**31), (2**16, 2**15), (2**16 + 1, 2**16)])
def test_more_scores_than_an_index_holds_are_refused(count, classes):
    with pytest.raises(ValueError, match="scores may hold at most 2,147,483,647 values an image"):
        boxsift.detect(repeated(1, count, 4), repeated(1, count, classes))


@pytest.mark.parametrize("count", [2**30 + 1, 2**32 + 5])
def test_more_boxes_than_an_index_holds_are_refused(count):
    with pytest.raises(ValueError, match="boxes may hold at most 1,073,741,824 rows"):
        boxsift.nms(repeated(count, 4), repeated(count), 0.5)


def test_caps_beyond_any_index_cap_nothing():
    for option in "pre_nms_topk", "pre_nms_topk_per_class":
        assert boxsift.detect(ones(1, 5, 4), ones(1, 5, 3), **{option: 2**32 + 1}).count.tolist() == [15]
