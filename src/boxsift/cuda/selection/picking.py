"""One block picks the best of many unique keys, in order.

A histogram shows how many of its bins fit. Their keys are gathered bin by bin, which leaves each to be compared only
with the few that share its bin.
"""

from boxsift.cuda.block import STAGE, THREADS, running_total
from boxsift.cuda.primitives import atomic_add, barrier, block_count, shared, thread_index
from boxsift.geometry.keys import NO_KEY
from boxsift.jit.primitives import advance, i32, i64, leading_zeros, u64
from boxsift.jit.records import Longs

BIN_BITS = 10  # a bin for each thread
LOADS = 4  # in flight for each thread
FULLEST_BINS = 64  # keys a bin, on average; past this, a finer histogram costs less than the comparisons
COMPARED = 8  # keys at a time
FEW_KEYS = 256  # so few need no histogram at all

# Shared memory
KEYS = STAGE  # int64 [THREADS]: those picked, bin by bin, and then NO_KEY
IN_ORDER = KEYS + 8 * THREADS  # int64 [THREADS]
PICKED = IN_ORDER + 8 * THREADS  # int32 [THREADS]: where each of KEYS was in its list
BIN_OF = PICKED + 4 * THREADS  # int32 [THREADS]
EDGES = BIN_OF + 4 * THREADS + 4  # int32, from -1 to THREADS: where each bin starts, and after gathering where it ends


def distance(low: int, high: int) -> int:
    """Unsigned, since keys span more than an int64 holds. It is huge if `high` is the lower."""
    return u64(u64(high) - u64(low))


def key_at(keys: Longs, index: int, count: int) -> int:
    return keys[index] if i32(index) < i32(count) else NO_KEY


def keys_from(keys: Longs, first: int, count: int) -> tuple[int, int, int, int]:
    a, b = key_at(keys, first, count), key_at(keys, first + THREADS, count)
    return a, b, key_at(keys, first + 2 * THREADS, count), key_at(keys, first + 3 * THREADS, count)


def count_bins(keys: Longs, count: int, low: int, high: int, shift: int, room: int) -> tuple[int, int]:
    """Fills EDGES for the keys from `low` to before `high`. Returns how many bins fit in `room`, and their keys."""
    me, edges, counts = thread_index(), shared(EDGES, i32), shared(EDGES + 4, i32)
    barrier()
    counts[me], shared(KEYS, i64)[me] = i32(0), NO_KEY
    if me == 0:
        edges[-1] = edges[0] = i32(0)
    barrier()
    first = i32(me)
    while first < i32(count):
        some, first = keys_from(keys, first, count), i32(first + LOADS * THREADS)
        for k in range(LOADS):
            if distance(low, some[k]) < distance(low, high):
                atomic_add(counts, i32(distance(low, some[k]) >> u64(shift)), 1)
    barrier()
    counts[me] = total = i32(running_total(counts[me]))
    fitting = i32(block_count(total <= i32(room)))
    return fitting, edges[fitting]


def gather(keys: Longs, count: int, low: int, high: int, shift: int, in_bins: bool) -> None:
    first = i32(thread_index())
    while first < i32(count):
        some = keys_from(keys, first, count)
        for k in range(LOADS):
            if distance(low, some[k]) < distance(low, high):
                home = i32(distance(low, some[k]) >> u64(shift)) if in_bins else i32(0)
                place = atomic_add(shared(EDGES, i32), home, 1)
                shared(KEYS, i64)[place], shared(BIN_OF, i32)[place] = some[k], home
                shared(PICKED, i32)[place] = i32(first + k * THREADS)
        first = i32(first + LOADS * THREADS)
    barrier()


def pick(keys: Longs, count: int, low: int, high: int, room: int, in_bins: bool) -> tuple[int, int]:
    """Picks at most `room` keys: all from `low` to before some cut. Returns how many, and the cut.

    If the cut is before `high`, there is at least one. Unless `in_bins`, they stay roughly in the list's order.
    """
    while True:
        shift = i32(max(64 - BIN_BITS - leading_zeros(distance(low, high - 1)), 0))
        fitting, found = count_bins(keys, count, low, high, shift, room)
        cut = high if fitting == THREADS else i64(u64(low) + u64(fitting << shift))
        if fitting == THREADS or (found > 0 and (found <= FULLEST_BINS * fitting or not in_bins)):
            gather(keys, count, low, cut, shift, in_bins)
            return found, cut
        if distance(cut, high) > u64(1 << shift):  # look closer, up to the end of the bin that did not fit
            high = cut + (1 << shift)
        low = low if found else cut


def pick_few(key: int, count: int) -> None:
    """Picks the keys of the first `count` threads, as one bin."""
    me, edges = thread_index(), shared(EDGES, i32)
    shared(KEYS, i64)[me], shared(BIN_OF, i32)[me] = key if i32(me) < i32(count) else NO_KEY, i32(0)
    if me == 0:
        edges[-1], edges[0] = i32(0), i32(count)
    barrier()


def put_in_order(found: int) -> int:
    """Deals the picked keys to the first threads, best first. The others get NO_KEY."""
    me, keys, edges = i32(thread_index()), shared(KEYS, i64), shared(EDGES, i32)
    if me < i32(found):
        key, home = keys[me], shared(BIN_OF, i32)[me]
        place = first = i32(edges[home - 1] & -COMPARED)  # the bins on either side are in order, and count rightly
        stop = edges[home]
        while first < stop:
            some, first = advance(keys, first), i32(first + COMPARED)
            for k in range(COMPARED):
                place = i32(place + (some[k] < key))
        shared(IN_ORDER, i64)[place] = key
    barrier()
    return shared(IN_ORDER, i64)[me] if me < i32(found) else NO_KEY
