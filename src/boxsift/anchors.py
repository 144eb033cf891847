"""Anchors, priors and points, in the order of a network's outputs: by level, row, column and anchor.

Build them once, outside any loop or CUDA graph. They are float32 NumPy arrays, or with `like=array` they are
of that array's kind and on its device. Sizes are `(height, width)`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from boxsift.arrays import Array
from boxsift.jit.primitives import f32
from boxsift.ops import checks
from boxsift.ops.dispatch import framework_for
from boxsift.ops.proposals import Stride, stride_pair

__all__ = ["cell", "grid", "points", "ssd"]

_RATIOS = (0.5, 1.0, 2.0)


def cell(sizes: float | Sequence[float], aspect_ratios: Sequence[float] = _RATIOS, *, like: Array = None) -> Array:
    """One cell's R-CNN anchors, which is what `proposals` takes: corners `[A, 4]` about the origin.

    The ratio, height over width, is the slower index. Corners are rounded to whole pixels, as torchvision's are.

    >>> cell(32, (0.5, 1))
    array([[-23., -11.,  23.,  11.],
           [-16., -16.,  16.,  16.]], dtype=float32)
    """
    sides, tall = _positives("sizes", sizes), np.sqrt(_positives("aspect_ratios", aspect_ratios))
    widths, heights = np.outer(1 / tall, sides).ravel(), np.outer(tall, sides).ravel()
    return placed(np.round(np.stack([-widths, -heights, widths, heights], 1) / 2), like)


def grid(
    map_sizes: Sequence[Sequence[int]],
    strides: Sequence[Stride],
    sizes: Sequence[float | Sequence[float]],
    aspect_ratios: Sequence[float] | Sequence[Sequence[float]] = _RATIOS,
    *,
    like: Array = None,
) -> Array:
    """R-CNN and RetinaNet anchors, equal to torchvision's `AnchorGenerator`: corners `[N, 4]` in pixels.

    Args:
        map_sizes: Each level's `(height, width)` in cells.
        strides: For each level, a number or `(y, x)`. torchvision takes the padded image's size `//` the map's.
        sizes: For each level, a side or several.
        aspect_ratios: Heights over widths: one list for all levels, or one for each.

    >>> grid([(1, 2)], [16], [32], [1])
    array([[-16., -16.,  16.,  16.],
           [  0., -16.,  32.,  16.]], dtype=float32)
    """
    maps, ratios = _maps(map_sizes), checks.frozen(aspect_ratios)
    is_nested = isinstance(ratios, tuple) and any(isinstance(checks.frozen(entry), tuple) for entry in ratios)
    ratios = _per_level("aspect_ratios", ratios, maps) if is_nested else (ratios,) * len(maps)
    levels = []
    for shape, stride, sides, tall in zip(
        maps, _per_level("strides", strides, maps), _per_level("sizes", sizes, maps), ratios, strict=True
    ):
        shifts = _cells(shape) * f32(stride_pair("strides", stride)[::-1])
        levels.append((np.tile(shifts, 2)[:, None] + cell(sides, tall)).reshape(-1, 4))
    return placed(np.concatenate(levels), like)


def ssd(
    map_sizes: Sequence[Sequence[int]],
    image_size: Sequence[float],
    aspect_ratios: Sequence[Sequence[float]],
    *,
    min_ratio: float = 0.15,
    max_ratio: float = 0.9,
    scales: Sequence[float] | None = None,
    steps: Sequence[float] | None = None,
    clip: bool = True,
    anchor_format: str = "xyxy",
    relative: bool = False,
    like: Array = None,
) -> Array:
    """SSD's priors `[N, 4]`, equal to torchvision's `DefaultBoxGenerator`.

    A cell has a square at its level's scale, a square between that scale and the next, and then a wide and
    a tall box for each aspect ratio.

    Args:
        map_sizes: Each level's `(height, width)` in cells.
        image_size: The network's input.
        aspect_ratios: A list for each level, without 1 and without reciprocals.
        min_ratio: The first level's scale, as a fraction of the image. Scales rise evenly to `max_ratio`.
        scales: Instead of that: one for each level, and one more.
        steps: Each level's stride in pixels. Without them, each map spans the image.
        clip: Whether to limit a prior's sides to the image's.
        anchor_format: `"xyxy"` or `"cxcywh"`.
        relative: Fractions of the image instead of pixels. `heads.ssd` takes relative `"cxcywh"` priors.

    >>> ssd([(1, 1)], (100, 100), [[]], scales=[0.25, 1], anchor_format="cxcywh")
    array([[50., 50., 25., 25.],
           [50., 50., 50., 50.]], dtype=float32)
    """
    maps = _maps(map_sizes)
    height, width = _numbers("image_size", image_size, 2)
    if scales is None:
        low, high = (_numbers(name, [value])[0] for name, value in (("min_ratio", min_ratio), ("max_ratio", max_ratio)))
        scales = [low + (high - low) * k / (len(maps) - 1) for k in range(len(maps))] + [1] if maps[1:] else [low, high]
    scales = _numbers("scales", scales, len(maps) + 1)
    spans: list[tuple[float, ...]] = [shape[::-1] for shape in maps]  # the image's width and height in cells
    if steps is not None:
        spans = [(width / step, height / step) for step in _numbers("steps", steps, len(maps))]
    levels = []
    for level, ratios in enumerate(_per_level("aspect_ratios", aspect_ratios, maps)):
        sides = _prior_sides(scales[level], scales[level + 1], _numbers("aspect_ratios", ratios))
        sides = np.minimum(sides, 1) if checks.flag("clip", clip) else sides
        centres = (_cells(maps[level]) + 0.5) / f32(spans[level])
        levels.append(np.concatenate(np.broadcast_arrays(centres[:, None], sides), 2).reshape(-1, 4))
    priors = np.concatenate(levels)
    if checks.choice("anchor_format", anchor_format, ("xyxy", "cxcywh")) == "xyxy":
        priors = np.hstack([priors[:, :2] - priors[:, 2:] / 2, priors[:, :2] + priors[:, 2:] / 2])
    return placed(priors if checks.flag("relative", relative) else priors * f32([width, height] * 2), like)


def points(
    map_sizes: Sequence[Sequence[int]], strides: Sequence[float], *, offset: float = 0.5, like: Array = None
) -> tuple[Array, Array]:
    """The points `[N, 2]` of an anchor-free head, x and y in pixels, and each one's stride `[N]`.

    They are the `points` and the `scale` of `Distances`.

    Args:
        map_sizes: Each level's `(height, width)` in cells.
        strides: A number for each level.
        offset: Where a point lies in its cell: 0.5 for YOLOv8, 0 for torchvision's FCOS.

    >>> points([(1, 2), (1, 1)], [8, 16])
    (array([[ 4.,  4.],
           [12.,  4.],
           [ 8.,  8.]], dtype=float32), array([ 8.,  8., 16.], dtype=float32))
    """
    maps = _maps(map_sizes)
    scales = np.repeat(f32(_numbers("strides", strides, len(maps))), [math.prod(shape) for shape in maps])
    cells = np.concatenate([_cells(shape) for shape in maps]) + checks.number("offset", offset, 0, 1)
    return placed(cells * scales[:, None], like), placed(scales, like)


def placed(values: np.ndarray, like: Array) -> Array:
    return values if like is None else framework_for("like", like).from_numpy(values, like)


def _cells(shape: tuple[int, ...]) -> np.ndarray:
    """Each cell's column and row."""
    return np.indices(shape, np.float32)[::-1].reshape(2, -1).T.copy()


