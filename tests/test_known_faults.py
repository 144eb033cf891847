"""Inputs on which other libraries go wrong, each with its right result."""

from typing import NamedTuple

import numpy as np
import pytest

import scenes
from calls import Call

f32, NAN, INF = np.float32, np.nan, np.inf
A, APART = [0, 0, 10, 10], [50, 50, 60, 60]
BELOW_ZERO = [-11, -11, -1, -1]


class Case(NamedTuple):
    boxes: list
    kept: list
    labels: list | None = None
    scores: list | None = None  # falling, unless given
    threshold: float = 0.5
    dtype: type = f32


def disjoint(count):
    return (scenes.disjoint(count, None) + 100).tolist()


def padded(count):
    return Case([A, BELOW_ZERO, *disjoint(count - 2)], list(range(count)), [0, 1] + [2] * (count - 2))


CASES = {
    "classes and negative coordinates": Case([A, BELOW_ZERO], [0, 1], [0, 1]),
    "classes a fixed offset apart": Case([[7680, 7680, 7780, 7780], [0, 0, 100, 100]], [0, 1], [0, 1]),
    "a high class beside a far box": Case([[0, 0, 2, 2]] * 2 + [[99990, 99990, 1e5, 1e5]], [0, 2], [1000, 1000, 0]),
    "tiny boxes of a high class": Case([[0.1, 0.1, 0.12, 0.12]] * 2, [0], [79, 79]),
    "high classes in float16": Case(
        [[100, 100, 110, 110]] * 4 + [[0, 0, 640, 640]], [0, 2, 4], [79, 79, 103, 103, 0], dtype=np.float16
    ),
    "1000 boxes": padded(1000),
    "1001 boxes": padded(1001),
    "25001 boxes": padded(25001),
    "areas beyond float16": Case([[0, 0, 400, 400], [100, 100, 500, 500], [0, 0, 400, 390]], [0, 1], dtype=np.float16),
    "tied scores": Case([[1, 0, 11, 10], A, [2, 0, 12, 10]], [0], scores=[1] * 3),
    "forty tied copies": Case([A] * 40, [0], scores=[1] * 40),
    "the order of tied scores": Case(disjoint(1001), list(range(1001)), scores=[1] * 1001),
    "an IoU equal to the threshold": Case([A, [0, 0, 10, 5]], [0, 1]),
    "an IoU just above the threshold": Case([A, [0, 0, 10, 5.000001]], [0]),
    "a threshold that float32 rounds": Case([A, [0, 0, 10, 6]], [0, 1], threshold=0.6),
    "a threshold of zero": Case([A, [20, 20, 30, 30], [10, 0, 20, 10], [9.99, 0, 10, 1]], [0, 1, 2], threshold=0),
    "a NaN score": Case([A] * 3, [0], scores=[0.9, NAN, 0.8]),
    "a NaN box of another class": Case([A, A, [NAN, 0, 1, 1]], [0], [0, 0, 1]),
    "an infinite box": Case([A, [0, 0, INF, 10], APART], [0, 2]),
    "a NaN box that scores best": Case([A, [NAN, 0, 10, 10], APART], [0, 2], scores=[0.8, 0.9, 0.7]),
    "points": Case([[5, 5, 5, 5], [50, 50, 50, 50], [5, 5, 5, 5]], [0, 1, 2]),
    "flipped corners": Case([A, [10, 10, 0, 0], [10, 10, 0, 0]], [0, 1, 2]),
    "negative scores": Case([A, [20, 20, 30, 30]], [0, 1], scores=[-1, -2]),
    "no pixel is added to a side": Case([A, [1, 1, 11, 11]], [0, 1], threshold=0.7),
    "corners are not sizes": Case([[100, 100, 110, 110], [115, 100, 125, 110]], [0, 1]),
    "no hidden cap on the output": Case(disjoint(301), list(range(301))),
    "no hidden cap on the candidates": Case(disjoint(5001), list(range(5001))),
    "a removed box removes nothing": Case([A, [3, 0, 13, 10], [6, 0, 16, 10]], [0, 2]),
}


