"""Selection on the CPU, in rounds: scan for the best few candidates, sort them, and suppress them in order.

Most images end in the first round. Each later one takes at least twice as many, so rescanning stays cheap.
"""

from typing import NamedTuple

from boxsift.cpu.batch import BATCH, BATCH_BYTES, Batch, make_batch, stage, staged_shape, survivors
from boxsift.cpu.grid import NONE, Grid, empty_grid, grid_bytes, keep, make_query, note_sample, samples_for, suppressor
from boxsift.cpu.memory import prefetch_four
from boxsift.cpu.primitives import allocate, release
from boxsift.cpu.runtime.crew import DONE, OUT_OF_MEMORY, Part
from boxsift.cpu.runtime.launcher import launch
from boxsift.cpu.scanning.pool import COUNT, MIN_POOL, STOP, Pool, pool_at, pool_bytes
from boxsift.cpu.scanning.runs import SLICES, Slices, buffer_bytes
from boxsift.cpu.scanning.scan import keep_best_classes, scan, scans_pairs
from boxsift.cpu.scanning.sharing import gather
from boxsift.cpu.sorting import sort, workspace_bytes
from boxsift.geometry.decoding import as_measured, decode
from boxsift.geometry.keys import FIRST_KEY, make_key
from boxsift.geometry.overlap import core
from boxsift.geometry.problems import Rows, Selection, group_of, kept_box, write_padding, write_row
from boxsift.geometry.scoring import Scoring, box_and_label
from boxsift.geometry.shapes import load_shape, store_shape
from boxsift.geometry.views import locate
from boxsift.jit.kernel import Kernel
from boxsift.jit.primitives import advance, f32, i32, i64, pointer, trailing_zeros
from boxsift.jit.program import Program
from boxsift.jit.records import I64, Floats, Ints, Longs

POOL_PER_ROW = 12  # real heads examine up to 7 candidates for each that they keep
POOL_GROWTH, GENTLE_GROWTH = 8, 2
SCORES_A_CANDIDATE = 64  # reading so many takes about as long as pooling one
FIRST_BATCH = 16
IMAGE_NANOSECONDS, SCORE_NANOSECONDS = 10_000, 0.06
HANDED_OVER = -2


class Job(NamedTuple):
    selection: Selection
    images: I64  # the launch's items; for a lone image those are its slices
    padded: I64  # rows


class Levelling(NamedTuple):
    rows: Rows
    images: I64


