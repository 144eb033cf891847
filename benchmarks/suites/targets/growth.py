"""Growth

Ten times the input, at the same density. A batch of 16 that repeats stays partly in the cache, which 160 cannot,
so one row takes the ten tenths in turn and the other repeats one.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks import ours, synthetic, workloads
from benchmarks.case import Case, Contender, Entry, instead, within
from benchmarks.meters import GRAPH, WALL, Meter


def cases(device: str) -> Iterator[Case]:
    def tenfold(name: str, inputs: Callable, size: int, contender: Contender, most: int, meter: Meter) -> Case:
        tenth = {"a tenth": instead(contender, partial(inputs, size // 10), device)}
        return Case(name.format(size), partial(inputs, size), contender, tenth, within(most), meter=meter)

    detect, meter = partial(ours.on_yolo, ours.detect, **ours.DEPLOY), WALL if device == "cpu" else GRAPH

    def in_turn(head: Any, tenths: int) -> Entry:
        calls = itertools.cycle([detect(head[16 * tenth :][:16]).call for tenth in range(tenths)])
        return Entry(lambda: next(calls)())

    for name, tenths in ("each tenth in turn", 10), ("one tenth repeated", 1):
        tenth = {"a tenth": partial(in_turn, tenths=tenths)}
        yield Case(f"detect, batch 160, {name}", partial(workloads.yolo, 160), detect, tenth, within(15), meter=meter)
    yield tenfold("detect, {:,} anchors", lambda anchors: (synthetic.head(1, anchors),), 84_000, detect, 15, meter)
    for count in (100_000, 1_000_000):
        yield tenfold("nms, {:,} boxes", workloads.mosaic, count, ours.nms, 30 if device == "cpu" else 15, WALL)
