"""`roi_pool`, `roi_align` and `proposals`

Each row changes one thing from 300 regions of a float32 map, 256 x 50 x 76, stored channel by channel.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import boxsift
from benchmarks import ours, synthetic, workloads
from benchmarks.arrays import tensor
from benchmarks.case import NO_SLOWER, Case, Contender, Entry
from benchmarks.peers import pytorch
from benchmarks.synthetic import Arrays

# The options of `feature_map`, and how many times the first row's work they make.
ROWS: dict[str, tuple[dict[str, Any], float]] = {
    "the usual map": ({}, 1),
    "5 regions": ({"regions": 5}, 1),
    "3 channels": ({"channels": 3}, 1),
    "regions that cover the map": ({"regions": 30, "sides": (600, 800)}, 2),
    "channels last": ({}, 1),
    "float16": ({"dtype": "float16"}, 1),
}


def feature_map(regions: int = 300, channels: int = 256, sides: Any = (32, 250), dtype: str = "float32") -> Arrays:
    features = np.random.default_rng(0).standard_normal((1, channels, 50, 76), np.float32)
    return features.astype(dtype), synthetic.regions(regions, 800, 1216, sides)


def channels_last(contender: Contender, features: Any, regions: Any) -> Entry:
    cells = features.swapaxes(1, 3).swapaxes(1, 2)
    cells = cells.copy() if isinstance(cells, np.ndarray) else cells.contiguous()
    return contender(cells.swapaxes(1, 2).swapaxes(1, 3), regions)


def widened(contender: Contender, features: Any, regions: Any) -> Entry:
    """torchvision would want the regions in float16 too, which moves them."""
    return contender(tensor(features).float(), regions)


def cases(device: str) -> Iterator[Case]:
    for function in ("roi_pool", "roi_align"):
        for name, (options, work) in ROWS.items():
            contender: Contender = partial(ours.roi, boxsift, function, spatial_scale=1 / 16)
            rival: Contender = partial(widened, partial(pytorch.roi, function, spatial_scale=1 / 16))
            if name == "channels last":
                contender = partial(channels_last, contender)
            inputs, like = partial(feature_map, **options), (f"{function}, the usual map", work)
            yield Case(
                f"{function}, {name}", inputs, contender, {"torchvision": rival}, NO_SLOWER, capturable=True, like=like
            )
    for batch in (1, 16):
        inputs = partial(lambda batch: (*synthetic.rpn(batch), workloads.rpn_anchors()), batch)
        yield Case(
            f"proposals, batch {batch}", inputs, ours.proposals, capturable=True, like=("proposals, batch 1", batch)
        )
