"""Selection on the GPU, with one block for each image.

After the scan, the block repeats until enough boxes are kept or no candidate is left: pick the best candidates not
yet seen, sort them, decode them, drop those that earlier batches suppress, and settle the rest among themselves.
If the scan's list overflowed, the block refills it from the runs with the best peaks whenever it runs dry.
"""

from typing import NamedTuple

from boxsift.cuda.batch import BATCH_END, draw_lines, has_bit, is_suppressed, settle, store_member, tabulate
from boxsift.cuda.block import TALLY, THREADS, count_before, read_tally, reset_tally, team_for
from boxsift.cuda.candidates import Candidates, best_noted, key_of, pair_at, peaks_of, terms_of_run
from boxsift.cuda.caps import drop_full_groups, is_full, within_cap
from boxsift.cuda.picking import PICKED, find_cut, pick
from boxsift.cuda.primitives import atomic_add, barrier, block_index, shared, team_barrier, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.scan import plan_scan
from boxsift.cuda.sorting import sort_block
from boxsift.cuda.wide_selection import plan_wide_selection
from boxsift.geometry.decoding import as_measured, decode
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY, make_key
from boxsift.geometry.problems import Selection, group_of, kept_box, write_padding, write_row
from boxsift.geometry.scoring import box_and_label
from boxsift.geometry.shapes import Shape
from boxsift.jit.primitives import advance, atomic_min, f32, i32, i64
from boxsift.jit.program import Program
from boxsift.jit.records import I32, Ints, Longs

MOST_ROWS = 1024  # past this, the whole GPU suppresses faster than one block an image
# The first try suits real heads, which examine about three candidates for each that they keep. Later ones are larger.
BATCH_PER_ROW, RUNS_PER_ROW, SPARE = 4, 2, 56

# Shared memory
OUTCOME = BATCH_END  # int32 [2]
SELECTION_END = OUTCOME + 8


class Job(NamedTuple):
    selection: Selection
    candidates: Candidates
    taken: Ints  # [image, capped group]: how many candidates each has had
    first_batch: I32
    first_runs: I32


def refill(job: Job, taken: Ints, start: int, wanted: int, any_full: bool) -> tuple[int, int]:
    """Lists all keys from `start` to some stop, from at most `wanted` runs. Returns their number and that stop.

    Those runs get new peaks, so that none is read again until it has more to give.
    """
    scoring, candidates, image = job.selection.scoring, job.candidates, block_index()
    runs, peaks, listed = (
        candidates.runs,
        peaks_of(candidates, image),
        advance(candidates.listed, image * candidates.room),
    )
    wanted = min(wanted, split(candidates.room, runs.length)[0])
    stop = find_cut(peaks, runs.per_image, start, make_key(scoring.threshold, 0), wanted)
    found = pick(peaks, runs.per_image, start, stop)
    if found == 0:
        return 0, stop
    (part, which), parts = split(thread_index(), found), split(THREADS, found)[0]
    run, peak = i64(shared(PICKED, i32)[which]), NO_KEY
    if part == 0:
        peaks[run] = NO_KEY
    reset_tally()
    terms = terms_of_run(scoring, candidates, image, run)
    for slot in range(part, runs.length if part < parts else 0, parts):
        box, label = pair_at(scoring, runs, run, slot)
        if i32(box) < scoring.boxes and i32(label) < scoring.classes:
            key = key_of(scoring, terms, image, box, label, scoring.scores.dtype)
            if key >= start and not (any_full and is_full(job.selection.grouping, taken, box, label)):
                if key < stop:
                    listed[atomic_add(shared(TALLY, i32), 0, 1)] = key
                else:
                    peak = min(peak, key)
    if peak != NO_KEY:
        atomic_min(peaks, run, peak)
    return read_tally(), stop


