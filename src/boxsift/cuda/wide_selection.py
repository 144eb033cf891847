"""Selection for very many detections: list every candidate, decode them all, and suppress them through the tree."""

import math
from typing import NamedTuple

from boxsift.cuda.candidates import COUNT, HEADER_WORDS
from boxsift.cuda.primitives import block_index, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.scan import plan_scan
from boxsift.cuda.sorting import INVALID
from boxsift.cuda.suppression import make_workspace, plan_tree_suppression
from boxsift.geometry.decoding import as_measured, decode
from boxsift.geometry.indices import split
from boxsift.geometry.keys import NO_KEY
from boxsift.geometry.problems import Selection, Suppression, group_of, write_padding, write_row
from boxsift.geometry.scoring import box_and_label
from boxsift.geometry.shapes import Variant, store_shape
from boxsift.geometry.views import view
from boxsift.jit.primitives import advance, f32, i32, i64
from boxsift.jit.program import Program
from boxsift.jit.records import I32, I64, Floats, Ints, Longs

THREADS = 256
MOST_BLOCKS = 4096
TENTATIVE_ROOM = 16  # candidates for each row, when the caller is ready to try again with more
SLICE_ROOM = 1 << 22  # candidates in the images that are suppressed together, which bounds the scratch


class Slice(NamedTuple):
    """Some consecutive images. All its arrays start with the first of them."""

    selection: Selection
    first: I64
    headers: Ints
    listed: Longs  # [image, room]
    shapes: Floats  # [image, room, 4 or 5]
    groups: Ints  # [image, room]
    kept: Longs  # [image, limit + 1]
    room: I64
    limit: I64
    finishes: I32  # the second of the two launches


def transcribe(job: Slice, blocks: int) -> None:
    """Decodes the listed candidates for the tree, and later the kept ones for the output."""
    image, block = split(block_index(), blocks)
    selection, rows, grouping, count = (
        job.selection,
        job.selection.rows,
        job.selection.grouping,
        i64(job.headers[HEADER_WORDS * image + COUNT]),
    )
    keys, present = advance(job.listed, image * job.room), min(count, job.room)
    if job.finishes:
        keys = advance(job.kept, image * (job.limit + 1))
        present = keys[job.limit]
        if block == 0 and thread_index() == 0:
            rows.count[job.first + image] = present if count <= job.room else rows.limit
    index = block * THREADS + thread_index()
    while index < (rows.limit if job.finishes else present):
        key, valid, shape = keys[index] if index < present else NO_KEY, False, (f32(0), f32(0), f32(0), f32(0), f32(0))
        box, label = box_and_label(selection.scoring, key if key < INVALID else 0)
        if key < INVALID:
            valid, shape = decode(selection.decoding, job.first + image, box, label)
        if not job.finishes:
            shape = as_measured(selection.decoding, shape) if valid else (f32(math.nan), f32(0), f32(0), f32(0), f32(0))
            store_shape(job.shapes, image * job.room + index, shape)
            job.groups[image * job.room + index] = i32(group_of(grouping, grouping.rivals, box, label))
        elif valid:
            write_row(rows, job.first + image, index, shape, key, box, label)
        else:
            write_padding(rows, job.first + image, index)
        index += blocks * THREADS


TRANSCRIBE = {rotated: CudaKernel(transcribe, THREADS, ROTATED=rotated) for rotated in (False, True)}


def plan_wide_selection(program: Program, job: Selection, images: int, rotated: bool, tentative: bool) -> None:
    most = TENTATIVE_ROOM * job.rows.limit if tentative else job.scoring.boxes * job.scoring.classes
    candidates, variant = plan_scan(program, job, images, most), Variant(rotated, False)
    room, limit = candidates.room, min(job.rows.limit, candidates.room)
    together = max(min(SLICE_ROOM // room, images), 1)
    shapes = program.scratch((together, room, 5 if rotated else 4), "float32")
    groups, kept = program.scratch((together, room), "int32"), program.scratch((together, limit + 1), "int64").address
    space, boxes = make_workspace(program, together, room, variant), view(shapes, 0, 1, None, 2)
    suppression = Suppression(boxes, boxes, view(groups), job.rule, room, limit, kept, 0)  # keys replace its scores
    for first in range(0, images, together):
        count = min(together, images - first)
        headers, listed = candidates.headers + 4 * HEADER_WORDS * first, candidates.listed + 8 * first * room
        some = Slice(job, first, headers, listed, shapes.address, groups.address, kept, room, limit, False)
        blocks = min(-(-max(room, job.rows.limit) // THREADS), -(-MOST_BLOCKS // count))
        launch(program, TRANSCRIBE[rotated], some, count * blocks, blocks)
        plan_tree_suppression(program, suppression, variant, space, count, headers, listed)
        launch(program, TRANSCRIBE[rotated], some._replace(finishes=True), count * blocks, blocks)
