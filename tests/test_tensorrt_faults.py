"""TensorRT's faults, numbered as in docs/tensorrt.md, each with its right result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import recorded
from boxsift.compat import tensorrt
from boxsift.compat.tensorrt import plugin
from recorded import run

f16, f32 = np.float16, np.float32
PER_CLASS = {"shareLocation": 1, "backgroundLabelId": -1, "topK": 10, "keepTopK": 10}
VARIANCE = [0.1, 0.1, 0.2, 0.2]


def apart(count, images=1, dtype=f32):
    """`[images, count, 4]`: boxes within 0 .. 1 that do not meet."""
    corner = np.stack(np.divmod(np.arange(count), 128), 1)
    return np.tile(np.hstack([corner, corner + 0.5]) / 128, (images, 1, 1)).astype(dtype)


def falling(count, images=1):
    return np.tile(np.linspace(0.9, 0.5, count, dtype=f32)[:, None], (images, 1, 1))


def batched_nms(device, boxes, scores, **changes):
    attributes = PER_CLASS | {"numClasses": scores.shape[2], "scoreThreshold": 0.1, "iouThreshold": 0.5}
    return run(device, "BatchedNMSDynamic_TRT", attributes | changes, boxes[:, :, None], scores)


def ssd_nms(device, boxes, scores, **changes):
    """With the first image's boxes as priors, and no offsets."""
    attributes = PER_CLASS | {"numClasses": scores.shape[2], "confidenceThreshold": 0.1, "nmsThreshold": 0.5}
    attributes |= {"varianceEncodedInTarget": 1, "confSigmoid": 0, "isNormalized": 1, "codeType": 0}
    loc, conf = (array.reshape(len(boxes), -1, 1, 1) for array in (np.zeros_like(boxes), scores))
    return run(device, "NMS_TRT", attributes | changes, loc, np.stack([boxes[0]] * 2).reshape(1, 2, -1, 1), conf)


def efficient_nms(device, *inputs, **changes):
    attributes = {"score_threshold": 0.1, "iou_threshold": 0.5, "max_output_boxes": 20, "background_class": -1}
    return run(device, "EfficientNMS_TRT", attributes | {"score_activation": 0, "box_coding": 0} | changes, *inputs)


def row_of_cells(scores, shrunk):
    """Maps of one row with one anchor, in which the cells `shrunk` get tiny boxes."""
    scores = f32(scores)[:, None, None]
    deltas = np.zeros((len(scores), 4, *scores.shape[2:]), f32)
    deltas[:, 2:, :, list(shrunk)] = -3
    return scores, deltas


