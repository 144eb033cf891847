"""Half precision

PyTorch tensors, beside the same head in float32.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import ours, workloads
from benchmarks.case import NO_SLOWER, Case, within
from benchmarks.meters import GRAPH, WALL


def cases(device: str) -> Iterator[Case]:
    floor, meter = (within(1.5), WALL) if device == "cpu" else (NO_SLOWER, GRAPH)
    for batch in (1, 32):
        for setting, options in (("deploy", ours.DEPLOY), ("validation", ours.VALIDATION)):
            detect, inputs = partial(ours.on_yolo, ours.detect, **options), partial(workloads.yolo, batch)
            for dtype in ("float16", "bfloat16"):
                name, single = (
                    f"{dtype}, YOLOv8, batch {batch}, {setting}",
                    {"float32": partial(detect, dtype="float32")},
                )
                # Rounding the boxes and scores changes which are kept.
                yield Case(
                    name, inputs, partial(detect, dtype=dtype), single, floor, meter=meter, agreement=0.7, turns=5
                )
