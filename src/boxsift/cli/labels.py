"""Class names: where they come from, and COCO's ids for them."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from boxsift.ops.detections import Detections

COCO_NAMES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant",
    "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard",
    "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange", "broccoli",
    "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant", "bed", "dining table", "toilet",
    "tv", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator",
    "book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
_UNUSED_COCO_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_DARKNET_SPELLINGS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


class Finding(NamedTuple):
    """One detection in plain numbers, with `x1, y1, x2, y2` in the photo's pixels."""

    label: int
    name: str
    score: float
    box: tuple[float, float, float, float]


def to_findings(detections: Detections, names: Sequence[str]) -> list[Finding]:
    """The first image's detections, less those that lay wholly in the padding and were clipped to nothing."""
    found = detections.unbind()[0]
    rows = zip(found.labels.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True)
    return [
        Finding(label, names[label], score, (x1, y1, x2, y2))
        for label, score, (x1, y1, x2, y2) in rows
        if x2 > x1 and y2 > y1
    ]


def read_names(path: Path) -> list[str]:
    """One name a line."""
    names = [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().splitlines()]
    if not names or "" in names:
        raise ValueError(f"line {[*names, ''].index('') + 1} is blank, but each line must name a class")
    return names


def names_in(metadata: Mapping[str, str]) -> list[str] | None:
    """Ultralytics' exporters store a Python list of names, or a dictionary of them by class number."""
    try:
        names = ast.literal_eval(metadata.get("names", ""))
        if isinstance(names, dict):
            numbered = {int(label): name for label, name in names.items()}
            names = [numbered[label] for label in range(len(numbered))]
    except (SyntaxError, ValueError, TypeError, KeyError):
        return None  # another exporter's use of the same key
    return [str(name) for name in names] if isinstance(names, list) and names else None


def default_names(classes: int) -> list[str]:
    return list(COCO_NAMES) if classes == len(COCO_NAMES) else [str(label) for label in range(classes)]


def category_ids(names: Sequence[str]) -> list[int]:
    """COCO's official ids if these are its 80 names, in any order; otherwise the class numbers."""
    numbers = (number for number in range(1, 91) if number not in _UNUSED_COCO_IDS)
    ids, keys = dict(zip(map(_key, COCO_NAMES), numbers, strict=True)), [_key(name) for name in names]
    return [ids[key] for key in keys] if sorted(keys) == sorted(ids) else list(range(len(names)))


def _key(name: str) -> str:
    name = name.lower().replace(" ", "").replace("_", "")
    return _DARKNET_SPELLINGS.get(name, name)
