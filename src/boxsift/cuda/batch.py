"""Suppression within one block, for up to 1,024 boxes in shared memory: the members.

The members' cores (see `overlap.core`) are snapped to a 32 x 32 grid. For each word of 32 members, five tables say
which of them start at or before a column or a row, end at or after it, or have a certain hash of their group. Five
lookups thus rule out nearly all of 32 pairs. Any grid is correct; lines drawn through a sample make it selective.
"""

from typing import Any, NamedTuple

from boxsift.cuda.block import STAGE, THREADS, WARPS, lane_index, lanes_below, warp_index
from boxsift.cuda.primitives import WARP, ballot, shared, shuffle, team_barrier, team_count, thread_index
from boxsift.geometry.keys import ordered
from boxsift.geometry.overlap import Core, Rule, core, suppresses
from boxsift.geometry.problems import hash_group
from boxsift.geometry.shapes import Shape, load_shape, store_shape
from boxsift.jit.primitives import advance, f32, i32, i64, trailing_zeros
from boxsift.jit.records import I64, Floats, Ints

CELL_BITS = 5
LEFT, TOP, RIGHT, BOTTOM, GROUP, WORD_ENTRIES = range(0, 6 * WARP, WARP)  # a word's tables
LIVE, KEPT, STATE_WORDS = range(0, 3 * WARPS, WARPS)

# Shared memory
TABLES = STAGE  # int32 [WARPS, WORD_ENTRIES]
STATES = TABLES + 4 * WARPS * WORD_ENTRIES  # int32 [2, STATE_WORDS]; rounds alternate between the halves
GROUPS = STATES + 8 * STATE_WORDS  # int64 [THREADS]
SHAPES = GROUPS + 8 * THREADS  # float32 [THREADS, 4 or 5]
LINES = SHAPES + 20 * THREADS  # float32 [2, WARP], rising; beyond the reach of ranking, so that they last
BATCH_END = LINES + 8 * WARP


class Probe(NamedTuple):
    """A box in search of the members that suppress it."""

    shape: Any
    group: I64
    entries: Any  # where it looks in each table
    stop: I64  # members from here on are no better than it


def store_member(place: int, shape: Shape, group: int) -> None:
    store_shape(shared(SHAPES, f32), place, shape)
    shared(GROUPS, i64)[place] = group


def member_shape(place: int) -> Shape:
    return load_shape(shared(SHAPES, f32), place)


def draw_lines(team: int, count: int, rule: Rule) -> None:
    """Lays the grid through a sample of the members: the first warp sorts their left sides, the second their tops."""
    axis, lane = warp_index(), lane_index()
    team_barrier(team)
    if axis < 2:
        region = core(member_shape(lane * count >> CELL_BITS), rule)
        side = region[1] if axis else region[0]
        rough, below = i32(ordered(side) & -WARP | lane), i32(0)  # unique; a search is monotonic in any case
        for other in range(WARP):
            below = i32(below + (shuffle(rough, other) < rough))
        shared(LINES, f32)[axis * WARP + below] = side


def cell_of(coordinate: float, lines: Floats) -> int:
    cell = i32(0)
    for power in range(CELL_BITS):
        further = i32(cell + (WARP >> 1 + power))
        cell = further if lines[further] <= coordinate else cell
    return cell


def make_probe(shape: Shape, group: int, region: Core, stop: int) -> Probe:
    """A rival must start before this box ends, and end after it starts."""
    columns, rows = shared(LINES, f32), shared(LINES + 4 * WARP, f32)
    left, top = cell_of(region[0], columns), cell_of(region[1], rows)
    right, bottom = cell_of(region[2], columns), cell_of(region[3], rows)
    return Probe(shape, group, (right, bottom, left, top, i32(hash_group(group, CELL_BITS))), stop)


