"""NMS

The boxes are a crowd's best 5,000, repeated tile after tile and shuffled.
The IoU threshold is 0.45, and 0.7 with labels.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import ours, peers, workloads
from benchmarks.case import Case, faster, instead, under, within
from benchmarks.peers import packages

# Floors and goals: times faster than the best peer on the CPU, and microseconds on CUDA.
TARGETS = {
    "cpu": {100: (0.4, 1), 1000: (3, 6), 10_000: (4, 10), 100_000: (6, 20), 1_000_000: (), "labels": (8, 20)},
    "cuda": {
        100: (55, 30), 1000: (85, 45), 10_000: (105, 60), 100_000: (350, 180), 1_000_000: (4500, 1500),
        "labels": (105, 55),
    },
}  # fmt: skip


def cases(device: str) -> Iterator[Case]:
    for count, figures in TARGETS[device].items():
        bounds = map(faster if device == "cpu" else under, figures)
        if isinstance(count, int):
            rivals = peers.suppressors(device, count)
            yield Case(f"nms, {count:,} boxes", partial(workloads.mosaic, count), ours.nms, rivals, *bounds)
        else:
            rivals = peers.suppressors(device, 5000, 0.7, labelled=True)
            yield Case(
                "batched_nms, a YOLO head", workloads.labelled, partial(ours.nms, threshold=0.7), rivals, *bounds
            )

    rotated = "rotated, 10,000 boxes", partial(workloads.rotated, 10_000), partial(ours.nms, box_format="cxcywha")
    merge = "merge, 10,000 boxes", partial(workloads.mosaic, 10_000), ours.merge
    if device == "cpu":
        # OpenCV drops any box that lies inside another, whatever their IoU.
        yield Case(*rotated, {"OpenCV": packages.opencv_rotated}, faster(10), agreement=0.9)
        yield Case(*merge, {"SAHI": packages.sahi_merge}, faster(10))
    else:
        yield Case(*rotated, {"upright": instead(ours.nms, partial(workloads.mosaic, 10_000), device)}, within(4))
        yield Case(*merge)
