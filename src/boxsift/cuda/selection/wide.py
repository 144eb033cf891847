"""Selection for very many detections: list every candidate, decode them all, and suppress them through the tree."""

import math
from typing import NamedTuple

from boxsift.cuda.primitives import block_index, thread_index
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.selection.candidates import COUNT, HEADER_WORDS
from boxsift.cuda.selection.scan import plan_scan
from boxsift.cuda.sorting import INVALID
from boxsift.cuda.suppression.plan import make_workspace, plan_tree_suppression
from boxsift.geometry.decoding import as_measured, decode
from boxsift.geometry.indices import split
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
CANDIDATES_PER_ROW = 3  # as in real heads
SLICE_ROOM = 1 << 22  # candidates in the images that are suppressed together, which bounds the scratch


class Slice(NamedTuple):
    """Some consecutive images. All its arrays start with the first of them."""

    selection: Selection
    first: I64
    headers: Ints
    listed: Longs  # [image, room]
    shapes: Floats  # [image, room, 4 or 5]
    groups: Ints  # [image, room]
    kept: Longs  # [image, room + 1]
    room: I64
    tentative: I32


def candidates_of(job: Slice, image: int) -> int:
    return i64(job.headers[HEADER_WORDS * image + COUNT])


def decode_listed(job: Slice, blocks: int) -> None:
    image, block = split(block_index(), blocks)
    selection, grouping, index = job.selection, job.selection.grouping, block * THREADS + thread_index()
    while index < candidates_of(job, image) <= job.room:
        place = image * job.room + index
        shape, group = (f32(math.nan), f32(0), f32(0), f32(0), f32(0)), 0
        if job.listed[place] < INVALID:
            box, label = box_and_label(selection.scoring, job.listed[place])
            valid, decoded = decode(selection.decoding, job.first + image, box, label)
            if valid:
                shape, group = as_measured(selection.decoding, decoded), group_of(grouping, grouping.rivals, box, label)
        store_shape(job.shapes, place, shape)
        job.groups[place], index = i32(group), index + blocks * THREADS


def reported_count(job: Slice, image: int, kept: int) -> int:
    if candidates_of(job, image) > job.room:
        return candidates_of(job, image) // CANDIDATES_PER_ROW
    return kept if job.tentative else min(kept, job.selection.rows.limit)


def write_kept(job: Slice, blocks: int) -> None:
    image, block = split(block_index(), blocks)
    selection, rows, place = job.selection, job.selection.rows, block * THREADS + thread_index()
    keys = advance(job.kept, image * (job.room + 1))
    kept = keys[job.room]
    if place == 0:
        rows.count[job.first + image] = reported_count(job, image, kept)
    while place < rows.limit:
        if place < kept:
            box, label = box_and_label(selection.scoring, keys[place])
            shape = decode(selection.decoding, job.first + image, box, label)[1]
            write_row(rows, job.first + image, place, shape, keys[place], box, label)
        else:
            write_padding(rows, job.first + image, place)
        place += blocks * THREADS


DECODE_LISTED = {rotated: CudaKernel(decode_listed, THREADS, ROTATED=rotated) for rotated in (False, True)}
WRITE_KEPT = {rotated: CudaKernel(write_kept, THREADS, ROTATED=rotated) for rotated in (False, True)}


def plan_wide_selection(program: Program, job: Selection, images: int, rotated: bool, tentative: bool) -> None:
    most = TENTATIVE_ROOM * job.rows.limit if tentative else job.scoring.boxes * job.scoring.classes
    candidates, variant = plan_scan(program, job, images, most), Variant(rotated, False)
    room, likely = candidates.room, min(candidates.room, CANDIDATES_PER_ROW * job.rows.limit)
    together = max(min(SLICE_ROOM // room, images), 1)
    shapes = program.scratch((together, room, 5 if rotated else 4), "float32")
    groups, space = program.scratch((together, room), "int32"), make_workspace(program, together, room, variant)
    boxes, kept = view(shapes, 0, 1, None, 2), shapes.address  # by then the tree has its own copy of the shapes
    suppression = Suppression(boxes, boxes, view(groups), job.rule, room, room, kept, 0)  # keys replace its scores
    for first in range(0, images, together):
        count = min(together, images - first)
        headers, listed = candidates.headers + 4 * HEADER_WORDS * first, candidates.listed + 8 * first * room
        some = Slice(job, first, headers, listed, shapes.address, groups.address, kept, room, tentative)
        blocks = min(-(-max(room, job.rows.limit) // THREADS), -(-MOST_BLOCKS // count))
        launch(program, DECODE_LISTED[rotated], some, count * blocks, blocks)
        plan_tree_suppression(program, suppression, variant, space, count, headers, listed, likely)
        launch(program, WRITE_KEPT[rotated], some, count * blocks, blocks)