def compare_lanes(cell: int) -> tuple[int, int]:
    """For lane n, the masks of the lanes whose cell is below n, and equal to n."""
    below, equal = i32(0), i32(-1)
    for power in range(CELL_BITS):
        to_sign = 32 - CELL_BITS + power
        theirs, mine = ballot(i32(cell << to_sign) < i32(0)), i32(i32(lane_index() << to_sign) >> 31)
        below, equal = i32(below | equal & mine & ~theirs), i32(equal & ~(mine ^ theirs))
    return below, equal


def tabulate(team: int, count: int, rule: Rule) -> Probe:
    """Fills the tables for the first `count` members, and returns the probe of this thread's. Starts with a barrier."""
    me = thread_index()
    team_barrier(team)
    shape, group = member_shape(min(me, count - 1)), shared(GROUPS, i64)[min(me, count - 1)]
    probe = Probe(shape, group, (i32(0), i32(0), i32(0), i32(0), i32(0)), me)
    if me & -WARP < count:
        probe = make_probe(shape, group, core(shape, rule), me)
        right, bottom, left, top, hashed = probe.entries
        entry = advance(shared(TABLES, i32), warp_index() * WORD_ENTRIES + lane_index())
        lefts, tops = compare_lanes(left), compare_lanes(top)
        entry[LEFT], entry[TOP] = i32(lefts[0] | lefts[1]), i32(tops[0] | tops[1])
        entry[RIGHT], entry[BOTTOM] = i32(~compare_lanes(right)[0]), i32(~compare_lanes(bottom)[0])
        entry[GROUP] = compare_lanes(hashed)[1]
    if me < STATE_WORDS:
        shared(STATES, i32)[me] = i32(-1 if me < KEPT else 0)
    team_barrier(team)
    return probe


def nearby(probe: Probe, word: int) -> int:
    """The members of a word that the tables cannot rule out."""
    tables, at = advance(shared(TABLES, i32), word * WORD_ENTRIES), probe.entries
    sides = tables[LEFT + at[0]] & tables[TOP + at[1]] & tables[RIGHT + at[2]] & tables[BOTTOM + at[3]]
    return i32(sides & tables[GROUP + at[4]])


def start_walk(probe: Probe) -> tuple[int, int, int]:
    """A walk through the nearby members, best first: the words to come, the word at hand, and what is left of it."""
    words = i32(0)
    for word in range(probe.stop + WARP - 1 >> 5):
        if nearby(probe, word):
            words = i32(words | i32(1 << word))
    return words, i32(0), i32(0)


def next_rival(probe: Probe, walk: tuple[int, int, int], state: Ints, rule: Rule) -> tuple[int, int, int]:
    """Walks on until the lowest bit left is a live member that would suppress the box, or until no bit is left."""
    words, word, near = walk
    while near | words:
        if near == 0:
            word, words = i32(trailing_zeros(words)), i32(words & words - 1)
            near = i32(
                nearby(probe, word) & state[LIVE + word] & lanes_below(min(i32(probe.stop - WARP * word), i32(WARP)))
            )
        if near:
            other = WARP * word + trailing_zeros(near)
            if suppresses(member_shape(other), probe.shape, rule) and shared(GROUPS, i64)[other] == probe.group:
                break
            near = i32(near & near - 1)
    return words, word, near


def is_suppressed(shape: Shape, group: int, count: int, rule: Rule) -> bool:
    """Whether any of the tabulated members suppresses a box."""
    probe = make_probe(shape, group, core(shape, rule), count)
    return next_rival(probe, start_walk(probe), shared(STATES, i32), rule)[2] != 0


def settle(team: int, count: int, rule: Rule) -> Ints:
    """Greedy NMS of the members, which are in order. Returns the bits of those kept.

    Each thread walks to its member's best live rival and waits there: if that is kept the member goes, and if it
    goes the walk continues. The best undecided member never waits, and real batches take a handful of rounds.
    """
    probe, state, following = tabulate(team, count, rule), shared(STATES, i32), shared(STATES + 4 * STATE_WORDS, i32)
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
