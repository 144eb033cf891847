"""The stand-in for Ultralytics' `non_max_suppression`."""

import numpy as np
import pytest
import torch
import torchvision

from boxsift.compat.ultralytics import non_max_suppression

SETTINGS = [
    {},
    {"conf_thres": 0.001, "iou_thres": 0.7, "multi_label": True},
    {"conf_thres": 0.01, "agnostic": True, "max_det": 20},
    {"conf_thres": 0.01, "classes": [0, 2.0, 999], "max_nms": 25},
    {"classes": 2, "multi_label": True},
    {"classes": []},
]


def plain(head, nc, conf_thres=0.25, iou_thres=0.45, classes=None, max_det=300, max_nms=30000, **flags):
    """One image's rows and their indices."""
    scores = head[4 : 4 + nc].T
    boxes, labels = np.nonzero(scores > np.float32(conf_thres))
    wanted = np.isin(labels, range(nc) if classes is None else classes)
    if not flags.get("multi_label"):
        wanted &= labels == scores.argmax(1)[boxes]
    order = np.argsort(-scores[boxes, labels], kind="stable")
    order = order[wanted[order]][:max_nms]
    boxes, labels = boxes[order], labels[order]
    centres, halves = head[:2, boxes].T, head[2:4, boxes].T / 2
    rows = np.float32(np.c_[centres - halves, centres + halves, scores[boxes, labels], labels, head[4 + nc :, boxes].T])
    corners = torch.tensor(rows[:, :4] + (0 if flags.get("agnostic") else 1e4 * labels[:, None]), dtype=torch.float64)
    kept = torchvision.ops.nms(corners, -torch.arange(len(rows)).double(), iou_thres).numpy()[:max_det]
    return rows[kept], boxes[kept]


def check(device, heads, nc, settings):
    found, indices = non_max_suppression((device.put(heads), None), nc=nc, return_idxs=True, **settings)
    for head, rows, places in zip(heads, found, indices, strict=True):
        expected = plain(np.float32(head), nc or len(head) - 4, **settings)
        np.testing.assert_array_equal(device.get(rows), expected[0], strict=True)
        np.testing.assert_array_equal(device.get(places), expected[1], strict=True)


def head_of(boxes, labels, classes):
    """`[1, 4 + classes, N]` for corner boxes whose scores fall in order."""
    boxes, head = np.float32(boxes), np.zeros((4 + classes, len(boxes)), np.float32)
    head[:2], head[2:4] = (boxes[:, :2] + boxes[:, 2:]).T / 2, (boxes[:, 2:] - boxes[:, :2]).T
    head[4 + np.array(labels), range(len(boxes))] = np.linspace(0.9, 0.5, len(boxes))
    return head[None]


def kept(head, **options):
    return non_max_suppression(head, iou_thres=0.5, return_idxs=True, **options)[1][0].tolist()


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(("nc", "extras", "dtype"), [(0, 0, np.float32), (3, 32, np.float16), (1, 51, np.float32)])
def test_detection_segmentation_and_pose_heads(device, settings, nc, extras, dtype):
    heads = np.random.default_rng(0).random((2, 4 + (nc or 5) + extras, 90))
    heads[:, :4] *= 60
    heads[1, 4:] *= 0.2  # nothing passes the default threshold
    check(device, heads.astype(dtype), nc, settings)


@pytest.mark.parametrize("settings", SETTINGS[:2])
def test_recorded_heads(device, data, settings):
    heads = [np.load(path)["output"] for path in sorted(data.glob("heads/yolov8n_*.npz"))]
    check(device, np.concatenate(heads), 0, settings)


def test_oriented_heads_use_exact_overlap_and_keep_their_columns(device):
    thin = [50, 50, 100, 4]
    rows = [[*thin, 0.9, 7, 0.75], [*thin, 0.8, 8, 0.76], [*thin, 0.7, 9, -0.75]]  # a near copy, then one that crosses
    (found,) = non_max_suppression(device.put(np.float32([rows]).mT), nc=1, rotated=True)
    np.testing.assert_array_equal(device.get(found), np.float32([[*thin, 0.9, 0, 7, 0.75], [*thin, 0.7, 0, 9, -0.75]]))


def test_end_to_end_rows_are_only_filtered(device):
    rows = np.float32(
        [[0, 0, 9, 9, score, label, 5] for score, label in [(0.3, 1), (0.9, 0), (0.25, 1), (0.8, 1), (1, 1)]]
    )
    options = {"classes": [1], "max_det": 2, "end2end": True, "return_idxs": True}
    (found,), (indices,) = non_max_suppression(device.put(rows[None]), **options)
    assert device.get(indices).tolist() == [0, 3]
    np.testing.assert_array_equal(device.get(found), rows[[0, 3]])


def test_classes_never_meet_far_from_the_origin():
    assert kept(head_of([[7680, 7680, 7780, 7780], [0, 0, 100, 100]], [0, 1], 2)) == [0, 1]


def test_small_boxes_of_a_high_class_still_suppress():
    assert kept(head_of([[0.1, 0.1, 0.12, 0.12]] * 2, [79, 79], 80)) == [0]


def test_no_image_is_given_up_for_time():
    found = non_max_suppression(head_of([[0, 0, 10, 10]], [0], 1).repeat(3, 0), max_time_img=-99)
    assert [len(rows) for rows in found] == [1, 1, 1]


def test_six_anchors_are_not_taken_for_finished_rows():
    assert kept(head_of([[20 * i, 0, 20 * i + 10, 10] for i in range(6)], [0] * 6, 3)) == list(range(6))


def test_a_suppressed_rotated_box_suppresses_nothing():
    assert kept(head_of([[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]], [0] * 3, 2), nc=1, rotated=True) == [0, 2]


@pytest.mark.parametrize(
    ("shape", "options"), [((0, 7, 4), {}), ((2, 7, 0), {}), ((2, 7, 4), {"max_det": 0}), ((2, 7, 4), {"max_nms": 0})]
)
def test_empty_results(shape, options):
    found = non_max_suppression(np.ones(shape, np.float32), nc=2, **options)
    assert [rows.shape for rows in found] == [(0, 7)] * shape[0]


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((7, 4), {}, r"prediction must have shape \[B, 4 \+ nc \+ extra, N\], got \[7, 4\]"),
        ((1, 4, 9), {}, "prediction must have at least 5 channels, got 4"),
        ((1, 7, 5), {"end2end": True}, r"prediction must have shape \[B, N, 6 \+ extra\]"),
        ((1, 7, 4), {"nc": 4}, "nc must be an integer from 0 to 3, got 4"),
        ((1, 7, 4), {"conf_thres": 25}, "conf_thres must be a number from 0 to 1, got 25"),
        ((1, 7, 4), {"iou_thres": -1}, "iou_thres must be a number from 0 to 1, got -1"),
        ((1, 7, 4), {"classes": ["person"]}, "classes must be a number, got 'person'"),
    ],
)
def test_bad_arguments(shape, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        non_max_suppression(np.ones(shape, np.float32), **options)
