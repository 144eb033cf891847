"""Reduces a bin's taps to its value, for several channels at once.

Every kernel goes through `largest` and `weighted_sum`, so the result depends on neither device nor layout.
Here the lanes are a tuple of four channels. A kernel may override the functions on lanes with wider ones.
"""

from typing import Any, NamedTuple

from boxsift.geometry.sampling import Taps
from boxsift.geometry.views import INT8, View, read_four, view, write
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import bitcast, f32, fma, i8, i32, i64, pointer
from boxsift.jit.program import Layout
from boxsift.jit.records import I32, I64, Address

Lanes = Any
LANES = 4
LOWEST = -3.4028234663852886e38
NAN_BITS = 0x7FFFFFFF  # the NaN that NVIDIA's arithmetic makes; a CPU would pass its operand's bits on


class Pooling(NamedTuple):
    taps: Taps
    output: Address  # [region, channel, row, column], contiguous
    regions: I64
    channels: I64
    dtype: I32
    item_bytes: I32
    maximum: I32  # else a weighted sum


class Relayout(NamedTuple):
    """A copy of a map. Both views are [image, channel, row, column]."""

    source: View
    target: View
    images: I64
    channels: I64
    height: I64
    width: I64


class Channels(NamedTuple):
    """Where the lanes lie in a cell: from byte `offset` on, `stride` apart. Those past `last` are not wanted."""

    offset: I64
    stride: I64
    last: I32
    dtype: I32


def cell_count(features: Layout) -> int:
    images, _, height, width = features.shape
    return images * height * width


def make_relayout(features: Layout, copy: Layout) -> Relayout:
    """Rows that follow each other evenly, as they do in `copy`, count as one long row."""
    images, channels, height, width = features.shape
    if features.strides[2] == width * features.strides[3]:
        height, width = 1, height * width
    return Relayout(view(features), view(copy), images, channels, height, width)


def read_lanes(address: int, channels: Channels) -> Lanes:
    b = address + min(i32(1), channels.last) * channels.stride
    c = address + min(i32(2), channels.last) * channels.stride
    d = address + min(i32(3), channels.last) * channels.stride
    if channels.dtype == INT8:
        return f32(pointer(address, i8)[0]), f32(pointer(b, i8)[0]), f32(pointer(c, i8)[0]), f32(pointer(d, i8)[0])
    return read_four(address, b, c, d, channels.dtype)


def fill_lanes(value: float) -> Lanes:
    return value, value, value, value


def add_lanes(total: Lanes, weight: float, a: Lanes) -> Lanes:
    first, second = fma(weight, a[0], total[0]), fma(weight, a[1], total[1])
    return first, second, fma(weight, a[2], total[2]), fma(weight, a[3], total[3])


def larger(best: float, value: float) -> float:
    """Unlike `fmax`, it picks the same zero on both devices."""
    return value if value > best else best


def larger_lanes(best: Lanes, a: Lanes) -> Lanes:
    return larger(best[0], a[0]), larger(best[1], a[1]), larger(best[2], a[2]), larger(best[3], a[3])


def replace_nan(a: Lanes, nan: float) -> Lanes:
    first, second = a[0] if a[0] == a[0] else nan, a[1] if a[1] == a[1] else nan
    return first, second, a[2] if a[2] == a[2] else nan, a[3] if a[3] == a[3] else nan


def span(taps: Taps, region: int, line: int) -> tuple[int, int]:
    at = i32(2 * i32(region * i32(taps.rows + taps.columns) + line))
    return taps.spans[at], taps.spans[at + 1]


def largest(taps: Taps, rows: tuple[int, int], columns: tuple[int, int], channels: Channels) -> Lanes:
    """NaN is passed over, and a bin without cells gives 0."""
    best, y = fill_lanes(f32(LOWEST) if rows[0] < rows[1] and columns[0] < columns[1] else f32(0)), rows[0]
    while y < rows[1]:  # `range` would count in 64 bits
        row, x = taps.offsets[y] + channels.offset, columns[0]
        while x < columns[1]:
            best, x = larger_lanes(best, read_lanes(row + taps.offsets[x], channels)), i32(x + 1)
        y = i32(y + 1)
    return best


def weighted_sum(taps: Taps, rows: tuple[int, int], columns: tuple[int, int], channels: Channels) -> Lanes:
    total, y = fill_lanes(f32(0)), rows[0]
    while y < rows[1]:
        along, row, x = fill_lanes(f32(0)), taps.offsets[y] + channels.offset, columns[0]
        while x < columns[1]:
            along, x = add_lanes(along, taps.weights[x], read_lanes(row + taps.offsets[x], channels)), i32(x + 1)
        total, y = add_lanes(total, taps.weights[y], along), i32(y + 1)
    return replace_nan(total, bitcast(i32(NAN_BITS), f32))


def bin_value(job: Pooling, region: int, row: int, column: int, channels: Channels) -> Lanes:
    rows, columns = span(job.taps, region, row), span(job.taps, region, job.taps.rows + column)
    if job.maximum:
        return largest(job.taps, rows, columns, channels)
    return weighted_sum(job.taps, rows, columns, channels)


def write_feature(address: int, dtype: int, value: float) -> None:
    if dtype == INT8:
        pointer(address, i8)[0] = i8(i32(value))
    else:
        write(address, dtype, value)


@elementwise
def pool_in_place(job: Pooling, item: int) -> None:
    """An item is a bin of `LANES` channels. It reads maps of any strides, and suits few channels or few regions."""
    columns, groups = i64(job.taps.columns), (job.channels + LANES - 1) // LANES
    bins = job.taps.rows * columns
    plane, index = item // bins, item % bins
    region, first = plane // groups, plane % groups * LANES
    stride, last = job.taps.channel_strides[region], i32(min(job.channels - first, i64(LANES)) - 1)
    channels = Channels(first * stride, stride, last, job.dtype)
    a, b, c, d = bin_value(job, region, index // columns, index % columns, channels)
    address = job.output + ((region * job.channels + first) * bins + index) * job.item_bytes
    for lane in range(last + 1):
        value = a if lane == 0 else (b if lane == 1 else (c if lane == 2 else d))
        write_feature(address + lane * bins * job.item_bytes, job.dtype, value)
