"""Selection on the GPU, with one block for each image.

After the scan, the block repeats until enough boxes are kept or no candidate is left: pick the best candidates not
yet seen, sort them, decode them, drop those that earlier batches suppress, and settle the rest among themselves.
If the scan's list overflowed, the block refills it from the runs with the best peaks whenever it runs dry.
"""

from typing import NamedTuple

from boxsift.cuda.batch import BATCH_END, has_bit, is_suppressed, make_probe, settle, store_member, tabulate
from boxsift.cuda.block import THREADS, count_before, team_for
from boxsift.cuda.candidates import Candidates, best_noted
from boxsift.cuda.caps import drop_full_groups, within_cap
from boxsift.cuda.picking import PICKED, find_cut, pick
from boxsift.cuda.primitives import barrier, block_index, shared, team_barrier, thread_index
from boxsift.cuda.refill import fill_blanks, refill
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.scan import plan_scan
from boxsift.cuda.sorting import sort_block
from boxsift.cuda.wide_selection import plan_wide_selection
from boxsift.geometry.decoding import as_measured, decode
from boxsift.geometry.keys import NO_KEY, make_key
from boxsift.geometry.problems import Grouping, Selection, group_of, kept_box, write_padding, write_row
from boxsift.geometry.scoring import box_and_label
from boxsift.geometry.shapes import Shape
from boxsift.jit.primitives import advance, f32, i32, i64
from boxsift.jit.program import Program
from boxsift.jit.records import Ints

MOST_ROWS = 1024  # past this, the whole GPU suppresses faster than one block an image
# A batch suits real heads, which examine about three candidates for each that they keep. Each further one doubles.
BATCH_PER_ROW, SPARE, MOST_DOUBLINGS = 3, 40, 5

# Shared memory
OUTCOME = BATCH_END  # int32 [2]
TAKEN = OUTCOME + 8  # int32 [THREADS]
SELECTION_END = TAKEN + 4 * THREADS


class Job(NamedTuple):
    selection: Selection
    candidates: Candidates


def survives_kept(team: int, job: Selection, kept: int, shape: Shape, group: int, alive: bool) -> bool:
    """Tests this thread's candidate against the boxes kept so far, which are read back from the output."""
    for first in range(0, kept, THREADS):
        count = min(kept - first, THREADS)
        team_barrier(team)
        if thread_index() < count:
            theirs, their_group = kept_box(job, block_index(), first + thread_index())
            store_member(thread_index(), theirs, their_group)
        frame = tabulate(team, count, job.rule)[0]
        alive = alive and not is_suppressed(make_probe(frame, shape, group, count, job.rule), job.rule)
    return alive


def keep_batch(team: int, job: Selection, key: int, box: int, label: int, alive: bool, kept: int) -> int:
    """Takes a sorted batch, a candidate for each thread, and returns how many boxes are kept by its end."""
    image, decoded = block_index(), (f32(0), f32(0), f32(0), f32(0), f32(0))
    if alive:
        alive, decoded = decode(job.decoding, image, box, label)
    if f32(job.rule.threshold) < f32(1):
        shape, group = as_measured(job.decoding, decoded), group_of(job.grouping, job.grouping.rivals, box, label)
        alive = survives_kept(team, job, kept, shape, group, alive)
        member, members = count_before(team, alive)
        if members == 0:
            return kept
        if alive:
            store_member(member, shape, group)
        winners = settle(team, members, job.rule)
        alive = alive and has_bit(winners, member)
    place, added = count_before(team, alive)
    if alive and kept + place < job.rows.limit:
        write_row(job.rows, image, kept + place, decoded, key, box, label)
    return min(kept + added, job.rows.limit)


