"""`Letterbox`: from a photo to a network's input, and from detections back to the photo."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from boxsift.arrays import Array
from boxsift.geometry import letterbox
from boxsift.geometry.letterbox import Restoring, place, restore_row
from boxsift.geometry.views import ABSENT, view
from boxsift.jit.program import Layout, Program, contiguous
from boxsift.ops import checks
from boxsift.ops.detections import Detections
from boxsift.ops.dispatch import backend, call, framework_for

_FITS = {"center": letterbox.CENTER, "corner": letterbox.CORNER, "stretch": letterbox.STRETCH}
_ROW_NANOSECONDS = 25


class Padding(NamedTuple):
    """Pixels on each side of the resized photo, in the order of OpenCV's `copyMakeBorder`."""

    top: int
    bottom: int
    left: int
    right: int


class Letterbox:
    """How a photo, or each photo of a batch, is fitted into a network's input.

    Resize the photo to `resized_size` and pad it by `padding`; `restore` then undoes exactly that.

    Args:
        image_size: The photo's `(height, width)`, or `[B, 2]` for a batch. A `[B, 2]` array of the detections'
            kind must be on their device. It is read there at each `restore`, so a CUDA graph sees its new values.
        input_size: The network's `(height, width)`.
        fit: `"center"` keeps the aspect, rounds the size and pads all round, as YOLOv5 and YOLOv8 do. `"corner"`
            truncates the size and pads right and below, as YOLOX does. `"stretch"` fills the input.

    >>> import numpy as np
    >>> letterbox = Letterbox((720, 1280), (640, 640))
    >>> letterbox.resized_size, letterbox.padding
    ((360, 640), Padding(top=140, bottom=140, left=0, right=0))
    >>> letterbox.restore(np.float32([[[320, 320], [10, 0]]])).tolist()
    [[[640.0, 360.0], [20.0, 0.0]]]
    """

    def __init__(self, image_size: Sequence[Any] | Array, input_size: Sequence[int], fit: str = "center") -> None:
        self.image_size: Any = image_size if getattr(image_size, "ndim", 0) > 1 else _photo_sizes(image_size)
        self.input_size = pixel_size("input_size", input_size)
        self.fit = checks.choice("fit", fit, _FITS)

    def __repr__(self) -> str:
        return f"Letterbox({self.image_size}, {self.input_size}, fit={self.fit!r})"

    @property
    def resized_size(self) -> Any:
        """The `(height, width)` to resize the photo to; for a batch, a list of them."""
        return self._for_each_photo(lambda height, width, top, left: (height, width))

    @property
    def padding(self) -> Any:
        """The `Padding` that then makes it `input_size`; for a batch, a list of them."""
        rows, columns = self.input_size
        return self._for_each_photo(
            lambda height, width, top, left: Padding(top, rows - height - top, left, columns - width - left)
        )

    def restore(self, detections: Detections | Array, *, relative: bool = False) -> Any:
        """Maps coordinates in the input's pixels onto the photo, as float32, and clips them to it.

        Padding rows stay as they are, and rotated boxes are not clipped. Nothing waits for the GPU.

        Args:
            detections: `Detections`, an entry of `unbind()`, points `[B, ..., 2]` or boxes `[B, ..., 4]`, x first.
            relative: The coordinates are fractions of the input, as SSD's and DETR's are.

        Returns:
            The same kind of thing as `detections`.
        """
        if not isinstance(detections, Detections):
            return self._restore({"detections": detections}, relative)
        arrays = {"detections": detections.boxes, "count": detections.count}
        if detections.boxes.ndim == 2:  # from `unbind`, so without padding
            del arrays["count"]
        return Detections(self._restore(arrays, relative, boxes=True), *detections[1:])

    def _restore(self, arrays: dict[str, Array], relative: bool, boxes: bool = False) -> Array:
        rows, sizes = arrays["detections"], self.image_size
        framework, shape = framework_for("detections", rows), rows.shape
        if len(shape) > 4:
            arrays["detections"] = rows.reshape(shape[0], math.prod(shape[1:-1]), shape[-1])
        if type(sizes) is not tuple:
            if framework_for("image_size", sizes) is framework:
                arrays["image_size"], sizes = sizes, None
            else:
                sizes = _photo_sizes(sizes)
        options = sizes, self.input_size, self.fit, relative, boxes
        (restored,) = call(plan_restore, tuple(arrays), tuple(arrays.values()), options)
        return restored.reshape(shape) if len(shape) > 4 else restored

    def _for_each_photo(self, pick: Any) -> Any:
        sizes, fit = _photo_sizes(self.image_size), _FITS[self.fit]
        if _is_batch(sizes):
            return [pick(*place(height, width, *self.input_size, fit)) for height, width in sizes]
        return pick(*place(sizes[0], sizes[1], *self.input_size, fit))


