"""A stand-in for Ultralytics' `non_max_suppression`. It needs nothing from that package."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from boxsift.arrays import Array
from boxsift.geometry.packing import FIRST_EXTRA, LABEL, SCORE, Packing, pack_row
from boxsift.geometry.views import view
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.codings import ROTATED
from boxsift.ops.dispatch import backend, call, framework_for
from boxsift.ops.selection import Options, make_rows, make_selection

__all__ = ["non_max_suppression"]


def non_max_suppression(
    prediction: Array,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Iterable[int] | int | None = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int = 300,
    nc: int = 0,
    max_time_img: float = 0.05,
    max_nms: int = 30000,
    max_wh: int = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
) -> Any:
    """Final detections from a detection, segmentation, pose or oriented YOLO head. Waits for the GPU once.

    Args:
        prediction: `[B, 4 + nc + extra, N]`: centre and size, class scores, then any mask coefficients, keypoints
            or angle. Of a list or tuple, the first entry is used.
        conf_thres: A score must be above it.
        iou_thres: A box goes if its IoU with a kept box is above it.
        classes: Return only these. Without `multi_label`, a box whose best class is another is dropped.
        agnostic: Boxes of different classes suppress each other too.
        multi_label: A box stands for every class that passes, not only its best.
        max_det: The most detections of an image.
        nc: The number of classes; 0 if there are no extra channels.
        max_time_img: Ignored: no image is ever given up.
        max_nms: Only the best so many candidates of an image take part.
        max_wh: Ignored: classes are compared as integers, not by shifting boxes.
        rotated: The last channel is an angle in radians. Overlap is exact, where Ultralytics approximates it.
        end2end: `prediction` is `[B, N, 6 + extra]` and already final; only filter it. Never guessed from the shape.
        return_idxs: Also return which of the `N` boxes each detection is.

    Returns:
        For each image, `[K, 6 + extra]` float32 rows of `x1, y1, x2, y2`, score, class and the extra channels,
        best first. Rotated boxes stay centre and size. With `return_idxs`, that list and one of int64 `[K]`.

    >>> prediction = np.float32([[[50, 52], [50, 50], [20, 20], [40, 40], [0.125, 0.25], [0.875, 0.75]]])
    >>> non_max_suppression(prediction)[0].tolist()
    [[40.0, 30.0, 60.0, 70.0, 0.875, 1.0]]
    """
    if isinstance(prediction, (list, tuple)) and prediction:
        prediction = prediction[0]
    classes = checks.frozen(classes)
    if classes is not None and not isinstance(classes, tuple):
        classes = (classes,)
    if end2end:
        found, kept = _filter(prediction, conf_thres, classes, max_det)
        return (found, kept) if return_idxs else found
    names: tuple[str, ...] = ("prediction",)
    arrays: tuple[Array, ...] = (prediction,)
    if rotated and getattr(prediction, "ndim", 0) == 3:  # kernels read a box's five numbers at one stride
        join = framework_for("prediction", prediction).namespace.concatenate
        names, arrays = (*names, "boxes"), (*arrays, join([prediction[:, :4], prediction[:, -1:]], axis=1))
    options = conf_thres, iou_thres, classes, agnostic, multi_label, max_det, nc, max_nms, bool(return_idxs)
    count, packed, *indices = call(plan_rows, names, arrays, options)
    counts = count.tolist()
    return (_split(packed, counts), _split(indices[0], counts)) if return_idxs else _split(packed, counts)


def _split(rows: Array, counts: list[int]) -> list[Array]:
    """The images lie along the rows' axis, since PyTorch takes twice as long to index two."""
    limit = rows.shape[0] // max(len(counts), 1)
    return [rows[image * limit : image * limit + count] for image, count in enumerate(counts)]


def plan_rows(
    program: Program,
    arrays: dict[str, Layout],
    conf_thres: float,
    iou_thres: float,
    classes: tuple[Any, ...] | None,
    agnostic: bool,
    multi_label: bool,
    max_det: int,
    nc: int,
    max_nms: int,
    return_idxs: bool,
) -> None:
    head = checks.array("prediction", arrays["prediction"], checks.FLOATS, ("B", "4 + nc + extra", "N"))
    (images, channels, count), rotated = head.shape, "boxes" in arrays
    if channels < 5:
        raise ValueError(f"prediction must have at least 5 channels, got {channels}")
    nc = checks.integer("nc", nc, 0, channels - 4) or channels - 4
    max_nms, box_size, extras = checks.integer("max_nms", max_nms), 5 if rotated else 4, channels - 4 - nc
    limit = min(checks.integer("max_det", max_det), max_nms)
    candidates = count * nc if checks.flag("multi_label", multi_label) else count
    options = Options(
        box_coding=ROTATED if rotated else "cxcywh",
        score_threshold=checks.number("conf_thres", conf_thres, 0, 1),
        iou_threshold=checks.number("iou_thres", iou_thres, 0, 1),
        multi_label=multi_label,
        class_agnostic=checks.flag("agnostic", agnostic),
        classes=None if classes is None else tuple(int(label) for label in _labels(classes) if label in range(nc)),
        pre_nms_topk=max_nms if 0 < max_nms < candidates else None,
    )
    rows = make_rows(program.scratch, images, limit, box_size)._replace(
        count=program.output((images,), "int64").address
    )
    packed = program.output((images * limit, FIRST_EXTRA + extras), "float32")
    if return_idxs:
        rows = rows._replace(indices=program.output((images * limit,), "int64").address)
    inputs = {"boxes": _channels(arrays.get("boxes", head), 0, box_size), "scores": _channels(head, 4, nc)}
    backend(program).plan_selection(program, make_selection(program, inputs, options, rows), images, rotated, False)
    packing = Packing(rows, view(_channels(head, 4 + nc, extras), 0, 2, 1), packed.address, box_size, extras)
    backend(program).plan_elementwise(program, pack_row, packing, images * limit, 5 + extras)


def _channels(head: Layout, first: int, count: int) -> Layout:
    """`head[:, first : first + count].mT`."""
    (images, _, boxes), (image, channel, box) = head.shape, head.strides
    return Layout((images, boxes, count), (image, box, channel), head.dtype, head.address + first * channel)


def _labels(classes: tuple[Any, ...]) -> list[float]:
    """As in Ultralytics, floats serve too, and a class that the model lacks matches nothing."""
    return [checks.number("classes", label) for label in classes]


def _filter(prediction: Array, conf_thres: float, classes: Any, max_det: int) -> tuple[list[Array], list[Array]]:
    """The first `max_det` rows of each image that pass, in their order."""
    framework = framework_for("prediction", prediction)
    if prediction.ndim != 3 or prediction.shape[2] < FIRST_EXTRA:
        raise ValueError(f"prediction must have shape [B, N, 6 + extra] with end2end, got {list(prediction.shape)}")
    xp, passes = framework.namespace, prediction[..., SCORE] > checks.number("conf_thres", conf_thres, 0, 1)
    if classes is not None:
        passes = passes & xp.isin(
            prediction[..., LABEL], framework.from_numpy(np.array(_labels(classes), np.float32), prediction)
        )
    kept = [xp.where(image)[0][: checks.integer("max_det", max_det)] for image in passes]
    return [rows[places] for rows, places in zip(prediction, kept, strict=True)], kept
