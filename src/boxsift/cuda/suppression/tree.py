"""A tree in which a box finds all that might suppress it, however many there are.

Boxes are sorted twice: by score, which gives each its rank, and along a Z-order curve, which gives its position.
The leaves are the boxes' cores (see `overlap.core`) by position. Each node above encloses 32 children, and knows
their best rank and the range of their groups' hashes. Any order of leaves is correct; the curve makes it quick.
"""

from typing import NamedTuple

from boxsift.cuda.block import THREADS, block_sum, count_before, warp_max
from boxsift.cuda.primitives import WARP, load_four, store_four, thread_index, warp_min
from boxsift.geometry.indices import split
from boxsift.geometry.keys import MAX_NUMBER, ordered
from boxsift.geometry.overlap import Core, no_core, touches
from boxsift.geometry.shapes import real_bytes, shape_size
from boxsift.jit.primitives import advance, i32, i64, leading_zeros, u32
from boxsift.jit.records import I64, Address, Ints, Longs

FAN_BITS = 5
HASH_BITS = 10
NO_RANK = MAX_NUMBER
PAST_TOP = 7  # a level that no tree has
UNDECIDED, KEPT, DROPPED, FOLLOWING = range(4)  # states; to the last is added the position of the box's best rival
NOBODY = -1
TICKET, TOTALS = 0, 1  # the tallies: the next tile to decide, and then `kept_totals` and `queued_totals`

Four = tuple[int, int, int, int]
Marks = tuple[int, int, int]  # the best rank, and the lowest and highest hash
Node = tuple[Four, Marks]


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


def level_start(room: int, level: int) -> int:
    """Each level above the leaves has more room than it needs, which gives a closed form. Also runs as plain Python."""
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


def as_sides(region: Core) -> Four:
    return ordered(region[0]), ordered(region[1]), ordered(region[2]), ordered(region[3])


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
