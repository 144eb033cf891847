"""Suppression within one block, for up to 1,024 boxes in shared memory: the members.

The members' cores (see `overlap.core`) are snapped to a 32 x 32 grid. For each word of 32 members, five tables say
which of them start at or before a column or a row, end at or after it, or have a certain hash of their group. Five
lookups thus rule out nearly all of 32 pairs, and finer coordinates most of the rest. Any grid is correct; a frame
that fits the boxes only makes it selective.
"""

from typing import Any, NamedTuple

from boxsift.cuda.block import STAGE, THREADS, WARPS, lane_index, lanes_below, warp_index
from boxsift.cuda.primitives import WARP, ballot, shared, team_barrier, team_count, thread_index, warp_min
from boxsift.geometry.keys import ordered, unordered
from boxsift.geometry.overlap import Rule, core, suppresses
from boxsift.geometry.problems import hash_group
from boxsift.geometry.shapes import Shape, load_shape, store_shape
from boxsift.jit.primitives import advance, f32, fmax, fmin, i32, i64, trailing_zeros
from boxsift.jit.records import I32, I64, Ints

CELL_BITS, FINE_BITS = 5, 15
FINEST = (1 << FINE_BITS) - 1
GUARDS = 0x80008000
LEAST_SPAN = 1e-30
WORDS_AT_ONCE = 4
LEFT, TOP, RIGHT, BOTTOM, GROUP, WORD_ENTRIES = range(0, 6 * WARP, WARP)  # a word's tables
LIVE, KEPT, STATE_WORDS = range(0, 3 * WARPS, WARPS)

# Shared memory
TABLES = STAGE  # int32 [WARPS, WORD_ENTRIES]
STATES = TABLES + 4 * WARPS * WORD_ENTRIES  # int32 [2, STATE_WORDS]; rounds alternate between the halves
GROUPS = STATES + 8 * STATE_WORDS  # int64 [THREADS]
SHAPES = GROUPS + 8 * THREADS  # float32 [THREADS, 4 or 5]
CORES = SHAPES + 20 * THREADS  # int32 [THREADS, (starts, ends)]
BATCH_END = CORES + 8 * THREADS


Frame = tuple[float, float, float, float]  # the origin and scale of the fine coordinates, for x and then y
Walk = tuple[
    int, int, int
]  # through the nearby members, best first: the words to come, this word, and its bits to come


class Probe(NamedTuple):
    """A box in search of the members that suppress it."""

    shape: Any
    group: I64
    starts: I32  # its core's left and top, in fine coordinates of 16 bits each
    ends: I32
    entries: Any  # where it looks in each table
    stop: I32  # members from here on are no better than it


def store_member(place: int, shape: Shape, group: int) -> None:
    store_shape(shared(SHAPES, f32), place, shape)
    shared(GROUPS, i64)[place] = group


def member_shape(place: int) -> Shape:
    return load_shape(shared(SHAPES, f32), place)


def fit_axis(low: float, high: float) -> tuple[float, float]:
    """The origin and scale that map the extent of the warp's intervals to the fine coordinates."""
    origin = unordered(warp_min(ordered(low)))
    span = unordered(i32(~warp_min(~ordered(high)))) - origin
    return origin, f32(FINEST) / span if span > f32(LEAST_SPAN) else f32(0)


def fit_frame(count: int, rule: Rule) -> Frame:
    """Around a sample of the members, the same in every warp."""
    region = core(member_shape(lane_index() * count >> CELL_BITS), rule)
    (left, x_scale), (top, y_scale) = fit_axis(region[0], region[2]), fit_axis(region[1], region[3])
    return left, x_scale, top, y_scale


def snap(coordinate: float, origin: float, scale: float) -> int:
    return i32(fmin(f32(FINEST), fmax(f32(0), (coordinate - origin) * scale)))


def make_probe(frame: Frame, shape: Shape, group: int, stop: int, rule: Rule) -> Probe:
    """A rival must start before this box ends, and end after it starts."""
    region = core(shape, rule)
    left, top = snap(region[0], frame[0], frame[1]), snap(region[1], frame[2], frame[3])
    right, bottom = snap(region[2], frame[0], frame[1]), snap(region[3], frame[2], frame[3])
    to_cell = FINE_BITS - CELL_BITS
    cells = i32(right >> to_cell), i32(bottom >> to_cell), i32(left >> to_cell), i32(top >> to_cell)
    entries = cells[0], cells[1], cells[2], cells[3], i32(hash_group(group, CELL_BITS))
    return Probe(shape, group, i32(left << 16 | top), i32(right << 16 | bottom), entries, i32(stop))


def cores_touch(probe: Probe, member: int) -> bool:
    """Compares both axes at once: a guard bit survives a subtraction unless that goes below zero."""
    starts, ends = shared(CORES, i32)[2 * member], shared(CORES, i32)[2 * member + 1]
    return i32(~(i32(i32(probe.ends | GUARDS) - starts) & i32(i32(ends | GUARDS) - probe.starts)) & GUARDS) == i32(0)


