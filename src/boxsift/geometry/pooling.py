"""Reduces a bin's taps to its value, for several channels at once.

Every kernel reduces each column of cells first and then the columns in order, so the result depends on neither
device nor layout.
Here the lanes are a tuple of four channels. A kernel may override the functions on lanes with wider ones.
"""

from typing import Any, NamedTuple

from boxsift.geometry.sampling import Taps
from boxsift.geometry.views import INT8, View, read_four, view, write
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import advance, bitcast, f32, fma, i8, i32, i64, pointer
from boxsift.jit.program import Layout
from boxsift.jit.records import I32, I64, Address, Ints

Lanes = Any
Span = tuple[int, int]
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


def span(spans: Ints, line: int) -> Span:
    return spans[2 * line], spans[2 * line + 1]


def region_spans(taps: Taps, region: int) -> Ints:
    return advance(taps.spans, 2 * region * (taps.rows + taps.columns))


def column_largest(taps: Taps, rows: Span, offset: int, channels: Channels, best: Lanes) -> Lanes:
    """NaN is passed over."""
    y = rows[0]
    while y < rows[1]:  # `range` would count in 64 bits
        best, y = larger_lanes(best, read_lanes(taps.offsets[y] + offset, channels)), i32(y + 1)
    return best


def column_sum(taps: Taps, rows: Span, offset: int, channels: Channels) -> Lanes:
    total, y = fill_lanes(f32(0)), rows[0]
    while y < rows[1]:
        total, y = add_lanes(total, taps.weights[y], read_lanes(taps.offsets[y] + offset, channels)), i32(y + 1)
    return total


def first_value(job: Pooling, rows: Span, columns: Span) -> Lanes:
    """What a bin starts from. One without cells stays 0."""
    return fill_lanes(f32(LOWEST) if (job.maximum != 0) & (rows[0] < rows[1]) & (columns[0] < columns[1]) else f32(0))


def with_one_nan(value: Lanes) -> Lanes:
    return replace_nan(value, bitcast(i32(NAN_BITS), f32))


def bin_value(job: Pooling, region: int, row: int, column: int, channels: Channels) -> Lanes:
    taps, spans = job.taps, region_spans(job.taps, region)
    rows, columns = span(spans, row), span(spans, taps.rows + column)
    value, x = first_value(job, rows, columns), columns[0]
    if job.maximum:
        while x < columns[1]:
            value, x = column_largest(taps, rows, taps.offsets[x] + channels.offset, channels, value), i32(x + 1)
        return value
    while x < columns[1]:
        total = column_sum(taps, rows, taps.offsets[x] + channels.offset, channels)
        value, x = add_lanes(value, taps.weights[x], total), i32(x + 1)
    return with_one_nan(value)


def locate_output(job: Pooling, region: int, channel: int, index: int) -> int:
    """The address of bin number `index`."""
    return job.output + ((region * job.channels + channel) * job.taps.rows * job.taps.columns + index) * job.item_bytes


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
    address = locate_output(job, region, first, index)
    for lane in range(last + 1):
        value = a if lane == 0 else (b if lane == 1 else (c if lane == 2 else d))
        write_feature(address + lane * bins * job.item_bytes, job.dtype, value)
