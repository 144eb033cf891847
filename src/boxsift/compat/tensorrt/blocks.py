"""The array functions that TensorRT's plugins are made of. All take float32 and float16, with any strides."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxsift.anchors import placed
from boxsift.arrays import Array
from boxsift.compat.tensorrt import attributes
from boxsift.compat.tensorrt.kernels.outputs import Gathering, gather_row
from boxsift.compat.tensorrt.kernels.scores import GROUP, Logits, Permutation, activate, permute
from boxsift.compat.tensorrt.passes import (
    FLOATS,
    ROW_SIZE,
    axes,
    check_ids,
    foreground,
    plan_pass,
    plan_prior_decoding,
    row_outputs,
    run_along,
)
from boxsift.geometry.views import DTYPES, view
from boxsift.jit.program import CPU, Layout, Program
from boxsift.ops import checks
from boxsift.ops.dispatch import backend, call


def generate_anchors(ratios: Sequence[float], scales: Sequence[float], base_size: int, *, like: Array = None) -> Array:
    """Faster R-CNN's anchors for the first cell: float32 `[A, 4]`, centre and size, the ratio the slower index.

    Returns a NumPy array, or with `like=array` one of that kind on its device.

    >>> generate_anchors([0.5, 1], [8], 16)
    array([[  7.5,   7.5, 184. ,  96. ],
           [  7.5,   7.5, 128. , 128. ]], dtype=float32)
    """
    tall = np.array(attributes.positives("ratios", ratios), np.float32)
    factors = np.array(attributes.positives("scales", scales), np.float32)
    base = np.float32(checks.positive("base_size", base_size))
    widths = _rounded(np.sqrt(base * base / tall))
    sizes = np.outer(widths, factors).ravel(), np.outer(_rounded(widths * tall), factors).ravel()
    return placed(np.stack(np.broadcast_arrays((base - 1) / 2, (base - 1) / 2, *sizes), 1), like)


def extract_fg_scores(scores: Array) -> Array:
    """A contiguous copy of the foreground half of `[N, 2 * A, H, W]`, which is `scores[:, A:]`."""
    return call(plan_fg_scores, ("scores",), (scores,), ())[0]


def permute_data(data: Array, conf_sigmoid: bool = False) -> Array:
    """`[N, P, C, D]` as a contiguous `[N, C, P, D]`. `conf_sigmoid` applies the logistic function, in float32.

    >>> permute_data(np.float32([[[[0], [100]], [[-200], [0]]]]), conf_sigmoid=True)[0, ..., 0]
    array([[0.5, 0. ],
           [1. , 0.5]], dtype=float32)
    """
    return call(plan_permutation, ("data",), (data,), (conf_sigmoid,))[0]


def decode_bboxes(
    loc: Array, priors: Array, *, code_type: int, variance_encoded_in_target: bool = False, clip: bool = False
) -> Array:
    """SSD's offsets as corners `[N, P, L, 4]`, computed in float32 and returned in the inputs' dtype.

    Args:
        loc: `[N, P, L, 4]`, where `L` is 1 or the number of classes.
        priors: `[1 or N, 2, P, 4]`: a plane of corners and a plane of variances.
        code_type: 0 (`CORNER`), 1 (`CENTER_SIZE`), 2 (`CORNER_SIZE`) or 3 (`TF_CENTER`, whose offsets are y first).
        variance_encoded_in_target: Take the variances as 1. Code 3 uses them regardless.
        clip: Clamp the corners to 0 .. 1.
    """
    return call(plan_bboxes, ("loc", "priors"), (loc, priors), (code_type, variance_encoded_in_target, clip))[0]


def gather_top_detections(
    indices: Array,
    scores: Array,
    boxes: Array,
    *,
    share_location: bool,
    num_classes: int,
    top_k: int,
    keep_top_k: int,
    score_shift: float = 0.0,
) -> tuple[Array, Array]:
    """Turns the first `keep_top_k` entries of each image's ranked list into rows, each in its place.

    Args:
        indices: int32 `[N, num_classes * top_k]`, each `(image * num_classes + class) * P + box`. Any index
            outside its image's range, such as -1, gives a row of padding.
        scores: Of the same shape. `score_shift` is subtracted from them.
        boxes: `[N, 1, P, 4]` with `share_location`, or else `[N, num_classes, P, 4]`.

    Returns:
        The rows `[N, keep_top_k, 7]` of image, class, score and corners clamped to 0 .. 1, padded with
        `(image, -1, 0, 0, 0, 0, 0)`; and int32 `[N]`, how many are not padding.
    """
    options = share_location, num_classes, top_k, keep_top_k, score_shift
    detections, count = call(plan_gathering, ("indices", "scores", "boxes"), (indices, scores, boxes), options)
    return detections, count


def _rounded(values: np.ndarray) -> np.ndarray:
    """Halves go up, where NumPy would send them to the even side."""
    return np.floor(values.astype(np.float64) + 0.5).astype(np.float32)


def plan_fg_scores(program: Program, arrays: dict[str, Layout]) -> None:
    _plan_transpose(program, axes(foreground(arrays["scores"], FLOATS), 0, 2, 1, 3), False)


def plan_permutation(program: Program, arrays: dict[str, Layout], conf_sigmoid: Any) -> None:
    data = checks.array("data", arrays["data"], FLOATS, ("N", "P", "C", "D"))
    _plan_transpose(program, data, checks.flag("conf_sigmoid", conf_sigmoid))


def _plan_transpose(program: Program, source: Layout, activates: bool) -> None:
    images, boxes, classes, values = source.shape
    target = axes(program.output((images, classes, boxes, values), source.dtype), 0, 2, 1, 3)
    if values == 1:  # so that an item's run lies along the boxes
        source, target, boxes, values = axes(source, 0, 3, 2, 1), axes(target, 0, 3, 2, 1), 1, boxes
    groups, run, fuses = (classes + GROUP - 1) // GROUP, run_along(program, values), activates and program.device != CPU
    record = Permutation(view(source), view(target), boxes, classes, values, groups, run, fuses)
    plan_pass(program, permute, record, images * groups * boxes * values, 6, run)
    if activates and not fuses:
        backend(program).plan_elementwise(
            program, activate, Logits(target.address, DTYPES[target.dtype]), math.prod(target.shape), 1.5
        )


def plan_bboxes(program: Program, arrays: dict[str, Layout], code_type: Any, in_target: Any, clip: Any) -> None:
    loc = checks.array("loc", arrays["loc"], FLOATS, ("N", "P", "L", 4))
    images, count = loc.shape[:2]
    plan_prior_decoding(
        program,
        loc,
        checks.array("priors", arrays["priors"], (loc.dtype,), (1, 2, count, 4), (images, 2, count, 4)),
        program.output(loc.shape, loc.dtype),
        attributes.code_type("code_type", code_type),
        variance_in_target=checks.flag("variance_encoded_in_target", in_target),
        clips=checks.flag("clip", clip),
    )


def plan_gathering(
    program: Program, arrays: dict[str, Layout], is_shared: Any, classes: Any, top_k: Any, limit: Any, shift: Any
) -> None:
    is_shared, shift = checks.flag("share_location", is_shared), attributes.number("score_shift", shift)
    classes, limit = attributes.count("num_classes", classes), attributes.count("keep_top_k", limit)
    entries = classes * attributes.count("top_k", top_k)
    indices = checks.array("indices", arrays["indices"], ("int32",), ("N", entries))
    images, scores = indices.shape[0], checks.array("scores", arrays["scores"], FLOATS, indices.shape)
    boxes = checks.array("boxes", arrays["boxes"], (scores.dtype,), (images, 1 if is_shared else classes, "P", 4))
    check_ids("num_classes", classes, scores.dtype)
    outputs = row_outputs(program.output((images, limit, ROW_SIZE), scores.dtype), program.output((images,), "int32"))
    source = view(boxes, 0, None if is_shared else 1, 2, 3)
    record = Gathering(
        view(indices), view(scores), source, outputs, min(entries, limit), classes, boxes.shape[2], shift
    )
    plan_pass(program, gather_row, record, images * limit, 10)