def take_batch(job: Selection, key: int, found: int, cut: int, taken: Ints, capped: bool, kept: int) -> tuple[int, int]:
    """Has a team deal with those of the first `found` threads' keys that come before `cut`.

    Returns how many boxes are then kept, and how many groups filled up.
    """
    team, outcome, filled = team_for(min(max(found, kept), THREADS)), shared(OUTCOME, i32), 0
    if thread_index() < team:
        key = sort_block(team, key if thread_index() < found else NO_KEY, found)
        alive = key < cut
        box, label = box_and_label(job.scoring, key if alive else 0)
        if capped:
            alive, filled = within_cap(team, job.grouping, taken, box, label, alive)
        kept = keep_batch(team, job, key, box, label, alive, kept)
        if thread_index() == 0:
            outcome[0], outcome[1] = i32(kept), i32(filled)
    barrier()
    return i64(outcome[0]), i64(outcome[1])


def batch_size(rows_left: int, rounds: int) -> int:
    size = SPARE + BATCH_PER_ROW * rows_left << min(rounds, MOST_DOUBLINGS)
    return size if size < THREADS * 3 // 4 else THREADS


def zeroed_counts(grouping: Grouping, candidates: Candidates) -> Ints:
    """For each capped group, in shared memory if there is room."""
    taken = advance(candidates.taken, block_index() * grouping.capped_groups)
    if grouping.capped_groups <= THREADS:
        taken = shared(TAKEN, i32)
    for group in range(thread_index(), grouping.capped_groups, THREADS):
        taken[group] = i32(0)
    barrier()
    return taken


def select(job: Job, _: int) -> None:
    scoring, grouping, rows, candidates = (
        job.selection.scoring,
        job.selection.grouping,
        job.selection.rows,
        job.candidates,
    )
    image, me, end = block_index(), thread_index(), make_key(scoring.threshold, 0)
    listed, taken = advance(candidates.listed, image * candidates.room), candidates.taken
    count, best, bar = i64(candidates.counts[image]), candidates.bests[image], candidates.bars[image]
    key = listed[me] if me < candidates.room else NO_KEY  # in case the whole list makes one batch
    # Keys before `start` have been seen, and the list holds all the others before `stop`.
    start = best_noted(best) if best else end
    stop = max(start, make_key(bar, 0)) if count <= candidates.scan_room else start
    capped = grouping.cap > 0 and (count > grouping.cap or stop < end)
    if capped:
        taken = zeroed_counts(grouping, candidates)
    kept, full_groups, filled, rounds, refills = 0, 0, 0, 0, 0
    while start < end and kept < rows.limit and full_groups < grouping.capped_groups:
        batch = batch_size(rows.limit - kept, rounds)
        if start == stop:
            if refills == 0:
                fill_blanks(candidates)
            count, stop = refill(scoring, grouping, candidates, taken, start, batch - batch // 8, full_groups > 0)
            refills += 1
        elif filled:
            drop_full_groups(scoring, grouping, taken, listed, count)
        found, cut = count, stop
        if count > batch or rounds + refills:
            cut = find_cut(listed, count, start, stop, batch) if start < stop else stop
            found = pick(listed, count, start, cut)
            key = listed[shared(PICKED, i32)[me]] if me < found else NO_KEY
        kept, filled = take_batch(job.selection, key, found, cut, taken, capped, kept)
        start, rounds, full_groups, key = cut, rounds + 1, full_groups + filled, NO_KEY
    for place in range(kept + me, rows.limit, THREADS):
        write_padding(rows, image, place)
    if me == 0:
        rows.count[image] = kept


SELECT = {rotated: CudaKernel(select, THREADS, SELECTION_END, ROTATED=rotated) for rotated in (False, True)}


def plan_selection(program: Program, job: Selection, images: int, rotated: bool, tentative: bool) -> None:
    """Adds the steps that fill `job.rows`. If `tentative`, a count that equals the limit may mean only "try more"."""
    if min(job.rows.limit, job.scoring.boxes * job.scoring.classes) > MOST_ROWS and not job.grouping.cap:
        plan_wide_selection(program, job, images, rotated, tentative)
    else:
        launch(program, SELECT[rotated], Job(job, plan_scan(program, job, images, None)), images)
