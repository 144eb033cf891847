"""Suppression within one block: of any box by the members, and of the members among themselves."""

from boxsift.cuda.block import THREADS, WARPS, lane_index, lanes_below, warp_index
from boxsift.cuda.members import MEMBERS_END, Probe, is_rival, member_probe, nearby, tabulate
from boxsift.cuda.primitives import WARP, ballot, load_four, shared, team_barrier, team_count, warp_sum
from boxsift.geometry.overlap import Rule
from boxsift.jit.primitives import count_ones, i32, leading_zeros, trailing_zeros

PARTS = 4  # threads that share a member's search
TILE_WORDS = WARPS // PARTS
TILE = WARP * TILE_WORDS
WORDS_AT_ONCE = 4

# Shared memory
VOTES = MEMBERS_END  # int32 [2, WARPS, PARTS]: whom each part finds beaten; rounds alternate between the halves
BATCH_END = VOTES + 8 * WARPS * PARTS


def team_for(members: int) -> int:
    return i32(min(PARTS * (max(members, 1) + WARP - 1 & -WARP), THREADS))


def near_words(probe: Probe, count: int) -> int:
    words, first = i32(0), i32(0)
    while i32(WARP * first) < i32(count):
        some = i32(0)
        for k in range(WORDS_AT_ONCE):  # tables past the last word hold nonsense, which does no harm here
            some = i32(some | (i32(1 << k) if nearby(probe, first + k) else i32(0)))
        words, first = i32(words | i32(some << first)), i32(first + WORDS_AT_ONCE)
    return i32(words & lanes_below(count + WARP - 1 >> 5))


def is_suppressed(probe: Probe, count: int, rule: Rule) -> bool:
    """Whether any member suppresses a box. Each lane goes through the words at its own pace."""
    words, word, near = near_words(probe, count), i32(0), i32(0)
    while i32(near | words):
        if near == i32(0):
            word, words = i32(trailing_zeros(words)), i32(words & words - 1)
            near = i32(nearby(probe, word) & lanes_below(min(i32(count - WARP * word), i32(WARP))))
        other = WARP * word + trailing_zeros(i32(near | 1 << WARP - 1))
        if (near != i32(0)) & is_rival(probe, other, rule):
            return True
        near = i32(near & near - 1)
    return False


def rivals_in(probe: Probe, word: int, among: int, rule: Rule) -> int:
    """Which of some members of a word would suppress the box."""
    near, rivals = i32(nearby(probe, word) & among), i32(0)
    while near:
        lane = i32(WARP - 1 - leading_zeros(near))
        bit = i32(1 << lane)
        near, rivals = i32(near ^ bit), i32(rivals | (bit if is_rival(probe, WARP * word + lane, rule) else i32(0)))
    return rivals


def standing(half: int, word: int) -> int:
    """The members of a word that no part finds beaten."""
    votes = load_four(shared(VOTES, i32), half * WARPS + word)
    return i32(~(votes[0] | votes[1] | votes[2] | votes[3]))


def vote(half: int, word: int, beaten: bool) -> None:
    mask = ballot(beaten)
    if lane_index() == 0:
        shared(VOTES, i32)[(half * WARPS + word) * PARTS + (warp_index() & PARTS - 1)] = mask


def rivals_in_tile(probe: Probe, word: int, own_word: int, rule: Rule) -> int:
    if word > own_word:
        return i32(0)
    better = lanes_below(lane_index()) if word == own_word else i32(-1)
    return rivals_in(probe, word, i32(standing(0, word) & better), rule)


def settle_tile(team: int, first_word: int, count: int, rule: Rule) -> None:
    """Each thread takes one member, and every fourth word of those before it.

    First the kept members of earlier tiles strike. The rest is a fixed point: a member stands unless a rival does.
    Rivals are always better, so n rounds settle every chain of n, and real tiles take a handful.
    """
    part, word = i32(warp_index() & PARTS - 1), i32(first_word + warp_index() // PARTS)
    member = i32(WARP * word + lane_index())
    probe, struck, earlier = member_probe(min(member, i32(count - 1))), member >= i32(count), part
    while earlier < first_word and not struck:
        struck, earlier = rivals_in(probe, earlier, standing(0, earlier), rule) != 0, i32(earlier + PARTS)
    vote(0, word, struck)
    team_barrier(team)

    low, high = i32(min(first_word + part, word)), i32(min(first_word + part + PARTS, word))
    low_rivals = high_rivals = i32(0)
    if standing(0, word) >> lane_index() & 1:
        low_rivals = rivals_in_tile(probe, first_word + part, word, rule)
        high_rivals = rivals_in_tile(probe, first_word + part + PARTS, word, rule)
    beaten, changed, half = struck, True, i32(0)
    while changed:
        now = struck | (i32(low_rivals & standing(half, low) | high_rivals & standing(half, high)) != 0)
        half = i32(half ^ 1)
        vote(half, word, now)
        beaten, changed = now, team_count(team, now != beaten) != 0


def settle(team: int, count: int, wanted: int, rule: Rule) -> int:
    """Greedy NMS of the members, which are in order, until `wanted` are kept. Returns how many it has decided."""
    tabulate(team, count, rule)
    words, kept = i32(0), i32(0)
    while i32(WARP * words) < i32(count) and kept < wanted:
        settle_tile(team, words, count, rule)
        words = i32(min(words + TILE_WORDS, count + WARP - 1 >> 5))
        kept = warp_sum(count_ones(standing(0, lane_index())) if i32(lane_index()) < words else 0)
    return i32(WARP * words)


def is_kept(member: int, decided: int) -> bool:
    return member < decided and standing(0, member >> 5) >> (member & WARP - 1) & 1 != 0
