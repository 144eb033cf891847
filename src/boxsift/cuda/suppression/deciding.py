"""Decides the boxes of a tree in order of rank, a warp for each, in tiles of a few.

A warp searches the tree for better boxes that would suppress its own, and waits until one of them is kept or all
are dropped. Tiles are handed out by ticket and wait only on earlier tiles, whose blocks are therefore running or
finished. That rules out deadlock, whatever else shares the GPU.
"""

from typing import NamedTuple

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
    shuffle,
    thread_index,
)
from boxsift.cuda.sorting import Sizes, size_of
from boxsift.cuda.suppression.searching import Query, find_suppressor, is_rival, load_box
from boxsift.cuda.suppression.tree import (
    DROPPED,
    KEPT,
    NOBODY,
    TICKET,
    Node,
    Tree,
    kept_totals,
    load_node,
    may_meet,
    of_image,
)
from boxsift.geometry.indices import split
from boxsift.geometry.overlap import Rule
from boxsift.jit.primitives import advance, i32, trailing_zeros
from boxsift.jit.records import I32, Ints

TILE = 8
TILE_THREADS = TILE * WARP

# Shared memory, all int32
NEXT_TILE = 0
RIVALS = NEXT_TILE + 4  # [TILE]: the better boxes of the tile that would suppress each
VERDICTS = RIVALS + 4 * TILE  # [TILE]: as far as the boxes outside the tile decide them
DECIDING_END = VERDICTS + 4 * TILE


class Deciding(NamedTuple):
    tree: Tree
    sizes: Sizes
    queue: Ints  # [image, room]: the positions of the boxes to decide, by rank
    queued: Sizes
    rule: Rule
    wants_best: I32  # as in `Query`


def judge(job: Deciding, tree: Tree, leaves: int, position: int, peer: int, peer_leaf: Node) -> tuple[int, int]:
    """The warp's box: its verdict as far as the boxes outside its tile go, and its rivals inside."""
    box = load_box(tree, position)
    rank, query = box.leaf[1][0], Query(box, shuffle(peer_leaf[1][0], 0), leaves, job.rule, job.wants_best)
    if ballot(poll(tree.states, position) == DROPPED):
        return i32(NOBODY), i32(0)
    is_near = lane_index() < warp_index() and may_meet(peer_leaf, box.leaf)
    rivals = ballot(is_near and is_rival(tree, peer, box, job.rule))
    suppressor = find_suppressor(tree, query, rank)
    # Whoever waits for this box need not wait for the rest of its tile, unless that can change the verdict.
    if lane_index() == 0 and (suppressor < rank or rivals == 0):
        publish(tree.states, position, DROPPED if suppressor < rank else KEPT)
    return suppressor, rivals


def settle_tile(tree: Tree, size: int, position: int, rank: int) -> None:
    """Greedy NMS of the tile by one warp, a lane for each box. After n rounds the first n bits are final."""
    is_box, rivals, verdict = lane_index() < size, i32(0), i32(NOBODY)
    if is_box:
        rivals, verdict = shared(RIVALS, i32)[lane_index()], shared(VERDICTS, i32)[lane_index()]
    alive, kept, before = verdict == rank, i32(0), i32(-1)
    while kept != before:
        before, kept = kept, ballot(alive and rivals & kept == 0)
    rival_rank = shuffle(rank, trailing_zeros(i32(rivals & kept | 1 << TILE)))
    if is_box:
        if alive and rivals:
            publish(tree.states, position, DROPPED if rivals & kept else KEPT)
        tree.verdicts[rank] = min(verdict, rival_rank) if rivals & kept else verdict
        if alive and rivals & kept == 0:
            atomic_add(kept_totals(tree), rank // THREADS, 1)


def decide(job: Deciding, blocks: int) -> None:
    image, next_tile = split(block_index(), blocks)[0], shared(NEXT_TILE, i32)
    tree, queue = of_image(job.tree, image), advance(job.queue, image * job.tree.room)
    leaves, queued = size_of(job.sizes, image), i32(size_of(job.queued, image))
    while True:
        if thread_index() == 0:
            next_tile[0] = atomic_add(tree.tallies, TICKET, 1)
        barrier()
        first = i32(next_tile[0] * TILE)
        size = min(i32(queued - first), i32(TILE))
        if size <= 0:
            return
        peer = queue[first + min(i32(lane_index()), i32(size - 1))]
        peer_leaf = load_node(tree, 0, peer)
        if warp_index() < size:
            verdict, rivals = judge(job, tree, leaves, shuffle(peer, warp_index()), peer, peer_leaf)
            if lane_index() == 0:
                shared(VERDICTS, i32)[warp_index()], shared(RIVALS, i32)[warp_index()] = verdict, rivals
        barrier()
        if warp_index() == 0:
            settle_tile(tree, size, peer, peer_leaf[1][0])
