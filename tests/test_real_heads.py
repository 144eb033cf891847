"""`detect` on the recorded outputs of real networks."""

import functools

import numpy as np
import pytest

from boxsift import Deltas
from calls import Call

SETTINGS = {
    "deploy": {"score_threshold": 0.25, "iou_threshold": 0.45, "max_detections": 100},
    "validation": {"score_threshold": 0.001, "iou_threshold": 0.7, "max_detections": 300},
}


def cells(input_size):
    """An anchor for each cell of the three strides, centred on the cell's corner."""
    height, width = input_size
    anchors = [(x * s, y * s, s, s) for s in (8, 16, 32) for y in range(height // s) for x in range(width // s)]
    return Deltas(np.float32(anchors), anchor_format="cxcywh")


def yolov8n(head):
    output = head["output"].mT
    return output[..., :4], output[..., 4:], {"box_coding": "cxcywh"}


def yolox(head):
    output = head["output"]
    return output[..., :4], output[..., 5:], {"box_coding": cells(head["input_hw"]), "objectness": output[..., 4]}


def yunet(head):
    options = {"box_coding": cells(head["input_hw"]), "objectness": head["obj"][..., 0], "score_power": 0.5}
    return head["bbox"], head["cls"], options


def ultraface(head, order="xy"):
    coding = Deltas(head["priors"], anchor_format="cxcywh", weights=(10, 10, 5, 5), order=order)
    return head["loc"], head["conf"], {"box_coding": coding, "background": 0}


def ssdmobilenet(head):
    return ultraface(head, "yx")


FAMILIES = [yolov8n, yolox, yunet, ultraface, ssdmobilenet]


def recordings(data, prefix):
    paths = sorted(data.glob(f"heads/{prefix}*.npz"))
    assert paths
    return [dict(np.load(path)) for path in paths]


def call_on(family, head, **settings):
    boxes, scores, options = family(head)
    return Call("detect", boxes, scores, **options, **settings)


@functools.cache
def calls_on(family, data):
    settings = [*SETTINGS.values(), {"multi_label": False}]
    return [call_on(family, head, **each) for head in recordings(data, family.__name__) for each in settings]


@pytest.mark.parametrize("family", FAMILIES)
def test_real_heads_equal_the_reference(device, data, family):
    for call in calls_on(family, data):
        assert call.check(device)[-1] > 0


@pytest.mark.parametrize(
    ("family", "name", "counts"),
    [
        (yolov8n, "yolov8n_dinner", [23, 123, 1311]),
        (yolox, "yolox_street", [24, 78, 601]),
        (yunet, "yunet_selfie", [1328, 3599, 11562]),
        (ultraface, "ultraface640_group", [236, 7788, 8572]),
        (ssdmobilenet, "ssdmobilenet_sidewalk", [35, 2217, 56623]),
    ],
)
def test_counts_without_a_limit_equal_the_recorded_ones(device, data, family, name, counts):
    (head,) = recordings(data, name)
    found = [call_on(family, head, score_threshold=threshold).on(device)[-1] for threshold in (0.25, 0.05, 0.001)]
    assert np.concatenate(found).tolist() == counts


def test_a_batch_gives_each_image_the_result_it_gets_alone(device, data):
    heads, settings = recordings(data, "yolov8n"), SETTINGS["validation"]
    batch = call_on(yolov8n, {"output": np.concatenate([head["output"] for head in heads])}, **settings).on(device)
    for image, head in enumerate(heads):
        for together, alone in zip(batch, call_on(yolov8n, head, **settings)(), strict=True):
            np.testing.assert_array_equal(together[image], alone[0])


def test_tflites_detections_are_reproduced(device, data):
    settings = {"score_threshold": 0, "iou_threshold": 0.6, "max_detections": 10}
    for head in recordings(data, "ssdmobilenet"):
        call = call_on(ssdmobilenet, head, multi_label=False, class_agnostic=True, **settings)
        boxes, scores, labels, *_ = call.on(device)
        np.testing.assert_array_equal(labels[0] - 1, head["ref_classes"])
        np.testing.assert_array_equal(scores[0], head["ref_scores"])
        np.testing.assert_allclose(boxes[0][:, [1, 0, 3, 2]], head["ref_boxes"], rtol=0, atol=3e-7)


def test_ultrafaces_own_decoding_is_reproduced(device, data):
    for head in recordings(data, "ultraface320"):
        boxes, *_, indices, count = call_on(ultraface, head, score_threshold=-1, iou_threshold=1).on(device)
        assert count.tolist() == [4420]
        np.testing.assert_allclose(boxes[0], head["ref_decoded"][0, indices[0]], rtol=0, atol=3e-7)
