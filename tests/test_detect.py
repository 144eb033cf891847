import math

import ml_dtypes
import numpy as np
import pytest

import boxsift
import scenes
from boxsift import Deltas, Distances
from calls import Call
from random_calls import check_random_calls

f32 = np.float32
A, NEAR_A, B, C = [0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30], [40, 40, 50, 50]


def detect_one(device, boxes, scores, **options):
    """One image's rows, checked against the reference too, so that these cases pin both."""
    *rows, count = Call("detect", f32([boxes]), f32([scores]), **options).check(device)
    return boxsift.Detections(*(array[0, : count[0]].tolist() for array in rows), count[0])


@pytest.mark.parametrize(("most", "seeds"), [(20, 150), (300, 250), (3000, 40), (40_000, 4)])
def test_random_options_equal_the_reference(device, most, seeds):
    check_random_calls(device, "detect", most, seeds)


def _each_option():
    rng, (boxes, scores) = np.random.default_rng(0), scenes.head(2, 37, 3)
    scores = np.round(scores**0.2 * 16) / 16
    scores[0, 3, 1], boxes[1, 5, 2] = np.nan, np.inf
    logits, offsets = 8 * scores - 4, rng.normal(0, 1, (2, 37, 3, 4)).astype(f32)
    objectness, bins = rng.random((2, 37), f32), rng.normal(0, 2, (2, 37, 20)).astype(f32)
    deltas = Deltas(boxes, anchor_format="xyxy", weights=(10, 10, 5, 5), order="yx", max_log_size=0.2)
    distances = Distances(boxes[0, :, :2], scale=np.full(37, 8, f32), bins=5)
    cases = {
        "plain": (boxes, scores, {}),
        "no limit": (boxes, np.ascontiguousarray(scores), {"max_detections": None}),
        "float16": (boxes.astype(np.float16), scores.astype(np.float16), {"box_coding": "xywh"}),
        "bfloat16": (boxes.astype(ml_dtypes.bfloat16), scores.astype(ml_dtypes.bfloat16), {"box_coding": "yxyx"}),
        "float64": (boxes.astype(np.float64), scores.astype(np.float64), {"box_coding": "cxcywh"}),
        "sigmoid": (boxes, logits, {"activation": "sigmoid", "objectness": objectness, "score_power": 0.5}),
        "softmax": (offsets, logits, {"activation": "softmax", "background": 0, "box_coding": deltas}),
        "distances": (bins, scores, {"box_coding": distances, "objectness": objectness, "score_power": 0.7}),
        "best class": (boxes, scores, {"multi_label": False, "classes": [0, 2], "class_agnostic": True}),
        "clip": (boxes, scores, {"clip": f32([[90, 110], [60, 200]]), "min_size": 12}),
        "level cap": (boxes, scores, {"pre_nms_topk": 4, "levels": [20, 0, 17], "iou_threshold": 1}),
        "class cap": (boxes, scores, {"pre_nms_topk_per_class": 3, "clip": (90, 110)}),
        "rotated": (scenes.turned(boxes), scores, {"box_coding": "cxcywha"}),
    }
    for name, (boxes, scores, options) in cases.items():
        yield pytest.param(Call("detect", boxes, scores, **{"max_detections": 20} | options), id=name)


@pytest.mark.parametrize("call", list(_each_option()))
def test_each_option_equals_the_reference(any_device, call):
    assert call.check(any_device)[-1].min() > 1


@pytest.mark.parametrize("limit", [0, 1, 31, 32, 33, 300, 1024, 1025, 2048, 2049, 5000, None])
def test_max_detections_cuts_the_same_list(device, limit):
    boxes, scores = scenes.scene(scenes.chain, 6001)
    *_, indices, count = Call("detect", boxes[None], scores[None, :, None], max_detections=limit).on(device)
    expected = list(range(0, 6001, 2))[:limit]
    assert count.tolist() == [len(expected)]
    assert indices.tolist() == [expected + [-1] * ((limit or 0) - len(expected))]


@pytest.mark.parametrize("count", [1023, 1024, 1025, 8192, 8193, 16384, 16385])
def test_no_limit_cuts_nothing_off(device, count):
    boxes, scores = np.stack([scenes.disjoint(count, None)] * 2), np.ones((2, count, 1), f32)
    scores[0, 3:] = 0
    *_, indices, counts = Call("detect", boxes, scores).on(device)
    assert counts.tolist() == [3, count]
    assert indices.tolist() == [[0, 1, 2] + [-1] * (count - 3), list(range(count))]


@pytest.mark.parametrize("options", [{"classes": [1]}, {"background": 0}])
@pytest.mark.parametrize("score", [0.25, 0.9])
def test_nothing_is_left_if_only_unwanted_classes_pass(any_device, options, score):
    *_, count = Call("detect", f32([[A, B]]), f32([[[score, 0], [0.9, 0]]]), max_detections=2, **options).on(any_device)
    assert count.tolist() == [0]