def compare_lanes(cell: int) -> tuple[int, int]:
    """For lane n, the masks of the lanes whose cell is below n, and equal to n."""
    below, equal = i32(0), i32(-1)
    for power in range(CELL_BITS):
        to_sign = 32 - CELL_BITS + power
        theirs, mine = ballot(i32(cell << to_sign) < i32(0)), i32(i32(lane_index() << to_sign) >> 31)
        below, equal = i32(below | equal & mine & ~theirs), i32(equal & ~(mine ^ theirs))
    return below, equal


def tabulate(team: int, count: int, rule: Rule) -> tuple[Frame, Probe]:
    """Fills the tables for the first `count` members. Returns the probe of this thread's. Starts with a barrier."""
    me = thread_index()
    team_barrier(team)
    frame, member = fit_frame(count, rule), min(i32(me), i32(count - 1))
    probe = make_probe(frame, member_shape(member), shared(GROUPS, i64)[member], me, rule)
    if i32(me & -WARP) < i32(count):
        right, bottom, left, top, hashed = probe.entries
        entry = advance(shared(TABLES, i32), warp_index() * WORD_ENTRIES + lane_index())
        lefts, tops = compare_lanes(left), compare_lanes(top)
        entry[LEFT], entry[TOP] = i32(lefts[0] | lefts[1]), i32(tops[0] | tops[1])
        entry[RIGHT], entry[BOTTOM] = i32(~compare_lanes(right)[0]), i32(~compare_lanes(bottom)[0])
        entry[GROUP] = compare_lanes(hashed)[1]
        shared(CORES, i32)[2 * me], shared(CORES, i32)[2 * me + 1] = probe.starts, probe.ends
    if me < STATE_WORDS:
        shared(STATES, i32)[me] = i32(-1 if me < KEPT else 0)
    team_barrier(team)
    return frame, probe


def nearby(probe: Probe, word: int) -> int:
    """The members of a word that the tables cannot rule out."""
    tables, at = advance(shared(TABLES, i32), word * WORD_ENTRIES), probe.entries
    sides = tables[LEFT + at[0]] & tables[TOP + at[1]] & tables[RIGHT + at[2]] & tables[BOTTOM + at[3]]
    return i32(sides & tables[GROUP + at[4]])


def start_walk(probe: Probe) -> Walk:
    words, first = i32(0), i32(0)
    while i32(WARP * first) < probe.stop:
        some = i32(0)
        for k in range(WORDS_AT_ONCE):  # tables past the last word hold nonsense, which does no harm here
            some = i32(some | (i32(1 << k) if nearby(probe, first + k) else i32(0)))
        words, first = i32(words | i32(some << first)), i32(first + WORDS_AT_ONCE)
    return i32(words & lanes_below(probe.stop + WARP - 1 >> 5)), i32(0), i32(0)


def is_rival(probe: Probe, member: int, rule: Rule) -> bool:
    return suppresses(member_shape(member), probe.shape, rule) & (shared(GROUPS, i64)[member] == probe.group)


def next_rival(probe: Probe, walk: Walk, state: Ints, rule: Rule) -> Walk:
    """Walks on until the lowest bit left is a live member that would suppress the box, or until no bit is left."""
    words, word, near = walk
    while i32(near | words):
        if near == i32(0):
            word, words = i32(trailing_zeros(words)), i32(words & words - 1)
            better = lanes_below(min(i32(probe.stop - WARP * word), i32(WARP)))
            near = i32(nearby(probe, word) & state[LIVE + word] & better)
        other = WARP * word + trailing_zeros(i32(near | 1 << WARP - 1))
        if (near != i32(0)) & cores_touch(probe, other) and is_rival(probe, other, rule):
            break
        near = i32(near & near - 1)
    return words, word, near


def is_suppressed(probe: Probe, rule: Rule) -> bool:
    """Whether any of the tabulated members suppresses a box."""
    return next_rival(probe, start_walk(probe), shared(STATES, i32), rule)[2] != 0


def settle(team: int, count: int, rule: Rule) -> Ints:
    """Greedy NMS of the members, which are in order. Returns the bits of those kept.

    Each thread walks to its member's best live rival and waits there: if that is kept the member goes, and if it
    goes the walk continues. The best undecided member never waits, and real batches take a handful of rounds.
    """
    probe, state, following = tabulate(team, count, rule)[1], shared(STATES, i32), shared(STATES + 4 * STATE_WORDS, i32)
    live = undecided = thread_index() < count
    words = word = near = i32(0)
    if undecided:
        words, word, near = start_walk(probe)
    while True:
        if undecided:
            if near & -near & state[LIVE + word] == 0:
                words, word, near = next_rival(probe, (words, word, i32(near & state[LIVE + word])), state, rule)
            live = near & -near & state[KEPT + word] == 0
            undecided = live and near != 0
        live_lanes, kept_lanes = ballot(live), ballot(live and not undecided)
        if lane_index() == 0:
            following[LIVE + warp_index()], following[KEPT + warp_index()] = live_lanes, kept_lanes
        state, following = following, state
        if team_count(team, undecided) == 0:
            return advance(state, KEPT)


def has_bit(words: Ints, place: int) -> bool:
    return words[place >> 5] >> (place & WARP - 1) & 1 != 0
