"""Seeded inputs: heads with the sparse, clustered scores of real ones, and layouts that are hard on NMS."""

import functools

import numpy as np

SIDE = 640
DISTINCT_IMAGES = 4  # a larger batch repeats them
Arrays = tuple[np.ndarray, ...]


def corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1).astype(np.float32)


@functools.lru_cache(maxsize=2 * DISTINCT_IMAGES)
def _image(seed: int, anchors: int, classes: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    objects = max(2, anchors // 300)
    side = SIDE * (anchors / 8400) ** 0.5  # keeps the density the same
    owner, quality = rng.integers(objects, size=anchors), rng.random(anchors) ** 40
    centres, sizes = rng.uniform(0, side, (2, objects))[:, owner], rng.uniform(20, 160, (2, objects))[:, owner]
    noise = rng.standard_normal((4, anchors)) * (0.03 + 0.3 * (1 - quality) ** 8)
    head = rng.random((4 + classes, anchors), np.float32)
    head *= 2e-4
    head[:2], head[2:4] = centres + sizes * noise[:2], sizes * np.exp(noise[2:])
    labels = rng.integers(classes, size=objects)[owner]
    head[4 + rng.integers(classes, size=anchors), np.arange(anchors)] += 0.05 * quality
    head[4 + labels, np.arange(anchors)] += 0.9 * quality
    return head


def head(batch: int = 1, anchors: int = 8400, classes: int = 80) -> np.ndarray:
    """`[batch, 4 + classes, anchors]`, as YOLOv8 writes it."""
    return np.stack([_image(image % DISTINCT_IMAGES, anchors, classes) for image in range(batch)])


def ssd(batch: int) -> Arrays:
    rng = np.random.default_rng(0)
    priors = np.hstack([rng.random((1917, 2)), rng.uniform(0.1, 0.6, (1917, 2))]).astype(np.float32)
    scores = head(batch, 1917, 91)[:, 4:].mT + rng.random((1917, 91), np.float32) / 50
    return rng.standard_normal((batch, 1917, 4), np.float32), priors, np.ascontiguousarray(scores)


def rpn(batch: int) -> Arrays:
    rng = np.random.default_rng(0)
    objects = rng.random((batch, 12, 38, 57), np.float32) ** 20
    deltas = rng.standard_normal((batch, 48, 38, 57), np.float32) / 10
    return np.concatenate([1 - objects, objects], axis=1), deltas, np.float32([[600, 900, 1]] * batch)


def regions(count: int, height: int, width: int, sides: tuple[int, int]) -> np.ndarray:
    """`[count, 5]`: image 0, and corners."""
    rng = np.random.default_rng(0)
    sizes = rng.uniform(*sides, (count, 2))
    starts = rng.random((count, 2)) * ([width, height] - sizes)
    return np.hstack([np.zeros((count, 1)), starts, starts + sizes]).astype(np.float32)


def crowd() -> Arrays:
    rng, count, faces = np.random.default_rng(0), 30450, 900
    owner, scores = rng.integers(faces, size=count), rng.random(count, np.float32) ** 8
    centres, sizes = rng.uniform(0, (1450, 800), (faces, 2))[owner], rng.uniform(8, 30, (faces, 2))[owner]
    noise = rng.standard_normal((count, 4)) * (0.25 - 0.2 * scores[:, None])
    return corners(centres + sizes * noise[:, :2], sizes * np.exp(noise[:, 2:])), scores


AWKWARD = (
    "all identical",
    "one jittered pile",
    "a chain",
    "all disjoint",
    "sizes over three decades",
    "long thin boxes",
)


def awkward(kind: str, count: int) -> Arrays:
    """Corner boxes and scores, for one of `AWKWARD`."""
    rng, place = np.random.default_rng(0), np.arange(count)[:, None]
    centres, sizes, scores = np.full((count, 2), 50.0), np.full((count, 2), 10.0), rng.random(count, np.float32)
    if kind == "one jittered pile":
        centres, sizes = rng.normal(centres, 2), rng.normal(sizes * 4, 2)
    elif kind == "a chain":  # each box's fate hangs on the one before
        centres, scores = centres + 3 * place * [0, 1], np.linspace(1, 0.01, count, dtype=np.float32)
    elif kind == "all disjoint":
        centres = centres + 20 * np.hstack(np.divmod(place, int(count**0.5)))
    elif kind == "sizes over three decades":
        centres, sizes = rng.uniform(0, 4000, (count, 2)), 10 ** rng.uniform(0, 3, (count, 1)) * [1, 1]
    elif kind == "long thin boxes":
        centres, sizes = rng.uniform(0, 4000, (count, 2)), np.where(place % 2, [2000, 2], [2, 2000])
    order = rng.permutation(count)
    return corners(centres, sizes)[order], scores[order]
