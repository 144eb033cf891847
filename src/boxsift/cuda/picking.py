"""One block picks the best of many unique keys: a histogram finds a cut, and a pass gathers all before it."""

from boxsift.cuda.block import STAGE, TALLY, THREADS, read_tally, reset_tally, running_total
from boxsift.cuda.primitives import atomic_add, barrier, shared, team_count, thread_index
from boxsift.geometry.keys import NO_KEY
from boxsift.jit.primitives import i32, i64, leading_zeros, u64
from boxsift.jit.records import Longs

BIN_BITS = 10  # a bin for each thread
LOADS = 4  # in flight for each thread

# Shared memory
BINS = STAGE  # int32 [THREADS]
PICKED = BINS + 4 * THREADS  # int32 [THREADS]
PICKING_END = PICKED + 4 * THREADS


def distance(low: int, high: int) -> int:
    """Unsigned, since keys span more than an int64 holds. It is huge if `high` is the lower."""
    return u64(u64(high) - u64(low))


def key_at(keys: Longs, index: int, count: int) -> int:
    return keys[index] if i32(index) < i32(count) else NO_KEY


def keys_from(keys: Longs, first: int, count: int) -> tuple[int, int, int, int]:
    a, b = key_at(keys, first, count), key_at(keys, first + THREADS, count)
    return a, b, key_at(keys, first + 2 * THREADS, count), key_at(keys, first + 3 * THREADS, count)


def fill_bins(keys: Longs, count: int, low: int, high: int, shift: int) -> None:
    bins = shared(BINS, i32)
    barrier()
    bins[thread_index()] = i32(0)
    barrier()
    for first in range(thread_index(), count, LOADS * THREADS):
        some = keys_from(keys, first, count)
        for k in range(LOADS):
            if distance(low, some[k]) < distance(low, high):
                atomic_add(bins, i64(distance(low, some[k]) >> u64(shift)), 1)
    barrier()


def find_cut(keys: Longs, count: int, low: int, high: int, room: int, slack: int) -> int:
    """A cut up to `high`, with at most `room` keys from `low` to before it. Below `high`, all but `slack`."""
    bins = shared(BINS, i32)
    while count > room:
        shift = max(64 - BIN_BITS - leading_zeros(distance(low, high - 1)), 0)
        fill_bins(keys, count, low, high, shift)
        total = running_total(bins[thread_index()])
        bins[thread_index()] = i32(total)
        fitting = team_count(THREADS, total <= room)
        if fitting == THREADS:
            break
        low = i64(u64(low) + u64(fitting << shift))
        if fitting:
            room -= bins[fitting - 1]
        if room <= slack:
            return low
        if distance(low, high) > u64(1 << shift):  # look closer at the bin that did not fit
            high = low + (1 << shift)
    return high


def pick(keys: Longs, count: int, low: int, high: int) -> int:
    """Puts the indices of the keys from `low` to before `high` in PICKED. Returns how many: at most THREADS."""
    picked = shared(PICKED, i32)
    reset_tally()
    for first in range(thread_index(), count, LOADS * THREADS):
        some = keys_from(keys, first, count)
        for k in range(LOADS):
            if distance(low, some[k]) < distance(low, high):
                picked[atomic_add(shared(TALLY, i32), 0, 1)] = i32(first + k * THREADS)
    return read_tally()
