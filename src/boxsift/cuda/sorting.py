"""A merge sort of unique keys, in which a key's next place is the number of smaller keys in the runs that merge.

A block sorts up to 1,024 in shared memory. Longer lists go on from such runs, a launch for each round. Selection
needs none of it: the histogram by which it picks keys also puts them in order.
"""

from typing import NamedTuple

from boxsift.cuda.block import STAGE, THREADS
from boxsift.cuda.primitives import WARP, barrier, block_index, shared, shuffle, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.geometry.indices import split
from boxsift.geometry.keys import MAX_NUMBER, NO_KEY
from boxsift.jit.primitives import advance, i32, i64, pointer, u32
from boxsift.jit.program import Program
from boxsift.jit.records import I64, Address, Longs

WARP_BITS, LEAST_WAY_BITS = 5, 2
INVALID = MAX_NUMBER << 32  # with any unique index, the key of something that takes no part; it sorts last
MERGE_THREADS = 256
MOST_MERGE_BLOCKS = 8192
FREE_SEARCH_BITS = 18  # two to this power searches cost about a launch, so that short lists merge in one

# Shared memory
SORTED = STAGE  # int64 [2, THREADS]; rounds alternate between the halves
SORTING_END = SORTED + 16 * THREADS


def count_below(keys: Longs, count: int, longest: int, key: int) -> int:
    """Of `count` sorted keys: at least one, and at most `longest`, which is a power of two."""
    below, last, step = u32(0), u32(count - 1), u32(longest >> 1)
    while step:
        further = u32(below + step)
        below, step = further if keys[min(u32(further - u32(1)), last)] < key else below, u32(step >> u32(1))
    return i64(min(u32(below + u32(keys[min(below, last)] < key)), u32(count)))


def merge_pairs(half: int, count: int, run: int) -> int:
    """The keys start `half` into SORTED. Returns where they start afterwards."""
    me, keys, other = i32(thread_index()), advance(shared(SORTED, i64), half), i32(half ^ THREADS)
    if i32(count) <= i32(run):
        return half
    if me < i32(count):
        key, partner, place = keys[me], i32(me & -run ^ run), i32(me & ~run)
        if partner < i32(count):
            place = i32(place + count_below(advance(keys, partner), min(i32(count - partner), i32(run)), run, key))
        shared(SORTED, i64)[other + place] = key
    barrier()
    return other


def sort_block(key: int, count: int) -> int:
    """Sorts the keys of the first `count` threads among them. The others give and get NO_KEY."""
    me, keys, spare = thread_index(), shared(SORTED, i64), shared(SORTED + 8 * THREADS, i64)
    spare[me], present = key, i32(me) < i32(count)
    barrier()
    if present:
        first, below = me & -WARP, i32(0)
        for other in range(WARP):
            below = i32(below + (spare[first + other] < key))
        keys[first + below] = key
    barrier()
    # Written out, since the searches are three times shorter when the compiler knows their length.
    half = merge_pairs(i32(0), count, 32)
    half = merge_pairs(half, count, 64)
    half = merge_pairs(half, count, 128)
    half = merge_pairs(half, count, 256)
    half = merge_pairs(half, count, 512)
    return keys[half + me] if present else NO_KEY


class Sizes(NamedTuple):
    """How many entries each image has."""

    counts: Address  # int32 [image, 4], in the first column, where only the GPU knows them; otherwise null
    most: I64
    room: I64  # between one list and the next; a multiple of THREADS


def size_of(sizes: Sizes, image: int) -> int:
    """An image with too many is left out."""
    size = i64(pointer(sizes.counts, i32)[4 * image]) if sizes.counts else sizes.most
    return size if size <= sizes.most else 0


def set_size(sizes: Sizes, image: int, size: int) -> None:
    pointer(sizes.counts, i32)[4 * image] = i32(size)


class Merge(NamedTuple):
    source: Longs  # [image, 2, room]
    target: Longs
    sizes: Sizes
    run: I64
    merged_run: I64
    lane_bits: I64  # two to this power lanes share the searches for a key


def merge_runs(job: Merge, blocks: int) -> None:
    which, block = split(block_index(), blocks)
    count, run, lanes = size_of(job.sizes, which >> 1), job.run, 1 << job.lane_bits
    source, target = advance(job.source, which * job.sizes.room), advance(job.target, which * job.sizes.room)
    while block * MERGE_THREADS < count << job.lane_bits:
        thread = block * MERGE_THREADS + thread_index()
        index, part = min(thread >> job.lane_bits, count - 1), thread & lanes - 1
        key, first, own = source[index], index & -job.merged_run, index & -run
        start, stop, below, partner = first + part * run, min(first + job.merged_run, count), i32(0), i32(1)
        while start < stop:
            if start != own:
                below = i32(below + count_below(advance(source, start), min(count - start, run), run, key))
            start += lanes * run
        while partner < i32(lanes):
            below, partner = i32(below + shuffle(below, thread ^ partner)), i32(partner << 1)
        if part == 0:
            target[first + index - own + below] = key
        block += blocks


MERGE_RUNS = CudaKernel(merge_runs, MERGE_THREADS)


def plan_merges(program: Program, keys: int, spare: int, sizes: Sizes, images: int) -> tuple[int, int]:
    """Finishes sorting two lists an image that are in runs of THREADS. Returns the result's address, and the other."""
    run, lane_bits = THREADS, max(FREE_SEARCH_BITS - (images * sizes.room - 1).bit_length(), 0)
    while run < sizes.room:
        way_bits = min(((sizes.room - 1) // run).bit_length(), max(lane_bits, LEAST_WAY_BITS), WARP_BITS)
        merge = Merge(keys, spare, sizes, run, run << way_bits, way_bits if way_bits <= lane_bits else 0)
        blocks = min((sizes.room << merge.lane_bits) // MERGE_THREADS, -(-MOST_MERGE_BLOCKS // (2 * images)))
        launch(program, MERGE_RUNS, merge, 2 * images * blocks, blocks)
        keys, spare, run = spare, keys, merge.merged_run
    return keys, spare
