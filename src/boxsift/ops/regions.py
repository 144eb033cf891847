"""Features of regions: `roi_pool`, `roi_align`, and `roi_align` over a feature pyramid."""

import math
from collections.abc import Sequence
from typing import Any

from boxsift.arrays import Array
from boxsift.geometry.sampling import ALIGN, ALIGN_CENTRES, POOL
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.dispatch import call, shared_framework
from boxsift.ops.pooling import Level, plan_regions

MAX_SAMPLING_RATIO = 4096
LEVEL_NUDGE = 1e-6  # as in torchvision, so that a box of exactly the canonical size gets the canonical level

Boxes = Array | Sequence[Array]
Size = int | Sequence[int]


def roi_pool(input: Array, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0) -> Array:
    """The largest value in each bin of each region. A drop-in for `torchvision.ops.roi_pool`, without gradients.

    Corners round to whole cells, halves away from zero, and the last cell is included. A bin outside the map
    gives 0, and so does a whole region with a non-finite corner or an image index that `input` does not have.

    Args:
        input: `[B, C, H, W]`, with any strides.
        boxes: `x1, y1, x2, y2`, as `[K, 5]` with the image's index first, as a list with one `[L, 4]` an
            image, or as `[B, L, 4]`.
        output_size: Bins a side, or `(height, width)`.
        spatial_scale: What turns the boxes' units into cells: 1 / 16 for a map at stride 16.

    Returns:
        `[K, C, height, width]`, contiguous, in the dtype of `input`. `K` counts the boxes of all images.

    >>> import numpy as np
    >>> roi_pool(np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4), np.float32([[0, 0, 0, 3, 3]]), 2)[0, 0]
    array([[ 5.,  7.],
           [13., 15.]], dtype=float32)
    """
    return _call(plan_roi_pool, ("input",), (input,), boxes, (checks.frozen(output_size), spatial_scale))


def roi_align(
    input: Array,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    """The mean of bilinear samples in each bin. A drop-in for `torchvision.ops.roi_align`, without gradients.

    The first four arguments and the result are as in `roi_pool`. A sample more than a cell outside the map is 0.

    Args:
        sampling_ratio: Samples a side of each bin. If 0 or less, the bin's side in cells, rounded up.
        aligned: Whether cell `i` is centred on `i + 0.5`. Without it the centre is `i`, and a region is at least
            a cell wide. Use what the model was trained with.

    >>> import numpy as np
    >>> features = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    >>> roi_align(features, np.float32([[0, 0, 0, 2, 2]]), 1, sampling_ratio=2, aligned=True).item()
    2.5
    """
    options = checks.frozen(output_size), spatial_scale, sampling_ratio, aligned
    return _call(plan_roi_align, ("input",), (input,), boxes, options)


def pyramid_roi_align(
    maps: Sequence[Array],
    boxes: Boxes,
    output_size: Size,
    scales: Sequence[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    canonical_size: float = 224,
    canonical_level: int = 4,
) -> Array:
    """`roi_align` with each box on the map that suits its size, as in torchvision's `MultiScaleRoIAlign`.

    The maps come finest first, one a level, and the first is level `-log2(scales[0])`. A box goes to level
    `canonical_level + log2(sqrt(area) / canonical_size)`, rounded down, or to the nearest that there is.
    """
    options = checks.frozen(output_size), checks.frozen(scales), sampling_ratio, aligned
    return _call(plan_pyramid, _numbered("maps", maps), tuple(maps), boxes, (*options, canonical_size, canonical_level))


def _numbered(name: str, arrays: Sequence[Array]) -> tuple[str, ...]:
    return tuple([f"{name}[{index}]" for index in range(len(arrays))])


def _call(planner: Any, names: tuple[str, ...], maps: tuple[Array, ...], boxes: Boxes, options: Any) -> Array:
    if isinstance(boxes, (list, tuple)):
        names, arrays = names + _numbered("boxes", boxes), (*maps, *boxes)
    else:
        names, arrays = (*names, "boxes"), (*maps, boxes)
    guarded = [*map(shared_framework(names, arrays).refuse_gradient, names, arrays)]
    return call(planner, names, guarded, options)[0]


def plan_roi_pool(program: Program, arrays: dict[str, Layout], output_size: Any, scale: float) -> None:
    _plan(program, arrays, [_single_level(arrays, scale)], output_size, POOL, 0)


def plan_roi_align(
    program: Program, arrays: dict[str, Layout], output_size: Any, scale: float, ratio: int, aligned: bool
) -> None:
    _plan(program, arrays, [_single_level(arrays, scale)], output_size, *_alignment(ratio, aligned))


def plan_pyramid(
    program: Program,
    arrays: dict[str, Layout],
    output_size: Any,
    scales: Any,
    ratio: int,
    aligned: bool,
    canonical_size: float,
    canonical_level: int,
) -> None:
    names = [name for name in arrays if name.startswith("maps")]
    if not names:
        raise ValueError("maps must hold at least one array, got none")
    scales = [checks.positive("scales", scale) for scale in checks.sequence("scales", scales, len(names))]
    finest = checks.array(names[0], arrays[names[0]], checks.FLOATS, ("B", "C", "H", "W"))
    octave = int(-math.log2(scales[0])) - checks.integer("canonical_level", canonical_level) - LEVEL_NUDGE
    least_side = checks.positive("canonical_size", canonical_size) * 2**octave
    levels = []
    for index, (name, scale) in enumerate(zip(names, scales, strict=True)):
        features = checks.array(name, arrays[name], (finest.dtype,), (*finest.shape[:2], "H", "W"))
        levels.append(Level(features, scale, (least_side * 2**index) ** 2 if index else 0))
    _plan(program, arrays, levels, output_size, *_alignment(ratio, aligned))


def _single_level(arrays: dict[str, Layout], scale: float) -> Level:
    features = checks.array("input", arrays["input"], checks.FLOATS, ("B", "C", "H", "W"))
    return Level(features, checks.positive("spatial_scale", scale))


def _alignment(ratio: int, aligned: bool) -> tuple[int, int]:
    ratio = checks.integer("sampling_ratio", ratio, -MAX_SAMPLING_RATIO, MAX_SAMPLING_RATIO)
    return ALIGN_CENTRES if checks.flag("aligned", aligned) else ALIGN, max(ratio, 0)


def _plan(
    program: Program, arrays: dict[str, Layout], levels: list[Level], output_size: Any, mode: int, ratio: int
) -> None:
    images, channels = levels[0].features.shape[:2]
    sides = checks.sequence("output_size", output_size, 2) if isinstance(output_size, tuple) else [output_size] * 2
    size = [checks.integer("output_size", side, 1) for side in sides]
    if "boxes" in arrays:
        boxes = [checks.array("boxes", arrays["boxes"], checks.NUMBERS, ("K", 5), (images, "L", 4))]
    else:
        boxes = [checks.array(name, arrays[name], checks.NUMBERS, ("L", 4)) for name in arrays if "boxes" in name]
        if len(boxes) > images:
            raise ValueError(f"boxes must hold at most one array for each of {images} images, got {len(boxes)}")
    count = sum(math.prod(part.shape[:-1]) for part in boxes)
    output = program.output((count, channels, *size), levels[0].features.dtype)
    plan_regions(program, levels, boxes, output, mode, ratio)