def rproi(device, scores, shrunk=(), features=None, image=(16, 64), **changes):
    """The cell of each region, -1 for padding, and the pooled features."""
    scores, deltas = row_of_cells(scores, shrunk)
    attributes = {"poolingH": 1, "poolingW": 1, "featureStride": 16, "spatialScale": 1 / 16, "minBoxSize": 8}
    attributes |= {"preNmsTop": 3, "nmsMaxOut": 4, "iouThreshold": 0.5}
    attributes |= {"anchorsRatios": [1], "anchorsScales": [1], "anchorsRatioCount": 1, "anchorsScaleCount": 1}
    info = np.tile(f32([*image, 1]), (len(scores), 1, 1, 1))
    inputs = np.hstack([1 - scores, scores]), deltas, scores if features is None else features, info
    rois, pooled = run(device, "RPROI_TRT", attributes | changes, *inputs)
    return np.where(rois.any(3), rois[..., 2] // 16, -1)[:, 0].tolist(), pooled


@pytest.mark.parametrize("dtype", [f32, f16])
def test_f1_a_huge_logit_scores_one(device, dtype):
    logits = np.array([88.75, 1000, np.inf], dtype).reshape(1, 3, 1)
    assert device.get(tensorrt.permute_data(device.put(logits[..., None]), True)).ravel().tolist() == [1, 1, 1]
    detections, _ = ssd_nms(device, apart(3, dtype=dtype), logits, confSigmoid=1)
    assert detections[0, 0, :4, 2].tolist() == [1, 1, 1, 0]


def test_f2_keep_top_k_may_exceed_top_k(device):
    scores = np.tile(falling(5), 2)
    count, _, _, classes = batched_nms(device, apart(5), scores, topK=2, keepTopK=6)
    assert (count.item(), classes.tolist()) == (4, [[0, 1, 0, 1, -1, -1]])
    detections, count = ssd_nms(device, apart(5), scores, topK=2, keepTopK=6)
    assert (count.item(), detections[0, 0, :, 1].tolist()) == (4, [0, 1, 0, 1, -1, -1])


def test_f3_ids_are_exact_or_refused(device):
    scores = np.zeros((1, 1, 2050), f16)
    scores[..., -1] = 1
    assert efficient_nms(device, apart(1, dtype=f16), scores)[3][0, 0] == 2049
    assert batched_nms(device, apart(1, dtype=f16), scores[..., 1:])[3][0, 0] == 2048
    for nms in (batched_nms, ssd_nms):
        with pytest.raises(ValueError, match="numClasses must be at most 2,049"):
            nms(device, apart(1, dtype=f16), scores)
    with pytest.raises(ValueError, match="batch size must be at most 2,049"):
        ssd_nms(device, apart(1, 2050, f16), np.ones((2050, 1, 1), f16))


def test_f4_every_candidate_is_looked_at(device):
    boxes = np.hstack([apart(1).repeat(5000, 1), apart(11)[:, 1:]])
    count, found, _, _ = efficient_nms(device, boxes, falling(5010))
    assert count.item() == 11
    assert_array_equal(found[:, :11], apart(11))


def test_f5_a_nan_score_is_no_candidate(device):
    count, boxes, _, _ = efficient_nms(device, apart(2), f32([[[np.nan], [0.5]]]), score_threshold=0.001)
    assert (count.item(), boxes[0, 0].tolist()) == (1, apart(2)[0, 1].tolist())
    assert rproi(device, [[0.5, np.nan, 0.7]])[0] == [[2, 0, -1, -1]]


def test_f6_top_k_has_no_limit(device):
    assert batched_nms(device, apart(5000), falling(5000), topK=4500, keepTopK=5000)[0].item() == 4500
    assert ssd_nms(device, apart(5000), falling(5000), topK=4500, keepTopK=5000)[1].item() == 4500


def test_f7_boxes_apart_do_not_overlap_in_pixels(device):
    boxes = f32([[[0, 0, 0.1, 0.1], [50, 50, 50.1, 50.1], [0.6, 0, 0.7, 0.1]]])
    assert batched_nms(device, boxes, falling(3), isNormalized=0, iouThreshold=0.1)[0].item() == 3


def test_f8_corner_offsets_are_not_sorted(device):
    _, boxes, _, _ = efficient_nms(device, f32([[[2, 3, -2, -3]]]), falling(1), f32([[[10, 10, 30, 30]]]))
    assert boxes[0, 0].tolist() == [12, 13, 28, 27]


@pytest.mark.parametrize(("activation", "low"), [(0, 0.0001), (1, -10)])
def test_f9_spare_rows_are_padding_at_a_low_threshold(device, activation, low):
    scores, options = f32([[[0.9, 0.8], [0.9, low]]]), {"background_class": 0, "score_activation": activation}
    count, *columns = efficient_nms(device, apart(2), scores, score_threshold=0.001, **options)
    assert count.item() == 1
    assert not any(column[:, 1:].any() for column in columns)


def test_f10_small_boxes_are_dropped_before_the_cap(device):
    assert rproi(device, [[0.9, 0.8, 0.7]], shrunk=[0])[0] == [[1, 2, -1, -1]]
    assert rproi(device, [[0.9, 0.8, 0.7]], shrunk=[0], preNmsTop=1)[0] == [[1, -1, -1, -1]]
    attributes = {"input_height": 17, "input_width": 33, "rpn_stride": 16, "nms_iou_threshold": 0.5}
    attributes |= {"pre_nms_top_n": 2, "post_nms_top_n": 2, "anchor_sizes": [8], "anchor_ratios": [1]}
    for least, kept in [(7.99, [True, False]), (8, [False, False])]:
        [rois] = run(device, "Proposal", attributes | {"roi_min_size": least}, *row_of_cells([[0.9, 0.8]], [0]))
        assert rois.any((2, 3)).tolist() == [kept]


def test_f11_a_large_cap_stays_within_the_image(device):
    assert rproi(device, [[0.2, 0.1], [0.8, 0.9]], preNmsTop=100)[0] == [[0, 1, -1, -1], [1, 0, -1, -1]]


def test_f12_top_k_may_exceed_the_boxes(device):
    boxes, scores = apart(100, 3), np.random.default_rng(0).random((3, 100, 4), f32) / 8
    large, exact = (batched_nms(device, boxes, scores, topK=top_k, keepTopK=100) for top_k in (200, 100))
    assert large[0].ravel().tolist() == (scores > 0.1).sum((1, 2)).tolist()
    for found, expected in zip(large, exact, strict=True):
        assert_array_equal(found, expected)


def test_f13_only_passing_scores_are_ranked(device):
    options = {"topK": 1, "keepTopK": 1}
    _, _, scores, _ = batched_nms(device, apart(2), f32([[[-5], [-0.5]]]), scoreThreshold=-1, **options)
    assert scores.item() == -0.5
    tiny = f16([[[0], [1 / 64]]])
    _, _, scores, _ = batched_nms(device, apart(2, dtype=f16), tiny, scoreThreshold=0.01, scoreBits=4, **options)
    assert scores.item() == 1 / 64


@pytest.mark.parametrize("code_type", [1, 3])
def test_f14_sizes_are_computed_in_float32(device, code_type):
    loc, priors = f32([[[[0, 0, 0.7, 0.7]]]]), f32([[[[0, 0, 0.3331, 0.3331]], [VARIANCE]]])
    x1, _, x2, _ = device.get(tensorrt.decode_bboxes(device.put(loc), device.put(priors), code_type=code_type)).ravel()
    assert_allclose(x2 - x1, 0.3331 * np.exp(0.14), rtol=3e-7)


def test_f15_prior_box_takes_empty_lists_and_batches(device):
    attributes = {"minSize": [4], "maxSize": [], "aspectRatios": [], "flip": 1, "clip": 0, "variance": VARIANCE}
    attributes |= {"imgH": 0, "imgW": 0, "stepH": 0, "stepW": 0, "offset": 0.5}
    [priors] = run(device, "PriorBox_TRT", attributes, np.zeros((3, 1, 1, 1), f32), np.zeros((3, 3, 8, 8), f32))
    assert_array_equal(priors[..., 0], f32([[[0.25, 0.25, 0.75, 0.75], VARIANCE]] * 3), strict=True)


def test_f16_keep_count_is_int32(device):
    assert_array_equal(ssd_nms(device, apart(3), falling(3))[1], np.int32([[[[3]]]]), strict=True)


def test_f17_boxes_are_normalised_by_default(device):
    assert batched_nms(device, f32([[[0, 0, 0.2, 0.2], [0.1, 0, 0.3, 0.2]]]), falling(2))[0].item() == 2


@pytest.mark.parametrize(
    ("name", "optional"),
    [
        ("batched_nms_basic", ["isNormalized"]),
        ("ssd_corner", ["inputOrder", "codeType"]),
        ("efficient_nms_basic", []),
        ("rproi_basic", []),
        ("proposal_dynamic", ["roi_min_size"]),
        ("crop_and_resize", []),
        ("prior_box_basic", []),
        ("grid_anchor", []),
    ],
)
def test_f17_an_omitted_attribute_is_named(name, optional):
    case = recorded.load(name)
    for omitted in case.attrs.keys() - optional:
        with pytest.raises(TypeError, match=f"needs a value for {omitted}$"):
            plugin(case.op, **{key: value for key, value in case.attrs.items() if key != omitted})


def test_f18_ties_go_to_the_lower_box_and_then_the_lower_class(device):
    _, boxes, _, classes = efficient_nms(device, apart(300, dtype=f16), np.full((1, 300, 2), 0.5, f16))
    assert_array_equal(boxes, apart(10, dtype=f16).repeat(2, 1))
    assert classes.tolist() == [[0, 1] * 10]


def test_f19_batches_and_maps_may_be_large(device):
    assert efficient_nms(device, apart(2, 1025), falling(2, 1025))[0].tolist() == [[2]] * 1025
    features = np.arange(300 * 300, dtype=f32).reshape(1, 1, 300, 300)
    _, pooled = rproi(device, [[0.5]], features=features, image=(4800, 4800), anchorsScales=[600])
    assert pooled[0, 0].item() == features.max()


def test_f20_one_layer_has_the_least_scale(device):
    attributes = {"numLayers": 1, "minSize": 0.5, "aspectRatios": [1, 4, 0.25], "featureMapShapes": [1]}
    [priors] = run(device, "GridAnchor_TRT", attributes | {"variance": VARIANCE}, np.zeros(1, f32))
    expected = [[0.45, 0.45, 0.55, 0.55], [0, 0.375, 1, 0.625], [0.375, 0, 0.625, 1]]
    assert_allclose(priors[0, 0].reshape(3, 4), expected, atol=1e-7)
