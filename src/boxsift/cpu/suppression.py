"""Suppression on the CPU: sort all the boxes, then test each in turn against the grid of those kept."""

from boxsift.cpu.grid import FEW_BOXES, NONE, SAMPLES, Query, empty_grid, grid_bytes, keep, note_sample, suppressor
from boxsift.cpu.primitives import allocate, release
from boxsift.cpu.runtime.launcher import DONE, OUT_OF_MEMORY, launch
from boxsift.cpu.sorting import sort, workspace_bytes
from boxsift.geometry.keys import key_number, make_key
from boxsift.geometry.overlap import core
from boxsift.geometry.problems import Suppression, read_entry
from boxsift.geometry.shapes import VARIANTS, Variant
from boxsift.geometry.views import locate, read
from boxsift.jit.kernel import Kernel
from boxsift.jit.primitives import f32, i64, pointer
from boxsift.jit.program import Program
from boxsift.jit.records import Floats, Longs

SAMPLE_BYTES = 8 * SAMPLES


def list_keys(job: Suppression, keys: Longs) -> None:
    for box in range(job.count):
        keys[box] = make_key(read(locate(job.scores, 0, box, 0), job.scores.dtype), box)


def sample_cores(job: Suppression, sizes: Floats) -> int:
    samples = 0
    for i in range(SAMPLES):
        valid, shape, _, _ = read_entry(job, 0, i * job.count // SAMPLES)
        if valid:
            samples = note_sample(sizes, samples, core(shape, job.rule))
    return samples


def suppress(job: Suppression, start: int, stop: int) -> int:
    capacity, key_bytes = min(job.count, job.limit), 8 * job.count
    memory = allocate(SAMPLE_BYTES + key_bytes + max(workspace_bytes(job.count), grid_bytes(capacity)))
    if memory == 0:
        return OUT_OF_MEMORY
    sizes, keys, rest = pointer(memory, f32), pointer(memory + SAMPLE_BYTES, i64), memory + SAMPLE_BYTES + key_bytes
    list_keys(job, keys)
    sort(keys, job.count, rest)

    grid, kept = empty_grid(rest, capacity, sizes, sample_cores(job, sizes) if capacity > FEW_BOXES else 0), 0
    for rank in range(job.count):
        box, owner = i64(key_number(keys[rank])), NONE
        valid, shape, _, group = read_entry(job, 0, box)
        if valid:
            region = core(shape, job.rule)
            owner = suppressor(grid, Query(shape, region, group, job.rule, job.owners != 0))
            if owner == NONE:
                if kept == job.limit:
                    break
                keep(grid, kept, shape, region, group)
                job.kept[kept], owner, kept = box, kept, kept + 1
        if job.owners:
            pointer(job.owners, i64)[box] = owner
    job.kept[job.limit] = kept
    release(memory)
    return DONE


SUPPRESS = {variant: Kernel(suppress, **constants) for variant, constants in VARIANTS.items()}


def plan_suppression(program: Program, job: Suppression, variant: Variant) -> None:
    """Adds the steps that fill `job.kept` and `job.owners`, for one image."""
    launch(program, SUPPRESS[variant], job, 1, 0)
