"""Awkward input

NMS on 20,000 boxes, and `detect` with deploy settings on a YOLO-sized head in which every score passes.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import ours, synthetic, workloads
from benchmarks.case import NO_SLOWER, Case, under
from benchmarks.peers import pytorch
from benchmarks.synthetic import Arrays

COUNT = 20_000


def with_outlier() -> Arrays:
    boxes, scores = workloads.mosaic(COUNT)
    return np.vstack([boxes[1:], np.float32([[1e9, 1e9, 2e9, 2e9]])]), np.roll(scores, -1)


def all_passing(tied: bool, one_box: bool) -> Arrays:
    (head,) = workloads.yolo()
    head[:, 4:] = 0.5 if tied else np.random.default_rng(0).uniform(0.3, 1, head[:, 4:].shape)
    if one_box:
        head[:, :4] = 100
    return (head,)


def cases(device: str) -> Iterator[Case]:
    rows = [(kind, partial(synthetic.awkward, kind, COUNT), 0.45) for kind in synthetic.AWKWARD]
    rows += [("one far outlier", with_outlier, 0.45), ("threshold 0", partial(workloads.mosaic, COUNT), 0.0)]
    for name, inputs, threshold in rows:
        rivals = {"torchvision": partial(pytorch.nms, threshold=threshold)}
        yield Case(f"nms, {name}", inputs, partial(ours.nms, threshold=threshold), rivals, NO_SLOWER)

    detect, floor = partial(ours.on_yolo, ours.detect, **ours.DEPLOY), under(100_000 if device == "cpu" else 30_000)
    for one_box in (False, True):
        for tied in (False, True):
            name = f"detect, every score {'ties' if tied else 'passes'}{', one repeated box' if one_box else ''}"
            yield Case(name, partial(all_passing, tied, one_box), detect, floor=floor)
