"""The inputs behind the headline figures: float32 NumPy arrays.

They are real networks' outputs, from `heads/<model>_<photo>.npz` in the folder that BOXSIFT_DATA names.
Without it they are synthetic, with the same shapes. A batch cycles through the photos.
"""

import functools
import os
from pathlib import Path

import numpy as np

from benchmarks import synthetic
from benchmarks.synthetic import Arrays, corners

HEADS = Path(os.environ["BOXSIFT_DATA"], "heads") if os.environ.get("BOXSIFT_DATA") else None


@functools.cache
def _recorded(head: str, name: str) -> np.ndarray:
    with np.load(f"{HEADS}/{head}.npz") as arrays:
        return arrays[name]


def _stack(model: str, photos: str, name: str, batch: int) -> np.ndarray:
    names = photos.split()
    return np.concatenate([_recorded(f"{model}_{names[image % len(names)]}", name) for image in range(batch)])


def yolo(batch: int = 1) -> Arrays:
    """One array `[batch, 84, 8400]`: cx, cy, w, h and 80 class scores."""
    if not HEADS:
        return (synthetic.head(batch),)
    return (_stack("yolov8n", "dinner street kitchen herd ribbon airport sidewalk cat", "output", batch),)


def ssd(batch: int = 1) -> Arrays:
    """Offsets `[batch, 1917, 4]` and centre-size priors `[1917, 4]`, both y first, and scores `[batch, 1917, 91]`."""
    if not HEADS:
        return synthetic.ssd(batch)
    loc, conf = (_stack("ssdmobilenet", "dinner street ribbon sidewalk cat", name, batch) for name in ("loc", "conf"))
    return loc, _recorded("ssdmobilenet_dinner", "priors"), conf


def rpn_anchors() -> np.ndarray:
    """Faster R-CNN's twelve, as corners."""
    widths = np.round(np.sqrt(16 * 16 / np.array([0.5, 1, 2])))
    sizes = np.stack([widths, np.round(widths * [0.5, 1, 2])], axis=1)[:, None] * [[4], [8], [16], [32]]
    return corners(np.full((12, 2), 8.0), sizes.reshape(12, 2))


def rpn(batch: int = 1) -> Arrays:
    """Scores `[batch, 24, 38, 57]`, deltas `[batch, 48, 38, 57]`, height, width and scale `[batch, 3]`, and anchors."""
    if not HEADS:
        return *synthetic.rpn(batch), rpn_anchors()
    return *(_stack("rpn", "street sidewalk", name, batch) for name in ("scores", "deltas", "im_info")), rpn_anchors()


def rois(channels: int = 512) -> Arrays:
    """Features `[1, channels, 38, 57]` at stride 16, and 300 proposals `[300, 5]`."""
    features = np.random.default_rng(0).standard_normal((1, channels, 38, 57), np.float32)
    return features, _recorded("rpn_street", "ref_rois") if HEADS else synthetic.regions(300, 600, 900, (32, 250))


@functools.cache
def large_map() -> Arrays:
    """Features `[1, 256, 200, 304]` at stride 4, and 1,000 regions."""
    features = np.random.default_rng(0).standard_normal((1, 256, 200, 304), np.float32)
    return features, synthetic.regions(1000, 800, 1216, (32, 112))


@functools.cache
def crowd() -> Arrays:
    """One photo with hundreds of faces: corner boxes `[30450, 4]` and their scores."""
    if not HEADS:
        return synthetic.crowd()
    (height, width), raw, classes, objects = (_recorded("yunet_selfie", n) for n in ("input_hw", "bbox", "cls", "obj"))
    cells = np.float32([(x, y, s) for s in (8, 16, 32) for y in range(height // s) for x in range(width // s)])
    centres, sizes = (raw[0, :, :2] + cells[:, :2]) * cells[:, 2:], np.exp(raw[0, :, 2:]) * cells[:, 2:]
    return corners(centres, sizes), np.sqrt(classes * objects).ravel()


@functools.cache
def mosaic(count: int) -> Arrays:
    """Shuffled boxes and scores, as from tiled inference: the crowd's best 5,000, tile after tile."""
    boxes, scores = crowd()
    best = np.argsort(-scores, kind="stable")[: min(count, 5000)]
    tile, member = np.divmod(np.arange(count), len(best))
    side = int(np.ceil(np.sqrt(tile[-1] + 1)))
    shift = np.stack([tile % side * 1500, tile // side * 850] * 2, axis=1)
    rng = np.random.default_rng(0)
    scores = scores[best][member] * rng.uniform(0.9, 1.0, tile[-1] + 1)[tile]
    order = rng.permutation(count)
    return (boxes[best][member] + shift).astype(np.float32)[order], scores.astype(np.float32)[order]


def rotated(count: int) -> Arrays:
    """The mosaic as cx, cy, w, h and an angle, which neighbours nearly share."""
    boxes, scores = mosaic(count)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    angles = centres.sum(axis=1, keepdims=True) / 300 % np.pi + np.random.default_rng(0).normal(0, 0.05, (count, 1))
    return np.hstack([centres, boxes[:, 2:] - boxes[:, :2], angles]).astype(np.float32), scores


def labelled() -> Arrays:
    """The pairs of box and class above 0.001 in one YOLO head: corner boxes, scores and int64 labels."""
    head = yolo()[0][0]
    labels, anchors = np.nonzero(head[4:] > 0.001)
    boxes = corners(head[:2, anchors].T, head[2:4, anchors].T)
    return np.ascontiguousarray(boxes), head[4 + labels, anchors], np.ascontiguousarray(labels)
