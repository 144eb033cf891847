"""Decides every box of a tree, a warp for each, in tiles of consecutive ranks.

A warp searches the tree for better boxes that would suppress its own, and waits until one of them is kept or all
are dropped. Tiles are handed out by ticket and wait only on earlier tiles, whose blocks are therefore running or
finished. That rules out deadlock, whatever else shares the GPU.
"""

from typing import Any, NamedTuple

from boxsift.cuda.block import THREADS, lane_index, warp_index
from boxsift.cuda.primitives import (
    WARP,
    atomic_add,
    ballot,
    barrier,
    block_index,
    poll,
    publish,
    shared,
    thread_index,
    warp_min,
)
from boxsift.cuda.sorting import Sizes, size_of
from boxsift.cuda.tree import (
    DROPPED,
    FAN_BITS,
    KEPT,
    NO_RANK,
    TICKET,
    TOTALS,
    UNDECIDED,
    Tree,
    level_nodes,
    load_node,
    of_image,
)
from boxsift.geometry.indices import split
from boxsift.geometry.overlap import Rule, suppresses, touches
from boxsift.geometry.shapes import load_shape, real
from boxsift.jit.primitives import count_ones, i32, leading_zeros, pointer, trailing_zeros
from boxsift.jit.records import I32, I64, Ints

TILE = 8
TILE_THREADS = TILE * WARP
PAST_ROOT = 7  # a level that no tree has
NOBODY = -1

# Shared memory, all int32
NEXT_TILE = 0
RIVALS = NEXT_TILE + 4  # [TILE]: the better boxes of the tile that would suppress each
VERDICTS = RIVALS + 4 * TILE  # [TILE]: as far as the earlier tiles decide them
DECIDING_END = VERDICTS + 4 * TILE


# A search's bound, lowered by kept rivals; the rank and position of the best undecided rival that this lane met; and
# how many it met.
Findings = tuple[int, int, int, int]


class Deciding(NamedTuple):
    tree: Tree
    sizes: Sizes
    rule: Rule
    wants_best: I32  # otherwise any suppressor will do, and its rank is given as 0
    verdicts: Ints  # [image, rank]: its own rank if the box is kept, its suppressor's if not, NOBODY if it is invalid


class Query(NamedTuple):
    shape: Any
    group: I64
    sides: Any
    home: I32  # the parent of its own leaf
    hashed: I32
    leaves: I64
    rule: Rule
    wants_best: I32


def is_rival(tree: Tree, query: Query, position: int) -> bool:
    same_group = tree.groups[position] == query.group
    return suppresses(load_shape(pointer(tree.shapes, real), position), query.shape, query.rule) & same_group


def near_rank(tree: Tree, query: Query, level: int, index: int) -> int:
    """The best rank under a node, or NO_RANK if nothing there can suppress the box."""
    if index >= i32(level_nodes(query.leaves, level)):
        return i32(NO_RANK)
    sides, marks = load_node(tree, level, index)
    is_near = touches(sides, query.sides) & (marks[1] <= query.hashed) & (query.hashed <= marks[2])
    return marks[0] if is_near else i32(NO_RANK)


def tighten(query: Query, bound: int, kept_rank: int) -> int:
    """Lowers the bound to the best of the ranks of kept rivals that the lanes have found."""
    best = warp_min(kept_rank)
    if best >= bound:
        return bound
    return best if query.wants_best else i32(0)


def child_of(parent: int, lane: int) -> int:
    return i32(parent << FAN_BITS | lane)


def visit_leaves(tree: Tree, query: Query, parent: int, findings: Findings) -> Findings:
    bound, held_rank, held, met = findings
    position = child_of(parent, lane_index())
    rank, state = near_rank(tree, query, 0, position), i32(DROPPED)
    if ballot(rank < bound):
        if rank < bound:
            polled = poll(tree.states, position)
            state = polled if is_rival(tree, query, position) else state
        if state == UNDECIDED:
            held_rank, held, met = min(rank, held_rank), position if rank < held_rank else held, i32(met + 1)
        bound = tighten(query, bound, rank if state == KEPT else i32(NO_RANK))
    return bound, held_rank, held, met


