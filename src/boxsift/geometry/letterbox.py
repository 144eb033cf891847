"""How a photo is fitted into a network's input, and the way back."""

from typing import NamedTuple

from boxsift.geometry.decoding import clamp
from boxsift.geometry.views import View, locate, read, read_integer, read_number
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import advance, f32, f64, i64, product
from boxsift.jit.records import F64, I32, I64, Floats

CENTER, CORNER, STRETCH = range(3)
POINT, BOX, ROTATED_BOX = 2, 4, 5  # numbers in a row


class Restoring(NamedTuple):
    rows: View  # [image, detection, point, number]
    counts: View  # [image]; if absent, no row is padding
    image_sizes: View  # [image, (height, width)]; if absent, `height` and `width` serve for all
    restored: Floats
    detections: I64
    points: I64
    height: I64
    width: I64
    input_height: I64
    input_width: I64
    unit_height: F64  # the input pixels that a coordinate of 1 stands for
    unit_width: F64
    fit: I32
    numbers: I32


def whole_pixels(length: float, fit: int) -> int:
    """YOLOX, whose photos sit in the corner, truncates. Ultralytics uses Python's `round`, with halves to even."""
    pixels = int(length)
    half = pixels + 0.5
    if fit == CENTER and (length > half or (length == half and pixels % 2 == 1)):
        pixels += 1
    return pixels if pixels > 1 else 1


def place(height: int, width: int, input_height: int, input_width: int, fit: int) -> tuple[int, int, int, int]:
    """The resized photo's height and width, and the padding above it and to its left. Also runs as plain Python."""
    if fit != STRETCH:
        scale = min(input_height / height, input_width / width)
        height, width = whole_pixels(height * scale, fit), whole_pixels(width * scale, fit)
    else:
        height, width = input_height, input_width
    if fit == CENTER:
        return height, width, (input_height - height) // 2, (input_width - width) // 2
    return height, width, 0, 0


def photo_size(restoring: Restoring, image: int) -> tuple[int, int]:
    sizes, height, width = restoring.image_sizes, restoring.height, restoring.width
    if sizes.address != 0:
        at = locate(sizes, image, 0, 0)
        height, width = i64(read_number(at, sizes.dtype)), i64(read_number(at + sizes.stride1, sizes.dtype))
    return max(height, i64(1)), max(width, i64(1))


def onto_photo(value: float, unit: float, padding: int, side: int, resized_side: int) -> float:
    return f32((product(f64(value), unit) - f64(padding)) * f64(side) / f64(resized_side))


@elementwise
def restore_row(restoring: Restoring, item: int) -> None:
    rows, counts, numbers = restoring.rows, restoring.counts, restoring.numbers
    image, detection = item // restoring.points // restoring.detections, item // restoring.points % restoring.detections
    at, restored = locate(rows, image, detection, item % restoring.points), advance(restoring.restored, item * numbers)
    for k in range(numbers):
        restored[k] = read(at + k * rows.stride3, rows.dtype)
    if counts.address != 0 and detection >= read_integer(locate(counts, image, 0, 0), counts.dtype):
        return
    height, width = photo_size(restoring, image)
    input_height, input_width = restoring.input_height, restoring.input_width
    resized_height, resized_width, top, left = place(height, width, input_height, input_width, restoring.fit)
    for k in range(0, BOX if numbers == BOX else POINT, 2):
        x = onto_photo(restored[k], restoring.unit_width, left, width, resized_width)
        y = onto_photo(restored[k + 1], restoring.unit_height, top, height, resized_height)
        if numbers != ROTATED_BOX:
            x, y = clamp(x, f32(width)), clamp(y, f32(height))
        restored[k], restored[k + 1] = x, y
    if numbers == ROTATED_BOX:  # one scale for both sides keeps it a rectangle
        scale = min(input_height / height, input_width / width)
        restored[2], restored[3] = f32(f64(restored[2]) / scale), f32(f64(restored[3]) / scale)
