"""Other libraries as contenders. Each gets the layout that it prefers, and converting to it is not timed."""

from functools import partial

from benchmarks.case import Contender
from benchmarks.peers import packages, pytorch, runtimes

MOST_PAIRWISE = 20_000  # boxes; with more, the CPU peers that test every kept box take seconds
MOST_MASKED = 100_000  # torchvision on CUDA needs a bit for each pair


def detectors(device: str) -> dict[str, Contender]:
    """Those that take `boxsift.detect`'s thresholds, `max_detections` and plain codings."""
    runtime = {"ONNX Runtime": runtimes.onnx_detect, "OpenVINO": runtimes.openvino_detect} if device == "cpu" else {}
    return runtime | {"torchvision": pytorch.detect}


def suppressors(device: str, count: int, threshold: float = 0.45, labelled: bool = False) -> dict[str, Contender]:
    """Those that can do NMS on `count` boxes."""
    peers: dict[str, Contender] = {}
    if count <= (MOST_PAIRWISE if device == "cpu" else MOST_MASKED):
        peers["torchvision"] = pytorch.nms
    if device == "cpu":
        peers["lsnms"] = packages.lsnms
    if device == "cpu" and not labelled:
        peers["powerboxes, R-tree"] = partial(packages.powerboxes, "rtree_nms")
        if count <= MOST_PAIRWISE:
            peers["powerboxes"] = partial(packages.powerboxes, "nms")
            peers["ONNX Runtime"] = partial(runtimes.nms, runtimes.onnx_detect)
        if count <= MOST_MASKED:
            peers["OpenVINO"] = partial(runtimes.nms, runtimes.openvino_detect)
    return {name: partial(peer, threshold=threshold) for name, peer in peers.items()}
