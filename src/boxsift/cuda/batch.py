"""Suppression within one block: of any box by the members, and of the members among themselves."""

from boxsift.cuda.block import WARPS, lane_index, lanes_below, warp_index
from boxsift.cuda.members import MEMBERS_END, Probe, is_rival, member_probe, nearby, tabulate
from boxsift.cuda.primitives import WARP, ballot, shared, team_barrier, team_count, thread_index
from boxsift.geometry.overlap import Rule
from boxsift.jit.primitives import advance, i32, trailing_zeros
from boxsift.jit.records import Ints

WORDS_AT_ONCE = 4
LIVE, KEPT, STATE_WORDS = range(0, 3 * WARPS, WARPS)  # a state has a bit for each member that is not beaten, or is kept

# Shared memory
STATES = MEMBERS_END  # int32 [2, STATE_WORDS]; rounds alternate between the halves
BATCH_END = STATES + 8 * STATE_WORDS

Walk = tuple[
    int, int, int
]  # through the nearby members, best first: the words to come, this word, and its bits to come


def open_batch(team: int, count: int, rule: Rule) -> None:
    """Files the first `count` members, all of them live. Starts and ends with a barrier."""
    team_barrier(team)
    if warp_index() == 0:
        state = advance(shared(STATES, i32), lane_index())
        state[LIVE], state[KEPT] = i32(-1), i32(0)
    tabulate(count, rule)
    team_barrier(team)


def start_walk(probe: Probe, stop: int) -> Walk:
    """Through the members before `stop`."""
    words, first = i32(0), i32(0)
    while i32(WARP * first) < i32(stop):
        some = i32(0)
        for k in range(WORDS_AT_ONCE):  # tables past the last word hold nonsense, which does no harm here
            some = i32(some | (i32(1 << k) if nearby(probe, first + k) else i32(0)))
        words, first = i32(words | i32(some << first)), i32(first + WORDS_AT_ONCE)
    return i32(words & lanes_below(stop + WARP - 1 >> 5)), i32(0), i32(0)


def next_rival(probe: Probe, stop: int, walk: Walk, state: Ints, rule: Rule) -> Walk:
    """Walks on until the lowest bit left is a live member that would suppress the box, or until no bit is left."""
    words, word, near = walk
    while i32(near | words):
        if near == i32(0):
            word, words = i32(trailing_zeros(words)), i32(words & words - 1)
            near = i32(nearby(probe, word) & state[LIVE + word] & lanes_below(min(i32(stop - WARP * word), i32(WARP))))
        if (near != i32(0)) & is_rival(probe, WARP * word + trailing_zeros(i32(near | 1 << WARP - 1)), rule):
            break
        near = i32(near & near - 1)
    return words, word, near


def is_suppressed(probe: Probe, count: int, rule: Rule) -> bool:
    """Whether any member of the open batch suppresses a box."""
    return next_rival(probe, count, start_walk(probe, count), shared(STATES, i32), rule)[2] != 0


def settle(team: int, count: int, rule: Rule) -> Ints:
    """Greedy NMS of the members, which are in order. Returns the bits of those kept.

    Each thread walks to its member's best live rival and waits there: if that is kept the member goes, and if it
    goes the walk continues. The best undecided member never waits, and real batches take a handful of rounds.
    """
    open_batch(team, count, rule)
    me, half = i32(thread_index()), i32(0)
    probe, live = member_probe(min(me, i32(count - 1))), me < i32(count)
    undecided, (words, word, near) = live, start_walk(probe, me if live else i32(0))
    while True:
        state, half = advance(shared(STATES, i32), half), i32(half ^ STATE_WORDS)
        if undecided:
            if i32(near & -near & state[LIVE + word]) == i32(0):
                words, word, near = next_rival(probe, me, (words, word, i32(near & state[LIVE + word])), state, rule)
            live = i32(near & -near & state[KEPT + word]) == i32(0)
            undecided = live and near != i32(0)
        live_lanes, kept_lanes, following = (
            ballot(live),
            ballot(live and not undecided),
            advance(shared(STATES, i32), half),
        )
        if lane_index() == 0:
            following[LIVE + warp_index()], following[KEPT + warp_index()] = live_lanes, kept_lanes
        if team_count(team, undecided) == 0:
            return advance(following, KEPT)


def has_bit(words: Ints, place: int) -> bool:
    return words[place >> 5] >> (place & WARP - 1) & 1 != 0
