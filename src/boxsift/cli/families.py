"""What each family of models expects of its input, and how a photo becomes that."""

from typing import Any, NamedTuple

import numpy as np

from boxsift.ops.letterbox import Letterbox

_GREY = 114  # every YOLO is trained with this padding
_WHOLE_WEIGHT = 2048
_BAND_ROWS = 16  # resized together, so that the temporaries stay in the cache


class Family(NamedTuple):
    fit: str
    blue_first: bool
    white: int  # the value of a fully lit pixel


FAMILIES = {
    "yolov8": Family("center", blue_first=False, white=1),
    "yolov5": Family("center", blue_first=False, white=1),
    "yolox": Family("corner", blue_first=True, white=255),
}


def to_input(photo: Any, input_size: tuple[int, int], family: Family) -> tuple[np.ndarray, Letterbox]:
    """The network's float32 input `[1, 3, H, W]` for an 8-bit RGB photo, and how the photo lies in it."""
    photo = np.asarray(photo)
    letterbox = Letterbox(photo.shape[:2], input_size, family.fit)
    (height, width), (top, _, left, _) = letterbox.resized_size, letterbox.padding
    pixels = np.full((1, 3, *input_size), _GREY, np.float32)
    planes = _resize(photo, height, width).transpose(2, 0, 1)
    pixels[0, :, top : top + height, left : left + width] = planes[::-1] if family.blue_first else planes
    pixels /= 255 / family.white
    return pixels, letterbox


def _resize(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    """OpenCV's bilinear resize, with its rounding, which these models are trained and scored on.

    Pillow's blurs as it shrinks, and depending on one of OpenCV's wheels would break any other that is installed.
    """
    resized, rows = np.empty((height, width * 3), np.uint8), _neighbours(photo.shape[0], height)
    (left, left_weight), (right, right_weight) = (
        ((3 * columns[:, None] + range(3)).ravel(), weight.repeat(3))
        for columns, weight in _neighbours(photo.shape[1], width)
    )
    for band in (slice(top, top + _BAND_ROWS) for top in range(0, height, _BAND_ROWS)):
        total = 2
        for sources, weight in rows:
            lines = photo[sources[band]].reshape(-1, 3 * photo.shape[1])
            across = lines.take(left, 1) * left_weight + lines.take(right, 1) * right_weight
            total += (across >> 4) * weight[band, None] >> 16
        resized[band] = total >> 2
    return resized.reshape(height, width, 3)


def _neighbours(old: int, new: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Along one axis, the old pixel before each new one's centre and the one after it, each with its weight."""
    centres = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
    before = np.floor(centres)
    return [
        (np.clip(pixel, 0, old - 1).astype(np.intp), np.rint(share * _WHOLE_WEIGHT).astype(np.int32))
        for pixel, share in ((before, 1 - (centres - before)), (before + 1, centres - before))
    ]
