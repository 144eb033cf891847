"""Made-up inputs of any size: ordinary ones, and those that are hard on an NMS."""

import numpy as np


def _boxes(corner, size):
    return np.hstack([corner, corner + size]).astype(np.float32)


def _lattice(count):
    return np.stack(np.divmod(np.arange(count), int(count**0.5) + 1), 1)


def clusters(count, rng):
    """About five boxes to an object, at the same density for every count."""
    objects = rng.uniform(0, 20 * count**0.5, (count // 5 + 1, 2))
    return _boxes(rng.choice(objects, count) + rng.normal(0, 3, (count, 2)), rng.uniform(20, 30, (count, 2)))


def identical(count, rng):
    return _boxes(np.full((count, 2), 5), 40)


def pile(count, rng):
    return _boxes(rng.normal(0, 8, (count, 2)), rng.normal(50, 8, (count, 2)))


def chain(count, rng):
    """Each box has an IoU of 0.54 with the next, and 0.25 with the one after."""
    return _boxes(np.arange(count)[:, None] * [3, 0], 10)


def disjoint(count, rng):
    return _boxes(_lattice(count) * 12, 10)


def three_decades(count, rng):
    return _boxes(rng.uniform(0, 2000, (count, 2)), 10 ** rng.uniform(0, 3, (count, 1)))


def long_and_thin(count, rng):
    return _boxes(rng.uniform(0, 1000, (count, 2)), rng.permuted(np.tile([2, 1000], (count, 1)), axis=1))


def far_outlier(count, rng):
    boxes = clusters(count, rng)
    boxes[count // 2] = 1e9, 1e9, 2e9, 2e9
    return boxes


AWKWARD = [identical, pile, chain, disjoint, three_decades, long_and_thin, far_outlier]


def scene(make, count, seed=0):
    """Boxes `[count, 4]` and scores. A chain's fall along it, so that each decision waits for the one before."""
    rng = np.random.default_rng(seed)
    scores = np.linspace(1, 0.5, count) if make is chain else rng.uniform(0.5, 1, count)
    return make(count, rng), scores.astype(np.float32)


def head(images, count, classes, seed=0):
    """Boxes `[images, count, 4]` and sparse scores, with the boxes as the dense axis as in a YOLO head."""
    rng = np.random.default_rng(seed)
    scores = rng.random((images, classes, count), np.float32) ** np.float32(4 * classes)
    return np.stack([clusters(count, rng) for _ in range(images)]), scores.mT


def turned(boxes, seed=0):
    """Corner boxes as `cx, cy, w, h` and a small random angle."""
    angles = np.random.default_rng(seed).normal(0.5, 0.2, (*boxes.shape[:-1], 1)).astype(boxes.dtype)
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2], angles], -1)
