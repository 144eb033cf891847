"""Builds the tree of `tree.py`: first the two lists of keys, and once those are sorted, the leaves and the nodes."""

from typing import NamedTuple

from boxsift.cuda.block import STAGE, THREADS, WARPS, lane_index, warp_index
from boxsift.cuda.primitives import ballot, barrier, block_index, load_four, shared, store_four, thread_index, warp_sum
from boxsift.cuda.sorting import INVALID, Sizes, count_below, size_of, sort_block
from boxsift.cuda.suppression.tree import (
    DROPPED,
    FAN_BITS,
    HASH_BITS,
    TICKET,
    UNDECIDED,
    Node,
    Tree,
    as_sides,
    kept_totals,
    level_nodes,
    load_node,
    no_node,
    of_image,
    pack_marks,
    parent_of,
    store_node,
    unpack_marks,
)
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY, make_key
from boxsift.geometry.overlap import Core, core, is_empty, no_core
from boxsift.geometry.problems import Suppression, hash_group, read_entry
from boxsift.geometry.shapes import Shape, real, store_shape
from boxsift.jit.primitives import advance, bitcast, count_ones, f32, fmax, fmin, i32, i64, leading_zeros, pointer
from boxsift.jit.records import I64, Address, Longs

SIZE_BITS, CURVE_BITS = 2, 32  # a position's key holds the hash and these, as far as they fit, and then the index
OCTAVES_PER_SIZE = 3  # much larger boxes stand apart, or they would widen every node
MANTISSA_BITS, EXPONENT_BIAS, FAR = 23, 127, 2.0**60

# Shared memory
PARENTS = STAGE  # int32 [WARPS, 4] of sides
PARENT_MARKS = PARENTS + 16 * WARPS  # int64 [WARPS]


class Entries(NamedTuple):
    job: Suppression
    sizes: Sizes
    listed: Address  # int64 [image, sizes.most]: keys to use instead of the scores; may be null
    keys: Longs  # [image, (by score, by position), room]


class Planting(NamedTuple):
    entries: Entries
    tree: Tree
    level: I64


def read_keyed(entries: Entries, image: int, index: int) -> tuple[int, Shape, Core, int]:
    """A box's key by score, and its shape, core and group."""
    valid, shape, score, group = read_entry(entries.job, image, index)
    key = pointer(entries.listed, i64)[image * entries.sizes.most + index] if entries.listed else make_key(score, index)
    return key if valid else INVALID | index, shape, core(shape, entries.job.rule) if valid else no_core(), group


def octave(length: float) -> int:
    return i64(bitcast(length, i32) >> MANTISSA_BITS & 255)


def typical_octaves(sample: Core) -> tuple[int, int]:
    """The mean exponents of the widths and heights of the warp's samples."""
    usable = (sample[2] > sample[0]) & (sample[3] > sample[1])
    samples = max(count_ones(ballot(usable)), 1)
    x = warp_sum(octave(sample[2] - sample[0]) if usable else 0)
    y = warp_sum(octave(sample[3] - sample[1]) if usable else 0)
    return split(x, samples)[0], split(y, samples)[0]


def spread_cell(low: float, high: float, typical: int) -> int:
    """The cell of a core's centre on one axis, with its lowest 16 bits moved to the even places."""
    scale = bitcast(i32(max(2 * EXPONENT_BIAS - 1 - typical, 0) << MANTISSA_BITS), f32)
    bits = i64(fmin(f32(FAR), fmax(f32(-FAR), (low + high) * scale))) & 0xFFFF
    bits = (bits | bits << 8) & 0x00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F
    bits = (bits | bits << 2) & 0x33333333
    return (bits | bits << 1) & 0x55555555


def index_bits(count: int) -> int:
    return 64 - leading_zeros(count)


def position_key(region: Core, group: int, typical: tuple[int, int], index: int, count: int) -> int:
    octaves = max(octave(region[2] - region[0]) - typical[0], octave(region[3] - region[1]) - typical[1])
    size = (1 << SIZE_BITS) - 1 if is_empty(region) else min(max(octaves, 0) // OCTAVES_PER_SIZE, (1 << SIZE_BITS) - 2)
    curve = spread_cell(region[0], region[2], typical[0]) | spread_cell(region[1], region[3], typical[1]) << 1
    curve_bits = min(63 - HASH_BITS - SIZE_BITS - index_bits(count), CURVE_BITS)
    family = hash_group(group, HASH_BITS) << SIZE_BITS | size
    return (family << curve_bits | curve & (1 << curve_bits) - 1) << index_bits(count) | index


def sort_runs(entries: Entries, blocks: int) -> None:
    """Makes both lists of keys, sorted in runs of THREADS."""
    which, block = split(block_index(), blocks)
    image, by_position = which >> 1, which & 1
    count, keys = size_of(entries.sizes, image), advance(entries.keys, which * entries.sizes.room)
    while block * THREADS < count:
        index = block * THREADS + thread_index()
        key, _, region, group = read_keyed(entries, image, min(index, count - 1))
        if by_position:
            sample = read_keyed(entries, image, lane_index() * count >> FAN_BITS)[2]
            key = position_key(region, group, typical_octaves(sample), index, count)
        key = sort_block(key if index < count else NO_KEY, min(count - block * THREADS, THREADS))
        if index < count:
            keys[index] = key
        block += blocks
        barrier()


def make_leaf(entries: Entries, tree: Tree, image: int, position: int, count: int) -> Node:
    by_score = advance(entries.keys, 2 * image * tree.room)
    index = by_score[tree.room + position] & (1 << index_bits(count)) - 1
    key, shape, region, group = read_keyed(entries, image, index)
    rank, hashed = count_below(by_score, count, 1 << index_bits(count - 1), key), i32(hash_group(group, HASH_BITS))
    store_shape(pointer(tree.shapes, real), position, shape)
    tree.groups[position], tree.positions[rank] = group, i32(position)
    tree.states[position] = i32(UNDECIDED if key < INVALID else DROPPED)
    return as_sides(region), (i32(rank), hashed, hashed)


def grow_tree(job: Planting, blocks: int) -> None:
    """Builds the two levels above `job.level`. At level 0, also the leaves."""
    image, block = split(block_index(), blocks)
    tree, level, count = of_image(job.tree, image), job.level, size_of(job.entries.sizes, image)
    parents, parent_marks = shared(PARENTS, i32), shared(PARENT_MARKS, i64)
    if block == 0 and thread_index() == 0:
        tree.tallies[TICKET] = i32(0)
    while block * THREADS < level_nodes(count, level):
        index, node = block * THREADS + thread_index(), no_node()
        if index < level_nodes(count, level) and level:
            node = load_node(tree, level, index)
        elif index < level_nodes(count, level):
            node = make_leaf(job.entries, tree, image, index, count)
            store_node(tree, 0, index, node)
        node = parent_of(node)
        if lane_index() == 0:
            store_node(tree, level + 1, index >> FAN_BITS, node)
            store_four(parents, warp_index(), node[0])
            parent_marks[warp_index()] = pack_marks(node[1])
        barrier()
        if warp_index() == 0:
            node = parent_of((load_four(parents, lane_index()), unpack_marks(parent_marks[lane_index()])))
            if lane_index() == 0:
                store_node(tree, level + 2, block, node)
                kept_totals(tree)[block] = i32(0)
        block += blocks
        barrier()
