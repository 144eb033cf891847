"""A network that needs no weights, with the outputs of a YOLOv8 segmentation model. Put your own in its place."""

import torch
from torch.nn import functional

CLASSES = ("red", "green", "blue")
STRIDE, REACH = 8, 48


def scene(size, discs):
    """A `[1, 3, height, width]` picture of `(x, y, radius, colour)` discs."""
    picture, rows, columns = torch.zeros(1, 3, *size), torch.arange(size[0])[:, None], torch.arange(size[1])
    for x, y, radius, colour in discs:
        picture[0, CLASSES.index(colour)] += (columns + 0.5 - x) ** 2 + (rows + 0.5 - y) ** 2 < radius**2
    return picture


def network(images):
    """A head `[B, 4 + 3 classes + 3 mask coefficients, N]`, and mask prototypes `[B, 3, H, W]`.

    Each cell scores the share of it that a colour fills, and predicts the box around all that is lit nearby.
    """
    y, x = torch.meshgrid(*(torch.arange(side, device=images.device) for side in images.shape[2:]), indexing="ij")
    edges = torch.where(images.sum(1, keepdim=True) > 0, torch.stack([-x, -y, x + 1, y + 1]).float(), -torch.inf)
    edges = functional.max_pool2d(functional.max_pool2d(edges, STRIDE), 2 * REACH // STRIDE + 1, 1, REACH // STRIDE)
    low, high, scores = -edges[:, :2], edges[:, 2:], functional.avg_pool2d(images, STRIDE)
    return torch.cat([(low + high) / 2, high - low, scores, scores], 1).flatten(2), images
