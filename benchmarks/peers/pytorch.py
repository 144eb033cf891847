"""PyTorch and torchvision, on either device."""

from typing import Any

import boxsift
from benchmarks import ours
from benchmarks.arrays import index_set, tensor
from benchmarks.case import Entry


def nms(boxes: Any, scores: Any, labels: Any = None, *, threshold: float = 0.45) -> Entry:
    from torchvision import ops

    boxes = tensor(boxes)
    boxes = boxes.float() if boxes.itemsize < 4 or not boxes.is_floating_point() else boxes
    scores = tensor(scores).to(boxes.dtype)
    if labels is None:
        return Entry(lambda: ops.nms(boxes, scores, threshold), index_set)
    labels = tensor(labels)
    return Entry(lambda: ops.batched_nms(boxes, scores, labels, threshold), index_set)


def roi(name: str, features: Any, regions: Any, **options: Any) -> Entry:
    from torchvision import ops

    return ours.roi(ops, name, tensor(features), tensor(regions), **options)


def _corners(raw: Any, coding: Any, indices: Any) -> Any:
    import torch

    if isinstance(coding, boxsift.Distances):
        bins, points = torch.arange(coding.bins, dtype=raw.dtype, device=raw.device), tensor(coding.points)[indices]
        distances = raw.unflatten(1, (4, coding.bins)).softmax(2) @ bins * coding.scale
        return torch.cat([points - distances[:, :2], points + distances[:, 2:]], 1)
    if coding == "cxcywh":
        half = raw[:, 2:] / 2
        return torch.cat([raw[:, :2] - half, raw[:, :2] + half], 1)
    return raw


def detect(
    boxes: Any,
    scores: Any,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int | None,
    box_coding: Any = "xyxy",
    activation: str | None = None,
    objectness: Any = None,
    background: int | None = None,
    multi_label: bool = True,
    class_agnostic: bool = False,
) -> Entry:
    """The loop that detection models have: threshold, decode what is left, and `batched_nms`, image by image."""
    import torch
    from torchvision import ops

    boxes, scores = tensor(boxes).float(), tensor(scores).float()
    weights = None if objectness is None else tensor(objectness)[..., None]

    def one_image(raw: Any, chances: Any) -> tuple[Any, Any]:
        if multi_label:
            indices, labels = torch.nonzero(chances > score_threshold, as_tuple=True)
        else:
            best, labels = chances.max(1)
            indices = torch.nonzero(best > score_threshold)[:, 0]
            labels = labels[indices]
        corners = _corners(raw[indices, labels] if raw.ndim == 3 else raw[indices], box_coding, indices)
        if class_agnostic or chances.shape[1] == 1:
            kept = ops.nms(corners, chances[indices, labels], iou_threshold)[:max_detections]
        else:
            kept = ops.batched_nms(corners, chances[indices, labels], labels, iou_threshold)[:max_detections]
        corners[kept]  # the boxes are part of the job, though not of the comparison
        return indices[kept], labels[kept]

    def call() -> list[tuple[Any, Any]]:
        chances = scores.softmax(2) if activation == "softmax" else scores.sigmoid() if activation else scores
        if weights is not None:
            chances = chances * weights
        if background is not None:
            chances[..., background] = 0
        return [one_image(*image) for image in zip(boxes, chances, strict=True)]

    def answer(images: list[tuple[Any, Any]]) -> set[tuple[int, ...]]:
        return {(image, *pair) for image, found in enumerate(images) for pair in torch.stack(found, 1).tolist()}

    return Entry(call, answer)
