"""Reads and writes the caller's arrays in place, whatever their strides and dtype."""

from typing import Any, NamedTuple

from boxsift.jit.primitives import bitcast, f32, f64, i8, i16, i32, i64, narrow_half, pointer, u16, u64, widen_half
from boxsift.jit.program import ITEM_BYTES, Layout
from boxsift.jit.records import I32, I64, Address

DTYPES = {name: code for code, name in enumerate(ITEM_BYTES)}
FLOAT32, FLOAT16, BFLOAT16, FLOAT64, INT64, INT32, INT16, INT8, UINT64, UINT32, UINT16, UINT8 = DTYPES.values()
BFLOAT16_NAN = 0x7FFF  # the one that CUDA's conversion gives

Four = tuple[float, float, float, float]


class View(NamedTuple):
    """Up to four axes, with strides in bytes. A stride of 0 repeats the array along that axis."""

    address: Address
    stride0: I64
    stride1: I64
    stride2: I64
    stride3: I64
    dtype: I32


ABSENT = View(0, 0, 0, 0, 0, FLOAT32)


def view(array: Layout, *axes: int | None) -> View:
    """A view of the array's `axes` in that order, or of all of them. None makes a new, repeating axis."""
    strides = [0 if axis is None else array.strides[axis] for axis in axes] if axes else array.strides
    stride0, stride1, stride2, stride3 = (*strides, 0, 0, 0, 0)[:4]
    return View(array.address, stride0, stride1, stride2, stride3, DTYPES[array.dtype])


def locate(array: View, i: int, j: int, k: int) -> int:
    return array.address + i * array.stride0 + j * array.stride1 + k * array.stride2


def widen(bits: int, dtype: int) -> float:
    """The value of a float16's or a bfloat16's bits."""
    return widen_half(u16(bits)) if dtype == FLOAT16 else bitcast(i32(u16(bits) << 16), f32)


def read(address: int, dtype: int) -> float:
    """A float of any width, as float32."""
    if dtype == FLOAT32:
        return pointer(address, f32)[0]
    if dtype == FLOAT64:
        return f32(pointer(address, f64)[0])
    return widen(pointer(address, u16)[0], dtype)


def read_four(a: int, b: int, c: int, d: int, dtype: int) -> Four:
    """`read` at four addresses. With one branch for all, a GPU issues the loads together."""
    if dtype == FLOAT32:
        return pointer(a, f32)[0], pointer(b, f32)[0], pointer(c, f32)[0], pointer(d, f32)[0]
    if dtype == FLOAT64:
        return f32(pointer(a, f64)[0]), f32(pointer(b, f64)[0]), f32(pointer(c, f64)[0]), f32(pointer(d, f64)[0])
    bits = pointer(a, u16)[0], pointer(b, u16)[0], pointer(c, u16)[0], pointer(d, u16)[0]
    return widen(bits[0], dtype), widen(bits[1], dtype), widen(bits[2], dtype), widen(bits[3], dtype)


def read_sides(boxes: View, at: int, side: int) -> Four:
    """A box's four numbers, which lie `side` bytes apart."""
    return read_four(at, at + side, at + 2 * side, at + 3 * side, boxes.dtype)


def read_integer(address: int, dtype: int) -> int:
    """An integer of any width, as int64. Above that range a uint64 wraps, so distinct values stay distinct."""
    if dtype == INT64 or dtype == UINT64:
        return pointer(address, i64)[0]
    if dtype == INT32 or dtype == UINT32:
        value, bits = i64(pointer(address, i32)[0]), 32
    elif dtype == INT16 or dtype == UINT16:
        value, bits = i64(pointer(address, i16)[0]), 16
    else:
        value, bits = i64(pointer(address, i8)[0]), 8
    return value if dtype < UINT64 else value & (1 << bits) - 1


def read_number(address: int, dtype: int) -> float:
    """Any float or integer, as float64."""
    if dtype == FLOAT64:
        return pointer(address, f64)[0]
    if dtype < FLOAT64:
        return f64(read(address, dtype))
    return f64(pointer(address, u64)[0]) if dtype == UINT64 else f64(read_integer(address, dtype))


def bfloat16_bits(value: float) -> int:
    bits = bitcast(value, i32)
    return u16(i32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if value == value else BFLOAT16_NAN)


def write(address: int, dtype: int, value: Any) -> None:
    """Stores a float32 as a float of any width, rounding to the nearest and ties to even."""
    if dtype == FLOAT32:
        pointer(address, f32)[0] = value
    elif dtype == FLOAT64:
        pointer(address, f64)[0] = f64(value)
    elif dtype == FLOAT16:
        pointer(address, u16)[0] = narrow_half(value)
    else:
        pointer(address, u16)[0] = bfloat16_bits(value)
