"""A warp searches the tree for the better boxes that would suppress one box, and waits for their verdicts."""

from typing import Any, NamedTuple

from boxsift.cuda.block import lane_index
from boxsift.cuda.primitives import ballot, poll, warp_min
from boxsift.cuda.suppression.tree import (
    DROPPED,
    FAN_BITS,
    KEPT,
    NO_RANK,
    PAST_TOP,
    UNDECIDED,
    Tree,
    child_of,
    level_nodes,
    load_node,
    may_meet,
    top_level,
)
from boxsift.geometry.overlap import Rule, suppresses
from boxsift.geometry.shapes import load_shape, real
from boxsift.jit.primitives import i32, pointer, trailing_zeros
from boxsift.jit.records import I32, I64

# A search's bound, lowered by kept rivals; the rank and position of the best undecided rival that this lane met; and
# how many it met.
Findings = tuple[int, int, int, int]


class Box(NamedTuple):
    position: I32
    leaf: Any
    shape: Any
    group: I64


class Query(NamedTuple):
    box: Box
    first_peer: I32  # it does not wait for boxes from this rank on
    leaves: I64
    rule: Rule
    wants_best: I32  # otherwise any suppressor will do, and its rank is given as 0


def load_box(tree: Tree, position: int) -> Box:
    shape = load_shape(pointer(tree.shapes, real), position)
    return Box(i32(position), load_node(tree, 0, position), shape, tree.groups[position])


def is_rival(tree: Tree, position: int, box: Box, rule: Rule) -> bool:
    same_group = tree.groups[position] == box.group
    return suppresses(load_shape(pointer(tree.shapes, real), position), box.shape, rule) & same_group


def near_rank(tree: Tree, query: Query, level: int, index: int) -> int:
    """The best rank under a node, or NO_RANK if nothing there can suppress the box."""
    if index >= i32(level_nodes(query.leaves, level)):
        return i32(NO_RANK)
    node = load_node(tree, level, index)
    return node[1][0] if may_meet(node, query.box.leaf) else i32(NO_RANK)


def tighten(query: Query, bound: int, kept_rank: int) -> int:
    """Lowers the bound to the best of the ranks of kept rivals that the lanes have found."""
    best = warp_min(kept_rank)
    if best >= bound:
        return bound
    return best if query.wants_best else i32(0)


def visit_leaves(tree: Tree, query: Query, parent: int, findings: Findings) -> Findings:
    bound, held_rank, held, met = findings
    position = child_of(parent, lane_index())
    rank, state = near_rank(tree, query, 0, position), i32(DROPPED)
    if ballot(rank < bound):
        if rank < bound:
            polled = poll(tree.states, position)
            state = polled if is_rival(tree, position, query.box, query.rule) else state
        if (state == UNDECIDED) & (rank < query.first_peer):
            held_rank, held, met = min(rank, held_rank), position if rank < held_rank else held, i32(met + 1)
        bound = tighten(query, bound, rank if state == KEPT else i32(NO_RANK))
    return bound, held_rank, held, met


def search(tree: Tree, query: Query, bound: int) -> Findings:
    """Looks, without waiting, for rivals that rank before `bound`: beside the box, then from the top, best first.

    A lane looks after one child of each node, and `due` has a bit for each level at which that is still to be visited.
    """
    home, level, parent = i32(query.box.position >> FAN_BITS), top_level(query.leaves), i32(0)
    findings, due = visit_leaves(tree, query, home, (bound, i32(NO_RANK), i32(0), i32(0))), i32(1 << level)
    while level < i32(PAST_TOP) and findings[0] > i32(0):
        index, bit = child_of(parent, lane_index()), i32(1 << level)
        rank = near_rank(tree, query, level, index) if i32(due & bit) else i32(NO_RANK)
        if level == i32(1) and index == home:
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
            level, parent = climb(due, level, parent)
    return findings


def climb(due: int, level: int, parent: int) -> tuple[int, int]:
    """To the lowest level at which any lane's child is due, or to PAST_TOP."""
    above = warp_min(trailing_zeros(i32(due | 1 << PAST_TOP)))
    return above, i32(parent >> FAN_BITS * (above - level))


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
