"""The overlap of upright and of rotated boxes."""

import math

import numpy as np


@np.errstate(all="ignore")
def overlap(boxes, box, metric="iou"):
    """Of each of `boxes`, `[N, 4]` or rotated `[N, 5]`, with `box`, in their dtype."""
    common, areas, area = _rotated(boxes, box) if len(box) == 5 else _upright(boxes, box)
    whole = areas + area - common if metric == "iou" else np.minimum(areas, area)
    return np.where(common > 0, common / whole, 0).astype(boxes.dtype)


def _upright(boxes, box):
    x1, y1, x2, y2 = boxes.T
    width = np.minimum(x2, box[2]) - np.maximum(x1, box[0])
    height = np.minimum(y2, box[3]) - np.maximum(y1, box[1])
    common = np.where((width > 0) & (height > 0), width * height, 0)
    return common, (x2 - x1) * (y2 - y1), (box[2] - box[0]) * (box[3] - box[1])


def _rotated(boxes, box):
    boxes, box = boxes.astype(np.float64), box.astype(np.float64)
    boxes[:, :2] -= box[:2]  # so that distance from the origin costs no precision
    box[:2] = 0
    areas, area, common = boxes[:, 2] * boxes[:, 3], box[2] * box[3], np.zeros(len(boxes))
    near = np.hypot(*boxes.T[:2]) < (np.hypot(*boxes.T[2:4]) + np.hypot(*box[2:4])) / 2
    for i in np.flatnonzero(near & (boxes[:, 2:4] > 0).all(1) & (box[2:4] > 0).all()):
        common[i] = min(_area(_intersect(outline(boxes[i]), outline(box))), areas[i], area)
    return common, areas, area


def outline(box):
    """The corners of `cx, cy, w, h, angle`. The angle turns +x towards +y."""
    x, y, width, height, angle = map(float, box)
    cosine, sine = math.cos(angle), math.sin(angle)
    offsets = [(i * width / 2, j * height / 2) for i, j in [(-1, -1), (1, -1), (1, 1), (-1, 1)]]
    return [(x + dx * cosine - dy * sine, y + dx * sine + dy * cosine) for dx, dy in offsets]


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def _cross(origin, a, b):
    return (a[0] - origin[0]) * (b[1] - origin[1]) - (a[1] - origin[1]) * (b[0] - origin[0])


def _intersect(polygon, window):
    """Sutherland and Hodgman's clipping: cuts the polygon along each edge of the window."""
    for start, end in _edges(window):
        inside = []
        for a, b in _edges(polygon):
            side_a, side_b = _cross(start, end, a), _cross(start, end, b)
            if side_a >= 0:
                inside.append(a)
            if (side_a >= 0) != (side_b >= 0):
                along = side_a / (side_a - side_b)
                inside.append((a[0] + along * (b[0] - a[0]), a[1] + along * (b[1] - a[1])))
        polygon = inside
    return polygon


def _area(polygon):
    return sum(_cross(polygon[0], a, b) for a, b in _edges(polygon)) / 2