def arrays(case):
    count = len(case.boxes)
    scores = np.linspace(0.9, 0.5, count) if case.scores is None else case.scores
    return np.array(case.boxes, case.dtype), np.array(scores, case.dtype), np.array(case.labels or [0] * count)


@pytest.mark.parametrize("name", CASES)
def test_nms(backend, name):
    case = CASES[name]
    boxes, scores, labels = arrays(case)
    assert Call("batched_nms", boxes, scores, labels, case.threshold).on(backend)[0].tolist() == case.kept
    if case.labels is None:
        assert Call("nms", boxes, scores, case.threshold).on(backend)[0].tolist() == case.kept


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("spare_rows", [None, 999])
def test_detect(backend, name, spare_rows):
    case = CASES[name]
    boxes, scores, labels = arrays(case)
    table = np.where(labels[:, None] == np.arange(labels.max() + 1), scores[:, None], -INF).astype(case.dtype)
    options = {"iou_threshold": case.threshold, "max_detections": spare_rows and len(boxes) + spare_rows}
    _, *rows, (count,) = Call("detect", boxes[None], table[None], score_threshold=-INF, **options).on(backend)
    expected = [scores[case.kept].tolist(), labels[case.kept].tolist(), case.kept]
    assert [row[0, :count].tolist() for row in rows] == expected


def test_the_count_shows_that_the_limit_was_reached(backend):
    boxes, scores = f32([disjoint(301)] * 2), np.ones((2, 301, 1), f32)
    scores[1, 299:] = 0
    assert Call("detect", boxes, scores, max_detections=300).on(backend)[-1].tolist() == [300, 299]


def test_the_limits_before_and_after_nms_are_separate(backend):
    boxes, scores = f32([[A, A, APART]]), f32([[[3], [2], [1]]])
    assert Call("nms", boxes[0], scores[0, :, 0], 0.5, max_detections=2).on(backend)[0].tolist() == [0, 2]
    assert Call("detect", boxes, scores, max_detections=2).on(backend)[3].tolist() == [[0, 2]]
    assert Call("detect", boxes, scores, pre_nms_topk=2).on(backend)[3].tolist() == [[0]]


def test_a_slow_image_does_not_cost_the_next_ones_their_boxes(backend):
    boxes, scores = np.broadcast_to(f32(A), (3, 100_000, 4)), np.ones((3, 100_000, 1), f32)
    assert Call("detect", boxes, scores).on(backend)[-1].tolist() == [1, 1, 1]


@pytest.mark.parametrize("count", [4, 6])
def test_the_layout_is_never_guessed_from_the_shape(backend, count):
    scores = np.eye(count, dtype=f32)[None, ::-1]
    assert Call("detect", f32([disjoint(count)]), scores).on(backend)[2].tolist() == [list(range(count))[::-1]]


@pytest.mark.parametrize(
    ("boxes", "kept"),
    [
        pytest.param([[5, 5, 10, 10, 0], [8, 5, 10, 10, 0], [11, 5, 10, 10, 0]], [0, 2], id="chain"),
        pytest.param([[0, 0, 100, 100, 0.3], [0, 0, 10, 10, 0.3]], [0, 1], id="one inside another"),
        pytest.param([[0, 0, 100, 4, np.pi / 4], [0, 0, 100, 4, -np.pi / 4]], [0, 1], id="crossing"),
    ],
)
def test_rotated_boxes(backend, boxes, kept):
    boxes, scores = f32(boxes), f32([3, 2, 1][: len(boxes)])
    assert Call("nms", boxes, scores, 0.5, box_format="cxcywha").on(backend)[0].tolist() == kept
    assert Call("detect", boxes[None], scores[None, :, None], box_coding="cxcywha").on(backend)[3].tolist() == [kept]


def test_a_piece_cut_off_by_a_tile_seam_goes_under_ios(backend):
    boxes, scores = f32([[0, 0, 100, 40], [70, 0, 100, 40]]), f32([2, 1])
    assert Call("nms", boxes, scores, 0.5).on(backend)[0].tolist() == [0, 1]
    assert Call("nms", boxes, scores, 0.5, metric="ios").on(backend)[0].tolist() == [0]