def _prior_sides(scale: float, next_scale: float, ratios: Sequence[float]) -> np.ndarray:
    sides = [(scale, scale), (math.sqrt(scale * next_scale),) * 2]
    for ratio in ratios:
        wide = scale * math.sqrt(ratio), scale / math.sqrt(ratio)
        sides += [wide, wide[::-1]]
    return np.array(sides, np.float32)


def _maps(map_sizes: Any) -> list[tuple[int, ...]]:
    shapes = [checks.frozen(shape) for shape in checks.sequence("map_sizes", checks.frozen(map_sizes))]
    if not shapes or not all(isinstance(shape, tuple) and len(shape) == 2 for shape in shapes):
        raise ValueError(f"map_sizes must hold a (height, width) for each level, got {shapes}")
    return [tuple(checks.integer("map_sizes", side) for side in shape) for shape in shapes]


def _per_level(name: str, values: Any, maps: Sequence[Any]) -> list[Any]:
    return [checks.frozen(value) for value in checks.sequence(name, checks.frozen(values), len(maps))]


def _numbers(name: str, values: Any, length: int | None = None) -> list[float]:
    """Positive numbers, left as wide as they came."""
    values = checks.sequence(name, checks.frozen(values), length)
    return [float(value) for value in values if checks.positive(name, value)]


def _positives(name: str, values: Any) -> np.ndarray:
    values = checks.frozen(values)
    if values == ():
        raise ValueError(f"{name} must hold at least one value, got none")
    return np.array(_numbers(name, values if isinstance(values, tuple) else [values]), np.float32)
