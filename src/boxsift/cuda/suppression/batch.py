"""Suppression within one block: of any box by the members, and of the members among themselves."""

from boxsift.cuda.block import THREADS, WARPS, lane_index, lanes_below, warp_has_item, warp_index
from boxsift.cuda.primitives import WARP, ballot, barrier, block_count, shared, thread_index, warp_sum
from boxsift.cuda.suppression.members import MEMBERS_END, Probe, is_rival, member_probe, nearby, tabulate
from boxsift.geometry.overlap import Rule
from boxsift.jit.primitives import advance, count_ones, i32, leading_zeros
from boxsift.jit.records import Ints

WORDS_AT_ONCE = 4
MOST_STEPS_BITS = 3  # a round allows at most two to this power steps
LIVE, KEPT, STATE_WORDS = range(0, 3 * WARPS, WARPS)  # a state has a bit for each member that is not beaten, or is kept

# Shared memory
STATES = MEMBERS_END  # int32 [2, STATE_WORDS]; rounds alternate between the halves
BATCH_END = STATES + 8 * STATE_WORDS

Walk = tuple[int, int, int]  # through the nearby members, best first: words to come, this word, and its bits to come


def open_batch(count: int, rule: Rule) -> None:
    """Files the first `count` members, all of them live. Starts and ends with a barrier."""
    barrier()
    if warp_index() == 0:
        state = advance(shared(STATES, i32), lane_index())
        state[LIVE], state[KEPT] = i32(-1), i32(0)
    tabulate(count, rule)
    barrier()


def start_walk(probe: Probe, stop: int) -> Walk:
    """Through the members before `stop`."""
    words, first = i32(0), i32(0)
    while i32(WARP * first) < i32(stop):
        some = i32(0)
        for k in range(WORDS_AT_ONCE):  # tables past the last word hold nonsense, which does no harm here
            some = i32(some | (i32(1 << k) if nearby(probe, first + k) else i32(0)))
        words, first = i32(words | i32(some << first)), i32(first + WORDS_AT_ONCE)
    return i32(words & lanes_below(stop + WARP - 1 >> 5)), i32(0), i32(0)


def next_rival(probe: Probe, stop: int, walk: Walk, state: Ints, rule: Rule, steps: int) -> tuple[int, Walk]:
    """Walks at most `steps` on, to a live member that would suppress the box. Returns its bit in the word, or 0."""
    (words, word, near), last_word, last_bits = walk, i32(stop >> 5), lanes_below(stop & WARP - 1)
    near = i32(near & state[LIVE + word])
    while (i32(near | words) != i32(0)) & (steps > i32(0)):
        if near == i32(0):
            word, words = lowest_place(words), i32(words & words - 1)
            near = i32(nearby(probe, word) & state[LIVE + word] & (last_bits if word == last_word else i32(-1)))
        bit, member = i32(near & -near), i32(WARP * word + lowest_place(near))
        near, steps = i32(near ^ bit), i32(steps - 1)
        if (bit != i32(0)) & is_rival(probe, member, rule):
            return bit, (words, word, near)
    return i32(0), (words, word, near)


def lowest_place(bits: int) -> int:
    """0 if there is no bit. It takes one slow instruction, where `trailing_zeros` takes two."""
    return i32(WARP - 1 - leading_zeros(i32(bits & -bits | 1)))


def is_suppressed(probe: Probe, count: int, rule: Rule) -> bool:
    """Whether any member of the open batch suppresses a box."""
    return next_rival(probe, count, start_walk(probe, count), shared(STATES, i32), rule, i32(THREADS))[0] != 0


def kept_before_warp(state: Ints) -> int:
    return warp_sum(count_ones(state[KEPT + lane_index()]) if lane_index() < warp_index() else 0)


def steps_allowed(rounds: int) -> int:
    """Few at first: most members go in the early rounds, and later steps can pass those by."""
    return i32(1 << max(min(i32(rounds - 1), i32(MOST_STEPS_BITS)), i32(0)))


def record_votes(state: Ints, live: bool, kept: bool) -> None:
    live_lanes, kept_lanes = ballot(live), ballot(kept)
    if lane_index() == 0:
        state[LIVE + warp_index()], state[KEPT + warp_index()] = live_lanes, kept_lanes


def settle(count: int, wanted: int, rule: Rule) -> Ints:
    """Greedy NMS of the members, which are in order. Returns the bits of those kept, right up to the `wanted`-th.

    Each thread walks to its member's best live rival and waits there: if that is kept the member goes, and if it
    goes the walk continues. The best undecided member never waits, and real batches take a handful of rounds.
    """
    open_batch(count, rule)
    me, half, rounds, rival = i32(thread_index()), i32(0), i32(0), i32(0)
    probe, live = member_probe(min(me, i32(count - 1))), me < i32(count)
    undecided, walk = live, start_walk(probe, me if live else i32(0))
    while True:
        state, half = advance(shared(STATES, i32), half), i32(half ^ STATE_WORDS)
        following = advance(shared(STATES, i32), half)
        if warp_has_item(count):
            if rounds > i32(1) and kept_before_warp(state) >= i32(wanted):
                undecided = live = False
            if undecided:
                if i32(rival & state[LIVE + walk[1]]) == i32(0):
                    rival, walk = next_rival(probe, me, walk, state, rule, steps_allowed(rounds))
                live = i32(rival & state[KEPT + walk[1]]) == i32(0)
                undecided = live and i32(rival | walk[0] | walk[2]) != i32(0)
            record_votes(following, live, live and not undecided)
        if block_count(undecided) == 0:
            return advance(following, KEPT)
        rounds = i32(rounds + 1)


def has_bit(words: Ints, place: int) -> bool:
    return words[place >> 5] >> (place & WARP - 1) & 1 != 0
