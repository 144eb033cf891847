"""Exact, fast post-processing for object detectors, on the CPU and on CUDA."""

from boxsift import anchors, heads
from boxsift.cpu.runtime.threads import get_num_threads, set_num_threads
from boxsift.ops.codings import Deltas, Distances
from boxsift.ops.detect import detect
from boxsift.ops.detections import Detections
from boxsift.ops.letterbox import Letterbox
from boxsift.ops.nms import batched_nms, nms
from boxsift.ops.proposals import proposals

__all__ = [
    "Deltas",
    "Detections",
    "Distances",
    "Letterbox",
    "anchors",
    "batched_nms",
    "detect",
    "get_num_threads",
    "heads",
    "nms",
    "proposals",
    "set_num_threads",
]
