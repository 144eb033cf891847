"""Selection on the GPU, with one block for each image.

After the scan, the block repeats until enough boxes are kept or no candidate is left: pick the best candidates not
yet seen, sort them, decode them, drop those that earlier batches suppress, and settle the rest among themselves.
If the scan's list overflowed, the block refills it from the runs with the best peaks whenever it runs dry.
"""

from typing import NamedTuple

from boxsift.cuda.batch import BATCH_END, has_bit, is_suppressed, settle, store_member, tabulate
from boxsift.cuda.block import TALLY, THREADS, count_before, read_tally, reset_tally
from boxsift.cuda.candidates import Candidates, key_of, pair_at, peaks_of, terms_of_run
from boxsift.cuda.caps import drop_full_groups, is_full, within_cap
from boxsift.cuda.picking import find_cut, pick
from boxsift.cuda.primitives import atomic_add, barrier, block_index, shared, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.scan import plan_scan
from boxsift.cuda.sorting import sort_block
from boxsift.cuda.wide_selection import plan_wide_selection
from boxsift.geometry.decoding import as_measured, decode
from boxsift.geometry.keys import FIRST_KEY, NO_KEY, make_key
from boxsift.geometry.problems import Grouping, Selection, group_of, kept_box, write_padding, write_row
from boxsift.geometry.scoring import Scoring, box_and_label
from boxsift.geometry.shapes import Shape
from boxsift.jit.primitives import advance, f32, i32, i64
from boxsift.jit.program import Program
from boxsift.jit.records import Ints

MOST_ROWS = 2048  # past this, the whole GPU suppresses faster than one block an image
BATCH_PER_ROW = 8  # real heads examine up to 7 candidates for each that they keep
LEAST_BATCH = 256


class Job(NamedTuple):
    selection: Selection
    candidates: Candidates
    taken: Ints  # [image, capped group]: how many candidates each has had


def refill(
    scoring: Scoring, grouping: Grouping, candidates: Candidates, taken: Ints, start: int, any_full: bool
) -> tuple[int, int]:
    """Lists all keys from `start` to some stop, and returns their number and that stop.

    The runs that held them get new peaks, so that no run is read again until it has more to give.
    """
    image, runs, end = block_index(), candidates.runs, make_key(scoring.threshold, 0)
    peaks, listed = peaks_of(candidates, image), advance(candidates.listed, image * candidates.room)
    stop = find_cut(peaks, runs.per_image, start, end, min(candidates.room // runs.length, THREADS))
    found, run = pick(peaks, runs.per_image, start, stop)
    reset_tally()
    if thread_index() < found:
        terms, peak = terms_of_run(scoring, candidates, image, run), NO_KEY
        for slot in range(runs.length):
            box, label = pair_at(scoring, runs, run, slot)
            if box < scoring.boxes and label < scoring.classes:
                key = key_of(scoring, terms, image, box, label, scoring.scores.dtype)
                if key >= start and not (any_full and is_full(grouping, taken, box, label)):
                    if key < stop:
                        listed[atomic_add(shared(TALLY, i32), 0, 1)] = key
                    else:
                        peak = min(peak, key)
        peaks[run] = peak
    return read_tally(), stop


def survives_kept(job: Selection, kept: int, shape: Shape, group: int, alive: bool) -> bool:
    """Tests this thread's candidate against the boxes kept so far, which are read back from the output."""
    for first in range(0, kept, THREADS):
        count = min(kept - first, THREADS)
        barrier()
        if thread_index() < count:
            theirs, their_group = kept_box(job, block_index(), first + thread_index())
            store_member(thread_index(), theirs, their_group)
        tabulate(count, job.rule)
        alive = alive and not is_suppressed(shape, group, count, job.rule)
    return alive


def keep_batch(job: Selection, key: int, box: int, label: int, alive: bool, kept: int) -> int:
    """Takes a sorted batch, a candidate for each thread, and returns how many boxes are kept by its end."""
    image, decoded = block_index(), (f32(0), f32(0), f32(0), f32(0), f32(0))
    if alive:
        alive, decoded = decode(job.decoding, image, box, label)
    if f32(job.rule.threshold) < f32(1):
        shape, group = as_measured(job.decoding, decoded), group_of(job.grouping, job.grouping.rivals, box, label)
        alive = survives_kept(job, kept, shape, group, alive)
        member, members = count_before(alive)
        if members == 0:
            return kept
        if alive:
            store_member(member, shape, group)
        winners = settle(members, job.rule)
        alive = alive and has_bit(winners, member)
    place, added = count_before(alive)
    if alive and kept + place < job.rows.limit:
        write_row(job.rows, image, kept + place, decoded, key, box, label)
    return min(kept + added, job.rows.limit)


def select(job: Job, batch: int) -> None:
    """The first batch holds at most `batch` candidates, and later ones as many as there are threads."""
    scoring, grouping, rows, image = job.selection.scoring, job.selection.grouping, job.selection.rows, block_index()
    listed = advance(job.candidates.listed, image * job.candidates.room)
    taken, count = advance(job.taken, image * grouping.capped_groups), i64(job.candidates.counts[image])
    capped, kept, full_groups, filled = 0 < grouping.cap < count, 0, 0, 0
    # Keys before `start` have been seen, and the list holds all the others before `stop`.
    start, end = FIRST_KEY, make_key(scoring.threshold, 0) if count else FIRST_KEY
    stop = end if count <= job.candidates.room else start
    while start < end and kept < rows.limit and full_groups < grouping.capped_groups:
        if start == stop:
            count, stop = refill(scoring, grouping, job.candidates, taken, start, full_groups > 0)
        elif filled:
            drop_full_groups(scoring, grouping, taken, listed, count)
        cut = find_cut(listed, count, start, stop, batch)
        found, index = pick(listed, count, start, cut)
        alive = thread_index() < found
        key = sort_block(listed[index] if alive else NO_KEY, found)
        box, label = box_and_label(scoring, key if alive else 0)
        if capped:
            alive, filled = within_cap(grouping, taken, box, label, alive)
        kept = keep_batch(job.selection, key, box, label, alive, kept)
        start, batch, full_groups = cut, THREADS, full_groups + filled
    for place in range(kept + thread_index(), rows.limit, THREADS):
        write_padding(rows, image, place)
    if thread_index() == 0:
        rows.count[image] = kept


SELECT = {rotated: CudaKernel(select, THREADS, BATCH_END, ROTATED=rotated) for rotated in (False, True)}


def plan_selection(program: Program, job: Selection, images: int, rotated: bool, tentative: bool) -> None:
    """Adds the steps that fill `job.rows`. If `tentative`, a count that equals the limit may mean only "try more"."""
    limit, groups = job.rows.limit, job.grouping.capped_groups
    if min(limit, job.scoring.boxes * job.scoring.classes) > MOST_ROWS and not job.grouping.cap:
        plan_wide_selection(program, job, images, rotated, tentative)
        return
    candidates = plan_scan(program, job.scoring, images, None, images * groups if job.grouping.cap else 0)
    batch = min(max(BATCH_PER_ROW * limit, LEAST_BATCH), THREADS)
    launch(program, SELECT[rotated], Job(job, candidates, candidates.counts + 4 * images), images, batch)
