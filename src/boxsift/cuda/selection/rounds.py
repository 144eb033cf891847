"""Selection on the GPU, with one block for each image.

After the scan, the block repeats until enough boxes are kept or no candidate is left: pick the best candidates not
yet seen, sort them, decode them, drop those that earlier batches suppress, and settle the rest among themselves.
If the scan's list overflowed, the block refills it from the runs with the best peaks whenever it runs dry.
"""

from typing import NamedTuple

from boxsift.cuda.block import THREADS, count_before, warp_has_item
from boxsift.cuda.primitives import ballot, barrier, block_index, shared, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.selection.candidates import Candidates, best_noted, list_of, read_header
from boxsift.cuda.selection.caps import clear_counts, drop_full_groups, within_cap
from boxsift.cuda.selection.picking import FEW_KEYS, key_at, pick, pick_few, put_in_order
from boxsift.cuda.selection.refill import REFILL_END, prepare_peaks, refill
from boxsift.cuda.selection.scan import plan_scan
from boxsift.cuda.selection.wide import plan_wide_selection
from boxsift.cuda.suppression.batch import has_bit, is_suppressed, open_batch, settle
from boxsift.cuda.suppression.members import fit_frame, make_probe, store_member
from boxsift.geometry.decoding import as_measured, decode
from boxsift.geometry.keys import make_key
from boxsift.geometry.problems import Rows, Selection, group_of, kept_box, write_padding, write_row
from boxsift.geometry.scoring import box_and_label
from boxsift.geometry.shapes import Shape
from boxsift.jit.primitives import advance, f32, i32, i64
from boxsift.jit.program import Program
from boxsift.jit.records import Ints

MOST_ROWS = 1024  # past this, the whole GPU suppresses faster than one block an image
# Real heads examine about three candidates for each that they keep, and up to seven below STRICT_IOU. A second batch
# costs more than a wider first one, and with many images the slowest sets the time.
BATCH_PER_ROW, WIDE_BATCH_PER_ROW, STRICT_IOU, MANY_IMAGES = 3, 8, 0.55, 8
BATCH_STEP = 256

# Shared memory
TAKEN = REFILL_END  # int32 [THREADS]
SELECTION_END = TAKEN + 4 * THREADS


class Job(NamedTuple):
    selection: Selection
    candidates: Candidates


def survives_kept(job: Selection, kept: int, shape: Shape, group: int, alive: bool) -> bool:
    """Tests this thread's candidate against the boxes kept so far, which are read back from the output."""
    for first in range(0, kept, THREADS):
        count = min(kept - first, THREADS)
        barrier()
        if thread_index() < count:
            theirs, their_group = kept_box(job, block_index(), first + thread_index())
            store_member(thread_index(), theirs, their_group)
        open_batch(count, job.rule)
        if ballot(alive):
            probe = make_probe(fit_frame(count, job.rule), shape, group, job.rule)
            alive = alive and not is_suppressed(probe, count, job.rule)
    return alive


def keep_batch(job: Selection, key: int, box: int, label: int, alive: bool, kept: int) -> int:
    """Takes a sorted batch, a candidate for each thread, and returns how many more boxes it keeps."""
    image, decoded = block_index(), (f32(0), f32(0), f32(0), f32(0), f32(0))
    if alive:
        alive, decoded = decode(job.decoding, image, box, label)
    if f32(job.rule.threshold) < f32(1):
        shape, group = as_measured(job.decoding, decoded), group_of(job.grouping, job.grouping.rivals, box, label)
        alive = survives_kept(job, kept, shape, group, alive)
        member, members = count_before(alive)
        if members == 0:
            return i32(0)
        if alive:
            store_member(member, shape, group)
        winners = settle(members, job.rows.limit - kept, job.rule)
        alive = alive and has_bit(winners, member)
    place, added = count_before(alive)
    if alive and kept + place < job.rows.limit:
        write_row(job.rows, image, kept + place, decoded, key, box, label)
    return i32(min(added, job.rows.limit - kept))


