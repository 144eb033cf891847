"""Inputs that defeat the shortcuts: spatial search, and ranking only the best few scores."""

import functools

import numpy as np
import pytest

import reference
import scenes
from calls import Call

ANCHORS, CLASSES = 8400, 80


@functools.cache
def solved(make, count, threshold, metric):
    boxes, scores = scenes.scene(make, count)
    return boxes, scores, reference.nms(boxes, scores, threshold, metric=metric)


@pytest.mark.parametrize("make", scenes.AWKWARD)
@pytest.mark.parametrize(("threshold", "metric"), [(0.45, "iou"), (0, "iou"), (0.45, "ios")])
def test_awkward_boxes_equal_the_reference(backend, make, threshold, metric):
    boxes, scores, kept = solved(make, 2500, threshold, metric)
    np.testing.assert_array_equal(Call("nms", boxes, scores, threshold, metric=metric).on(backend)[0], kept)
    for limit in (1000, None) if metric == "iou" else ():
        call = Call("detect", boxes[None], scores[None, :, None], iou_threshold=threshold, max_detections=limit)
        *_, indices, (count,) = call.on(backend)
        np.testing.assert_array_equal(indices[0, :count], kept[:limit])


@pytest.mark.parametrize("make", scenes.AWKWARD)
def test_a_few_awkward_boxes_equal_the_reference(any_device, make):
    Call("nms", *scenes.scene(make, 70), 0.45).check(any_device)


@functools.cache
def solved_by_torchvision(make):
    import torch
    from torchvision.ops import nms

    boxes, scores = scenes.scene(make, 20_000)
    return boxes, scores, nms(torch.from_numpy(boxes), torch.from_numpy(scores), 0.5).numpy()


@pytest.mark.parametrize("make", scenes.AWKWARD)
def test_twenty_thousand_awkward_boxes_equal_torchvision(backend, make):
    boxes, scores, kept = solved_by_torchvision(make)
    np.testing.assert_array_equal(Call("nms", boxes, scores, 0.5).on(backend)[0], kept)


@functools.cache
def dense_scores(kind, class_major):
    values = np.random.default_rng(0).uniform(0.3, 1, ANCHORS * CLASSES).astype(np.float32)
    values = {"random": values, "tied": np.ones_like(values), "rising": np.sort(values)}[kind]
    return values.reshape(1, CLASSES, ANCHORS).mT if class_major else values.reshape(1, ANCHORS, CLASSES)


@functools.cache
def dense_call(kind, class_major):
    boxes, _ = scenes.scene(scenes.clusters, ANCHORS)
    return Call("detect", boxes[None], dense_scores(kind, class_major), max_detections=300)


@pytest.mark.parametrize("class_major", [False, True])
@pytest.mark.parametrize("kind", ["random", "tied", "rising"])
class TestEveryScorePasses:
    def test_on_ordinary_boxes(self, backend, kind, class_major):
        dense_call(kind, class_major).check(backend)

    def test_on_one_repeated_box(self, backend, kind, class_major):
        """The limit is never reached, so every candidate must be examined."""
        scores = dense_scores(kind, class_major)
        call = Call("detect", scenes.identical(ANCHORS, None)[None], scores, max_detections=300)
        _, _, labels, indices, count = call.on(backend)
        assert count.tolist() == [CLASSES]
        assert sorted(labels[0, :CLASSES]) == list(range(CLASSES))
        np.testing.assert_array_equal(indices[0, :CLASSES], scores[0].argmax(0)[labels[0, :CLASSES]])


@pytest.mark.parametrize("options", [{}, {"pre_nms_topk_per_class": 1490}, {"multi_label": False}])
def test_the_last_candidates_are_found_behind_many_that_are_suppressed(any_device, options):
    boxes = scenes.identical(1500, None)
    boxes[1485:] = scenes.disjoint(15, None) + 100
    call = Call("detect", boxes[None], np.ones((1, 1500, 2), np.float32), max_detections=40, **options)
    assert call.check(any_device)[-1] > 10