def search(tree: Tree, query: Query, bound: int) -> Findings:
    """Looks, without waiting, for rivals that rank before `bound`: beside the box, then from the root, best first.

    A lane looks after one child of each node, and `due` has a bit for each level at which that is still to be visited.
    """
    findings = visit_leaves(tree, query, query.home, (bound, i32(NO_RANK), i32(0), i32(0)))
    level, parent = i32(max(split(63 - leading_zeros(query.leaves - 1 | 1), FAN_BITS)[0], 1)), i32(0)
    due = i32(1 << level)
    while level < i32(PAST_ROOT) and findings[0] > i32(0):
        index, bit = child_of(parent, lane_index()), i32(1 << level)
        rank = near_rank(tree, query, level, index) if i32(due & bit) else i32(NO_RANK)
        if level == i32(1) and index == query.home:
            rank = i32(NO_RANK)
        due, best = i32(due & ~bit), warp_min(rank)
        while level == i32(1) and best < findings[0]:
            findings = visit_leaves(tree, query, child_of(parent, trailing_zeros(ballot(rank == best))), findings)
            rank = i32(NO_RANK) if rank == best else rank
            best = warp_min(rank)
        if best < findings[0]:
            due = i32(due | (bit if (best < rank) & (rank < findings[0]) else i32(0)) | bit >> 1)
            level, parent = i32(level - 1), child_of(parent, trailing_zeros(ballot(rank == best)))
        else:
            above = warp_min(trailing_zeros(i32(due | 1 << PAST_ROOT)))
            level, parent = above, i32(parent >> FAN_BITS * (above - level))
    return findings


def find_suppressor(tree: Tree, query: Query, bound: int) -> int:
    """The rank of a kept box that suppresses this one and ranks before `bound`, or else `bound`."""
    while True:
        bound, held_rank, held, met = search(tree, query, bound)
        while ballot(held_rank < bound):
            state = poll(tree.states, held) if held_rank < bound else i32(DROPPED)
            bound = tighten(query, bound, held_rank if state == KEPT else i32(NO_RANK))
            if state == DROPPED:
                held_rank = i32(NO_RANK)
        if bound == 0 or ballot(met > 1) == 0:
            return bound


def judge(job: Deciding, tree: Tree, count: int, first: int, peer: int) -> tuple[int, int]:
    """The warp's box: its verdict as far as the earlier tiles go, and its rivals in this one."""
    rank = first + warp_index()
    position = tree.positions[min(rank, count - 1)]
    sides, marks = load_node(tree, 0, position)
    shape, peer_sides = load_shape(pointer(tree.shapes, real), position), load_node(tree, 0, peer)[0]
    query = Query(
        shape, tree.groups[position], sides, i32(position >> FAN_BITS), marks[1], count, job.rule, job.wants_best
    )
    if ballot(rank >= count or poll(tree.states, position) == DROPPED):
        return i32(NOBODY), i32(0)
    rivals = ballot(lane_index() < warp_index() and touches(peer_sides, sides) and is_rival(tree, query, peer))
    suppressor = find_suppressor(tree, query, i32(first))
    # Whoever waits for this box need not wait for the rest of its tile, unless that can change the verdict.
    if lane_index() == 0 and (suppressor < first or rivals == 0):
        publish(tree.states, position, DROPPED if suppressor < first else KEPT)
    return suppressor if suppressor < first else i32(rank), rivals


def settle_tile(job: Deciding, tree: Tree, image: int, count: int, first: int, peer: int) -> None:
    """Greedy NMS of the tile by one warp, a lane for each box. After n rounds the first n bits are final."""
    rank, slot = first + lane_index(), min(lane_index(), TILE - 1)
    rivals, verdict = shared(RIVALS, i32)[slot], shared(VERDICTS, i32)[slot]
    alive, kept, before = verdict == rank, i32(0), i32(-1)
    while kept != before:
        before, kept = kept, ballot(alive and rivals & kept == 0)
    if lane_index() < TILE and rank < count:
        if alive and rivals:
            publish(tree.states, peer, DROPPED if rivals & kept else KEPT)
        if alive and rivals & kept:
            verdict = i32(first + trailing_zeros(i32(rivals & kept)))
        job.verdicts[image * tree.room + rank] = verdict
    if lane_index() == 0:
        atomic_add(tree.tallies, TOTALS + first // THREADS, count_ones(kept))


def decide(job: Deciding, blocks: int) -> None:
    image = split(block_index(), blocks)[0]
    tree, count, next_tile = of_image(job.tree, image), size_of(job.sizes, image), shared(NEXT_TILE, i32)
    while True:
        if thread_index() == 0:
            next_tile[0] = atomic_add(tree.tallies, TICKET, 1)
        barrier()
        first = next_tile[0] * TILE
        if first >= count:
            return
        peer = tree.positions[min(first + (lane_index() & TILE - 1), count - 1)]
        verdict, rivals = judge(job, tree, count, first, peer)
        if lane_index() == 0:
            shared(VERDICTS, i32)[warp_index()], shared(RIVALS, i32)[warp_index()] = verdict, rivals
        barrier()
        if warp_index() == 0:
            settle_tile(job, tree, image, count, first, peer)
