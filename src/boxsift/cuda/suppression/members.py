"""Up to 1,024 boxes in a block's shared memory, the members, filed so that a box quickly finds those near it.

The members' cores (see `overlap.core`) are snapped to a 32 x 32 grid. For each word of 32 members, five tables say
which of them start at or before a column or a row, end at or after it, or have a certain hash of their group. Five
lookups thus rule out nearly all of 32 pairs. Any grid is correct; a frame that fits the boxes only makes it selective.
"""

from typing import Any, NamedTuple

from boxsift.cuda.block import STAGE, THREADS, WARPS, lane_index, warp_has_item, warp_index, warp_max
from boxsift.cuda.primitives import WARP, ballot, shared, thread_index, warp_min
from boxsift.geometry.keys import ordered, unordered
from boxsift.geometry.overlap import Rule, core, suppresses
from boxsift.geometry.problems import hash_group
from boxsift.geometry.shapes import ROTATED, Shape, load_shape, store_shape
from boxsift.jit.primitives import advance, f32, fmax, fmin, i32, i64
from boxsift.jit.records import I32, I64

CELL_BITS, FINE_BITS = 5, 15
FINEST = (1 << FINE_BITS) - 1
GUARDS = 0x80008000
LEAST_SPAN = 1e-30
LEFT, TOP, RIGHT, BOTTOM, GROUP, WORD_ENTRIES = range(0, 6 * WARP, WARP)  # a word's tables
AT_MOST, AT_LEAST, EQUAL = range(3)

# Shared memory
TABLES = STAGE  # int32 [WARPS, WORD_ENTRIES]
GROUPS = TABLES + 4 * WARPS * WORD_ENTRIES  # int64 [THREADS]
SHAPES = GROUPS + 8 * THREADS  # float32 [THREADS, 4 or 5]
CORES = SHAPES + 20 * THREADS  # int32 [THREADS, (starts, ends)]
MEMBERS_END = CORES + 8 * THREADS


Frame = tuple[float, float, float, float]  # the origin and scale of the fine coordinates, for x and then y


class Probe(NamedTuple):
    """A box in search of the members that suppress it."""

    shape: Any
    group: I64
    starts: I32  # its core's left and top, in fine coordinates of 16 bits each
    ends: I32
    entries: Any  # where it looks in each table


def store_member(place: int, shape: Shape, group: int) -> None:
    store_shape(shared(SHAPES, f32), place, shape)
    shared(GROUPS, i64)[place] = group


def member_shape(place: int) -> Shape:
    return load_shape(shared(SHAPES, f32), place)


def fit_axis(low: float, high: float) -> tuple[float, float]:
    """The origin and scale that map the extent of the warp's intervals to the fine coordinates."""
    origin = unordered(warp_min(ordered(low)))
    span = unordered(warp_max(ordered(high))) - origin
    return origin, f32(FINEST) / span if span > f32(LEAST_SPAN) else f32(0)


def fit_frame(count: int, rule: Rule) -> Frame:
    """Around a sample of the members, the same in every warp."""
    region = core(member_shape(lane_index() * count >> CELL_BITS), rule)
    (left, x_scale), (top, y_scale) = fit_axis(region[0], region[2]), fit_axis(region[1], region[3])
    return left, x_scale, top, y_scale


def snap(coordinate: float, origin: float, scale: float) -> int:
    return i32(fmin(f32(FINEST), fmax(f32(0), (coordinate - origin) * scale)))


def probe_at(shape: Shape, group: int, starts: int, ends: int) -> Probe:
    """A rival must start before this box ends, and end after it starts."""
    to_cell = FINE_BITS - CELL_BITS
    left, top = i32(starts >> 16 + to_cell), i32(starts >> to_cell & WARP - 1)
    right, bottom = i32(ends >> 16 + to_cell), i32(ends >> to_cell & WARP - 1)
    return Probe(shape, group, starts, ends, (right, bottom, left, top, i32(hash_group(group, CELL_BITS))))


def make_probe(frame: Frame, shape: Shape, group: int, rule: Rule) -> Probe:
    region = core(shape, rule)
    left, top = snap(region[0], frame[0], frame[1]), snap(region[1], frame[2], frame[3])
    right, bottom = snap(region[2], frame[0], frame[1]), snap(region[3], frame[2], frame[3])
    return probe_at(shape, group, i32(left << 16 | top), i32(right << 16 | bottom))


def member_probe(member: int) -> Probe:
    cores = shared(CORES, i32)
    return probe_at(member_shape(member), shared(GROUPS, i64)[member], cores[2 * member], cores[2 * member + 1])


def cores_touch(probe: Probe, member: int) -> bool:
    """Compares both axes at once: a guard bit survives a subtraction unless that goes below zero."""
    starts, ends = shared(CORES, i32)[2 * member], shared(CORES, i32)[2 * member + 1]
    return i32(~(i32(i32(probe.ends | GUARDS) - starts) & i32(i32(ends | GUARDS) - probe.starts)) & GUARDS) == i32(0)


def lanes_beside(cell: int, side: int) -> int:
    """For lane n, the mask of the lanes whose cell is AT_MOST, AT_LEAST or EQUAL to n. `side` is a constant."""
    mask = i32(-1)
    for power in range(CELL_BITS):  # each bit in which two differ overrules those below it
        theirs, mine = ballot(i32(cell & 1 << power) != i32(0)), i32(i32(lane_index() << 31 - power) >> 31)
        verdict = mine if side == AT_MOST else (theirs if side == AT_LEAST else i32(0))
        mask = i32(mask & ~(mine ^ theirs) | verdict & (mine ^ theirs))
    return mask


def tabulate(count: int, rule: Rule) -> None:
    """Files the first `count` members."""
    if warp_has_item(count):
        me = thread_index()
        member = min(i32(me), i32(count - 1))
        probe = make_probe(fit_frame(count, rule), member_shape(member), shared(GROUPS, i64)[member], rule)
        right, bottom, left, top, hashed = probe.entries
        entry = advance(shared(TABLES, i32), warp_index() * WORD_ENTRIES + lane_index())
        entry[LEFT], entry[TOP] = lanes_beside(left, AT_MOST), lanes_beside(top, AT_MOST)
        entry[RIGHT], entry[BOTTOM] = lanes_beside(right, AT_LEAST), lanes_beside(bottom, AT_LEAST)
        entry[GROUP] = lanes_beside(hashed, EQUAL)
        shared(CORES, i32)[2 * me], shared(CORES, i32)[2 * me + 1] = probe.starts, probe.ends


def nearby(probe: Probe, word: int) -> int:
    """The members of a word that the tables cannot rule out."""
    tables, at = advance(shared(TABLES, i32), word * WORD_ENTRIES), probe.entries
    sides = tables[LEFT + at[0]] & tables[TOP + at[1]] & tables[RIGHT + at[2]] & tables[BOTTOM + at[3]]
    return i32(sides & tables[GROUP + at[4]])


def is_rival(probe: Probe, member: int, rule: Rule) -> bool:
    if ROTATED and not cores_touch(probe, member):  # for upright boxes the branch would cost more than it saves
        return False
    same_group = shared(GROUPS, i64)[member] == probe.group
    return suppresses(member_shape(member), probe.shape, rule) & same_group
