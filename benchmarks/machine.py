"""The conditions that figures are taken under."""

import contextlib
import datetime
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import boxsift
from benchmarks import workloads

LIBRARIES = (
    "boxsift numpy numba numba-cuda-mlir torch torchvision onnxruntime openvino lsnms powerboxes sahi "
    "opencv-python opencv-python-headless jax cupy-cuda12x cupy-cuda13x"
)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or platform.machine()


def conditions(device: str) -> dict[str, Any]:
    hardware = f"{_processor()}, {boxsift.get_num_threads()} cores"
    if device == "cuda":
        import torch

        hardware = f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}; {hardware}"
    versions = {"python": platform.python_version()}
    for library in LIBRARIES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {
        "device": device,
        "hardware": hardware,
        "system": platform.system(),
        "versions": versions,
        "inputs": "recorded" if workloads.HEADS else "synthetic",
        "date": datetime.date.today().isoformat(),
    }