def sample_cores(job: Selection, image: int, pool: Pool, wanted: int, sizes: Floats) -> int:
    count, samples = pool.state[COUNT], 0
    for i in range(min(count, wanted)):
        box, label = box_and_label(job.scoring, pool.keys[(2 * i + 1) * count // (2 * wanted)])
        valid, shape = decode(job.decoding, image, box, label)
        if valid:
            samples = note_sample(sizes, samples, core(as_measured(job.decoding, shape), job.rule))
    return samples


def refile(job: Selection, image: int, grid: Grid, kept: int) -> None:
    """Puts the boxes that earlier rounds kept into this round's grid."""
    for place in range(kept):
        shape, group = kept_box(job, image, place)
        keep(grid, place, make_query(grid, shape, group))


def within_cap(job: Selection, taken: Ints, box: int, label: int) -> bool:
    """Counts a candidate against its group's cap. The place after the groups' counts those that are full."""
    grouping = job.grouping
    group = group_of(grouping, grouping.capped, box, label)
    if taken[group] == grouping.cap:
        return False
    taken[group] += 1
    taken[grouping.capped_groups] += taken[group] == grouping.cap
    return True


def is_over(job: Selection, taken: Ints, kept: int) -> bool:
    return kept == job.rows.limit or taken[job.grouping.capped_groups] == job.grouping.capped_groups


def stage_candidates(job: Selection, image: int, keys: Longs, count: int, taken: Ints, batch: Batch) -> int:
    """Decodes those that are within their caps into the batch, and returns how many of them are valid."""
    boxes, staged = job.decoding.boxes, 0
    for i in range(count):
        batch.homes[i], batch.lanes[i] = box, label = box_and_label(job.scoring, keys[i])  # free until `survivors`
        prefetch_four(locate(boxes, image, box, label), boxes.stride3)
    for i in range(count):
        box, label = batch.homes[i], batch.lanes[i]
        if job.grouping.cap == 0 or within_cap(job, taken, box, label):
            valid, decoded = decode(job.decoding, image, box, label)
            group = group_of(job.grouping, job.grouping.rivals, box, label)
            stage(batch, staged, keys[i], as_measured(job.decoding, decoded), group)
            store_shape(batch.results, staged, decoded)
            staged += valid
    return staged


def suppress(job: Selection, image: int, pool: Pool, grid: Grid, batch: Batch, taken: Ints, kept: int) -> int:
    """Takes the sorted pool in order, and returns how many boxes are kept by its end."""
    rank = 0
    while rank < pool.state[COUNT] and not is_over(job, taken, kept):
        # Early batches are small: they find little in the grid, and with a low limit they may be all that is needed.
        count = min(FIRST_BATCH + rank, BATCH, pool.state[COUNT] - rank)
        staged = stage_candidates(job, image, advance(pool.keys, rank), count, taken, batch)
        slots, rank = survivors(batch, staged, grid, False), rank + count
        while slots and kept < job.rows.limit:
            slot, slots = trailing_zeros(slots), slots & slots - 1
            query = make_query(grid, staged_shape(batch, slot), batch.groups[slot])
            if suppressor(grid, query, False) == NONE:
                keep(grid, kept, query)
                box, label = box_and_label(job.scoring, batch.keys[slot])
                write_row(job.rows, image, kept, load_shape(batch.results, slot), batch.keys[slot], box, label)
                kept += 1
    return kept


def take_pool(job: Selection, image: int, pool: Pool, buffers: int, taken: Ints, kept: int) -> int:
    """Sorts and suppresses a round's candidates. Returns how many boxes are kept by then, or NONE."""
    count, sizes = pool.state[COUNT], pointer(buffers, f32)
    capacity = min(job.rows.limit, kept + count)
    memory = allocate(max(workspace_bytes(count), grid_bytes(capacity), job.scoring.boxes // 8 + 8))
    if memory == 0:
        return NONE
    sort(pool.keys, count, memory)
    if job.scoring.best_only and scans_pairs(job.scoring, pool.start):
        keep_best_classes(job.scoring, pool, pointer(memory, i64))
    grid = empty_grid(memory, capacity, job.rule, sizes, sample_cores(job, image, pool, samples_for(capacity), sizes))
    refile(job, image, grid, kept)
    kept = suppress(job, image, pool, grid, make_batch(buffers), taken, kept)
    release(memory)
    return kept


def next_room(scoring: Scoring, room: int) -> int:
    """It grows fast only while another scan would cost more than a fuller pool."""
    return room * (POOL_GROWTH if scoring.boxes * scoring.classes > SCORES_A_CANDIDATE * room else GENTLE_GROWTH)


def select_image(job: Selection, image: int, slices: Slices, common: Longs, buffers: int, taken: Ints) -> int:
    """Returns how many boxes are kept, or NONE if memory ran out, or HANDED_OVER if another thread will go on.

    Each step in turn has the use of `buffers`.
    """
    scoring, room = job.scoring, MIN_POOL + POOL_PER_ROW * job.rows.limit
    start, end, kept = FIRST_KEY, make_key(scoring.threshold, 0), 0
    while start < end and kept != NONE and not is_over(job, taken, kept):
        room = min(room, MIN_POOL + scoring.boxes * scoring.classes)
        memory = allocate(pool_bytes(room))
        if memory == 0:
            return NONE
        pool = pool_at(memory, start, room)
        pool.state[COUNT], pool.state[STOP] = 0, end
        scan(scoring, image, slices, pool, buffers)
        memory = gather(pool, common)
        if memory == 0:
            return HANDED_OVER
        pool = pool_at(memory, start, room)
        kept = take_pool(job, image, pool, buffers, taken, kept)
        start, room, slices = pool.state[STOP], next_room(scoring, room), (0, SLICES)
        release(memory)
    return kept


def pad_rows(rows: Rows, image: int, stop: int) -> None:
    for place in range(rows.count[image], stop):
        write_padding(rows, image, place)


def select(whole: Job, part: Part) -> int:
    job, items = whole.selection, (part.start, part.stop)
    images, slices = ((0, 1), items) if whole.images == 1 else (items, (0, SLICES))
    groups, size = job.grouping.capped_groups, max(buffer_bytes(job.scoring.classes), BATCH_BYTES)
    memory = allocate(size + 4 * (groups + 1))
    if memory == 0:
        return OUT_OF_MEMORY
    taken, kept = pointer(memory + size, i32), 0
    for image in range(images[0], images[1]):
        for group in range(groups + 1):
            taken[group] = 0
        kept = select_image(job, image, slices, part.common, memory, taken)
        if kept < 0:
            break
        job.rows.count[image] = kept
        pad_rows(job.rows, image, whole.padded)
    release(memory)
    return OUT_OF_MEMORY if kept == NONE else DONE


def pad_to_longest(job: Levelling, _part: Part) -> int:
    longest = 0
    for image in range(job.images):
        longest = max(longest, job.rows.count[image])
    for image in range(job.images):
        pad_rows(job.rows, image, longest)
    return DONE


SELECT = {rotated: Kernel(select, ROTATED=rotated) for rotated in (False, True)}
PAD_TO_LONGEST = {rotated: Kernel(pad_to_longest, ROTATED=rotated) for rotated in (False, True)}


def plan_selection(program: Program, job: Selection, images: int, rotated: bool, tentative: bool) -> None:
    """Adds the steps that fill `job.rows`. If `tentative`, only as far as the longest count."""
    whole = Job(job, images, 0 if tentative else job.rows.limit)
    scanning = SCORE_NANOSECONDS * job.scoring.boxes * job.scoring.classes
    if images == 1:
        launch(program, SELECT[rotated], whole, SLICES, scanning / SLICES)
    else:
        launch(program, SELECT[rotated], whole, images, IMAGE_NANOSECONDS + scanning)
    if tentative and images > 1:
        launch(program, PAD_TO_LONGEST[rotated], Levelling(job.rows, images), 1, 0)
