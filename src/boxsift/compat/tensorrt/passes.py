"""The planning that the plugins and the building blocks share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from boxsift.compat.tensorrt.kernels.boxes import TF_CENTER, PriorCoding, decode_with_prior
from boxsift.compat.tensorrt.kernels.outputs import Outputs
from boxsift.geometry.views import view
from boxsift.jit.program import CPU, Layout, Program
from boxsift.ops import checks
from boxsift.ops.dispatch import backend

FLOATS = ("float32", "float16")
ROW_SIZE = 7  # image, class, score and four corners
_LAST_EXACT_INTEGER = {"float16": 2**11, "float32": 2**24}


def plan_pass(
    program: Program, kernel: Callable[..., None], record: Any, count: int, nanoseconds: float, run: int = 1
) -> None:
    """Adds a kernel over `count` things, `run` of them to an item."""
    if count > checks.MAX_INDEX:  # the kernels divide in 32 bits
        raise ValueError(f"the batch is too large: it makes {count:,} boxes or scores, over {checks.MAX_INDEX:,}")
    backend(program).plan_elementwise(program, kernel, record, count // run, nanoseconds * run)


def run_along(program: Program, size: int) -> int:
    """How much of an axis one item takes: a CPU wants long inner loops, and a GPU wants many threads."""
    return max(size, 1) if program.device == CPU else 1


def plan_floats(program: Program, values: Any) -> int:
    """The address of a constant float32 table."""
    return backend(program).plan_table(program, np.array(values, np.float32).ravel().view(np.int32).tolist())


def axes(array: Layout, *kept: int) -> Layout:
    """These axes of the array, in this order. Any other stays at its first entry."""
    return array._replace(shape=tuple(array.shape[i] for i in kept), strides=tuple(array.strides[i] for i in kept))


def unfolded(array: Layout, axis: int, *sizes: int) -> Layout:
    """The array with one axis split into `sizes`, and without the axes after it."""
    strides = [array.strides[axis] * math.prod(sizes[i + 1 :]) for i in range(len(sizes))]
    return array._replace(shape=(*array.shape[:axis], *sizes), strides=(*array.strides[:axis], *strides))


def foreground(scores: Layout, dtypes: tuple[str, ...]) -> Layout:
    """The second half of the channels of `[N, 2 * A, H, W]`."""
    images, channels, height, width = checks.array("scores", scores, dtypes, ("N", "2 * A", "H", "W")).shape
    if channels % 2:
        raise ValueError(f"scores must have as many foreground as background channels, got {channels} in all")
    address = scores.address + channels // 2 * scores.strides[1]
    return scores._replace(shape=(images, channels // 2, height, width), address=address)


def below(value: float) -> float:
    """The next float32 down: to be above it is to be at least `value`."""
    return float(np.nextafter(np.float32(value), np.float32(-np.inf)))


def check_ids(name: str, count: int, dtype: str) -> None:
    """For ids from 0 to `count - 1` that the output has to hold as floats."""
    if count - 1 > _LAST_EXACT_INTEGER[dtype]:
        raise ValueError(
            f"{name} must be at most {_LAST_EXACT_INTEGER[dtype] + 1:,}, got {count:,}: the output holds its ids as "
            f"{dtype}, which would round them"
        )


def row_outputs(detections: Layout, count: Layout) -> Outputs:
    """For `[N, K, 7]`, SSD's layout."""
    check_ids("the batch size", detections.shape[0], detections.dtype)
    images, labels, scores, boxes = (
        view(detections._replace(address=detections.address + column * detections.strides[2])) for column in range(4)
    )
    return Outputs(images, labels, scores, boxes, count.address, detections.shape[1], padding_label=-1, clips=True)


def plan_prior_decoding(
    program: Program,
    offsets: Layout,
    priors: Layout,
    decoded: Layout,
    code_type: int,
    *,
    variance_in_target: bool,
    orders_priors: bool = False,
    clips: bool = False,
) -> None:
    """From `offsets [N, P, L, 4]` and `priors [1 or N, 2, P, 4]`. With the variance in the target, one plane does."""
    images, boxes, classes, _ = offsets.shape
    planes = view(priors, None if priors.shape[0] == 1 else 0, 2, 1, 3)
    uses_variances = code_type == TF_CENTER or not variance_in_target
    record = PriorCoding(
        view(offsets), planes, view(decoded), boxes, classes, code_type, uses_variances, orders_priors, clips
    )
    plan_pass(program, decode_with_prior, record, images * boxes * classes, 12)
