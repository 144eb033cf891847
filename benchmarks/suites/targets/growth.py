"""Growth

Ten times the input, at the same density.
"""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import ours, synthetic, workloads
from benchmarks.case import Case, Contender, instead, within
from benchmarks.meters import GRAPH, WALL, Meter


def cases(device: str) -> Iterator[Case]:
    def tenfold(name: str, inputs: Callable, size: int, contender: Contender, most: int, meter: Meter) -> Case:
        tenth = {"a tenth": instead(contender, partial(inputs, size // 10), device)}
        return Case(name.format(size), partial(inputs, size), contender, tenth, within(most), meter=meter)

    detect, meter = partial(ours.on_yolo, ours.detect, **ours.DEPLOY), WALL if device == "cpu" else GRAPH
    yield tenfold("detect, batch {}", workloads.yolo, 160, detect, 15, meter)
    yield tenfold("detect, {:,} anchors", lambda anchors: (synthetic.head(1, anchors),), 84_000, detect, 15, meter)
    for count in (100_000, 1_000_000):
        yield tenfold("nms, {:,} boxes", workloads.mosaic, count, ours.nms, 30 if device == "cpu" else 15, WALL)
