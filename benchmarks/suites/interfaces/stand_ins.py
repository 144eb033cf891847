"""Stand-ins

torchvision's models with their default settings, on one 480 x 640 photo, before and after `accelerate`. The weights
are random, so each head's output is replaced by YOLOv8's scores, resampled to its anchors. "Post-processing" is all
that `accelerate` replaces: proposals, region features and final detections. Ultralytics runs if it is installed.
"""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import boxsift
from benchmarks import workloads
from benchmarks.arrays import tensor
from benchmarks.case import Case, Entry, faster

MODELS = {
    "Faster R-CNN": "fasterrcnn_resnet50_fpn",
    "Mask R-CNN": "maskrcnn_resnet50_fpn",
    "Keypoint R-CNN": "keypointrcnn_resnet50_fpn",
    "RetinaNet": "retinanet_resnet50_fpn",
    "FCOS": "fcos_resnet50_fpn",
    "SSD": "ssd300_vgg16",
    "SSDlite": "ssdlite320_mobilenet_v3_large",
}
TWO_STAGES = [
    ("rpn", "forward"),
    *((f"roi_heads.{kind}_roi_pool", "forward") for kind in ("box", "mask", "keypoint")),
    ("roi_heads", "postprocess_detections"),
]
TURNS = 5
ULTRALYTICS = {"predict": {"iou_thres": 0.7}, "validate": {"conf_thres": 0.001, "iou_thres": 0.7, "multi_label": True}}


def logits(like: Any, background: bool = False, best: bool = False) -> Any:
    """Real scores in the shape `[..., classes]`. `best` takes the likeliest boxes, which a second stage would see."""
    scores, rng = workloads.yolo()[0][0, 4:].T, np.random.default_rng(0)
    count, classes = like.numel() // like.shape[-1], like.shape[-1]
    rows = np.argsort(-scores.max(1))[:count] if best else np.arange(count) * len(scores) // count
    scores = scores.max(1, keepdims=True) if classes == 1 else np.pad(scores, [(0, 0), (background, 11)])[:, :classes]
    scores = scores.clip(1e-6, 0.99)
    values = np.log(scores / (1 - scores))[rows] + rng.standard_normal((count, classes), np.float32) / 2
    if background:
        values[:, 0] = 0
    return tensor(values).reshape(like.shape).to(like.device)


def noise(like: Any, spread: float, mean: float = 0) -> Any:
    return tensor(np.random.default_rng(1).normal(mean, spread, like.shape)).to(like)


def realistic(name: str, output: Any) -> Any:
    if name == "rpn.head":
        scores = [logits(level.movedim(1, -1)[..., None])[..., 0].movedim(-1, 1).contiguous() for level in output[0]]
        return scores, [noise(level, 0.15) for level in output[1]]
    if name == "roi_heads.box_predictor":
        return logits(output[0], background=True, best=True), noise(output[1], 0.8)
    scores, boxes = output["cls_logits"], output["bbox_regression"]
    if name == "FCOS":
        centred = noise(output["bbox_ctrness"], 0.5)
        return {"cls_logits": logits(scores), "bbox_regression": noise(boxes, 1, 6), "bbox_ctrness": centred}
    is_ssd = name.startswith("SSD")
    return {"cls_logits": logits(scores, is_ssd), "bbox_regression": noise(boxes, 0.8 if is_ssd else 0.15)}


@functools.lru_cache(maxsize=1)
def prepare(name: str, device: str) -> tuple[Any, Any, list[tuple[str, str, Any]], dict[str, Any]]:
    """The model, its input, the arguments of each stage of its post-processing, and its heads' outputs."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.get_model(MODELS[name], weights_backbone=None).eval().requires_grad_(False).to(device)
    images, outputs, two_stages = [torch.rand(3, 480, 640, device=device)], {}, "R-CNN" in name

    def replace(head: str, module: Any, inputs: Any, output: Any) -> Any:
        if head not in outputs:
            outputs[head] = realistic(head, output)
        return outputs[head]

    for head in ("rpn.head", "roi_heads.box_predictor") if two_stages else ("head",):
        model.get_submodule(head).register_forward_hook(partial(replace, head if two_stages else name))
    modules, spies = dict(model.named_modules()), []
    with contextlib.ExitStack() as stack:
        for path, method in TWO_STAGES if two_stages else [("", "postprocess_detections")]:
            if path in modules:
                spy = mock.patch.object(modules[path], method, wraps=getattr(modules[path], method))
                spies.append((path, method, stack.enter_context(spy)))
        model(images)
    return model, images, [(path, method, spy.call_args.args) for path, method, spy in spies], outputs


def own_copy(name: str, device: str, accelerated: bool) -> Any:
    model = copy.deepcopy(prepare(name, device)[0])
    return boxsift.compat.torchvision.accelerate(model) if accelerated else model


def rounded(boxes: Any, labels: Any) -> set[tuple[int, ...]]:
    return {(label, *box) for box, label in zip(boxes.round().tolist(), labels.tolist(), strict=True)}


def postprocessing(name: str, device: str, accelerated: bool) -> Entry:
    model, (_, _, stages, outputs) = own_copy(name, device, accelerated), prepare(name, device)
    if "rpn.head" in outputs:
        model.rpn.head.forward = lambda maps: None  # its hook supplies the output
    calls = [partial(getattr(model.get_submodule(path), method), *arguments) for path, method, arguments in stages]

    def answer(results: list[Any]) -> Any:
        last = results[-1]
        return rounded(last[0][0], last[2][0]) if len(results) > 1 else rounded(last[0]["boxes"], last[0]["labels"])

    return Entry(lambda: [call() for call in calls], answer)


def whole_model(name: str, device: str, accelerated: bool) -> Entry:
    call = partial(own_copy(name, device, accelerated), prepare(name, device)[1])
    return Entry(call, lambda found: rounded(found[0]["boxes"], found[0]["labels"]))


def suppression(theirs: bool, settings: dict[str, Any], head: Any) -> Entry:
    function = boxsift.compat.ultralytics.non_max_suppression
    if theirs:
        os.environ["YOLO_OFFLINE"] = "true"  # or importing it tries the network
        import torchvision  # noqa: F401 (Ultralytics uses this faster NMS only if it is loaded)
        from ultralytics.utils.nms import non_max_suppression as function  # type: ignore[no-redef]

    call = partial(function, tensor(head), max_time_img=60, **settings)
    return Entry(call, lambda found: {(image, *row) for image, rows in enumerate(found) for row in rows.tolist()})


def cases(device: str) -> Iterator[Case]:
    for name in MODELS:
        floor = faster(5 if device == "cuda" else 3)
        for row, way, bound in (("post-processing", postprocessing, floor), ("whole model", whole_model, None)):
            ours, theirs = (partial(way, name, device, accelerated) for accelerated in (True, False))
            turns = TURNS if way is whole_model else 1
            yield Case(f"{name}, {row}", tuple, ours, {"torchvision": theirs}, bound, agreement=0.95, turns=turns)
    for use, settings in ULTRALYTICS.items():
        for batch in (1, 32):
            ours, theirs = (partial(suppression, theirs, settings) for theirs in (False, True))
            row = f"non_max_suppression, {use}, batch {batch}"
            yield Case(row, partial(workloads.yolo, batch), ours, {"Ultralytics": theirs}, faster(5))
