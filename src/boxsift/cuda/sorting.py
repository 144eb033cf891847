"""A merge sort of unique keys, in which a key's next place is the number of smaller keys in the runs that merge.

A block sorts up to 1,024 in shared memory. Longer lists go on from such runs, a launch for each round.
"""

from typing import NamedTuple

from boxsift.cuda.block import THREADS
from boxsift.cuda.picking import PICKING_END
from boxsift.cuda.primitives import WARP, block_index, shared, shuffle, team_barrier, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY
from boxsift.jit.primitives import advance, i32, i64, pointer, u32
from boxsift.jit.program import Program
from boxsift.jit.records import I64, Address, Longs

WARP_BITS, BLOCK_BITS = 5, 10
MERGE_THREADS = 256
MOST_MERGE_BLOCKS = 8192
FREE_SEARCH_BITS = 18  # two to this power searches cost about a launch, so that short lists merge in one

# Shared memory
SORTED = PICKING_END  # int64 [2, THREADS]; rounds alternate between the halves
SORTING_END = SORTED + 16 * THREADS


def count_below(keys: Longs, count: int, bits: int, key: int) -> int:
    """Of `count` sorted keys: at least one, and at most two to the power of `bits`."""
    below, last = u32(0), u32(count - 1)
    for power in range(bits):
        step = u32(1 << bits - 1 - power)
        below = u32(below + step) if keys[min(u32(below + step - u32(1)), last)] < key else below
    return min(i64(below) + (keys[min(below, last)] < key), count)


def sort_block(team: int, key: int, count: int) -> int:
    """Sorts the keys of the first `count` threads among them. The others give and get NO_KEY."""
    me, keys, spare = thread_index(), shared(SORTED, i64), shared(SORTED + 8 * THREADS, i64)
    spare[me], present = key, i32(me) < i32(count)
    team_barrier(team)
    if present:
        first, below = me & -WARP, i32(0)
        for other in range(WARP):
            below = i32(below + (spare[first + other] < key))
        keys[first + below] = key
    team_barrier(team)
    for bits in range(WARP_BITS, BLOCK_BITS):
        run = 1 << bits
        if i32(run) < i32(count):
            if present:
                key, partner, place = keys[me], me & -run ^ run, me & ~run
                if i32(partner) < i32(count):
                    place += count_below(advance(keys, partner), min(count - partner, run), bits, key)
                spare[place] = key
            keys, spare = spare, keys
            team_barrier(team)
    return keys[me] if present else NO_KEY


class Sizes(NamedTuple):
    """How many entries each image has."""

    counts: Address  # int32 [image], where only the GPU knows them; otherwise null
    most: I64
    room: I64  # between one list and the next; a multiple of THREADS


def size_of(sizes: Sizes, image: int) -> int:
    return min(i64(pointer(sizes.counts, i32)[image]), sizes.most) if sizes.counts else sizes.most


class Merge(NamedTuple):
    source: Longs  # [image, 2, room]
    target: Longs
    sizes: Sizes
    run_bits: I64  # runs hold two to this power keys
    way_bits: I64  # and two to this power runs merge at once, and as many lanes share a key


def merge_runs(job: Merge, blocks: int) -> None:
    which, block = split(block_index(), blocks)
    count, run, ways = size_of(job.sizes, which >> 1), 1 << job.run_bits, 1 << job.way_bits
    source, target = advance(job.source, which * job.sizes.room), advance(job.target, which * job.sizes.room)
    while block * MERGE_THREADS < count << job.way_bits:
        thread = block * MERGE_THREADS + thread_index()
        index, way = min(thread >> job.way_bits, count - 1), thread & ways - 1
        key, first = source[index], index & -(run << job.way_bits)
        start, below = first + way * run, i32(0)
        if start == index & -run:
            below = i32(index - start)
        elif start < count:
            below = i32(count_below(advance(source, start), min(count - start, run), job.run_bits, key))
        for power in range(job.way_bits):
            below = i32(below + shuffle(below, thread ^ 1 << power))
        if way == 0:
            target[first + below] = key
        block += blocks


MERGE_RUNS = CudaKernel(merge_runs, MERGE_THREADS)


def plan_merges(program: Program, keys: int, spare: int, sizes: Sizes, images: int) -> tuple[int, int]:
    """Finishes sorting two lists an image that are in runs of THREADS. Returns the result's address, and the other."""
    run_bits, all_bits = BLOCK_BITS, (sizes.room - 1).bit_length()
    while run_bits < all_bits:
        bits = min(all_bits - run_bits, max(FREE_SEARCH_BITS - (images * sizes.room - 1).bit_length(), 2))
        blocks = min((sizes.room << bits) // MERGE_THREADS, -(-MOST_MERGE_BLOCKS // (2 * images)))
        launch(program, MERGE_RUNS, Merge(keys, spare, sizes, run_bits, bits), 2 * images * blocks, blocks)
        keys, spare, run_bits = spare, keys, run_bits + bits
    return keys, spare