def test_rows_are_best_first_and_padded(device):
    call = Call("detect", f32([[A, NEAR_A, B]]), f32([[[0.5, 0], [0.375, 0], [0, 0.75]]]), max_detections=3)
    boxes, scores, labels, indices, count = call.on(device)
    assert (boxes.tolist(), scores.tolist()) == ([[B, A, [0, 0, 0, 0]]], [[0.75, 0.5, 0]])
    assert (labels.tolist(), indices.tolist(), count.tolist()) == ([[1, 0, -1]], [[2, 0, -1]], [2])
    assert [array.dtype for array in (boxes, scores, labels, indices, count)] == [f32, f32, *[np.int64] * 3]


def test_ties_go_to_the_lower_box_and_then_the_lower_class(device):
    found = detect_one(device, [A, B], [[0.5, 0.5], [0.5, 0.5]])
    assert (found.indices, found.labels) == ([0, 0, 1, 1], [0, 1, 0, 1])


def test_scores_are_ranked_after_the_activation_rounds_them(device):
    found = detect_one(device, [A, B], [[20, 30], [40, np.inf]], activation="sigmoid", multi_label=False)
    assert (found.indices, found.labels, found.scores) == ([0, 1], [0, 0], [1, 1])


def test_the_threshold_is_strict_and_float32(device):
    assert detect_one(device, [A, B], [[0.1], [np.nextafter(f32(0.1), 1)]], score_threshold=0.1).indices == [1]


@pytest.mark.parametrize("activation", [None, "sigmoid", "softmax"])
@pytest.mark.parametrize("power", [1, 0.5, 3])
def test_a_threshold_one_step_below_a_score_lets_it_through(backend, activation, power):
    """The scan skips raw scores under a bound, which must never be too high."""
    rng, boxes = np.random.default_rng(0), scenes.disjoint(12, None)[None]
    raw = rng.normal(0, 12, (1, 12, 2)) if activation else 10 ** rng.uniform(-9, 1, (1, 12, 2))
    options = {"activation": activation, "score_power": power, "objectness": rng.random((1, 12), f32)}
    scores = Call("detect", boxes, f32(raw), score_threshold=-1, **options).check(backend)[1][0]
    for score in scores:
        call = Call("detect", boxes, f32(raw), score_threshold=float(np.nextafter(score, f32(-1))), **options)
        assert call.on(backend)[-1] == (scores >= score).sum()


def test_softmax_counts_the_background_and_best_class_does_not(device):
    options = {"activation": "softmax", "background": 0, "multi_label": False, "score_threshold": 0}
    found = detect_one(device, [A], [np.log([5, 2, 3])], **options)
    assert (found.labels, found.scores) == ([2], [pytest.approx(0.3)])


def test_objectness_is_activated_multiplied_and_raised(device):
    options = {"activation": "sigmoid", "objectness": f32([[0]]), "score_power": 0.5}
    assert detect_one(device, [A], [[0]], **options).scores == [0.5]


@pytest.mark.parametrize("power", [0.5, 2])
def test_a_negative_product_has_no_power(any_device, power):
    assert detect_one(any_device, [A, B], [[-1], [1]], score_power=power, score_threshold=-np.inf).indices == [1]


def test_classes_filters_after_the_best_class_is_chosen(device):
    assert detect_one(device, [A, B], [[0.9, 0.8], [0.3, 0.7]], multi_label=False, classes=[1]).indices == [1]


def test_a_nan_score_is_not_the_best_class(device):
    assert detect_one(device, [A], [[np.nan, 0.5]], multi_label=False).labels == [1]


def test_a_box_dropped_in_decoding_has_used_up_its_place_under_the_cap(device):
    options = {"pre_nms_topk": 3, "min_size": 2}
    assert detect_one(device, [[0, 0, 1, 1], [0, 0, np.nan, 9], B, C], [[4], [3], [2], [1]], **options).indices == [2]


def test_levels_are_capped_apart_and_suppressed_together(device):
    found = detect_one(device, [A, B, NEAR_A, C], [[4], [3], [2], [1]], pre_nms_topk=1, levels=[2, 1, 1])
    assert found.indices == [0, 3]


def test_boxes_are_clipped_before_nms_and_infinite_ones_are_not_rescued(device):
    found = detect_one(device, [[0, 0, np.inf, 9], [-90, -1, 10, 90], A], [[3], [2], [1]], clip=(10, 12))
    assert (found.indices, found.boxes) == ([1], [A])


def test_min_size_keeps_an_equal_side_and_zero_keeps_flipped_boxes(device):
    boxes, scores = [A, [20, 20, 30, 29], [9, 9, 0, 0]], [[3], [2], [1]]
    assert detect_one(device, boxes, scores, min_size=10).indices == [0]
    assert detect_one(device, boxes, scores).indices == [0, 1, 2]


