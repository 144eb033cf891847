"""The CPU's scans read through whatever lies between scores, so every layout must give what a plain one does."""

import numpy as np
import pytest

import boxsift
import devices
import scenes
from boxsift.ops import dispatch
from calls import Call
from random_calls import check_random_calls

OPTIONS = [{}, {"background": 0}, {"multi_label": False}, {"activation": "sigmoid", "score_threshold": 0.6}]


def with_gaps(scores, gap, axis):
    """The same scores, with `gap` values that would win after each box (axis 2) or each class (axis 1)."""
    lines = scores if axis == 2 else scores.mT
    padded = np.full((*lines.shape[:2], lines.shape[2] + gap), 9, scores.dtype)
    padded[..., gap:] = lines
    return padded[..., gap:] if axis == 2 else padded[..., gap:].mT


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
@pytest.mark.parametrize(
    ("count", "classes"), [(2100, 1), (700, 3), (130, 16), (70, 65), (900, 75), (3, 2040), (3, 2049)]
)
def test_gaps_between_scores_are_ignored(dtype, count, classes):
    boxes, scores = scenes.head(2, count, classes)
    scores = scores.astype(dtype)
    layouts = [with_gaps(scores, gap, axis) for gap in (0, 1, 5, 8, 63, 64) for axis in (1, 2)]
    layouts += [np.repeat(scores, 2, axis)[:, :: 3 - axis, ::axis] for axis in (1, 2)]
    layouts += [np.repeat(scores.mT, 3, 2).mT[:, ::3], scores[:, ::-1, ::-1].copy()[:, ::-1, ::-1]]
    for options in [*OPTIONS, {"background": classes - 1}, {"background": classes // 2, "multi_label": False}]:
        plain = Call("detect", boxes, scores, max_detections=50, **options)
        if classes > 1 or "background" not in options:
            assert plain.expected[-1].any()
        for layout in layouts:
            for result, expected in zip(Call("detect", boxes, layout, **plain.options)(), plain.expected, strict=True):
                np.testing.assert_array_equal(result, expected, f"{layout.strides} {options}")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_box_may_have_more_classes_than_a_run_has_room_for(dtype):
    scores = np.zeros((1, 2, 300_001), dtype)
    scores[0, 1, ::1000], scores[0, 0, -1] = 0.5, 0.75
    found = boxsift.detect(np.zeros((1, 2, 4)), scores)
    assert found.labels.tolist() == [[300_000, *range(0, 300_001, 1000)]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("score", [-60000, -1.5, -1e-7, -0.0, 0.0, 1e-7, 0.3, 60000, np.inf])
def test_a_lone_half_just_above_the_threshold_is_found(dtype, score):
    torch = pytest.importorskip("torch")
    scores = torch.full((1, 5000, 1), -np.inf, dtype=getattr(torch, dtype))
    scores[0, 3000] = score
    stored = np.float32(scores[0, 3000].item())
    for threshold, expected in (np.nextafter(stored, np.float32(-np.inf)), [3000]), (stored, []):
        found = boxsift.detect(torch.zeros(1, 5000, 4), scores, score_threshold=float(threshold))
        assert found.indices.tolist() == [expected]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("steps", [3, 50, 10**6])
def test_scores_below_a_sampled_bar_are_found_in_later_rounds(options, steps):
    """Nearly all are one box, so that the last kept ones rank far down. With few steps, many tie with the bar."""
    rng = np.random.default_rng(steps)
    boxes, scores = np.tile(np.float32([0, 0, 9, 9]), (1, 1500, 1)), rng.integers(1, steps + 1, (1, 1500, 6)) / steps
    boxes[0, ::150] += np.arange(10)[:, None] * 20
    call = Call("detect", boxes, scores.astype(np.float32), max_detections=60, **options | {"score_threshold": 0.01})
    assert call.check(devices.get("numpy"))[-1] >= 10


def test_a_box_whose_classes_straddle_two_rounds_stands_once():
    """Flipped boxes overlap nothing, so a box that stood twice would be returned twice."""
    boxes, scores = np.tile(np.float32([9, 9, 0, 0]), (1, 90, 1)), np.full((1, 90, 70), 0.5, np.float32)
    found = boxsift.detect(boxes, scores, multi_label=False, max_detections=90)
    assert (found.indices.tolist(), found.labels.tolist()) == ([list(range(90))], [[0] * 90])


@pytest.fixture
def every_scan_is_shared(monkeypatch):
    threads = boxsift.get_num_threads()
    boxsift.set_num_threads(5)
    monkeypatch.setattr("boxsift.cpu.selection.SCORE_NANOSECONDS", 1e6)
    dispatch._cached_plan.cache_clear()
    yield
    boxsift.set_num_threads(threads)
    dispatch._cached_plan.cache_clear()


@pytest.mark.usefixtures("every_scan_is_shared")
@pytest.mark.parametrize(("most", "seeds"), [(20, 60), (3000, 60)])
def test_threads_that_share_one_image_find_the_same(most, seeds):
    check_random_calls(devices.get("numpy"), "detect", most, seeds)
