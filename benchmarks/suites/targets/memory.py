"""Memory

The most that a call holds at once, its result included: PyTorch's allocations on CUDA, resident memory on the CPU.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import ours, workloads
from benchmarks.case import Case, under
from benchmarks.meters import memory

BATCH, COUNT = 32, 1_000_000


def cases(device: str) -> Iterator[Case]:
    if device == "cuda":
        detect = partial(ours.on_yolo, ours.detect, **ours.VALIDATION | {"max_detections": 1000})
        inputs, meter = partial(workloads.yolo, BATCH), memory("MB an image", 1e6 * BATCH)
        yield Case(
            "detect, YOLOv8, 1,000 detections", inputs, detect, {"EfficientNMS_TRT": 16}, under(0.5), meter=meter
        )
    uncapped = partial(ours.on_one_class, ours.detect, score_threshold=0, max_detections=None)
    inputs, meter = partial(workloads.mosaic, COUNT), memory("bytes a score", COUNT)
    for name, contender in (("nms", ours.nms), ("detect without a cap", uncapped)):
        yield Case(f"{name}, {COUNT:,} boxes", inputs, contender, floor=under(128), meter=meter)