@pytest.mark.parametrize(
    ("coding", "raw", "corners"),
    [
        ("yxyx", [1, 2, 5, 8], [2, 1, 8, 5]),
        ("xywh", [1, 2, 5, 8], [1, 2, 6, 10]),
        ("cxcywh", [10, 20, 4, 8], [8, 16, 12, 24]),
        (Deltas(f32([[0, 0, 10, 20]]), anchor_format="xyxy"), [0.5, 0, math.log(2), 0], [0, 0, 20, 20]),
        (Deltas(f32([[0, 0, 16, 16]]), anchor_format="cxcywh"), [0, 0, 99, 0], [-500, -8, 500, 8]),
        (
            Deltas(f32([[10, 5, 20, 10]]), anchor_format="cxcywh", weights=(10, 5, 5, 5), order="yx"),
            [5, 5, 5 * math.log(2), 0],
            [10, 0, 20, 40],
        ),
        (Distances(f32([[10, 20]]), scale=2), [1, 2, 3, 4], [8, 16, 16, 28]),
        (Distances(f32([[10, 20]]), scale=f32([4]), bins=2), [0, 0, 99, 0, 0, 99, 0, math.log(3)], [8, 20, 14, 23]),
    ],
)
def test_codings(device, coding, raw, corners):
    assert detect_one(device, [raw], [[1]], box_coding=coding).boxes == [pytest.approx(corners, rel=1e-6, abs=1e-5)]


def test_an_all_zero_anchor_yields_no_box(device):
    coding = Deltas(f32([[0, 0, 0, 0], A]), anchor_format="xyxy")
    assert detect_one(device, np.zeros((2, 4)), [[2], [1]], box_coding=coding).indices == [1]


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (2, 5, 0), (0, 0, 0)])
@pytest.mark.parametrize("limit", [None, 0, 4])
def test_empty_input_gives_empty_output(any_device, shape, limit):
    call = Call("detect", np.ones((*shape[:2], 4), f32), np.ones(shape, f32), max_detections=limit, multi_label=False)
    boxes, *_, count = call.check(any_device)
    assert (boxes.shape, count.tolist()) == ((shape[0], limit or 0, 4), [0] * shape[0])


def test_inputs_are_not_modified(device):
    arrays = scenes.head(2, 500, 4)
    inputs = [device.put(array.copy()) for array in arrays]
    boxsift.detect(*inputs, box_coding="cxcywh", activation="softmax", clip=(99, 99))
    for after, before in zip(inputs, arrays, strict=True):
        np.testing.assert_array_equal(device.get(after), before)


def test_arrays_may_be_repeating_read_only_or_misaligned():
    boxes, scores = scenes.head(1, 300, 20)
    shifted = np.frombuffer(b"\0" + scores.tobytes(), f32, offset=1).reshape(scores.shape)
    call = Call("detect", np.broadcast_to(boxes, (3, 300, 4)), np.broadcast_to(shifted, (3, 300, 20)))
    call.check_bytes(call.mapped(np.array)())


def test_images_may_lie_more_than_four_gigabytes_apart():
    boxes, scores = scenes.head(2, 100, 3)
    spread = np.zeros((2**30 + 600,), f32)  # untouched pages cost no memory
    spread = np.lib.stride_tricks.as_strided(spread, scores.shape, (2**32 + 1200, 12, 4))
    spread[...] = scores
    Call("detect", boxes, scores).check_bytes(boxsift.detect(boxes, spread))


@pytest.fixture
def found(device):
    scores = f32([[[0.5], [0.9], [0]], [[0], [0], [0.7]], [[0], [0], [0]]])
    return boxsift.detect(device.put(f32([[A, B, C]] * 3)), device.put(scores), max_detections=3)


def test_unbind_trims_each_image(device, found):
    images = found.unbind()
    assert [device.get(image.indices).tolist() for image in images] == [[1, 0], [2], []]
    assert [device.get(image.boxes).tolist() for image in images] == [[B, A], [C], []]
    assert [int(image.count) for image in images] == [2, 1, 0]


def test_take_gathers_rows_and_pads_with_zeros(device, found):
    values = np.arange(1, 19, dtype=f32).reshape(3, 3, 2)
    values[2] = np.nan
    taken = device.get(found.take(device.put(values)))
    assert taken.tolist() == [[[3, 4], [1, 2], [0, 0]], [[11, 12], [0, 0], [0, 0]], [[0, 0]] * 3]
    assert device.get(found.unbind()[0].take(device.put(values[0]))).tolist() == [[3, 4], [1, 2]]
    with pytest.raises(ValueError, match=r"values must have shape \[3, N"):
        found.take(device.put(values[:2]))
