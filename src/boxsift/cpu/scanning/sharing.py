"""Threads share the first scan of a lone image, each with a pool of its own.

One that ends pours its pool together with any that waits in the launch's common word, and leaves the result there.
The last has the whole, and goes on alone.
"""

from boxsift.cpu.primitives import address_of, atomic_load, release, swap_if
from boxsift.cpu.scanning.pool import COUNT, SCANNED, Pool, pool_at, pour
from boxsift.cpu.scanning.runs import SLICES
from boxsift.jit.records import Longs


def join(a: Pool, b: Pool) -> Pool:
    """The fuller pool, with the other's keys. The other's memory is released."""
    source, target = (a, b) if a.state[COUNT] < b.state[COUNT] else (b, a)
    pour(source, target)
    target.state[SCANNED] += source.state[SCANNED]
    release(address_of(source.state))
    return target


def gather(pool: Pool, common: Longs) -> int:
    """The memory of the pool for the whole image, or 0 if that is left to another thread."""
    while pool.state[SCANNED] < SLICES:
        waiting = atomic_load(common, 0)
        if swap_if(common, 0, waiting, 0 if waiting else address_of(pool.state)):
            if waiting == 0:
                return 0
            pool = join(pool, pool_at(waiting, pool.start, pool.room))
    return address_of(pool.state)