def survives_kept(team: int, job: Selection, kept: int, shape: Shape, group: int, alive: bool) -> bool:
    """Tests this thread's candidate against the boxes kept so far, which are read back from the output."""
    for first in range(0, kept, THREADS):
        count = min(kept - first, THREADS)
        team_barrier(team)
        if thread_index() < count:
            theirs, their_group = kept_box(job, block_index(), first + thread_index())
            store_member(thread_index(), theirs, their_group)
        tabulate(team, count, job.rule)
        alive = alive and not is_suppressed(shape, group, count, job.rule)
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
        if kept == 0:
            draw_lines(team, members, job.rule)
        winners = settle(team, members, job.rule)
        alive = alive and has_bit(winners, member)
    place, added = count_before(team, alive)
    if alive and kept + place < job.rows.limit:
        write_row(job.rows, image, kept + place, decoded, key, box, label)
    return min(kept + added, job.rows.limit)


def take_batch(job: Selection, listed: Longs, found: int, taken: Ints, capped: bool, kept: int) -> tuple[int, int]:
    """Has a team deal with the picked keys. Returns how many boxes are then kept, and how many groups filled up."""
    team, outcome, filled = team_for(min(max(found, kept), THREADS)), shared(OUTCOME, i32), 0
    if thread_index() < team:
        alive = thread_index() < found
        key = sort_block(team, listed[shared(PICKED, i32)[thread_index()]] if alive else NO_KEY, found)
        box, label = box_and_label(job.scoring, key if alive else 0)
        if capped:
            alive, filled = within_cap(team, job.grouping, taken, box, label, alive)
        kept = keep_batch(team, job, key, box, label, alive, kept)
        if thread_index() == 0:
            outcome[0], outcome[1] = i32(kept), i32(filled)
    barrier()
    return i64(outcome[0]), i64(outcome[1])


def select(job: Job, _: int) -> None:
    scoring, grouping, rows, image = job.selection.scoring, job.selection.grouping, job.selection.rows, block_index()
    listed = advance(job.candidates.listed, image * job.candidates.room)
    taken, count = advance(job.taken, image * grouping.capped_groups), i64(job.candidates.counts[image])
    capped, kept, full_groups, filled = 0 < grouping.cap < count, 0, 0, 0
    # Keys before `start` have been seen, and the list holds all the others before `stop`.
    best, end = job.candidates.bests[image], make_key(scoring.threshold, 0)
    start, batch, runs = best_noted(best) if best else end, i64(job.first_batch), i64(job.first_runs)
    stop = end if count <= job.candidates.scan_room else start
    while start < end and kept < rows.limit and full_groups < grouping.capped_groups:
        if start == stop:
            count, stop = refill(job, taken, start, runs, full_groups > 0)
        elif filled:
            drop_full_groups(scoring, grouping, taken, listed, count)
        cut = find_cut(listed, count, start, stop, batch)
        kept, filled = take_batch(job.selection, listed, pick(listed, count, start, cut), taken, capped, kept)
        start, batch, runs, full_groups = cut, THREADS, min(2 * runs, THREADS), full_groups + filled
    for place in range(kept + thread_index(), rows.limit, THREADS):
        write_padding(rows, image, place)
    if thread_index() == 0:
        rows.count[image] = kept


SELECT = {rotated: CudaKernel(select, THREADS, SELECTION_END, ROTATED=rotated) for rotated in (False, True)}


def plan_selection(program: Program, job: Selection, images: int, rotated: bool, tentative: bool) -> None:
    """Adds the steps that fill `job.rows`. If `tentative`, a count that equals the limit may mean only "try more"."""
    limit, groups = job.rows.limit, job.grouping.capped_groups
    if min(limit, job.scoring.boxes * job.scoring.classes) > MOST_ROWS and not job.grouping.cap:
        plan_wide_selection(program, job, images, rotated, tentative)
        return
    candidates = plan_scan(program, job.scoring, images, None, images * groups if job.grouping.cap else 0)
    batch, runs = min(SPARE + BATCH_PER_ROW * limit, THREADS), min(SPARE + RUNS_PER_ROW * limit, THREADS)
    launch(program, SELECT[rotated], Job(job, candidates, candidates.bests + 4 * images, batch, runs), images)
