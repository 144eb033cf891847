"""Region features, one bin and one sample at a time. Positions are float32, and sums float64."""

import math

import numpy as np

f32 = np.float32


def _cell_ranges(low, high, bins):
    low, high = (int(math.copysign(math.floor(abs(float(x)) + 0.5), x)) for x in (low, high))
    step = f32(max(high - low + 1, 1)) / f32(bins)
    ends = [(low + math.floor(f32(i) * step), low + math.ceil(f32(i + 1) * step)) for i in range(bins)]
    return [slice(max(start, 0), max(stop, 0)) for start, stop in ends]


def roi_pool(features, boxes, size, scale=1.0):
    result = np.zeros((len(boxes), features.shape[1], *size))
    for out, box in zip(result, boxes, strict=True):
        x1, y1, x2, y2 = f32(box[1:]) * f32(scale)
        for i, rows in enumerate(_cell_ranges(y1, y2, size[0])):
            for j, columns in enumerate(_cell_ranges(x1, x2, size[1])):
                cells = features[int(box[0]), :, rows, columns]
                if cells.size:
                    out[:, i, j] = cells.max(axis=(1, 2))
    return result


def _bilinear(planes, y, x, margin):
    _, height, width = planes.shape
    if not (-margin <= y <= height - 1 + margin and -margin <= x <= width - 1 + margin):
        return np.zeros(len(planes))
    y, x = min(max(float(y), 0), height - 1), min(max(float(x), 0), width - 1)
    corners = [(row, column) for row in {math.floor(y), math.ceil(y)} for column in {math.floor(x), math.ceil(x)}]
    return sum((1 - abs(y - i)) * (1 - abs(x - j)) * planes[:, i, j].astype(float) for i, j in corners)


def _positions(low, high, bins, ratio, aligned):
    low, high = (low - f32(0.5), high - f32(0.5)) if aligned else (low, high)
    step = (high - low if aligned else max(high - low, f32(1))) / f32(bins)
    samples = ratio if ratio > 0 else math.ceil(step)
    return [[low + f32(i) * step + f32(k + 0.5) * step / f32(samples) for k in range(samples)] for i in range(bins)]


def roi_align(features, boxes, size, scale=1.0, ratio=-1, aligned=False):
    result = np.zeros((len(boxes), features.shape[1], *size))
    for out, box in zip(result, boxes, strict=True):
        x1, y1, x2, y2 = f32(box[1:]) * f32(scale)
        for i, ys in enumerate(_positions(y1, y2, size[0], ratio, aligned)):
            for j, xs in enumerate(_positions(x1, x2, size[1], ratio, aligned)):
                if ys and xs:
                    out[:, i, j] = np.mean([_bilinear(features[int(box[0])], y, x, 1) for y in ys for x in xs], axis=0)
    return result


def crop_and_resize(features, boxes, size):
    result = np.zeros((*boxes.shape[:2], features.shape[1], *size))
    for image, box in np.ndindex(boxes.shape[:2]):
        low, high = boxes[image, box].astype(float).reshape(2, 2)
        ys, xs = (
            (np.linspace(a, b, bins) if bins > 1 else np.array([(a + b) / 2])) * (cells - 1)
            for a, b, bins, cells in zip(low, high, size, features.shape[2:], strict=True)
        )
        for i, j in np.ndindex(size):
            result[image, box, :, i, j] = _bilinear(features[image], ys[i], xs[j], 0)
    return result
