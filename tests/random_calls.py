"""Seeded calls that mix every option with ties, NaN, odd sizes, strides and dtypes."""

import functools
import math

import ml_dtypes
import numpy as np

from boxsift import Deltas, Distances
from calls import Call

OPERATIONS = ["detect", "nms", "batched_nms", "merge"]
FLOATS = [np.float32] * 4 + [np.float16, ml_dtypes.bfloat16, np.float64]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]
THRESHOLDS = [0, 1e-7, 0.1, 0.25, 1 / 3, 0.45, 0.5, 0.5, 0.7, 0.9, 1]
CLASS_COUNTS = [1, 1, 2, 3, 5, 15, 16, 17, 33, 64, 65, 80, 130]
CODINGS = ["xyxy", "yxyx", "xywh", "cxcywh", "deltas", "distances"]


class Dice:
    """Makes the parts of a call."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, most):
        """Often near `most`, and sometimes tiny or zero."""
        if self.chance(0.7):
            return int(self.rng.integers(most // 3, most + 1))
        return int((most + 2) ** self.rng.random()) - 1

    def spoil(self, values):
        """Sometimes plants NaN, infinities and zeros."""
        if self.chance(0.3):
            planted = self.rng.random(values.shape) < self.pick([0.003, 0.03])
            values[planted] = self.rng.choice(SPECIAL, planted.sum())
        return values

    def array(self, values, dtypes=FLOATS):
        """The values in a random dtype and, half the time, with shuffled, gapped or reversed axes."""
        with np.errstate(all="ignore"):
            values = values.astype(self.pick(dtypes))
        if self.chance(0.5):
            return values
        order, steps = self.rng.permutation(values.ndim), self.rng.choice([1, 1, 1, 1, 2, -1], values.ndim)
        shape = np.multiply(values.shape, abs(steps)) + 1
        whole = np.zeros(shape[order], values.dtype).transpose(np.argsort(order))
        view = whole[(slice(1, None),) * values.ndim][tuple(slice(None, None, step) for step in steps)]
        view[...] = values
        return view

    def centred_boxes(self, *shape, whole_numbers=True):
        """cx, cy, w, h in clusters, with repeats, flipped boxes, and overlaps that equal the thresholds."""
        rng, count = self.rng, math.prod(shape)
        clusters = 1 + count // self.pick([1, 3, 10, 100])
        extent = self.pick([5, 20, 60]) * clusters**0.5
        sizes = 16 * np.exp(rng.normal(0, self.pick([0.2, 0.2, 1.5]), (clusters, 2)))
        boxes = np.hstack([rng.uniform(0, extent, (clusters, 2)), sizes])[rng.integers(clusters, size=count)]
        boxes += rng.normal(0, self.pick([0, 0.05, 0.2, 0.5]), (count, 4)) * np.tile(boxes[:, 2:], 2)
        if whole_numbers and self.chance(0.3):
            boxes = np.round(boxes / 4) * 4
        return boxes.reshape(*shape, 4)

    def corner_boxes(self, *shape):
        centre, size = np.split(self.centred_boxes(*shape), 2, -1)
        corners = np.concatenate([centre - size / 2, centre + size / 2], -1)
        if self.chance(0.15):
            # Where areas underflow or overflow nothing is suppressed, which is slow on many crowded boxes.
            corners *= self.pick([1e-24, 1e-20, 1e-3, 1e5, 1e18] if corners.size < 40_000 else [1e-3, 1e5])
        elif self.chance(0.15):
            corners += self.pick([-50, 1e5, -3e7])
        return corners

    def rotated_boxes(self, *shape):
        """No edges are shared, since there the reference rounds differently."""
        angles = self.rng.normal(self.pick([0, 1, -20]), self.pick([0.1, 2]), (*shape, 1))
        return np.concatenate([self.centred_boxes(*shape, whole_numbers=False), angles], -1)

    def scores(self, shape, logits=False):
        values = self.rng.normal(-1, 2.5, shape) if logits else self.rng.random(shape) ** self.pick([1, 4, 30])
        if self.chance(0.4):
            steps = self.pick([1, 4, 256])
            values = np.round(values * steps) / steps
        return self.array(self.spoil(values - self.pick([0, 0, 0, 0.3])))

    def coding(self, name, images, count, shape):
        """The boxes and the `box_coding`."""
        rng = self.rng
        if name == "deltas":
            anchor_format, batch = self.pick(["xyxy", "cxcywh"]), self.pick([(), (images,)])
            anchors = (self.corner_boxes if anchor_format == "xyxy" else self.centred_boxes)(*batch, count)
            anchors[rng.random(anchors.shape[:-1]) < 0.05] = 0
            options = {"weights": self.pick([(1, 1, 1, 1), (10, 10, 5, 5), (3, 7, 2, 0.9)])}
            options |= {"order": self.pick(["xy", "yx"]), "max_log_size": self.pick([0.1, 4, math.inf])}
            return rng.normal(0, 0.4, (*shape, 4)), Deltas(self.array(anchors), anchor_format=anchor_format, **options)
        if name == "distances":
            points = self.array(self.centred_boxes(count)[:, :2], [*FLOATS, np.int32])
            scale = self.array(rng.choice([4.0, 8.0], count)) if self.chance(0.5) else self.pick([1.0, 8, 0.3])
            bins = self.pick([1, 1, 2, 7, 16])
            return rng.normal(2, 1.5, (*shape, 4 * bins)), Distances(points, scale=scale, bins=bins)
        makers = {"xyxy": self.corner_boxes, "yxyx": self.corner_boxes, "cxcywha": self.rotated_boxes}
        return makers.get(name, self.centred_boxes)(*shape), name


def _detect(dice, most, rotated):
    rng, images, classes = dice.rng, dice.pick([1, 1, 1, 2, 3]), dice.pick([c for c in CLASS_COUNTS if c <= most // 4])
    count, name = dice.size(most // classes), "cxcywha" if rotated else dice.pick(CODINGS)
    shape = (images, count, classes) if dice.chance(0.2) else (images, count)
    boxes, coding = dice.coding(name, images, count, shape)
    activation = dice.pick([None, None, "sigmoid", "softmax" if classes > 1 else None])
    optional = {
        "objectness": dice.scores((images, count), activation == "sigmoid"),
        "score_power": dice.pick([0.5, 0.5, 2.2, 0.3]),  # an exact square can be a tie, which rounds either way
        "multi_label": False,
        "class_agnostic": True,
        "background": dice.pick([0, classes - 1, classes // 2]) if classes > 1 else None,
        "classes": np.flatnonzero(rng.random(classes) < 0.7).tolist(),
        "min_size": dice.pick([1e-3, 8, 16]),
        "levels": np.diff([0, *sorted(rng.integers(0, count + 1, rng.integers(5))), count]).tolist(),
        dice.pick(["pre_nms_topk", "pre_nms_topk_per_class"]): 1 + dice.size(count),
    }
    if name != "cxcywha":
        extent = 30 * (count + 1) ** 0.5
        sizes = dice.array(rng.uniform(0, extent, (images, 2)), [np.float32, np.int64])
        optional["clip"] = sizes if dice.chance(0.5) else (extent, extent / 2)
    return Call(
        "detect",
        dice.array(dice.spoil(boxes), [np.float32, np.float64] if name == "cxcywha" else FLOATS),
        dice.scores((images, count, classes), activation is not None),
        box_coding=coding,
        activation=activation,
        score_threshold=dice.pick([-math.inf, -0.1, 0, 0.001, 0.05, 0.25, 0.25, 0.5, 0.9]),
        iou_threshold=dice.pick(THRESHOLDS),
        max_detections=dice.pick([None, None, 1, 5, 20, 100, 300, dice.size(min(most, 5000))]),
        **{option: value for option, value in optional.items() if dice.chance(0.25)},
    )


def _suppression(dice, name, most, rotated):
    count, options = dice.size(most), {"metric": dice.pick(["iou", "ios"])}
    if rotated and name != "merge":
        boxes = dice.array(dice.spoil(dice.rotated_boxes(count)), [np.float32, np.float64])
        options["box_format"] = "cxcywha"
    elif dice.chance(0.15):
        boxes = dice.array(dice.corner_boxes(count).clip(-3e4, 3e4), [np.int64, np.int32, np.int16])
    else:
        boxes = dice.array(dice.spoil(dice.corner_boxes(count)))
    idxs = dice.rng.integers(-1, dice.pick([0, 2, 80, count + 1]), count)
    idxs = dice.array(idxs << 40, [np.int64]) if dice.chance(0.3) else dice.array(idxs, [np.int64, np.int32, np.uint8])
    if name == "merge":
        options["idxs"] = dice.pick([None, idxs])
    elif dice.chance(0.3):
        options["max_detections"] = dice.size(count + 2)
    labels = [idxs] if name == "batched_nms" else []
    return Call(name, boxes, dice.scores((count,)), *labels, dice.pick(THRESHOLDS), **options)


def random_call(name, seed, most, most_rotated=300):
    """A call to `detect`, `nms`, `batched_nms` or `merge` with at most `most` scores an image.

    Rotated boxes have a limit of their own, since the reference is very slow on them.
    """
    dice = Dice([seed, most, len(name)])
    if rotated := dice.chance(0.15):
        most = min(most, most_rotated)
    return _detect(dice, most, rotated) if name == "detect" else _suppression(dice, name, most, rotated)


@functools.cache
def _shared_calls(name, most, count):
    return [random_call(name, seed, most) for seed in range(count)]


def check_random_calls(device, name, most, count):
    """All devices share the calls, and so the reference's work. JAX compiles for each one, and gets a tenth."""
    for call in _shared_calls(name, most, count)[:: 10 if device.name.startswith("jax") else 1]:
        call.check(device)
