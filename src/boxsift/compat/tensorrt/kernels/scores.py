"""Passes over every score: the change of layout, and the coarser scores that TensorRT ranks in float16."""

import math
from typing import NamedTuple

from boxsift.geometry.elementary import sigmoid
from boxsift.geometry.indices import split
from boxsift.geometry.views import FLOAT16, FLOAT32, View, locate, read, read_four, write
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import f32, fmin, narrow_half, pointer, product, u16, widen_half
from boxsift.jit.records import F32, I32, Address, Floats

GROUP = 8  # classes that one item moves: in float32, the 32 bytes that a GPU fetches together
BELOW_TWO = 2 - 1 / 1024  # in float16


class Permutation(NamedTuple):
    source: View  # [image, box, class, value]
    target: View  # likewise
    boxes: I32
    classes: I32
    values: I32
    groups: I32
    run: I32  # the values of one item: 1 or `values`
    activates: I32


class Logits(NamedTuple):
    values: Address
    dtype: I32  # float32 or float16


class HalfScoring(NamedTuple):
    scores: View  # [image, box, class]
    activates: I32
    least_logit: F32  # no lower one can pass the threshold
    threshold: F32
    steps: F32  # 2 ** scoreBits, or 0 if scores keep their precision


class HalfRanking(NamedTuple):
    scoring: HalfScoring
    ranks: Floats  # [image, box, class], NaN for a score that fails the threshold
    boxes: I32
    classes: I32


def move_four(job: Permutation, source: int, target: int, a: int, dtype: int) -> None:
    """Classes from `a` on. Past the last class it repeats that one, so that a GPU can issue the loads together."""
    last, step, plane = job.classes - 1, job.source.stride2, job.target.stride2
    b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
    for _ in range(job.run):
        four = read_four(source + a * step, source + b * step, source + c * step, source + d * step, dtype)
        if job.activates:
            four = sigmoid(four[0]), sigmoid(four[1]), sigmoid(four[2]), sigmoid(four[3])
        write(target + a * plane, dtype, four[0])
        write(target + b * plane, dtype, four[1])
        write(target + c * plane, dtype, four[2])
        write(target + d * plane, dtype, four[3])
        source, target = source + job.source.stride3, target + job.target.stride3


@elementwise
def permute(job: Permutation, item: int) -> None:
    """Neighbouring items write neighbouring values, and each reads a group of classes."""
    line, value = split(item * job.run, job.values)
    line, box = split(line, job.boxes)
    image, group = split(line, job.groups)
    source = locate(job.source, image, box, 0) + value * job.source.stride3
    target = locate(job.target, image, box, 0) + value * job.target.stride3
    for label in range(group * GROUP, min(group * GROUP + GROUP, job.classes), 4):
        if job.source.dtype == FLOAT32:  # a constant, so that the compiler drops the other dtypes' branches
            move_four(job, source, target, label, FLOAT32)
        else:
            move_four(job, source, target, label, FLOAT16)


@elementwise
def activate(job: Logits, item: int) -> None:
    """In place. A CPU vectorises this, which repays it a pass of its own."""
    if job.dtype == FLOAT32:
        pointer(job.values, f32)[item] = sigmoid(pointer(job.values, f32)[item])
    else:
        pointer(job.values, u16)[item] = narrow_half(sigmoid(widen_half(pointer(job.values, u16)[item])))


def to_half(value: float) -> float:
    return widen_half(narrow_half(value))


def half_score(scoring: HalfScoring, image: int, box: int, label: int) -> float:
    """The score that TensorRT reports, or NaN if it fails the threshold."""
    score = read(locate(scoring.scores, image, box, label), scoring.scores.dtype)
    if scoring.activates:
        score = to_half(sigmoid(score)) if score >= scoring.least_logit else f32(math.nan)
    if not score > scoring.threshold:
        return f32(math.nan)
    return fmin(to_half(score + f32(1)), f32(BELOW_TWO)) - f32(1) if scoring.steps > f32(0) else score


@elementwise
def rank_half_score(job: HalfRanking, item: int) -> None:
    line, label = split(item, job.classes)
    image, box = split(line, job.boxes)
    score, steps = half_score(job.scoring, image, box, label), job.scoring.steps
    job.ranks[item] = f32(math.floor(product(score, steps))) if steps > f32(0) and score == score else score
