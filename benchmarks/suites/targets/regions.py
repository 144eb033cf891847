"""Region features

7 x 7 bins. `roi_align` takes 2 samples a side and is aligned.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import boxsift
from benchmarks import ours, workloads
from benchmarks.case import Case, Entry, faster, under
from benchmarks.meters import GRAPH
from benchmarks.peers import pytorch, runtimes

ALIGN = {"sampling_ratio": 2, "aligned": True}
ROWS = [
    ("roi_pool", "300 regions, 512 x 38 x 57", workloads.rois, {"spatial_scale": 1 / 16}),
    ("roi_align", "300 regions, 512 x 38 x 57", workloads.rois, {"spatial_scale": 1 / 16, **ALIGN}),
    ("roi_align", "1,000 regions, 256 x 200 x 304", workloads.large_map, {"spatial_scale": 1 / 4, **ALIGN}),
]


def fill_output(features: Any, regions: Any) -> Entry:
    return Entry(partial(np.empty((len(regions), features.shape[1], 7, 7), np.float32).fill, 1))


TARGETS = {
    "cpu": [(faster(1.5), faster(3), fill_output), (faster(8), faster(20), fill_output), (None, None, fill_output)],
    "cuda": [(under(35), under(18), 9, GRAPH), (under(35), under(18), 9, GRAPH), (under(150), under(80), None, GRAPH)],
}


def cases(device: str) -> Iterator[Case]:
    for (name, size, inputs, options), targets in zip(ROWS, TARGETS[device], strict=True):
        rivals = {"torchvision": partial(pytorch.roi, name, **options)}
        if device == "cpu":
            rivals["OpenVINO"] = partial(getattr(runtimes, f"openvino_{name}"), **options)
        yield Case(f"{name}, {size}", inputs, partial(ours.roi, boxsift, name, **options), rivals, *targets)
