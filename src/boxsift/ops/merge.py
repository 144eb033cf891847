"""`merge`: suppression that joins the pieces of an object instead of dropping them."""

from boxsift.arrays import Array
from boxsift.geometry.merging import PASSES, SIDES, Merging, enclose
from boxsift.geometry.views import view
from boxsift.jit.program import ITEM_BYTES, Layout, Program
from boxsift.ops import checks
from boxsift.ops.dispatch import backend, call_counted
from boxsift.ops.nms import make_suppression


def merge(
    boxes: Array, scores: Array, threshold: float, *, idxs: Array | None = None, metric: str = "ios"
) -> tuple[Array, Array, Array]:
    """Joins the pieces that tiled inference leaves: each kept box grows to enclose those that it suppresses.

    The kept boxes are those of `nms`, measured before any has grown. A box joins the best one that suppresses it.

    Args:
        boxes: `[N, 4]`, as x1, y1, x2, y2. float64 and integer boxes are measured in float64.
        scores: `[N]`.
        threshold: A box joins a better, kept box if their overlap is above this.
        idxs: `[N]` labels; only boxes with the same label join.
        metric: `"ios"`, the intersection over the smaller area, or `"iou"`.

    Returns:
        The grown boxes `[K, 4]` in the dtype of `boxes`, best first; the int64 indices `[K]` of the kept boxes; and
        for each input the int64 row `[N]` that it joined, or -1 if it has a NaN score or a non-finite coordinate.

    >>> import numpy as np
    >>> merge(np.int32([[0, 0, 100, 40], [70, 0, 110, 40], [200, 0, 240, 40]]), np.float32([0.9, 0.6, 0.8]), 0.5)
    (array([[  0,   0, 110,  40],
           [200,   0, 240,  40]], dtype=int32), array([0, 2]), array([0, 0, 1]))
    """
    arrays = (boxes, scores) if idxs is None else (boxes, scores, idxs)
    names = ("boxes", "scores", "idxs")[: len(arrays)]
    kept, merged, groups = call_counted(plan_merge, names, arrays, (threshold, metric))
    return merged, kept, groups


def plan_merge(program: Program, arrays: dict[str, Layout], threshold: float, metric: str) -> None:
    job, variant = make_suppression(program, arrays, checks.number("threshold", threshold, 0, 1), None, metric, "xyxy")
    boxes, count = arrays["boxes"], arrays["boxes"].shape[0]
    merged, owners = program.output((count, SIDES), boxes.dtype).address, program.output((count,), "int64").address
    backend(program).plan_suppression(program, job._replace(owners=owners), variant)
    reaches = program.scratch((count, SIDES), "int64").address
    for step in PASSES:
        merging = Merging(view(boxes), owners, reaches, merged, ITEM_BYTES[boxes.dtype], step)
        backend(program).plan_elementwise(program, enclose, merging, SIDES * count)
