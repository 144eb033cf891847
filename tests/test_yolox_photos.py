"""A real model on real photos, scored with pycocotools against COCO's own labels."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.suites.interfaces.onnx_models import with_nms
from boxsift import heads
from boxsift.cli import commands
from boxsift.cli.families import FAMILIES, to_input
from boxsift.cli.photos import read_photo
from boxsift.onnx import Session

RECORDED = ["airport", "dinner", "kitchen", "ribbon", "sidewalk", "street"]
COCO_IDS = [
    *range(1, 12),
    *range(13, 26),
    27,
    28,
    *range(31, 45),
    *range(46, 66),
    67,
    70,
    *range(72, 83),
    *range(84, 91),
]


def detect(data, folder, model, *options):
    photos = [str(data / f"photos/{name}.jpg") for name in RECORDED]
    commands.run(["detect", str(model), *photos, "--head", "yolox", "--json", str(folder / "out.json"), *options])
    return json.loads((folder / "out.json").read_text())


def mean_precision(data, results):
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    truth = json.loads((data / "photos/ground_truth.json").read_text())
    ids = dict(zip((data / "models/coco80.txt").read_text().splitlines(), COCO_IDS, strict=True))
    objects = [(image, item) for image, name in enumerate(RECORDED, 1) for item in truth[f"{name}.jpg"]["objects"]]
    labels = coco.COCO()
    labels.dataset = {
        "info": {},
        "images": [{"id": image + 1} for image in range(len(RECORDED))],
        "categories": [{"id": number} for number in COCO_IDS],
        "annotations": [
            {"id": number, "image_id": image, "category_id": ids[item["label"]], "bbox": item["xywh"]}
            | {"area": item["xywh"][2] * item["xywh"][3], "iscrowd": item["iscrowd"]}
            for number, (image, item) in enumerate(objects, 1)
        ],
    }
    labels.createIndex()
    scoring = cocoeval.COCOeval(labels, labels.loadRes(results), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return scoring.stats[0]


def test_photos_score_as_well_as_the_recorded_heads(data, tmp_path):
    from_heads = []
    for image, name in enumerate(RECORDED, 1):
        case = np.load(data / f"heads/yolox_{name}.npz")
        found = heads.yolox(case["output"], (416, 416), score_threshold=0.01, iou_threshold=0.65).unbind()[0]
        boxes = np.clip(found.boxes / case["scale"], 0, np.tile(case["image_hw"][::-1], 2))
        boxes[:, 2:] -= boxes[:, :2]
        from_heads += [
            {"image_id": image, "category_id": COCO_IDS[label], "bbox": box, "score": score}
            for box, score, label in zip(boxes.tolist(), found.scores.tolist(), found.labels, strict=True)
        ]
    options = "--score-threshold", "0.01", "--iou-threshold", "0.65"
    from_photos = detect(data, tmp_path, data / "models/yolox_nano.onnx", *options)
    assert mean_precision(data, from_photos) > mean_precision(data, from_heads) - 0.002 > 0.16


def test_the_model_with_a_plugin_node_gives_the_same(data, tmp_path):
    plain, tied = data / "models/yolox_nano.onnx", tmp_path / "tied.onnx"
    onnx.save(with_nms(onnx.load(plain), (416, 416)), tied)
    with pytest.raises(Exception, match="EfficientNMS_TRT"):
        onnxruntime.InferenceSession(tied)
    feeds = {"images": to_input(read_photo(data / "photos/street.jpg"), (416, 416), FAMILIES["yolox"])[0]}
    expected = heads.yolox(onnxruntime.InferenceSession(plain).run(None, feeds)[0], (416, 416), max_detections=100)
    count, boxes, scores, labels = Session(tied).run(None, feeds)
    assert count[0] == expected.count > 20
    np.testing.assert_array_equal(labels, np.maximum(expected.labels, 0))
    np.testing.assert_allclose(scores, expected.scores, atol=1e-6)
    np.testing.assert_allclose(boxes, expected.boxes, atol=1e-3)

    for ours, theirs in zip(detect(data, tmp_path, tied), detect(data, tmp_path, plain), strict=True):
        assert ours == theirs | {"bbox": pytest.approx(theirs["bbox"], abs=0.01)}
