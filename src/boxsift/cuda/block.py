"""A block of 1,024 threads that works as one: its shared memory, and its sums.

An instruction that all 32 warps run costs up to 16 cycles, even if most have nothing to do. So a warp that will
have no item returns at once.
"""

from boxsift.cuda.primitives import (
    WARP,
    ballot,
    barrier,
    block_count,
    shared,
    shuffle,
    thread_index,
    warp_min,
    warp_sum,
)
from boxsift.jit.primitives import count_ones, i32, i64

THREADS = 1024
WARPS = THREADS // WARP

# Shared memory, as byte offsets. Ranking and suppression take turns with all from STAGE on.
WARP_TOTALS = 0  # int32 [WARPS]
TALLY = WARP_TOTALS + 4 * WARPS  # one int32, padded to keep STAGE aligned
STAGE = TALLY + 16


def lane_index() -> int:
    return thread_index() & WARP - 1


def warp_index() -> int:
    return thread_index() >> 5


def lanes_below(lane: int) -> int:
    return i32((1 << lane) - 1)


def warp_max(value: int) -> int:
    return i32(~warp_min(~value))


def warp_running_total(value: int) -> int:
    """The sum over this lane and those below it."""
    lane, total = i32(lane_index()), i32(value)
    for power in range(5):
        below = shuffle(total, lane - (1 << power))
        total = i32(total + (below if lane >= i32(1 << power) else i32(0)))
    return total


def warp_has_item(items: int) -> bool:
    """With an item for each of the first threads."""
    return i32(thread_index() & -WARP) < i32(items)


def post_total(warp_total: int) -> None:
    """Takes it from each warp's last lane. A barrier must follow."""
    barrier()
    if lane_index() == WARP - 1:
        shared(WARP_TOTALS, i32)[warp_index()] = i32(warp_total)


def posted_before(warp: int) -> int:
    return warp_sum(shared(WARP_TOTALS, i32)[lane_index()] if i32(lane_index()) < i32(warp) else i32(0))


def block_sum(value: int) -> int:
    post_total(warp_sum(value))
    barrier()
    return posted_before(WARPS)


def running_total(value: int) -> int:
    """The sum over this thread and those before it. Also a barrier."""
    total = warp_running_total(value)
    post_total(total)
    barrier()
    return i32(posted_before(warp_index()) + total)


def count_before(condition: bool) -> tuple[int, int]:
    """For how many earlier threads the condition holds, and for how many in all. Also a barrier."""
    mask = ballot(condition)
    post_total(count_ones(mask))
    total = i32(block_count(condition))
    return i32(posted_before(warp_index()) + count_ones(i32(mask & lanes_below(lane_index())))), total


def reset_tally() -> None:
    barrier()
    if thread_index() == 0:
        shared(TALLY, i32)[0] = i32(0)
    barrier()


def read_tally() -> int:
    barrier()
    return i64(shared(TALLY, i32)[0])