def group_counts(job: Job) -> Ints:
    """How many candidates each capped group has had: in shared memory if there is room."""
    groups = job.selection.grouping.capped_groups
    return shared(TAKEN, i32) if groups <= THREADS else advance(job.candidates.taken, block_index() * groups)


def take_batch(job: Job, found: int, cut: int, capped: bool, kept: int) -> tuple[int, int]:
    """Takes those of the picked keys that come before `cut`. Returns how many boxes it keeps, and groups it fills."""
    key = put_in_order(found)
    alive, filled = key < cut, i32(0)
    box, label = box_and_label(job.selection.scoring, key) if alive else (i32(0), i32(0))
    if capped:
        alive, filled = within_cap(job.selection.grouping, group_counts(job), box, label, alive)
    return keep_batch(job.selection, key, box, label, alive, kept), filled


def batch_size(rows_left: int, per_row: int) -> int:
    needed = i32(min(i32(rows_left), i32(THREADS)) * per_row + BATCH_STEP // 2 & -BATCH_STEP)
    return min(max(needed, i32(BATCH_STEP)), i32(THREADS))


def pad_rows(rows: Rows) -> None:
    for place in range(thread_index(), rows.limit, THREADS):
        write_padding(rows, block_index(), place)


def select(job: Job, batch_per_row: int) -> None:
    scoring, grouping, rows = job.selection.scoring, job.selection.grouping, job.selection.rows
    listed = list_of(job.candidates, block_index())
    first_key = key_at(listed, thread_index(), min(job.candidates.room, FEW_KEYS))
    count, best, bar = read_header(job.candidates, block_index())
    pad_rows(rows)  # all of them, while those two loads are under way
    is_whole, has_bar = count <= job.candidates.scan_room, bar > scoring.threshold
    capped, found = grouping.cap > 0 and (count > grouping.cap or has_bar), count
    is_picked = is_whole and count <= i32(FEW_KEYS) and not (has_bar or capped)
    if is_picked:  # one small batch is all there will be
        if not warp_has_item(max(count, i32(1))):
            return
        pick_few(first_key, count)
    # Keys before `start` have been seen, and the list holds all the others before `stop`.
    start = best_noted(best) if best else make_key(scoring.threshold, 0)
    stop = cut = max(start, make_key(bar, 0)) if is_whole else start
    if capped:
        clear_counts(group_counts(job), grouping.capped_groups)
    kept, full_groups, filled, per_row, refilled = i32(0), i32(0), i32(0), i32(batch_per_row), False
    while start < make_key(scoring.threshold, 0) and kept < rows.limit and full_groups < grouping.capped_groups:
        if not is_picked:
            batch = batch_size(rows.limit - kept, per_row)
            if start == stop:
                start, refilled = start if refilled else prepare_peaks(job.candidates, start), True
                count, stop = refill(job.selection, job.candidates, group_counts(job), start, batch, full_groups > 0)
            elif filled:
                drop_full_groups(job.selection, group_counts(job), listed, count)
            found, cut = pick(listed, count, start, stop, batch, True)
        added, filled = take_batch(job, found, cut, capped, kept)
        kept, full_groups = i32(kept + added), i32(full_groups + filled)
        start, is_picked, per_row = cut, False, i32(min(2 * per_row, THREADS))
    if thread_index() == 0:
        rows.count[block_index()] = i64(kept)


SELECT = {rotated: CudaKernel(select, THREADS, SELECTION_END, ROTATED=rotated) for rotated in (False, True)}


def plan_selection(program: Program, job: Selection, images: int, rotated: bool, tentative: bool) -> None:
    """Adds the steps that fill `job.rows`. For `tentative`, see `dispatch.call_unbounded`."""
    if min(job.rows.limit, job.scoring.boxes * job.scoring.classes) > MOST_ROWS and not job.grouping.cap:
        plan_wide_selection(program, job, images, rotated, tentative)
    else:
        per_row = WIDE_BATCH_PER_ROW if images >= MANY_IMAGES or job.rule.threshold < STRICT_IOU else BATCH_PER_ROW
        launch(program, SELECT[rotated], Job(job, plan_scan(program, job, images, None)), images, per_row)
