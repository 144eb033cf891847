"""`nms` and `batched_nms` on upright boxes."""

import json

import ml_dtypes
import numpy as np
import pytest

import scenes
from calls import Call
from random_calls import check_random_calls

f32 = np.float32


@pytest.mark.parametrize("name", ["nms", "batched_nms"])
@pytest.mark.parametrize(("most", "seeds"), [(20, 100), (300, 40), (2000, 6)])
def test_random_options_equal_the_reference(device, name, most, seeds):
    check_random_calls(device, name, most, seeds)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (f32, {}),
        (np.float16, {"metric": "ios"}),
        (ml_dtypes.bfloat16, {"max_detections": 7}),
        (np.float64, {"metric": "ios"}),
        (np.int32, {}),
    ],
)
def test_each_option_equals_the_reference(any_device, dtype, options):
    boxes, scores = scenes.scene(scenes.clusters, 75)
    scores = np.where(np.arange(75) == 9, np.nan, np.round(scores, 1))
    Call("batched_nms", boxes.astype(dtype), scores, np.arange(75) % 2, 0.4, **options).check(any_device)


@pytest.mark.parametrize("count", [0, 1, 2, 33, 129])
def test_small_sizes(any_device, count):
    (kept,) = Call("nms", *scenes.scene(scenes.chain, count), 0.5).on(any_device)
    assert (kept.dtype, kept.tolist()) == (np.int64, list(range(0, count, 2)))


@pytest.mark.parametrize("limit", [0, 1, 500, 501, 502, 2**40])
def test_max_detections(device, limit):
    (kept,) = Call("nms", *scenes.scene(scenes.chain, 1001), 0.5, max_detections=limit).on(device)
    assert kept.tolist() == list(range(0, 1001, 2))[:limit]


@pytest.mark.parametrize("count", [63, 1000, 4097, 12_000])
@pytest.mark.parametrize("threshold", [0.25, 0.5])  # exact in float32: torchvision's CPU kernel compares in float64
def test_equals_torchvision(device, count, threshold):
    import torch
    from torchvision.ops import nms

    boxes, scores = scenes.scene(scenes.clusters, count)
    labels = np.arange(count) % 3
    expected = nms(torch.from_numpy(boxes), torch.from_numpy(scores), threshold)
    assert Call("nms", boxes, scores, threshold).on(device)[0].tolist() == expected.tolist()

    (kept,) = Call("batched_nms", boxes, scores, labels, threshold).on(device)
    assert (np.diff(scores[kept]) <= 0).all()
    for label in range(3):
        expected = 3 * nms(torch.from_numpy(boxes[label::3]), torch.from_numpy(scores[label::3]), threshold) + label
        assert kept[labels[kept] == label].tolist() == expected.tolist()


def test_tiles_of_a_large_scene_get_the_result_they_get_alone(device):
    boxes, scores = scenes.scene(scenes.clusters, 1000)
    boxes, tiles = np.round(boxes), 200
    (alone,) = Call("nms", boxes, scores, 0.45).check(device)
    shifts = np.tile(1000 * np.stack(np.divmod(np.arange(tiles), 15), 1), 2)
    (kept,) = Call("nms", f32(boxes[:, None] + shifts).reshape(-1, 4), scores.repeat(tiles), 0.45).on(device)
    np.testing.assert_array_equal(kept, (alone[:, None] * tiles + np.arange(tiles)).ravel())


def test_any_int64_is_a_label(device):
    labels = np.array([0, 2**32, -(2**63), 2**63 - 1, -1, 2**53, 2**53 + 1, 2**32, -1])
    call = Call("batched_nms", *scenes.scene(scenes.identical, 9)[:1], np.ones(9, f32), labels, 0.5)
    assert call.on(device)[0].tolist() == list(range(7))


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_map_coordinates_are_measured_in_float64(device, dtype):
    boxes, scores = scenes.scene(scenes.chain, 50)
    assert Call("nms", boxes.astype(dtype) + 10**9, scores, 0.5).on(device)[0].tolist() == list(range(0, 50, 2))


def test_small_integers_do_not_overflow(device):
    boxes = np.uint8([[0, 0, 250, 250], [10, 10, 255, 255], [200, 200, 100, 100]])
    assert Call("nms", boxes, f32([3, 2, 1]), 0.5).on(device)[0].tolist() == [0, 2]


def test_scores_are_ranked_in_float32(device):
    scores = np.array([-0.0, 0.0, 1, 1 + 1e-12, -np.inf, np.inf])
    assert Call("nms", scenes.disjoint(6, None), scores, 0.5).on(device)[0].tolist() == [5, 2, 3, 0, 1, 4]


def test_subnormal_scores_and_areas_are_not_flushed_to_zero(device):
    boxes = f32([[0, 0, 1e-20, 1e-20]] * 2)
    assert Call("nms", boxes, f32([1e-41, 1e-40]), 0.5).on(device)[0].tolist() == [1]


@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_a_threshold_of_one_suppresses_nothing(device, metric):
    assert len(Call("nms", *scenes.scene(scenes.identical, 5), 1, metric=metric).on(device)[0]) == 5


def onnx_nms(device, boxes, scores, max_output_boxes_per_class, iou_threshold, score_threshold, center_point_box=0):
    """ONNX's NonMaxSuppression, which takes any two opposite corners and lists image, class and box."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    boxes, rows = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1), []
    for image, label in np.ndindex(scores.shape[:2]):
        row, limit = scores[image, label], max_output_boxes_per_class.item()
        (kept,) = Call("nms", boxes[image], row, iou_threshold.item(), max_detections=limit).on(device)
        rows += [[image, label, box] for box in kept.tolist() if row[box] > score_threshold]
    return rows


def test_onnx_conformance_cases(device, data):
    def tensors(group):
        return {name: np.array(t["data"], t["dtype"]).reshape(t["shape"]) for name, t in group.items()}

    cases = json.loads((data / "public/onnx_node_cases.json").read_text())
    cases = {name: case for name, case in cases.items() if case["op"] == "NonMaxSuppression"}
    assert len(cases) == 10
    for name, case in cases.items():
        expected = tensors(case["outputs"])["selected_indices"].tolist()
        assert onnx_nms(device, **tensors(case["inputs"]), **case["attributes"]) == expected, name
