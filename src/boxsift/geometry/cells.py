"""YOLOX's anchors: one square for each cell of each pyramid level."""

from typing import NamedTuple

from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import advance, f32, i64
from boxsift.jit.records import I64, Floats

FINEST_STRIDE = 8  # each further level doubles it


class Cells(NamedTuple):
    anchors: Floats  # [cell, (x, y, width, height)], level by level and row by row
    height: I64
    width: I64


@elementwise
def fill_cells(cells: Cells, row: int) -> None:
    """Writes one row of one level. Rows are numbered on through the levels."""
    stride, first, row = i64(FINEST_STRIDE), i64(0), i64(row)
    while row >= cells.height // stride:
        row -= cells.height // stride
        first += (cells.height // stride) * (cells.width // stride)
        stride *= 2
    columns = cells.width // stride
    for column in range(columns):
        anchor = advance(cells.anchors, 4 * (first + row * columns + column))
        anchor[0], anchor[1], anchor[2], anchor[3] = f32(column * stride), f32(row * stride), f32(stride), f32(stride)
