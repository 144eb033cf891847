"""A block holds eight kept boxes side by side, so that a candidate meets them all in one pass of vector instructions.

It has the boxes' left sides, then their tops, rights and bottoms, and then some 32-bit words. Of a rotated box it has
the upright hull.
"""

import math

from boxsift.cpu.primitives import at_least, local_floats
from boxsift.geometry.overlap import Core, Rule, suppresses, touches
from boxsift.geometry.shapes import DOUBLE, ROTATED, Shape, real
from boxsift.jit.primitives import f32, i32, pointer
from boxsift.jit.records import Ints

LANES = 8
FILLED, NEXT, WORDS = range(LANES, LANES + 3)  # before these words come the boxes' places in the kept list


def side_bytes() -> int:
    return 4 * LANES * (8 if DOUBLE else 4)


def block_bytes() -> int:
    return side_bytes() + 4 * WORDS


def words_of(block: int) -> Ints:
    return pointer(block + side_bytes(), i32)


def clear_block(block: int, filled: int, following: int) -> None:
    """Unused lanes hold NaN, which overlaps nothing."""
    sides, words = pointer(block, real), words_of(block)
    for i in range(4 * LANES):
        sides[i] = real(math.nan)
    for lane in range(LANES):
        words[lane] = 0
    words[FILLED], words[NEXT] = filled, following


def add_lane(block: int, place: int, shape: Shape, region: Core) -> None:
    sides, words = pointer(block, real), words_of(block)
    lane, outline = words[FILLED], region if ROTATED else shape[:4]
    sides[lane], sides[LANES + lane], sides[2 * LANES + lane], sides[3 * LANES + lane] = outline
    words[lane], words[FILLED] = place, lane + 1


def hits(block: int, shape: Shape, region: Core, rule: Rule) -> int:
    """A bit for each lane that suppresses this box, or with rotated boxes for each that might."""
    sides, verdicts = pointer(block, real), local_floats(LANES)
    for lane in range(LANES):
        kept = sides[lane], sides[LANES + lane], sides[2 * LANES + lane], sides[3 * LANES + lane], real(0)
        is_hit = touches(kept[:4], region) if ROTATED else suppresses(kept, shape, rule)
        verdicts[lane] = f32(1) if is_hit else f32(0)
    return at_least(verdicts, LANES, f32(1))
