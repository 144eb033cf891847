"""From the verdicts of a tree to the list of kept boxes, and to the owners that `merge` needs."""

from typing import NamedTuple

from boxsift.cuda.block import THREADS
from boxsift.cuda.primitives import block_index, thread_index
from boxsift.cuda.sorting import Sizes, size_of
from boxsift.cuda.suppression.tree import NOBODY, Tree, kept_totals, of_image, place_in_list
from boxsift.geometry.indices import split
from boxsift.geometry.keys import key_number
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import advance, i32, i64, pointer
from boxsift.jit.records import I32, I64, Address, Longs


class Listing(NamedTuple):
    tree: Tree
    keys: Longs  # as in `Entries`
    sizes: Sizes
    kept: Longs
    limit: I64
    whole_keys: I32  # list those instead of the boxes' indices
    places: Address  # for `merge`, int32 [rank]: where in `kept` the box stands
    owners: Address


def list_kept(job: Listing, blocks: int) -> None:
    image, block = split(block_index(), blocks)
    tree, count, kept = of_image(job.tree, image), size_of(job.sizes, image), advance(job.kept, image * (job.limit + 1))
    while block * THREADS < max(count, 1):
        rank = block * THREADS + thread_index()
        stays = rank < count and tree.verdicts[rank] == rank
        key = job.keys[2 * image * tree.room + rank] if stays else 0
        place = place_in_list(kept_totals(tree), block, stays)
        if stays and place < job.limit:
            kept[place] = key if job.whole_keys else i64(key_number(key))
        if stays and job.places:
            pointer(job.places, i32)[rank] = i32(place)
        if rank == max(count - 1, 0):
            kept[job.limit] = min(place + stays, job.limit)
        block += blocks


@elementwise
def write_owner(job: Listing, rank: int) -> None:
    verdict = job.tree.verdicts[rank]
    owner = NOBODY if verdict == NOBODY else i64(pointer(job.places, i32)[verdict])
    pointer(job.owners, i64)[key_number(job.keys[rank])] = owner
