"""Grows each kept box to enclose those that it suppresses, in three passes over the boxes.

The second finds each group's outermost coordinates, and the third copies them bit for bit, so any dtype stays exact.
"""

from typing import NamedTuple

from boxsift.geometry.keys import NO_KEY
from boxsift.geometry.views import View, locate, read_number
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import atomic_min, bitcast, i64, pointer, u8, u16, u32
from boxsift.jit.records import I32, Address, Longs

RESET, REACH, COPY = PASSES = range(3)
SIDES = 4


class Merging(NamedTuple):
    boxes: View  # [box, coordinate]
    owners: Longs  # [box]
    reaches: Longs  # [kept, coordinate]: the least `inwardness` in each group
    merged: Address  # [kept, coordinate], in the dtype of the boxes
    item_bytes: I32
    step: I32


def inwardness(coordinate: float, side: int) -> int:
    """An integer that is smaller the further out the coordinate lies."""
    bits = bitcast(coordinate, i64)
    order = bits ^ (bits >> 63 & NO_KEY)
    return order if side < 2 else ~order


def copy_item(source: int, target: int, size: int) -> None:
    if size == 8:
        pointer(target, i64)[0] = pointer(source, i64)[0]
    elif size == 4:
        pointer(target, u32)[0] = pointer(source, u32)[0]
    elif size == 2:
        pointer(target, u16)[0] = pointer(source, u16)[0]
    else:
        pointer(target, u8)[0] = pointer(source, u8)[0]


@elementwise
def enclose(job: Merging, item: int) -> None:
    box, side = item >> 2, item & SIDES - 1
    if job.step == RESET:
        job.reaches[item] = NO_KEY
    elif job.owners[box] >= 0:
        address, place = locate(job.boxes, box, side, 0), SIDES * job.owners[box] + side
        mine = inwardness(read_number(address, job.boxes.dtype), side)
        if job.step == REACH and mine < job.reaches[place]:
            atomic_min(job.reaches, place, mine)
        elif job.step == COPY and mine == job.reaches[place]:
            copy_item(address, job.merged + place * job.item_bytes, job.item_bytes)
