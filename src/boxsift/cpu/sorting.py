"""Sorts unique keys: radix passes from the top, each fitted to its keys' range, and then one insertion sort."""

from typing import Any

from boxsift.jit.primitives import advance, i32, i64, leading_zeros, pointer, u64

SHORT_RUN = 24  # left to the insertion sort
MAX_BUCKET_BITS = 13  # more buckets than this fall out of the first-level cache
MAX_BUCKETS = 1 << MAX_BUCKET_BITS


def workspace_bytes(count: int) -> int:
    return 8 * count + 8 * (count // SHORT_RUN + 1) + 4 * min(2 * count + 2, MAX_BUCKETS)


def partition(keys: Any, count: int, spare: Any, ends: Any) -> int:
    """Groups the keys into ordered buckets, notes where each one ends, and returns how many there are."""
    low = high = keys[0]
    for i in range(count):
        spare[i] = keys[i]
        low, high = min(low, spare[i]), max(high, spare[i])
    bits = min(64 - leading_zeros(count), MAX_BUCKET_BITS)
    shift = u64(max(64 - leading_zeros(high - low) - bits, 0))
    buckets = i64(u64(high - low) >> shift) + 1
    for bucket in range(buckets):
        ends[bucket] = 0
    for i in range(count):
        ends[u64(spare[i] - low) >> shift] += 1
    total = 0
    for bucket in range(buckets):
        ends[bucket], total = total, total + ends[bucket]
    for i in range(count):
        key = spare[i]
        home = u64(key - low) >> shift
        place = ends[home]
        keys[place], ends[home] = key, place + 1
    return buckets


def insertion_sort(keys: Any, count: int) -> None:
    for i in range(1, count):
        key, place = keys[i], i
        while place > 0 and keys[place - 1] > key:
            keys[place] = keys[place - 1]
            place -= 1
        keys[place] = key


def sort(keys: Any, count: int, workspace: int) -> None:
    spare, pending = pointer(workspace, i64), pointer(workspace + 8 * count, i32)  # pairs of start and stop
    ends = advance(pending, 2 * (count // SHORT_RUN + 1))
    pending[0], pending[1] = 0, count
    depth = 2 if count > SHORT_RUN else 0
    while depth:
        depth -= 2
        first = start = i64(pending[depth])
        for bucket in range(partition(advance(keys, first), pending[depth + 1] - first, spare, ends)):
            stop = first + ends[bucket]
            if stop - start > SHORT_RUN:
                pending[depth], pending[depth + 1] = start, stop
                depth += 2
            start = stop
    insertion_sort(keys, count)


def median(values: Any, count: int) -> Any:
    """Of a handful of values."""
    for i in range(count):
        below = 0
        for j in range(count):
            below += (values[j] < values[i]) | ((values[j] == values[i]) & (j < i))
        if below == count // 2:
            return values[i]
    return values[0]
