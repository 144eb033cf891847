import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxsift import Detections, Letterbox

sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


def detections(device, boxes, counts):
    boxes = np.float32(boxes)
    rows = np.zeros(boxes.shape[:2], np.int64)
    return Detections(*map(device.put, (boxes, np.float32(rows), rows, rows, np.int64(counts))))


@pytest.mark.parametrize(
    ("photo", "fit", "resized", "padding"),
    [
        ((427, 640), "center", (278, 416), (69, 69, 0, 0)),
        ((427, 640), "corner", (277, 416), (0, 139, 0, 0)),
        ((427, 640), "stretch", (416, 416), (0, 0, 0, 0)),
        ((832, 101), "center", (416, 50), (0, 0, 183, 183)),  # 50.5 goes to the even side
        ((832, 103), "center", (416, 52), (0, 0, 182, 182)),
        ((1, 5000), "center", (1, 416), (207, 208, 0, 0)),  # never nothing
        ((10, 20), "corner", (208, 416), (0, 208, 0, 0)),
    ],
)
def test_size_and_padding(photo, fit, resized, padding):
    letterbox = Letterbox(photo, (416, 416), fit)
    assert (letterbox.resized_size, letterbox.padding) == (resized, padding)


@given(photo=sizes, network=sizes, fit=st.sampled_from(["center", "corner", "stretch"]))
def test_the_resized_photo_comes_back_whole(photo, network, fit):
    letterbox = Letterbox(photo, network, fit)
    (height, width), (top, bottom, left, right) = letterbox.resized_size, letterbox.padding
    assert (top + height + bottom, left + width + right) == network
    assert min(top, bottom, left, right) >= 0
    points = np.float32([[[left, top], [left + width / 2, top + height / 2], [left + width, top + height]]])
    expected = [[[0, 0], [photo[1] / 2, photo[0] / 2], [photo[1], photo[0]]]]
    assert letterbox.restore(points).tolist() == expected


@pytest.mark.parametrize("kind", ["list", "numpy", "device"])
def test_a_batch_is_clipped_and_keeps_its_padding(any_device, kind):
    photos = [[100, 200], [400, 200]]
    photos = {"list": photos, "numpy": np.int64(photos), "device": any_device.put(np.float32(photos))}[kind]
    letterbox = Letterbox(photos, (100, 100))
    assert letterbox.resized_size == [(50, 100), (100, 50)]
    given = detections(any_device, [[[10, 20, 50, 60], [-5, 30, 120, 99]], [[30, 10, 80, 50], [7, 7, 7, 7]]], [2, 1])
    restored = letterbox.restore(given)
    assert any_device.get(restored.boxes).tolist() == [
        [[20, 0, 100, 70], [0, 10, 200, 100]],
        [[20, 40, 200, 200], [7, 7, 7, 7]],
    ]
    assert restored.scores is given.scores
    assert any_device.get(given.boxes)[0, 0].tolist() == [10, 20, 50, 60]


def test_fractions_of_the_input(device):
    given = detections(device, [[[0.25, 0.25, 0.5, 0.5]]], [1])
    restored = Letterbox((100, 800), (100, 400)).restore(given.unbind()[0], relative=True)
    assert device.get(restored.boxes).tolist() == [[200, 0, 400, 50]]


def test_rotated_boxes_are_not_clipped(any_device):
    given = detections(any_device, [[[50, 10, 300, 20, 0.5], [0] * 5]], [1])
    restored = Letterbox((100, 200), (100, 100)).restore(given)
    assert any_device.get(restored.boxes).tolist() == [[[100, -30, 600, 40, 0.5], [0] * 5]]
    with pytest.raises(ValueError, match="stretching skews"):
        Letterbox((100, 200), (100, 100), "stretch").restore(given)


@pytest.mark.parametrize("shape", [(2,), (2, 0), (2, 5), (2, 5, 17), (2, 3, 2, 4)])
def test_points_of_any_rank_are_read_in_place(device, shape):
    keypoints = np.random.default_rng(0).integers(25, 75, (*shape, 3)).astype(np.float16)
    restored = Letterbox([(100, 200), (400, 200)], (100, 100)).restore(device.put(keypoints)[..., :2])
    expected = [(keypoints[0, ..., :2] - [0, 25]) * 2, (keypoints[1, ..., :2] - [25, 0]) * 4]
    np.testing.assert_array_equal(device.get(restored), np.float32(expected), strict=True)


@pytest.mark.parametrize(
    ("arguments", "shape", "error", "message"),
    [
        (((480, 640, 3), (64, 64)), (1, 2), ValueError, "image_size must hold 2 values"),
        (((0, 640), (64, 64)), (1, 2), ValueError, "image_size must be an integer from 1"),
        (((480.5, 640), (64, 64)), (1, 2), TypeError, "image_size must be an integer"),
        (((480, 640), 64), (1, 2), TypeError, "input_size must be a sequence"),
        (((480, 640), (64, 64), "centre"), (1, 2), ValueError, "fit must be 'center'"),
        (([(480, 640)] * 2, (64, 64)), (3, 1, 2), ValueError, r"image_size must have shape \[3, 2\], got \[2, 2\]"),
        (((480, 640), (64, 64)), (1, 17, 3), ValueError, r"detections must have shape \[B, K, 2\]"),
    ],
)
def test_bad_arguments(arguments, shape, error, message):
    with pytest.raises(error, match=message):
        Letterbox(*arguments).restore(np.zeros(shape, np.float32))
