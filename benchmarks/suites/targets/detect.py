"""Detector heads

Deploy settings are a score threshold of 0.25, an IoU threshold of 0.45 and 100 detections. Validation is 0.001, 0.7
and 300. SSD is 0.01, 0.6 and 100, from 100 a class. The crowd is deploy with 1,000. The RPN takes 6,000 to 300 at 0.7.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import ours, peers, workloads
from benchmarks.case import Case, Entry, faster, under
from benchmarks.meters import GRAPH, PAUSED
from benchmarks.peers import runtimes

SETTINGS = {"deploy": ours.DEPLOY, "validation": ours.VALIDATION}


def yolo(batch: int, setting: str, rivals: dict[str, Any], **targets: Any) -> Case:
    adapt = partial(partial, ours.on_yolo, **SETTINGS[setting])
    rivals = {name: adapt(peer) if callable(peer) else peer for name, peer in rivals.items()}
    name = f"YOLOv8, batch {batch}, {setting}"
    return Case(name, partial(workloads.yolo, batch), adapt(ours.detect), rivals, **targets)


def ssd(batch: int, rivals: dict[str, Any], **targets: Any) -> Case:
    return Case(f"SSD, batch {batch}", partial(workloads.ssd, batch), ours.ssd, rivals, **targets)


def crowd(rivals: dict[str, Any], **targets: Any) -> Case:
    adapt = partial(partial, ours.on_one_class, **ours.CROWD)
    rivals = {name: adapt(peer) if callable(peer) else peer for name, peer in rivals.items()}
    return Case("Crowd", workloads.crowd, adapt(ours.detect), rivals, **targets)


def rpn(batch: int, rivals: dict[str, Any], **targets: Any) -> Case:
    # Caffe's "+ 1" on each side, which the peers keep, changes a few decisions.
    return Case(f"RPN, batch {batch}", partial(workloads.rpn, batch), ours.proposals, rivals, agreement=0.7, **targets)


def on_cpu() -> Iterator[Case]:
    rivals = peers.detectors("cpu")
    yield yolo(1, "deploy", rivals, floor=faster(4), goal=faster(6.5), limit=lambda head: Entry(head.max))
    paused = yolo(1, "deploy", rivals, meter=PAUSED, limit=lambda head: Entry(head.max))
    paused.name += ", after a pause"
    yield paused
    yield yolo(1, "validation", rivals, floor=faster(4), goal=faster(10))
    yield ssd(1, {"OpenVINO": runtimes.openvino_ssd}, floor=faster(10), goal=faster(40))
    yield crowd(rivals, floor=faster(3), goal=faster(8))
    yield rpn(1, {"OpenVINO": runtimes.openvino_proposals}, floor=faster(10), goal=faster(30))


def on_cuda() -> Iterator[Case]:
    def targets(limit: float | None, floor: float, goal: float) -> dict[str, Any]:
        return {"meter": GRAPH, "limit": limit, "floor": under(floor), "goal": under(goal)}

    yield yolo(1, "deploy", {"EfficientNMS_TRT": 90.7}, **targets(2.1, 13, 8))
    yield yolo(32, "deploy", {"EfficientNMS_TRT": 175}, **targets(31, 46, 35))
    yield yolo(1, "validation", {"BatchedNMS_TRT": 817}, **targets(2.1, 40, 22))
    yield yolo(32, "validation", {"EfficientNMS_TRT": 6060}, **targets(31, 90, 50))
    yield ssd(1, {"NMS_TRT": 165}, **targets(1.9, 21, 11))
    yield ssd(32, {"NMS_TRT": 2344}, **targets(5.6, 45, 22))
    yield crowd({"EfficientNMS_TRT": 3656}, **targets(1.8, 150, 60))
    yield rpn(1, {"TensorRT proposals": 1187}, **targets(None, 120, 50))
    yield rpn(8, {"TensorRT proposals": 1227}, **targets(None, 120, 50))
    rivals = peers.detectors("cuda")
    for eager in (
        yolo(1, "deploy", rivals | {"EfficientNMS_TRT": 123}, floor=under(60), goal=under(35)),
        crowd(rivals),
    ):
        eager.name += ", eager"
        yield eager


def cases(device: str) -> Iterator[Case]:
    return on_cpu() if device == "cpu" else on_cuda()
