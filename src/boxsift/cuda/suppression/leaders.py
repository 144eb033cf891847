"""Decides the easy boxes of a large tree, in any order, and queues the others for `deciding.py`.

A leader has no better rival, and is kept. A box whose best rival is a leader goes. In real scenes that leaves a few
in a hundred. Here a warp searches for 32 neighbours at once, where `deciding.py` needs a warp for each box.
"""

from boxsift.cuda.block import THREADS, lane_index
from boxsift.cuda.primitives import WARP, ballot, block_count, block_index, poll, publish, thread_index
from boxsift.cuda.sorting import set_size, size_of
from boxsift.cuda.suppression.deciding import Deciding
from boxsift.cuda.suppression.searching import Box, climb, is_rival, load_box
from boxsift.cuda.suppression.tree import (
    DROPPED,
    FOLLOWING,
    KEPT,
    NOBODY,
    PAST_TOP,
    UNDECIDED,
    Node,
    Tree,
    child_of,
    kept_totals,
    level_nodes,
    load_node,
    may_meet,
    no_node,
    of_image,
    parent_of,
    place_in_list,
    queued_totals,
    top_level,
)
from boxsift.geometry.indices import split
from boxsift.geometry.overlap import Rule
from boxsift.jit.primitives import count_ones, i32, trailing_zeros

FINDER_THREADS = 128
MOST_STEPS = 400  # nodes that a warp examines before it gives up; 60 is usual
QUEUED = NOBODY - 1  # a verdict for the time being


def is_child_near(tree: Tree, leaves: int, level: int, parent: int, area: Node) -> bool:
    """For this lane's child, which is on `level`."""
    index = child_of(parent, lane_index())
    return index < i32(level_nodes(leaves, level)) and may_meet(load_node(tree, level, index), area)


def meet_leaves(tree: Tree, parent: int, near: int, box: Box, rule: Rule, bound: int, state: int) -> tuple[int, int]:
    """Updates the rank of the box's best rival, and the state that follows from it."""
    while near:
        position, near = child_of(parent, trailing_zeros(near)), i32(near & near - 1)
        leaf = load_node(tree, 0, position)
        if may_meet(leaf, box.leaf) & (leaf[1][0] < bound) and is_rival(tree, position, box, rule):
            bound, state = leaf[1][0], i32(FOLLOWING + position)
    return bound, state


def first_state(tree: Tree, leaves: int, box: Box, rule: Rule) -> int:
    """Each lane has a box, and the warp goes wherever one of them may have a rival. `due` is as in `search`."""
    level, parent, bound, state, steps = top_level(leaves), i32(0), box.leaf[1][0], i32(KEPT), i32(0)
    due = i32(i32(is_child_near(tree, leaves, level, parent, parent_of(box.leaf))) << level)
    while steps < i32(MOST_STEPS):
        level, parent = climb(due, level, parent)
        if level == i32(PAST_TOP):
            return state
        lane = trailing_zeros(ballot(due >> level & 1 != 0))
        child, due = child_of(parent, lane), i32(due & due - 1) if lane == lane_index() else due
        node, steps = load_node(tree, level, child), i32(steps + 1)
        is_near = may_meet(node, box.leaf) & (node[1][0] < bound)
        if ballot(is_near):
            is_due = is_child_near(tree, leaves, level - 1, child, parent_of(box.leaf if is_near else no_node()))
            if level == i32(1):
                near = ballot(is_due)
                steps = i32(steps + count_ones(near))
                bound, state = meet_leaves(tree, child, near, box, rule, bound, state)
            else:
                level, parent, due = i32(level - 1), child, i32(due | i32(is_due) << level - 1)
    return i32(UNDECIDED)


def find_leaders(job: Deciding, blocks: int) -> None:
    image, block = split(block_index(), blocks)
    tree, leaves = of_image(job.tree, image), size_of(job.sizes, image)
    position = block * FINDER_THREADS + thread_index()
    while position & -WARP < leaves:
        state = first_state(tree, leaves, load_box(tree, min(position, leaves - 1)), job.rule)
        if position < leaves and tree.states[position] != DROPPED:
            tree.states[position] = state
        position += blocks * FINDER_THREADS


def easy_verdict(tree: Tree, rank: int, wants_best: int) -> int:
    """Other blocks change states meanwhile, but never to KEPT or from it."""
    position = tree.positions[rank]
    state = poll(tree.states, position)
    if state < FOLLOWING:
        return i32(rank if state == KEPT else (NOBODY if state == DROPPED else QUEUED))
    follows_leader = poll(tree.states, state - FOLLOWING) == KEPT
    publish(tree.states, position, DROPPED if follows_leader else UNDECIDED)
    if not follows_leader:
        return i32(QUEUED)
    return load_node(tree, 0, state - FOLLOWING)[1][0] if wants_best else i32(0)


def drop_followers(job: Deciding, blocks: int) -> None:
    image, block = split(block_index(), blocks)
    tree, count = of_image(job.tree, image), size_of(job.sizes, image)
    while block * THREADS < count:
        rank, verdict = block * THREADS + thread_index(), i32(NOBODY)
        if rank < count:
            tree.verdicts[rank] = verdict = easy_verdict(tree, rank, job.wants_best)
        kept, queued = block_count(verdict == rank), block_count(verdict == QUEUED)
        if thread_index() == 0:
            kept_totals(tree)[block], queued_totals(tree)[block] = i32(kept), i32(queued)
        block += blocks


def queue_the_rest(job: Deciding, blocks: int) -> None:
    image, block = split(block_index(), blocks)
    tree, count = of_image(job.tree, image), size_of(job.sizes, image)
    while block * THREADS < max(count, 1):
        rank = block * THREADS + thread_index()
        is_queued = rank < count and tree.verdicts[rank] == QUEUED
        place = place_in_list(queued_totals(tree), block, is_queued)
        if is_queued:
            job.queue[image * tree.room + place] = tree.positions[rank]
        if rank == max(count - 1, 0):
            set_size(job.queued, image, place + is_queued)
        block += blocks
