"""The sizes in bytes of the buffers in TensorRT's SSD pipeline. boxsift itself needs none of them."""

from typing import Any

import numpy as np

from boxsift.compat.tensorrt.passes import FLOATS
from boxsift.jit.program import ITEM_BYTES
from boxsift.ops import checks

_ENTRY_BYTES = 4  # a float32 score or an int32 index


def detection_forward_bbox_data_size(n: int, c1: int, dtype: Any) -> int:
    """The decoded boxes of `n` images with `c1` coordinates each.

    `dtype` is float32 or float16: its name, or NumPy's or PyTorch's type.

    >>> detection_forward_bbox_data_size(8, 1917 * 4, "float16")
    122688
    """
    return checks.integer("n", n) * checks.integer("c1", c1) * _item_bytes(dtype)


def detection_forward_bbox_permute_size(share_location: bool, n: int, c1: int, dtype: Any) -> int:
    """A class-first copy of those boxes, which is needed only if each class has its own."""
    size = detection_forward_bbox_data_size(n, c1, dtype)
    return 0 if checks.flag("share_location", share_location) else size


def detection_forward_pre_nms_size(n: int, c2: int) -> int:
    """The scores, or their indices, of `n` images with `c2` scores each."""
    return checks.integer("n", n) * checks.integer("c2", c2) * _ENTRY_BYTES


def detection_forward_post_nms_size(n: int, num_classes: int, top_k: int) -> int:
    """The scores, or their indices, of each class's best `top_k` in `n` images."""
    return detection_forward_pre_nms_size(
        n, checks.integer("num_classes", num_classes) * checks.integer("top_k", top_k)
    )


def _item_bytes(dtype: Any) -> int:
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in FLOATS:
        raise TypeError(f"dtype must be float32 or float16, got {name}")
    return ITEM_BYTES[name]
