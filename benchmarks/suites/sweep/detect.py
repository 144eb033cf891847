"""`detect`

Each row changes one thing from the first: one image, 8,400 anchors, 80 classes, scores stored class by class, float32
and deploy settings. ONNX Runtime and OpenVINO run where their NMS operator can do the job alone.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import boxsift
from benchmarks import ours, peers, synthetic
from benchmarks.case import NO_SLOWER, Case, Entry
from benchmarks.ours import Detector, on_yolo
from benchmarks.peers import pytorch
from benchmarks.synthetic import Arrays

BASE, BINS = "the usual head", 16


def head(batch: int = 1, anchors: int = 8400, classes: int = 80) -> Arrays:
    return (synthetic.head(batch, anchors, classes),)


def by_box(inputs: Callable[[], Arrays] = head) -> Arrays:
    return (np.ascontiguousarray(inputs()[0].mT),)


def logits() -> Arrays:
    (values,) = head()
    values[:, 4:] = np.log(values[:, 4:] + 1e-9) - np.log1p(-values[:, 4:])
    return (values,)


def with_background() -> Arrays:
    (values,) = logits()
    values[:, 4] = 0
    return (values,)


def with_objectness() -> Arrays:
    (values,) = head()
    objectness = values[:, 4:].max(axis=1) ** 0.9
    values[:, 4:] /= objectness[:, None]
    return np.ascontiguousarray(values.mT), objectness


def with_class_boxes() -> Arrays:
    (values,) = head()
    jitter = np.random.default_rng(0).uniform(0.98, 1.02, (80, 4)).astype(np.float32)
    return np.ascontiguousarray(values[:, :4].mT[:, :, None] * jitter), values


def with_bins() -> Arrays:
    (values,) = head()
    distances = np.tile(values[0, 2:4] / 16, (2, 1))[:, None]
    bins = -np.square(np.arange(BINS, dtype=np.float32)[:, None] - distances)
    return bins.reshape(1, 4 * BINS, -1), np.ascontiguousarray(values[0, :2].T), values


def on_rows(detector: Detector, rows: Any, objectness: Any = None, **options: Any) -> Entry:
    return on_yolo(detector, rows.mT, **options | ({} if objectness is None else {"objectness": objectness}))


def on_part(part: slice, detector: Detector, values: Any, **options: Any) -> Entry:
    return on_yolo(detector, values[..., part], **options)


def on_class_boxes(detector: Detector, boxes: Any, values: Any, **options: Any) -> Entry:
    return detector(boxes, values[:, 4:].mT, box_coding="cxcywh", **options)


def on_bins(detector: Detector, bins: Any, points: Any, values: Any, **options: Any) -> Entry:
    return detector(bins.mT, values[:, 4:].mT, box_coding=boxsift.Distances(points, scale=8, bins=BINS), **options)


def cases(device: str) -> Iterator[Case]:
    every_peer, only_torch = peers.detectors(device), {"torchvision": pytorch.detect}

    def row(
        name: str, inputs: Any = head, on: Any = on_yolo, rivals: Any = every_peer, work: float = 1, **options: Any
    ) -> Case:
        options = ours.DEPLOY | options
        rivals = {peer: partial(on, detector, **options) for peer, detector in rivals.items()}
        capturable = options["max_detections"] is not None
        contender = partial(on, ours.detect, **options)
        return Case(
            name, inputs, contender, rivals, NO_SLOWER, agreement=0.95, capturable=capturable, like=(BASE, work)
        )

    yield row(BASE)
    for batch in (4, 32, 256):
        yield row(f"batch {batch}", partial(head, batch), work=batch)
    for anchors in (100, 1000, 25_200, 200_000):
        yield row(f"{anchors:,} anchors", partial(head, anchors=anchors), work=anchors / 8400)
    for classes in (1, 3, 20, 1203):
        inputs = partial(head, classes=classes)
        yield row(f"C = {classes:,}", inputs, work=classes / 80)
        yield row(f"C = {classes:,}, box by box", partial(by_box, inputs), on_rows, work=classes / 80)
    yield row("box by box", by_box, on_rows)
    yield row("an unaligned view", on=partial(on_part, slice(1, -2)))
    yield row("every other anchor", partial(head, anchors=16_800), partial(on_part, slice(None, None, 2)), work=2)
    for dtype in ("float16", "bfloat16", "float64"):
        yield row(dtype, dtype=dtype, work=2 if dtype == "float64" else 1)
        yield row(f"{dtype}, box by box", by_box, on_rows, dtype=dtype, work=2 if dtype == "float64" else 1)

    softmax = {"activation": "softmax", "background": 0}
    for name, inputs, options in (
        ("sigmoid", logits, {"activation": "sigmoid"}),
        ("softmax", with_background, softmax),
        ("best class", head, {"multi_label": False}),
    ):
        yield row(name, inputs, on_yolo, only_torch, **options)
        yield row(f"{name}, box by box", partial(by_box, inputs), on_rows, only_torch, **options)
    yield row("objectness, box by box", with_objectness, on_rows, only_torch)
    yield row("class agnostic", rivals=only_torch, class_agnostic=True)
    yield row("a box for each class", with_class_boxes, on_class_boxes, only_torch)
    yield row("binned distances", with_bins, on_bins, only_torch, work=2)
    for limit in (1, 1000, None):
        yield row(f"max_detections={limit}", max_detections=limit)
    for limit in (1, 300, 1000, 10_000, None):  # twenty times the candidates
        yield row(f"validation, max_detections={limit}", work=4, **ours.VALIDATION | {"max_detections": limit})
