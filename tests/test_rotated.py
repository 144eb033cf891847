"""Rotated boxes: the reference's overlap against Shapely's, and boxsift's decisions against the reference."""

import math

import numpy as np
import pytest

import reference
import scenes
from calls import Call

QUARTER = math.pi / 2

# Two boxes and their IoU.
PAIRS = {
    "identical": ([3, 4, 10, 6, 0.7], [3, 4, 10, 6, 0.7], 1),
    "half a turn": ([3, 4, 10, 6, 0.7], [3, 4, 10, 6, 0.7 + math.pi], 1),
    "sides swapped": ([3, 4, 10, 6, 0], [3, 4, 6, 10, QUARTER], 1),
    "many turns": ([3, 4, 10, 6, 0], [3, 4, 10, 6, 2000 * math.pi], 1),
    "nested": ([0, 0, 100, 100, 0.2], [5, 5, 10, 10, 1], 0.01),
    "nested on three edges": ([0, 0, 10, 10, 0], [2.5, 0, 5, 10, 0], 0.5),
    "side by side": ([0, 0, 10, 10, 0], [10, 0, 10, 10, 0], 0),
    "corner to corner": ([0, 0, 10, 10, 0], [10, 10, 10, 10, 0], 0),
    "octagon": ([0, 0, 10, 10, 0], [0, 0, 10, 10, QUARTER / 2], 0.5**0.5),
    "thin cross": ([0, 0, 100, 1, 0.3], [0, 0, 100, 1, 0.3 + QUARTER], 1 / 199),
    "thin and identical": ([7, 7, 1e4, 1e-4, 0.3], [7, 7, 1e4, 1e-4, 0.3], 1),
    "slid along +x turned towards +y": ([0, 0, 20, 1, math.atan2(3, 4)], [8, 6, 20, 1, math.atan2(3, 4)], 1 / 3),
    "far from the origin": ([1e9, -1e9, 10, 10, 0], [1e9, -1e9, 10, 10, QUARTER / 2], 0.5**0.5),
    "no area": ([0, 0, 10, 10, 0], [0, 0, 10, 0, 1], 0),
    "negative sides": ([0, 0, 10, 10, 0], [0, 0, -10, -10, 0], 0),
}


def random_pairs(count):
    rng = np.random.default_rng(0)
    sizes, angles = 10 ** rng.uniform(-0.5, 1.5, (count, 2, 2)), rng.uniform(-7, 7, (count, 2, 1))
    return np.concatenate([rng.normal(0, 3, (count, 2, 2)), sizes, angles], -1)


def assert_overlap(backend, pair, expected, margin, metric="iou"):
    """Finds the overlap that boxsift measures by putting the threshold just to each side of it."""
    for threshold, kept in [(expected - margin, [0]), (expected + margin, [0, 1])]:
        if 0 <= threshold <= 1:
            call = Call("nms", pair, np.float32([2, 1]), threshold, metric=metric, box_format="cxcywha")
            assert call.on(backend)[0].tolist() == kept, (pair, threshold)


@pytest.mark.parametrize("name", PAIRS)
def test_known_overlaps(backend, name):
    *pair, expected = PAIRS[name]
    pair = np.array(pair, np.float64)
    assert reference.overlap(pair[:1], pair[1])[0] == pytest.approx(expected, abs=1e-7)
    assert_overlap(backend, pair, expected, 1e-9)
    assert_overlap(backend, pair[::-1].copy(), expected, 1e-9)
    assert_overlap(backend, pair.astype(np.float32), expected, 1e-3)


@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_overlap_agrees_with_shapely(backend, metric):
    shapely = pytest.importorskip("shapely")

    def polygon(x, y, width, height, angle):
        upright = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return shapely.affinity.rotate(upright, angle, use_radians=True)

    for pair in random_pairs(150):
        a, b = polygon(*pair[0]), polygon(*pair[1])
        expected = (a & b).area / ((a | b).area if metric == "iou" else min(a.area, b.area))
        assert reference.overlap(pair[:1], pair[1], metric)[0] == pytest.approx(expected, abs=1e-12)
        assert_overlap(backend, pair, expected, 1e-11, metric)


@pytest.mark.parametrize("name", ["side by side", "corner to corner"])
def test_boxes_that_only_touch_survive_a_threshold_of_zero(backend, name):
    call = Call("nms", np.float32(PAIRS[name][:2]), np.float32([2, 1]), 0, box_format="cxcywha")
    assert call.on(backend)[0].tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_scene_equals_the_reference(any_device, dtype):
    boxes, scores = scenes.scene(scenes.clusters, 60)
    boxes = scenes.turned(boxes).astype(dtype)
    boxes[7, 4] = np.nan
    Call("batched_nms", boxes, scores, np.arange(60) % 2, 0.4, box_format="cxcywha").check(any_device)


def test_a_large_scene_equals_the_reference_in_nms_and_in_detect(backend):
    boxes, scores = scenes.scene(scenes.clusters, 2000)
    boxes = scenes.turned(boxes)
    (kept,) = Call("nms", boxes, scores, 0.45, box_format="cxcywha").check(backend)
    found, *_, indices, _ = Call("detect", boxes[None], scores[None, :, None], box_coding="cxcywha").on(backend)
    np.testing.assert_array_equal(indices[0], kept)
    np.testing.assert_array_equal(found[0], boxes[kept])


@pytest.mark.parametrize("angle", [1e7, -3e38])
def test_a_box_suppresses_its_copy_at_any_finite_angle(backend, angle):
    assert_overlap(backend, np.float32([[0, 0, 10, 4, angle]] * 2), 1, 1e-6)
