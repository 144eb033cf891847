"""An RPN's maps, with the boxes numbered by level, row, column and anchor.

The scores are copied into one list for the engine to scan. The deltas stay where they are: a table says where
each level's lie, so that only the few boxes that the engine examines are ever read.
"""

from typing import NamedTuple

from boxsift.geometry.indices import split
from boxsift.geometry.views import Four, View, locate, read, read_sides
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import advance, bitcast, f32, i32, i64, pointer, product
from boxsift.jit.records import F32, I32, Floats, Longs

# A level's entry in the table, in 64-bit words.
STOP, START, WIDTH, DEPTH, STEP_Y, STEP_X, DELTAS, ANCHORS, LEVEL_WORDS = 0, 1, 2, 3, 4, 5, 6, 12, 18


class Level(NamedTuple):
    scores: View  # [image, anchor, row, column]
    deltas: View  # [image, 4 * anchor + coordinate, row, column]
    anchors: View  # [anchor, coordinate], of the first cell
    entry: Longs
    listed: Floats  # [image, box]
    boxes: I32  # in all levels
    start: I32  # this level's first box
    height: I32
    width: I32
    depth: I32  # anchors in a cell
    step_y: F32
    step_x: F32


def store_view(words: Longs, array: View) -> None:
    words[0], words[1], words[2] = array.address, array.stride0, array.stride1
    words[3], words[4], words[5] = array.stride2, array.stride3, i64(array.dtype)


def load_view(words: Longs) -> View:
    return View(words[0], words[1], words[2], words[3], words[4], i32(words[5]))


def store_entry(level: Level) -> None:
    entry = level.entry
    entry[START], entry[STOP] = i64(level.start), i64(level.start + level.height * level.width * level.depth)
    entry[WIDTH], entry[DEPTH] = i64(level.width), i64(level.depth)
    entry[STEP_Y], entry[STEP_X] = i64(bitcast(level.step_y, i32)), i64(bitcast(level.step_x, i32))
    store_view(advance(entry, DELTAS), level.deltas)
    store_view(advance(entry, ANCHORS), level.anchors)


@elementwise
def list_scores(level: Level, item: int) -> None:
    """Copies one cell of one image. Addresses exist only at run time, so the first item also fills in the table."""
    if item == 0:
        store_entry(level)
    image, cell = split(item, level.height * level.width)
    row, column = split(cell, level.width)
    scores, listed = level.scores, advance(level.listed, image * level.boxes + level.start + cell * level.depth)
    at = locate(scores, image, 0, row) + column * scores.stride3
    for anchor in range(level.depth):
        listed[anchor] = read(at + anchor * scores.stride1, scores.dtype)


def deltas_and_anchor(table: int, image: int, box: int) -> tuple[Four, Four]:
    entry = pointer(table, i64)
    while box >= entry[STOP]:
        entry = advance(entry, LEVEL_WORDS)
    cell, anchor = split(box - entry[START], entry[DEPTH])
    row, column = split(cell, entry[WIDTH])
    deltas, anchors = load_view(advance(entry, DELTAS)), load_view(advance(entry, ANCHORS))
    raw = read_sides(deltas, locate(deltas, image, 4 * anchor, row) + column * deltas.stride3, deltas.stride1)
    x1, y1, x2, y2 = read_sides(anchors, locate(anchors, anchor, 0, 0), anchors.stride1)
    x = product(f32(column), bitcast(i32(entry[STEP_X]), f32))
    y = product(f32(row), bitcast(i32(entry[STEP_Y]), f32))
    return raw, (x1 + x, y1 + y, x2 + x, y2 + y)
