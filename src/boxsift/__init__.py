"""Exact, fast post-processing for object detectors, on the CPU and on CUDA."""

import importlib
from typing import TYPE_CHECKING

from boxsift import anchors, compat, heads
from boxsift.cpu.runtime.threads import get_num_threads, set_num_threads
from boxsift.ops.codings import Deltas, Distances
from boxsift.ops.detect import detect
from boxsift.ops.detections import Detections
from boxsift.ops.letterbox import Letterbox
from boxsift.ops.merge import merge
from boxsift.ops.nms import batched_nms, nms
from boxsift.ops.proposals import proposals
from boxsift.ops.regions import roi_align, roi_pool

__all__ = [
    "Deltas",
    "Detections",
    "Distances",
    "Letterbox",
    "anchors",
    "batched_nms",
    "compat",
    "detect",
    "get_num_threads",
    "heads",
    "merge",
    "nms",
    "proposals",
    "roi_align",
    "roi_pool",
    "set_num_threads",
]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        """Loads `boxsift.onnx` on first use, since it needs ONNX Runtime."""
        if name != "onnx":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("boxsift.onnx")