def pixel_size(name: str, size: Any) -> tuple[int, int]:
    """A checked `(height, width)`. Whole floats count too, as sizes often travel in float arrays."""
    height, width = (
        checks.integer(name, int(side) if isinstance(side, float) and side % 1 == 0 else side, 1, checks.MAX_INDEX)
        for side in checks.sequence(name, checks.frozen(size), 2)
    )
    return height, width


def _photo_sizes(sizes: Any) -> tuple[Any, ...]:
    sizes = checks.sequence("image_size", checks.frozen(sizes))
    if _is_batch(sizes):
        return tuple(pixel_size("image_size", size) for size in sizes)
    return pixel_size("image_size", sizes)


def _is_batch(sizes: tuple[Any, ...]) -> bool:
    return not sizes or type(checks.frozen(sizes[0])) is tuple


def plan_restore(
    program: Program,
    arrays: dict[str, Layout],
    sizes: Any,
    input_size: tuple[int, int],
    fit: str,
    relative: bool,
    boxes: bool,
) -> None:
    rows = _check_rows(arrays["detections"], boxes, stretched=checks.flag("relative", relative) or fit == "stretch")
    *leading, numbers = rows.shape
    images, detections, points = (*leading, 1, 1)[:3]
    counts, image_sizes, size = ABSENT, arrays.get("image_size"), (1, 1)
    if "count" in arrays:
        counts = view(checks.array("count", arrays["count"], checks.INTEGERS, (images,)))
    if image_sizes is None and _is_batch(sizes):
        table = backend(program).plan_table(program, list(itertools.chain(*sizes))) if sizes else 0
        image_sizes = contiguous((len(sizes), 2), "int32", table)
    if image_sizes is None:
        size = sizes
    elif boxes and len(leading) == 1:
        raise ValueError("detections must be a batch like image_size, got one image's; restore them before unbind()")
    else:
        checks.array("image_size", image_sizes, checks.NUMBERS, (images, 2))
    restoring = Restoring(
        view(rows, *(*range(len(leading)), None, None)[:3], -1),
        counts,
        view(image_sizes) if image_sizes else ABSENT,
        program.output(rows.shape, "float32").address,
        detections,
        points,
        *size,
        *input_size,
        *(input_size if relative else (1, 1)),
        _FITS[fit],
        numbers,
    )
    backend(program).plan_elementwise(program, restore_row, restoring, math.prod(leading), _ROW_NANOSECONDS)


def _check_rows(rows: Layout, boxes: bool, stretched: bool) -> Layout:
    widths = (letterbox.BOX, letterbox.ROTATED_BOX) if boxes else (letterbox.POINT, letterbox.BOX)
    leading: tuple[int | str, ...] = ("B", "K", "P")[: max(len(rows.shape) - 1, 1)]
    checks.array("detections", rows, checks.FLOATS, *((*leading, width) for width in widths))
    if rows.shape[-1] == letterbox.ROTATED_BOX and stretched:
        raise ValueError("rotated boxes need fit='center' or 'corner' and relative=False: stretching skews them")
    return rows
