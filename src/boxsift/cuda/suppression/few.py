"""All of NMS in one block, for up to 1,024 boxes."""

from boxsift.cuda.block import count_before, warp_has_item
from boxsift.cuda.primitives import block_count, thread_index
from boxsift.cuda.sorting import INVALID, sort_block
from boxsift.cuda.suppression.batch import has_bit, settle
from boxsift.cuda.suppression.members import store_member
from boxsift.geometry.keys import NO_KEY, key_number, make_key
from boxsift.geometry.problems import Suppression, read_entry
from boxsift.jit.primitives import i64


def suppress_few(job: Suppression, _: int) -> None:
    me, key = thread_index(), NO_KEY
    if not warp_has_item(max(job.count, 1)):
        return
    if me < job.count:
        valid, _shape, score, _group = read_entry(job, 0, me)
        key = make_key(score, me) if valid else INVALID | me
    key, kept = sort_block(key, job.count), False
    members = block_count(key < INVALID)
    if members:
        if me < members:
            _valid, shape, _score, group = read_entry(job, 0, key_number(key))
            store_member(me, shape, group)
        winners = settle(members, min(job.limit, members), job.rule)
        kept = me < members and has_bit(winners, me)
    place, total = count_before(kept)
    if kept and place < job.limit:
        job.kept[place] = i64(key_number(key))
    if me == 0:
        job.kept[job.limit] = min(total, job.limit)
