"""Suppression on the CPU: sort all the boxes, then test each in turn against the grid of those kept."""

from boxsift.cpu.batch import BATCH, BATCH_BYTES, Batch, make_batch, stage, staged_shape, survivors
from boxsift.cpu.grid import NONE, Grid, empty_grid, grid_bytes, keep, make_query, note_sample, samples_for, suppressor
from boxsift.cpu.primitives import allocate, prefetch, release
from boxsift.cpu.runtime.crew import DONE, OUT_OF_MEMORY, Part
from boxsift.cpu.runtime.launcher import launch
from boxsift.cpu.sorting import sort, workspace_bytes
from boxsift.geometry.keys import key_number, key_score, make_key
from boxsift.geometry.overlap import core
from boxsift.geometry.problems import Suppression, read_group
from boxsift.geometry.shapes import VARIANTS, Variant, is_finite, read_shape
from boxsift.geometry.views import locate, read
from boxsift.jit.kernel import Kernel
from boxsift.jit.primitives import f32, i64, pointer, trailing_zeros
from boxsift.jit.program import Program
from boxsift.jit.records import Floats, Longs

CACHED_BOXES = 20_000  # more are worth prefetching


def list_keys(job: Suppression, keys: Longs) -> None:
    for box in range(job.count):
        keys[box] = make_key(read(locate(job.scores, 0, box, 0), job.scores.dtype), box)


def sample_cores(job: Suppression, wanted: int, sizes: Floats) -> int:
    samples = 0
    for i in range(wanted):
        shape = read_shape(job.boxes, 0, i * job.count // wanted, 0)
        if is_finite(shape):
            samples = note_sample(sizes, samples, core(shape, job.rule))
    return samples


def stage_ranks(job: Suppression, keys: Longs, first: int, batch: Batch) -> int:
    """Stages up to BATCH ranks, and returns how many. Their boxes lie anywhere, so it also asks for the next ones."""
    count = min(BATCH, job.count - first)
    for slot in range(count):
        key, box = keys[first + slot], key_number(keys[first + slot])
        stage(batch, slot, key, read_shape(job.boxes, 0, box, 0), read_group(job, 0, box))
    if job.count > CACHED_BOXES:
        for rank in range(first + count, min(first + count + BATCH, job.count)):
            prefetch(locate(job.boxes, 0, key_number(keys[rank]), 0))
    return count


def suppress_ranked(job: Suppression, keys: Longs, batch: Batch, grid: Grid) -> int:
    """Returns how many boxes are kept."""
    kept, merges = 0, job.owners != 0
    for first in range(0, job.count, BATCH):
        slots = survivors(batch, stage_ranks(job, keys, first, batch), grid, merges)
        while slots:
            slot, slots = trailing_zeros(slots), slots & slots - 1
            key, shape, owner = batch.keys[slot], staged_shape(batch, slot), NONE
            if is_finite(shape) & (key_score(key) == key_score(key)):
                query = make_query(grid, shape, batch.groups[slot])
                owner = suppressor(grid, query, merges)
                if owner == NONE:
                    if kept == job.limit:
                        return kept
                    keep(grid, kept, query)
                    job.kept[kept], owner, kept = key_number(key), kept, kept + 1
            if merges:
                pointer(job.owners, i64)[key_number(key)] = owner
    return kept


def suppress(job: Suppression, _part: Part) -> int:
    capacity, fixed_bytes = min(job.count, job.limit), BATCH_BYTES + 8 * job.count
    memory = allocate(fixed_bytes + max(workspace_bytes(job.count), grid_bytes(capacity)))
    if memory == 0:
        return OUT_OF_MEMORY
    sizes, keys, rest = pointer(memory, f32), pointer(memory + BATCH_BYTES, i64), memory + fixed_bytes
    list_keys(job, keys)
    sort(keys, job.count, rest)
    grid = empty_grid(rest, capacity, job.rule, sizes, sample_cores(job, samples_for(capacity), sizes))
    job.kept[job.limit] = suppress_ranked(job, keys, make_batch(memory), grid)
    release(memory)
    return DONE


SUPPRESS = {variant: Kernel(suppress, **constants) for variant, constants in VARIANTS.items()}


def plan_suppression(program: Program, job: Suppression, variant: Variant) -> None:
    """Adds the steps that fill `job.kept` and `job.owners`, for one image."""
    launch(program, SUPPRESS[variant], job, 1, 0)
