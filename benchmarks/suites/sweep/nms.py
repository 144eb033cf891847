"""`nms` and `batched_nms`

Boxes from a synthetic head, at an IoU threshold of 0.45 unless the row says otherwise.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import ours, peers, synthetic
from benchmarks.case import NO_SLOWER, Case
from benchmarks.peers import pytorch
from benchmarks.synthetic import Arrays

COUNT, HANDFUL = 3000, 100


def scene(count: int = COUNT, dtype: str = "float32", classes: int = 0) -> Arrays:
    values = synthetic.head(1, count, 1)[0]
    boxes = np.ascontiguousarray(synthetic.corners(values[:2].T, values[2:4].T), dtype)
    labels = [np.random.default_rng(0).integers(classes, size=count)] if classes else []
    return boxes, values[4], *labels


def cases(device: str) -> Iterator[Case]:
    for count in (10, 300, COUNT, 20_000):
        floor = NO_SLOWER if count > HANDFUL else None
        yield Case(f"{count:,} boxes", partial(scene, count), ours.nms, peers.suppressors(device, count), floor)

    row = partial(Case, floor=NO_SLOWER, like=(f"{COUNT:,} boxes", 1))
    for threshold in (0.1, 0.9):
        rivals = peers.suppressors(device, COUNT, threshold)
        yield row(f"threshold {threshold}", scene, partial(ours.nms, threshold=threshold), rivals)
    for dtype in ("float16", "float64", "int32"):
        yield row(f"{dtype} boxes", partial(scene, dtype=dtype), ours.nms, {"torchvision": pytorch.nms})
    for classes in (1, 80, 1203):
        rivals = peers.suppressors(device, COUNT, labelled=True)
        yield row(f"labels, C = {classes:,}", partial(scene, classes=classes), ours.nms, rivals)
    yield row("max_detections=100", scene, partial(ours.nms, max_detections=100), floor=None)
    yield row("metric='ios'", scene, partial(ours.nms, metric="ios"), floor=None)
    yield row("merge", scene, ours.merge, floor=None)
