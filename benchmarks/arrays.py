"""Moves inputs to a device, and answers back."""

from typing import Any

import numpy as np


def put(array: np.ndarray, device: str) -> Any:
    if device == "cpu":
        return array
    return tensor(array).to(device)


def tensor(array: Any) -> Any:
    import torch

    return torch.as_tensor(array)


def to_numpy(array: Any) -> np.ndarray:
    if hasattr(array, "cpu"):
        return (array.float() if array.is_floating_point() else array).cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def index_set(indices: Any) -> set[int]:
    return set(to_numpy(indices).ravel().tolist())


def detection_set(detections: Any) -> set[tuple[int, int, int]]:
    """The image, box and class of each of boxsift's detections."""
    indices, labels = to_numpy(detections.indices), to_numpy(detections.labels)
    real = indices >= 0
    return set(zip(np.nonzero(real)[0].tolist(), indices[real].tolist(), labels[real].tolist(), strict=True))


def agreement(ours: Any, theirs: Any) -> float:
    """The share of two sets' members that are in both, or of two arrays' values that are close."""
    if isinstance(ours, set):
        return len(ours & theirs) / len(ours | theirs) if ours or theirs else 1.0
    if ours.shape != theirs.shape:
        return 0.0
    return float(np.mean(np.abs(ours - theirs) <= 1e-3))
