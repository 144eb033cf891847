"""The cap before NMS, for a block that meets its image's candidates a sorted batch at a time."""

from boxsift.cuda.block import THREADS, count_before
from boxsift.cuda.primitives import atomic_add, barrier, block_count, shared, thread_index
from boxsift.cuda.selection.picking import PICKED
from boxsift.cuda.sorting import INVALID
from boxsift.geometry.keys import NO_KEY
from boxsift.geometry.problems import Grouping, Selection, group_of
from boxsift.geometry.scoring import box_and_label
from boxsift.jit.primitives import i32, i64
from boxsift.jit.records import Ints, Longs


def clear_counts(taken: Ints, groups: int) -> None:
    group = i32(thread_index())
    while group < groups:
        taken[group], group = i32(0), i32(group + THREADS)
    barrier()


def within_cap(grouping: Grouping, taken: Ints, box: int, label: int, present: bool) -> tuple[bool, int]:
    """Counts the batch into `taken`. Returns whether this thread's candidate fits, and how many groups filled up.

    Atomics count in no order, which matters only for a group that crosses its cap. Each does so once.
    """
    group, cap = group_of(grouping, grouping.capped, box, label), grouping.cap
    before = i64(taken[group]) if present else i64(cap)
    fits = before < cap
    barrier()
    ticket = i64(atomic_add(taken, group, 1)) if fits else -1
    crossing, filled = shared(PICKED, i32), i32(block_count(ticket == cap - 1))
    if filled:
        place, crossers = count_before(ticket == cap)
        if ticket == cap:
            crossing[place] = i32(group)
        barrier()
        for crosser in range(crossers):
            mine = fits and group == crossing[crosser]
            if before + count_before(mine)[0] >= cap and mine:
                fits = False
    return fits, filled


def is_full(grouping: Grouping, taken: Ints, box: int, label: int) -> bool:
    return taken[group_of(grouping, grouping.capped, box, label)] >= grouping.cap


def drop_full_groups(job: Selection, taken: Ints, keys: Longs, count: int) -> None:
    """Spares later batches the candidates that can no longer take part."""
    for index in range(thread_index(), count, THREADS):
        key = keys[index]
        if key < INVALID:
            box, label = box_and_label(job.scoring, key)
            if is_full(job.grouping, taken, box, label):
                keys[index] = NO_KEY
    barrier()
