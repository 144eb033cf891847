import numpy as np
import pytest

import scenes
from calls import Call
from random_calls import check_random_calls

f32 = np.float32


def merge(device, boxes, scores, threshold=0.5, **options):
    return [array.tolist() for array in Call("merge", f32(boxes), f32(scores), threshold, **options).check(device)]


@pytest.mark.parametrize(("most", "seeds"), [(20, 100), (300, 40), (2000, 6)])
def test_random_options_equal_the_reference(device, most, seeds):
    check_random_calls(device, "merge", most, seeds)


@pytest.mark.parametrize("count", [0, 75])
def test_a_small_scene_equals_the_reference(any_device, count):
    boxes, scores = scenes.scene(scenes.clusters, 75)
    scores[9] = np.nan
    Call("merge", boxes[:count], scores[:count], 0.5, idxs=np.arange(count) % 2).check(any_device)


def test_the_pieces_at_a_seam_become_one_box(device):
    boxes, kept, groups = merge(device, [[0, 0, 100, 40], [200, 0, 210, 9], [70, -2, 120, 40]], [1, 3, 2])
    assert (boxes, kept, groups) == ([[200, 0, 210, 9], [0, -2, 120, 40]], [1, 2], [1, 0, 1])


def test_a_box_joins_the_best_box_that_suppresses_it(any_device):
    assert merge(any_device, [[0, 0, 10, 10], [8, 0, 18, 10], [7, 0, 12, 10]], [3, 2, 1])[2] == [0, 1, 0]


def test_overlap_is_measured_before_a_box_grows(device):
    assert merge(device, [[0, 0, 10, 10], [4, 0, 14, 10], [11, 0, 14, 10]], [3, 2, 1])[1:] == [[0, 2], [0, 0, 1]]


def test_labels_and_the_metric_keep_boxes_apart(device):
    boxes = [[0, 0, 100, 40], [70, 0, 100, 40]]
    assert merge(device, boxes, [2, 1], idxs=np.int32([4, 5]))[0] == boxes
    assert merge(device, boxes, [2, 1], metric="iou")[0] == boxes


def test_an_invalid_box_joins_no_group(device):
    boxes = [[0, 0, 10, 10], [0, 0, np.inf, 10], [0, 0, 12, 12]]
    assert merge(device, boxes, [1, 2, np.nan]) == [[[0, 0, 10, 10]], [0], [0, -1, -1]]


def test_boxes_keep_their_dtype_and_every_bit(device):
    boxes = np.array([[1, 1, 2**60 + 1, 10], [0, 0, 2**60 + 1025, 9]])
    merged, kept, groups = Call("merge", boxes, f32([2, 1]), 0.5).on(device)
    assert merged.tolist() == [[0, 0, 2**60 + 1025, 10]]
    assert merged.dtype == kept.dtype == groups.dtype == np.int64


def test_map_coordinates_survive(device):
    boxes = np.array([[0, 0, 10, 10], [1.25, 0, 11.25, 10]]) + 1e9
    assert Call("merge", boxes, f32([2, 1]), 0.5).on(device)[0].tolist() == [[1e9, 1e9, 1e9 + 11.25, 1e9 + 10]]


@pytest.mark.parametrize("make", scenes.AWKWARD)
def test_awkward_boxes_equal_the_reference(backend, make):
    Call("merge", *scenes.scene(make, 1500), 0.5).check(backend)


def test_a_bad_threshold_is_named(device):
    with pytest.raises(ValueError, match=r"^threshold .* from 0 to 1, got 2"):
        merge(device, [[0, 0, 1, 1]], [1], 2)
