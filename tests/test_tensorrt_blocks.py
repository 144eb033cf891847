import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from boxsift.compat import tensorrt
from reference import tensorrt as rules

f16, f32 = np.float16, np.float32
GATHER = {"share_location": True, "num_classes": 2, "top_k": 3, "keep_top_k": 8}


def noise(shape, dtype):
    return np.random.default_rng(0).normal(0, 2, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [f32, f16])
@pytest.mark.parametrize("shape", [(2, 70, 91, 1), (3, 5, 1, 4), (1, 3, 16, 2), (2, 0, 3, 1), (2, 3, 0, 1)])
def test_permute_data(device, shape, dtype):
    data = noise(shape, dtype)
    expected = data.transpose(0, 2, 1, 3)
    assert_array_equal(device.get(tensorrt.permute_data(device.put(data))), expected, strict=True)
    activated = device.get(tensorrt.permute_data(device.put(data), conf_sigmoid=True))
    assert_array_equal(activated, rules.sigmoid(expected.astype(f32)).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", [f32, f16])
def test_extract_fg_scores(device, dtype):
    scores = noise((2, 5, 7, 18), dtype).transpose(0, 3, 1, 2)
    assert_array_equal(device.get(tensorrt.extract_fg_scores(device.put(scores))), scores[:, 9:], strict=True)


@pytest.mark.parametrize("dtype", [f32, f16])
@pytest.mark.parametrize("code_type", range(4))
@pytest.mark.parametrize(("in_target", "clip", "batch"), [(False, False, 2), (True, True, 1)])
def test_decode_bboxes(device, dtype, code_type, in_target, clip, batch):
    loc, priors = noise((2, 9, 3, 4), dtype) / 4, abs(noise((batch, 2, 9, 4), dtype)) / 4
    options = {"code_type": code_type, "variance_encoded_in_target": in_target, "clip": clip}
    found = device.get(tensorrt.decode_bboxes(device.put(loc), device.put(priors), **options))
    expected = np.stack([rules.decode(loc[i], priors[i % batch], code_type, in_target) for i in range(2)])
    assert_array_equal(found, (expected.clip(0, 1) if clip else expected).astype(dtype), strict=True)


@pytest.mark.sanitize
def test_indices_out_of_range_and_spare_rows_are_padding(any_device):
    indices = np.int32([[-1, 5, 6, 2**31 - 1, -(2**31), 0], [5, 6, 11, 12, -2, -1]])
    scores, boxes = np.full((2, 6), 0.5, f32), np.arange(24, dtype=f32).reshape(2, 1, 3, 4) / 32
    arrays = map(any_device.put, (indices, scores, boxes))
    detections, count = map(any_device.get, tensorrt.gather_top_detections(*arrays, **GATHER))
    expected = f32([[[image, -1, 0, 0, 0, 0, 0]] * 8 for image in range(2)])
    for image, place, label, box in [(0, 1, 1, 2), (0, 5, 0, 0), (1, 1, 0, 0), (1, 2, 1, 2)]:
        expected[image, place, 1:] = label, 0.5, *boxes[image, 0, box]
    assert_array_equal(detections, expected, strict=True)
    assert count.tolist() == [2, 2]


def test_gathering_from_no_boxes(device):
    arrays = np.zeros((1, 6), np.int32), np.ones((1, 6), f32), np.ones((1, 1, 0, 4), f32)
    _, count = tensorrt.gather_top_detections(*map(device.put, arrays), **GATHER)
    assert device.get(count).tolist() == [0]


@pytest.mark.parametrize("dtype", ["float16", f16, np.dtype(f16), torch.float16])
def test_sizes_take_any_spelling_of_a_dtype(dtype):
    assert tensorrt.detection_forward_bbox_data_size(3, 2**40, dtype) == 6 * 2**40


BOXES, INDICES = np.ones((1, 2, 2, 4), f32), np.zeros((1, 6), np.int32)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: tensorrt.generate_anchors([], [8], 16), "ratios"),
        (lambda: tensorrt.generate_anchors([1], [], 16), "scales"),
        (lambda: tensorrt.generate_anchors([0], [8], 16), "ratios"),
        (lambda: tensorrt.generate_anchors([1], [8], 0), "base_size"),
        (lambda: tensorrt.extract_fg_scores(BOXES[:, :1]), "scores"),
        (lambda: tensorrt.extract_fg_scores(BOXES.astype(np.int8)), "scores"),
        (lambda: tensorrt.permute_data(BOXES.astype(np.float64)), "data"),
        (lambda: tensorrt.permute_data(BOXES[0]), "data"),
        (lambda: tensorrt.permute_data(np.broadcast_to(f32(0), (2**16, 2**16, 1, 1))), "the batch"),
        (lambda: tensorrt.decode_bboxes(BOXES, BOXES, code_type=4), "code_type"),
        (lambda: tensorrt.decode_bboxes(BOXES, BOXES.astype(f16), code_type=0), "priors"),
        (lambda: tensorrt.decode_bboxes(BOXES, BOXES[:, :1], code_type=0), "priors"),
        (lambda: tensorrt.gather_top_detections(INDICES.astype(np.int64), f32(INDICES), BOXES, **GATHER), "indices"),
        (lambda: tensorrt.gather_top_detections(INDICES, f32(INDICES[:, 1:]), BOXES, **GATHER), "scores"),
        (lambda: tensorrt.gather_top_detections(INDICES, f32(INDICES), BOXES, **GATHER), "boxes"),
        (lambda: tensorrt.detection_forward_bbox_data_size(1, 4, np.int8), "dtype"),
        (lambda: tensorrt.detection_forward_bbox_permute_size(True, 1, 4, "float64"), "dtype"),
        (lambda: tensorrt.detection_forward_pre_nms_size(-1, 4), "n"),
        (lambda: tensorrt.detection_forward_post_nms_size(1, 4, 1.5), "top_k"),
    ],
)
def test_bad_arguments_are_named(call, name):
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        call()
