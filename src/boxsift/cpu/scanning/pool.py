"""The best candidates met so far in a scan. When it fills, the worse half goes and the bar rises."""

from typing import NamedTuple

from boxsift.cpu.primitives import rarely
from boxsift.cpu.sorting import median
from boxsift.geometry.keys import key_score
from boxsift.jit.primitives import advance, i64, pointer
from boxsift.jit.records import I64, Longs

MIN_POOL = 256
PIVOT_SAMPLES = 15
# The state: the keys held, the first key that is not, the slices of the image that have been read, and spare words.
COUNT, STOP, SCANNED, SAMPLES, STATE_WORDS = 0, 1, 2, 3, 3 + PIVOT_SAMPLES


class Pool(NamedTuple):
    """Holds every key offered that is at least `start` and below `state[STOP]`."""

    keys: Longs
    state: Longs
    start: I64
    room: I64  # more than PIVOT_SAMPLES


def pool_bytes(room: int) -> int:
    return 8 * (STATE_WORDS + room)


def pool_at(memory: int, start: int, room: int) -> Pool:
    return Pool(pointer(memory + 8 * STATE_WORDS, i64), pointer(memory, i64), start, room)


def least_score(pool: Pool) -> float:
    """No lower score can get in."""
    return key_score(pool.state[STOP] - 1)


def stop_at(pool: Pool, stop: int) -> None:
    count = 0
    for i in range(pool.state[COUNT]):
        key = pool.keys[i]
        pool.keys[count] = key
        count += key < stop
    pool.state[COUNT], pool.state[STOP] = count, stop


def halve(pool: Pool) -> None:
    samples = advance(pool.state, SAMPLES)
    for i in range(PIVOT_SAMPLES):
        samples[i] = pool.keys[i * pool.room // PIVOT_SAMPLES]
    stop_at(pool, median(samples, PIVOT_SAMPLES))


def offer_all(pool: Pool, keys: Longs, count: int) -> None:
    first = 0
    while first < count:
        filled, stop = pool.state[COUNT], pool.state[STOP]
        last = min(count, first + pool.room - filled)
        for i in range(first, last):
            pool.keys[filled] = key = keys[i]
            filled += (pool.start <= key) & (key < stop)
        pool.state[COUNT], first = filled, last
        if rarely(filled == pool.room):
            halve(pool)


def offer(pool: Pool, key: int) -> None:
    spare = advance(pool.keys, pool.state[COUNT])
    spare[0] = key
    offer_all(pool, spare, 1)


def pour(source: Pool, target: Pool) -> None:
    """Only up to the earlier stop do the two hold every key."""
    if source.state[STOP] < target.state[STOP]:
        stop_at(target, source.state[STOP])
    offer_all(target, source.keys, source.state[COUNT])
