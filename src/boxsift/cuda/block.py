"""A block of 1,024 threads that works as one: its shared memory, and its sums.

An instruction that all 32 warps run costs up to 16 cycles, even if most have nothing to do. So work on fewer
items goes to a team: just enough of the first warps.
"""

from boxsift.cuda.primitives import (
    TEAM_STEP,
    WARP,
    ballot,
    barrier,
    shared,
    shuffle,
    team_barrier,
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


def team_for(items: int) -> int:
    return i32(min(max(items, 1) + TEAM_STEP - 1 & -TEAM_STEP, THREADS))


def across_warps(team: int, warp_total: int) -> tuple[int, int]:
    """Given each warp's total in its last lane, the sum for the warps before this one, and for all."""
    totals, lane, warp = shared(WARP_TOTALS, i32), i32(lane_index()), i32(warp_index())
    team_barrier(team)
    if lane == WARP - 1:
        totals[warp] = i32(warp_total)
    team_barrier(team)
    total = totals[lane] if lane < i32(team >> 5) else i32(0)
    return i64(warp_sum(total if lane < warp else i32(0))), i64(warp_sum(total))


def running_total(value: int) -> int:
    """The sum over this thread and those before it. Also a barrier."""
    total = warp_running_total(value)
    return across_warps(THREADS, total)[0] + total


def count_before(team: int, condition: bool) -> tuple[int, int]:
    """For how many earlier threads the condition holds, and for how many in all. Also a barrier."""
    mask = ballot(condition)
    before, total = across_warps(team, count_ones(mask))
    return before + count_ones(i32(mask & lanes_below(lane_index()))), total


def reset_tally() -> None:
    barrier()
    if thread_index() == 0:
        shared(TALLY, i32)[0] = i32(0)
    barrier()


def read_tally() -> int:
    barrier()
    return i64(shared(TALLY, i32)[0])
