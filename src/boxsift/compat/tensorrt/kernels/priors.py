"""Lays one cell's priors over a map."""

from typing import NamedTuple

from boxsift.compat.tensorrt.kernels.boxes import clamped, write_sides
from boxsift.geometry.decoding import Weights, corners
from boxsift.geometry.indices import split
from boxsift.geometry.views import View, locate
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import f32, product
from boxsift.jit.records import F32, I32, Floats


class PriorMap(NamedTuple):
    priors: View  # [image, box, (corners, variances), coordinate]
    sizes: Floats  # [prior, (width, height)]
    depth: I32
    height: I32
    width: I32
    step_y: F32
    step_x: F32
    offset: F32
    image_height: F32
    image_width: F32
    clips: I32
    variances: Weights


@elementwise
def write_prior(job: PriorMap, item: int) -> None:
    image, box = split(item, job.height * job.width * job.depth)
    cell, prior = split(box, job.depth)
    row, column = split(cell, job.width)
    x, y = product(f32(column) + job.offset, job.step_x), product(f32(row) + job.offset, job.step_y)
    x1, y1, x2, y2 = corners(x, y, job.sizes[2 * prior], job.sizes[2 * prior + 1])
    relative = x1 / job.image_width, y1 / job.image_height, x2 / job.image_width, y2 / job.image_height
    if job.clips:
        relative = clamped(relative, f32(1), f32(1))
    priors, by = job.priors, job.variances
    write_sides(priors, locate(priors, image, box, 0), priors.stride3, relative)
    write_sides(priors, locate(priors, image, box, 1), priors.stride3, (by.x, by.y, by.width, by.height))
