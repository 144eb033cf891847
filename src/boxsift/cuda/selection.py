"""Selection on the GPU, with one block for each image.

After the scan, the block repeats until enough boxes are kept or no candidate is left: pick the best candidates not
yet seen, sort them, decode them, drop those that earlier batches suppress, and settle the rest among themselves.
If the scan's list overflowed, the block refills it from the runs with the best peaks whenever it runs dry.
"""

from typing import NamedTuple

from boxsift.cuda.batch import has_bit, is_suppressed, open_batch, settle
from boxsift.cuda.block import THREADS, count_before, team_for
from boxsift.cuda.candidates import Candidates, best_noted, list_of, read_header
from boxsift.cuda.caps import clear_counts, drop_full_groups, within_cap
from boxsift.cuda.members import fit_frame, make_probe, store_member
from boxsift.cuda.picking import PICKED, find_cut, pick
from boxsift.cuda.primitives import (
    ballot,
    block_index,
    prefetch,
    shared,
    team_barrier,
    team_count,
    thread_index,
)
from boxsift.cuda.refill import REFILL_END, prepare_peaks, refill
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.scan import plan_scan
from boxsift.cuda.sorting import sort_block
from boxsift.cuda.wide_selection import plan_wide_selection
from boxsift.geometry.decoding import as_measured, decode
from boxsift.geometry.keys import NO_KEY, make_key
from boxsift.geometry.problems import Rows, Selection, group_of, kept_box, write_padding, write_row
from boxsift.geometry.scoring import box_and_label
from boxsift.geometry.shapes import Shape
from boxsift.geometry.views import locate
from boxsift.jit.primitives import advance, f32, i32, i64
from boxsift.jit.program import Program
from boxsift.jit.records import Ints

MOST_ROWS = 1024  # past this, the whole GPU suppresses faster than one block an image
# A batch suits real heads, which examine about three candidates for each that they keep. Each further one doubles.
BATCH_PER_ROW, MOST_DOUBLINGS = 3, 8
BATCH_STEP = 256
MANY_IMAGES = 8  # from here on the slowest image sets the time, so that the first batch is doubled too

# Shared memory
TAKEN = REFILL_END  # int32 [THREADS]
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
        open_batch(team, count, job.rule)
        if ballot(alive):
            probe = make_probe(fit_frame(count, job.rule), shape, group, job.rule)
            alive = alive and not is_suppressed(probe, count, job.rule)
    return alive


def keep_batch(team: int, job: Selection, key: int, alive: bool, kept: int) -> int:
    """Takes a sorted batch, a candidate for each thread, and returns how many more boxes it keeps."""
    image, decoded = block_index(), (f32(0), f32(0), f32(0), f32(0), f32(0))
    box, label = box_and_label(job.scoring, key if alive else 0)
    if alive:
        alive, decoded = decode(job.decoding, image, box, label)
    if f32(job.rule.threshold) < f32(1):
        shape, group = as_measured(job.decoding, decoded), group_of(job.grouping, job.grouping.rivals, box, label)
        alive = survives_kept(team, job, kept, shape, group, alive)
        member, members = count_before(team, alive)
        if members == 0:
            return i32(0)
        if alive:
            store_member(member, shape, group)
        winners = settle(team, members, job.rule)
        alive = alive and has_bit(winners, member)
    place, added = count_before(team, alive)
    if alive and kept + place < job.rows.limit:
        write_row(job.rows, image, kept + place, decoded, key, box, label)
    return i32(min(added, job.rows.limit - kept))


def group_counts(job: Job) -> Ints:
    """How many candidates each capped group has had: in shared memory if there is room."""
    groups = job.selection.grouping.capped_groups
    return shared(TAKEN, i32) if groups <= THREADS else advance(job.candidates.taken, block_index() * groups)


def request_box(job: Selection, key: int) -> None:
    """Lets a candidate's box travel from memory while the keys are sorted."""
    (box, label), boxes, anchors = box_and_label(job.scoring, key), job.decoding.boxes, job.decoding.anchors
    for side in range(4):
        prefetch(locate(boxes, block_index(), box, label) + side * boxes.stride3)
    if anchors.address:
        prefetch(locate(anchors, block_index(), box, 0))


