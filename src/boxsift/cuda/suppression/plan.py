"""Suppression on the GPU: in one block if the boxes are few, and otherwise through a tree.

The tree's launches are: sort in runs, merge, grow the tree, decide (the easy boxes first, if there are many), and
list the kept boxes.
"""

from typing import NamedTuple

from boxsift.cuda.block import STAGE, THREADS
from boxsift.cuda.elementwise import plan_elementwise
from boxsift.cuda.runtime.launcher import CudaKernel, launch
from boxsift.cuda.sorting import SORTING_END, Sizes, plan_merges
from boxsift.cuda.suppression.batch import BATCH_END
from boxsift.cuda.suppression.deciding import DECIDING_END, TILE, TILE_THREADS, Deciding, decide
from boxsift.cuda.suppression.few import suppress_few
from boxsift.cuda.suppression.leaders import FINDER_THREADS, drop_followers, find_leaders, queue_the_rest
from boxsift.cuda.suppression.planting import Entries, Planting, grow_tree, sort_runs
from boxsift.cuda.suppression.results import Listing, list_kept, write_owner
from boxsift.cuda.suppression.tree import FAN_BITS, Tree, image_nodes, image_tallies
from boxsift.geometry.problems import Suppression
from boxsift.geometry.shapes import VARIANTS, Variant
from boxsift.jit.program import Program

MOST_BLOCKS = 2048  # of the kernels that loop over their work; more than any GPU holds at once
MANY_BOXES = 25_000  # from here on, deciding the easy ones first repays its three launches


SUPPRESS_FEW = {rotated: CudaKernel(suppress_few, THREADS, BATCH_END, ROTATED=rotated) for rotated in (False, True)}
SORT_RUNS = {kind: CudaKernel(sort_runs, THREADS, SORTING_END, **VARIANTS[kind]) for kind in VARIANTS}
GROW_TREE = {kind: CudaKernel(grow_tree, THREADS, SORTING_END, **VARIANTS[kind]) for kind in VARIANTS}
DECIDE = {kind: CudaKernel(decide, TILE_THREADS, DECIDING_END, residents=4, **VARIANTS[kind]) for kind in VARIANTS}
FIND_LEADERS = {kind: CudaKernel(find_leaders, FINDER_THREADS, residents=8, **VARIANTS[kind]) for kind in VARIANTS}
DROP_FOLLOWERS = CudaKernel(drop_followers, THREADS)
QUEUE_THE_REST = CudaKernel(queue_the_rest, THREADS, STAGE)
LIST_KEPT = CudaKernel(list_kept, THREADS, STAGE)


class Workspace(NamedTuple):
    """Scratch for the tree, of about 80 bytes a float32 box. Several rounds of launches may take turns with it."""

    keys: int
    spare_keys: int
    sides: int
    marks: int
    shapes: int
    verdicts: int
    tallies: int
    queue: int
    queued: int
    room: int


def make_workspace(program: Program, images: int, count: int, variant: Variant) -> Workspace:
    room = max(-(-count // THREADS), 1) * THREADS
    keys, nodes, shapes = (images, 2, room), (images, image_nodes(room)), (images, room, 5 if variant.rotated else 4)
    arrays = (
        (keys, "int64"), (keys, "int64"), ((*nodes, 4), "int32"), (nodes, "int64"),
        (shapes, "float64" if variant.double else "float32"), ((images, room), "int32"),
        ((images, image_tallies(room)), "int32"), ((images, room), "int32"), ((images, 4), "int32"),
    )  # fmt: skip
    return Workspace._make([*(program.scratch(*array).address for array in arrays), room])


def plan_tree_suppression(
    program: Program,
    job: Suppression,
    variant: Variant,
    space: Workspace,
    images: int,
    counts: int,
    listed: int,
    likely: int,
) -> None:
    """`counts` and `listed` are as in `Sizes` and `Entries`. With `listed`, `job.kept` gets keys, not indices.

    An image is expected to have about `likely` boxes.
    """
    room, sizes, most = space.room, Sizes(counts, job.count, space.room), -(-MOST_BLOCKS // images)
    blocks = min(room // THREADS, most)
    launch(program, SORT_RUNS[variant], Entries(job, sizes, listed, space.keys), 2 * images * blocks, blocks)
    keys, spare = plan_merges(program, space.keys, space.spare_keys, sizes, images)

    states, positions = spare + 8 * images * room, spare + 12 * images * room  # the sort has no more use for `spare`
    tree = Tree(space.sides, space.marks, space.shapes, spare, states, positions, space.verdicts, space.tallies, room)
    root = ((room - 1).bit_length() - 1) // FAN_BITS
    for level in range(0, root, 2):
        growers = min(-(-room >> FAN_BITS * (level + 2)), most)
        planting = Planting(Entries(job, sizes, listed, keys), tree, level)
        launch(program, GROW_TREE[variant], planting, images * growers, growers)

    deciding = Deciding(tree, sizes, positions, sizes, job.rule, bool(job.owners))
    if images * likely >= MANY_BOXES:
        deciding = deciding._replace(queue=space.queue, queued=sizes._replace(counts=space.queued))
        finders = min(room // FINDER_THREADS, most * (THREADS // FINDER_THREADS))
        launch(program, FIND_LEADERS[variant], deciding, images * finders, finders)
        launch(program, DROP_FOLLOWERS, deciding, images * blocks, blocks)
        launch(program, QUEUE_THE_REST, deciding, images * blocks, blocks)
    deciders = min(room // TILE, most)
    launch(program, DECIDE[variant], deciding, images * deciders, deciders)

    places = states if job.owners else 0
    listing = Listing(tree, keys, sizes, job.kept, job.limit, bool(listed), places, job.owners)
    launch(program, LIST_KEPT, listing, images * blocks, blocks)
    if job.owners:
        plan_elementwise(program, write_owner, listing, job.count)


def plan_suppression(program: Program, job: Suppression, variant: Variant) -> None:
    """Adds the steps that fill `job.kept` and `job.owners`, for one image."""
    if job.count <= THREADS and not variant.double and not job.owners:  # float64 would not fit in shared memory
        launch(program, SUPPRESS_FEW[variant.rotated], job, 1)
    else:
        plan_tree_suppression(program, job, variant, make_workspace(program, 1, job.count, variant), 1, 0, 0, job.count)
