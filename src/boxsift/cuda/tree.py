"""A tree in which a box finds all that might suppress it, however many there are.

Boxes are sorted twice: by score, which gives each its rank, and along a Z-order curve, which gives its position.
The leaves are the boxes' cores (see `overlap.core`) by position. Each node above encloses 32 children, and knows
their best rank and the range of their groups' hashes. Any order of leaves is correct; the curve makes it quick.
"""

from typing import NamedTuple

from boxsift.cuda.block import STAGE, THREADS, WARPS, block_sum, count_before, lane_index, warp_index, warp_max
from boxsift.cuda.primitives import (
    WARP,
    ballot,
    barrier,
    block_index,
    load_four,
    shared,
    store_four,
    thread_index,
    warp_min,
    warp_sum,
)
from boxsift.cuda.sorting import INVALID, Sizes, count_below, size_of, sort_block
from boxsift.geometry.indices import split
from boxsift.geometry.keys import MAX_NUMBER, NO_KEY, make_key, ordered
from boxsift.geometry.overlap import Core, core, is_empty, no_core, touches
from boxsift.geometry.problems import Suppression, hash_group, read_entry
from boxsift.geometry.shapes import Shape, real, real_bytes, shape_size, store_shape
from boxsift.jit.primitives import advance, bitcast, count_ones, f32, fmax, fmin, i32, i64, leading_zeros, pointer, u32
from boxsift.jit.records import I64, Address, Ints, Longs

FAN_BITS = 5
NO_RANK = MAX_NUMBER
PAST_TOP = 7  # a level that no tree has
UNDECIDED, KEPT, DROPPED, FOLLOWING = range(4)  # states; to the last is added the position of the box's best rival
NOBODY = -1
HASH_BITS, SIZE_BITS, CURVE_BITS = 10, 2, 32  # a position's key holds these, as far as they fit, and then the index
OCTAVES_PER_SIZE = 3  # much larger boxes stand apart, or they would widen every node
MANTISSA_BITS, EXPONENT_BIAS, FAR = 23, 127, 2.0**60
TICKET, TOTALS = 0, 1  # the tallies: the next tile to decide, and then `kept_totals` and `queued_totals`

# Shared memory
PARENTS = STAGE  # int32 [WARPS, 4] of sides
PARENT_MARKS = PARENTS + 16 * WARPS  # int64 [WARPS]

Four = tuple[int, int, int, int]
Marks = tuple[int, int, int]  # the best rank, and the lowest and highest hash
Node = tuple[Four, Marks]


class Entries(NamedTuple):
    job: Suppression
    sizes: Sizes
    listed: Address  # int64 [image, sizes.most]: keys to use instead of the scores; may be null
    keys: Longs  # [image, (by score, by position), room]


class Tree(NamedTuple):
    sides: Ints  # [image, node, 4], as `ordered`
    marks: Longs  # [image, node]: `Marks`, in 32, 16 and 16 bits
    shapes: Address  # [image, position, 4 or 5]
    groups: Longs  # [image, position]
    states: Ints  # [image, position]
    positions: Ints  # [image, rank]
    verdicts: Ints  # [image, rank]: its own rank if the box is kept, its suppressor's if not, NOBODY if it is invalid
    tallies: Ints  # [image, image_tallies]
    room: I64


class Planting(NamedTuple):
    entries: Entries
    tree: Tree
    level: I64


def level_start(room: int, level: int) -> int:
    """Also runs as plain Python."""
    return room + (room >> 4) - (room >> 3 + level) + WARP * level if level else 0


def image_nodes(room: int) -> int:
    return level_start(room, 32)


def image_tallies(room: int) -> int:
    return TOTALS + 2 * (room // THREADS)


def top_level(leaves: int) -> int:
    """The first above the leaves that has no more than 32 nodes."""
    return i32(max(split(63 - leading_zeros(leaves - 1 | 1), FAN_BITS)[0], 1))


def child_of(parent: int, lane: int) -> int:
    return i32(parent << FAN_BITS | lane)


def level_nodes(count: int, level: int) -> int:
    return (count - 1 >> FAN_BITS * level) + 1


def of_image(tree: Tree, image: int) -> Tree:
    nodes, first = image * image_nodes(tree.room), image * tree.room
    return Tree(
        advance(tree.sides, 4 * nodes),
        advance(tree.marks, nodes),
        tree.shapes + first * shape_size() * real_bytes(),
        advance(tree.groups, first),
        advance(tree.states, first),
        advance(tree.positions, first),
        advance(tree.verdicts, first),
        advance(tree.tallies, image * image_tallies(tree.room)),
        tree.room,
    )


def kept_totals(tree: Tree) -> Ints:
    """For each THREADS ranks."""
    return advance(tree.tallies, TOTALS)


def queued_totals(tree: Tree) -> Ints:
    return advance(tree.tallies, TOTALS + tree.room // THREADS)


def place_in_list(totals: Ints, block: int, is_listed: bool) -> int:
    """How many ranks before this thread's are listed, given the totals of the blocks before."""
    before = 0
    for earlier in range(thread_index(), block, THREADS):
        before += totals[earlier]
    return block_sum(before) + count_before(is_listed)[0]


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


def as_sides(region: Core) -> Four:
    return ordered(region[0]), ordered(region[1]), ordered(region[2]), ordered(region[3])


def make_leaf(entries: Entries, tree: Tree, image: int, position: int, count: int) -> Node:
    by_score = advance(entries.keys, 2 * image * tree.room)
    index = by_score[tree.room + position] & (1 << index_bits(count)) - 1
    key, shape, region, group = read_keyed(entries, image, index)
    rank, hashed = count_below(by_score, count, 1 << index_bits(count - 1), key), i32(hash_group(group, HASH_BITS))
    store_shape(pointer(tree.shapes, real), position, shape)
    tree.groups[position], tree.positions[rank] = group, i32(position)
    tree.states[position] = i32(UNDECIDED if key < INVALID else DROPPED)
    return as_sides(region), (i32(rank), hashed, hashed)


def no_node() -> Node:
    return as_sides(no_core()), (i32(NO_RANK), i32(1 << HASH_BITS), i32(0))


def parent_of(node: Node) -> Node:
    """Of the warp's 32 nodes."""
    sides, marks = node
    around = warp_min(sides[0]), warp_min(sides[1]), warp_max(sides[2]), warp_max(sides[3])
    return around, (warp_min(marks[0]), warp_min(marks[1]), warp_max(marks[2]))


def may_meet(a: Node, b: Node) -> bool:
    """False if no box of one can suppress a box of the other."""
    return touches(a[0], b[0]) & (a[1][1] <= b[1][2]) & (b[1][1] <= a[1][2])


def pack_marks(marks: Marks) -> int:
    return i64(marks[0]) << 32 | marks[1] << 16 | marks[2]


def unpack_marks(word: int) -> Marks:
    return i32(word >> 32), i32(u32(word) >> u32(16)), i32(word & 0xFFFF)


def store_node(tree: Tree, level: int, index: int, node: Node) -> None:
    at = level_start(tree.room, level) + index
    store_four(tree.sides, at, node[0])
    tree.marks[at] = pack_marks(node[1])


def load_node(tree: Tree, level: int, index: int) -> Node:
    at = level_start(tree.room, level) + index
    return load_four(tree.sides, at), unpack_marks(tree.marks[at])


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