def take_batch(job: Job, key: int, found: int, cut: int, capped: bool, kept: int) -> tuple[int, int]:
    """Has a team deal with those of the first `found` threads' keys that come before `cut`.

    Returns how many boxes are then kept, and how many groups filled up.
    """
    team, me, added, filled = team_for(max(found, kept)), i32(thread_index()), i32(0), i32(0)
    if me < team:
        if kept == 0 and me < found and key < cut:
            request_box(job.selection, key)
        key = sort_block(team, key if me < found else NO_KEY, found)
        alive = key < cut
        if capped:
            box, label = box_and_label(job.selection.scoring, key if alive else 0)
            alive, filled = within_cap(team, job.selection.grouping, group_counts(job), box, label, alive)
        added = keep_batch(team, job.selection, key, alive, kept)
    # The other warps wait here, and learn the two numbers by counting.
    return i32(kept + team_count(THREADS, me < added)), i32(team_count(THREADS, me < filled) if capped else 0)


def batch_size(rows_left: int, rounds: int) -> int:
    needed = BATCH_PER_ROW * rows_left << min(rounds, MOST_DOUBLINGS)
    rounded = needed + BATCH_STEP // 2 & -BATCH_STEP
    return i32(min(max(rounded, BATCH_STEP), THREADS))


def first_key(candidates: Candidates) -> int:
    """This thread's key, should the whole list make one batch."""
    return list_of(candidates, block_index())[thread_index()] if thread_index() < candidates.room else NO_KEY


def pick_batch(job: Job, count: int, start: int, stop: int, batch: int) -> tuple[int, int, int]:
    """This thread's key, how many threads have one, and the cut before which they hold all that were left."""
    listed = list_of(job.candidates, block_index())
    cut = find_cut(listed, count, start, stop, batch, batch >> 3)
    found = pick(listed, count, start, cut)
    return listed[shared(PICKED, i32)[thread_index()]] if thread_index() < found else NO_KEY, i32(found), cut


def select(job: Job, doublings: int) -> None:
    scoring, grouping, rows = job.selection.scoring, job.selection.grouping, job.selection.rows
    key = first_key(job.candidates)
    count, best, bar = read_header(job.candidates, block_index())
    # Keys before `start` have been seen, and the list holds all the others before `stop`.
    start = best_noted(best) if best else make_key(scoring.threshold, 0)
    stop = max(start, make_key(bar, 0)) if count <= job.candidates.scan_room else start
    capped = grouping.cap > 0 and (count > grouping.cap or bar > scoring.threshold)
    if capped:
        clear_counts(group_counts(job), grouping.capped_groups)
    kept, full_groups, filled, rounds = i32(0), i32(0), i32(0), i32(0)
    refilled, is_new = False, True
    while start < make_key(scoring.threshold, 0) and kept < rows.limit and full_groups < grouping.capped_groups:
        batch = batch_size(rows.limit - kept, rounds + doublings)
        if start == stop:
            if not refilled:
                start = prepare_peaks(job.candidates, start)
            count, stop = refill(job.selection, job.candidates, group_counts(job), start, batch, full_groups > 0)
            refilled = is_new = True
            key = first_key(job.candidates)
        elif filled:
            drop_full_groups(job.selection, group_counts(job), list_of(job.candidates, block_index()), count)
        found, cut = count, stop
        if count > batch or not is_new:
            key, found, cut = pick_batch(job, count, start, stop, batch)
        kept, filled = take_batch(job, key, found, cut, capped, kept)
        start, rounds, full_groups, key, is_new = cut, i32(rounds + 1), i32(full_groups + filled), NO_KEY, False
    pad_rows(rows, kept)


def pad_rows(rows: Rows, kept: int) -> None:
    for place in range(kept + thread_index(), rows.limit, THREADS):
        write_padding(rows, block_index(), place)
    if thread_index() == 0:
        rows.count[block_index()] = i64(kept)


SELECT = {rotated: CudaKernel(select, THREADS, SELECTION_END, ROTATED=rotated) for rotated in (False, True)}


def plan_selection(program: Program, job: Selection, images: int, rotated: bool, tentative: bool) -> None:
    """Adds the steps that fill `job.rows`. If `tentative`, a count that equals the limit may mean only "try more"."""
    if min(job.rows.limit, job.scoring.boxes * job.scoring.classes) > MOST_ROWS and not job.grouping.cap:
        plan_wide_selection(program, job, images, rotated, tentative)
    else:
        launch(
            program,
            SELECT[rotated],
            Job(job, plan_scan(program, job, images, None)),
            images,
            int(images >= MANY_IMAGES),
        )
