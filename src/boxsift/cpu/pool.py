"""The best candidates met so far in a scan. When it fills, the worse half goes and the bar rises."""

from typing import NamedTuple

from boxsift.cpu.primitives import rarely
from boxsift.cpu.sorting import median
from boxsift.geometry.keys import key_score
from boxsift.jit.primitives import advance
from boxsift.jit.records import I64, Longs

MIN_POOL = 256
PIVOT_SAMPLES = 15
COUNT, STOP, STATE_WORDS = 0, 1, 2 + PIVOT_SAMPLES


class Pool(NamedTuple):
    """Holds every key offered that is at least `start` and below `state[STOP]`."""

    keys: Longs
    state: Longs
    start: I64
    room: I64  # more than PIVOT_SAMPLES


def least_score(pool: Pool) -> float:
    """No lower score can get in."""
    return key_score(pool.state[STOP] - 1)


def halve(pool: Pool) -> None:
    samples = advance(pool.state, STOP + 1)
    for i in range(PIVOT_SAMPLES):
        samples[i] = pool.keys[i * pool.room // PIVOT_SAMPLES]
    pivot, count = median(samples, PIVOT_SAMPLES), 0
    for i in range(pool.room):
        key = pool.keys[i]
        pool.keys[count] = key
        count += key < pivot
    pool.state[COUNT], pool.state[STOP] = count, pivot


def offer(pool: Pool, key: int) -> bool:
    """Returns whether the bar rose."""
    count = pool.state[COUNT]
    pool.keys[count] = key
    count += (pool.start <= key) & (key < pool.state[STOP])
    pool.state[COUNT] = count
    if not rarely(count == pool.room):
        return False
    halve(pool)
    return True
