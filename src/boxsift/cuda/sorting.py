"""A merge sort of unique keys, in which a key's next place is the number of smaller keys in the runs that merge.

A block sorts up to 1,024 in shared memory. Longer lists go on from such runs, a launch for each round.
"""

from typing import NamedTuple

from boxsift.cuda.block import THREADS
from boxsift.cuda.picking import PICKING_END
from boxsift.cuda.primitives import WARP, barrier, block_index, shared, shuffle, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY
from boxsift.jit.primitives import advance, i32, i64, pointer, u32
from boxsift.jit.program import Program
from boxsift.jit.records import I64, Address, Longs

MERGE_THREADS = 256
MOST_MERGE_BLOCKS = 8192
FEW_KEYS = 1 << 16  # up to here launches cost more than searches, so that many runs merge at once

# Shared memory
SORTED = PICKING_END  # int64 [2, THREADS]; rounds alternate between the halves
SORTING_END = SORTED + 16 * THREADS


def count_below(keys: Longs, count: int, longest: int, key: int) -> int:
    """Of `count` sorted keys. `longest` is a power of two that is not less than `count`."""
    below, step = i32(0), u32(longest)
    while step:
        step = u32(step >> u32(1))
        probe = i32(below + max(i32(step), i32(1)))
        if probe <= i32(count) and keys[u32(probe - 1)] < key:
            below = probe
    return i64(below)


def sort_block(key: int, count: int) -> int:
    """Sorts the keys of the first `count` threads among them. The others give and get NO_KEY."""
    me, keys, spare = thread_index(), shared(SORTED, i64), shared(SORTED + 8 * THREADS, i64)
    spare[me] = key
    barrier()
    if me < count:
        first, below = me & -WARP, i32(0)
        for other in range(WARP):
            below = i32(below + (spare[first + other] < key))
        keys[first + below] = key
    barrier()
    run = WARP
    while run < count:
        if me < count:
            key, partner = keys[me], me & -run ^ run
            below_there = count_below(advance(keys, partner), min(count - partner, run), run, key)
            spare[(me & ~run) + below_there] = key
        keys, spare, run = spare, keys, 2 * run
        barrier()
    return keys[me] if me < count else NO_KEY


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
    run: I64
    way_bits: I64  # two to this power runs merge at once, and as many lanes share a key


def merge_runs(job: Merge, blocks: int) -> None:
    which, block = split(block_index(), blocks)
    count, ways = size_of(job.sizes, which >> 1), 1 << job.way_bits
    source, target = advance(job.source, which * job.sizes.room), advance(job.target, which * job.sizes.room)
    while block * MERGE_THREADS < count << job.way_bits:
        thread = block * MERGE_THREADS + thread_index()
        index, way = min(thread >> job.way_bits, count - 1), thread & ways - 1
        key, first = source[index], index & -(job.run << job.way_bits)
        start = first + way * job.run
        below = i32(count_below(advance(source, start), max(min(count - start, job.run), 0), job.run, key))
        for power in range(job.way_bits):
            below = i32(below + shuffle(below, thread ^ 1 << power))
        if way == 0:
            target[first + below] = key
        block += blocks


MERGE_RUNS = CudaKernel(merge_runs, MERGE_THREADS)


def plan_merges(program: Program, keys: int, spare: int, sizes: Sizes, images: int) -> tuple[int, int]:
    """Finishes sorting two lists an image that are in runs of THREADS. Returns the result's address, and the other."""
    run, most_bits = THREADS, 4 if images * sizes.room <= FEW_KEYS else 2
    while run < sizes.room:
        bits = ((sizes.room - 1) // run).bit_length()
        bits = bits if bits <= most_bits + 1 else most_bits
        blocks = min((sizes.room << bits) // MERGE_THREADS, -(-MOST_MERGE_BLOCKS // (2 * images)))
        launch(program, MERGE_RUNS, Merge(keys, spare, sizes, run, bits), 2 * images * blocks, blocks)
        keys, spare, run = spare, keys, run << bits
    return keys, spare
