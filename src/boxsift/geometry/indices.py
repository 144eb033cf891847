"""Index arithmetic."""

from typing import NamedTuple

from boxsift.jit.primitives import i64, u32
from boxsift.jit.records import I32


class Divisor(NamedTuple):
    """A size that serves many divisions, each of which then takes only a product."""

    size: I32
    multiplier: I32  # unsigned
    shift: I32


def make_divisor(size: int) -> Divisor:
    """Rounded up at this precision, the reciprocal is off by less than 1 / size at 2 ** 31."""
    shift = 31
    while 1 << shift - 31 < size:
        shift += 1
    return Divisor(size, -(-(1 << shift) // size) - (1 << 32), shift)


def split_by(number: int, divisor: Divisor) -> tuple[int, int]:
    """`divmod` below 2 ** 31."""
    quotient = i64(u32(i64(u32(number)) * i64(u32(divisor.multiplier)) >> divisor.shift))
    return quotient, i64(u32(number - quotient * divisor.size))


def split(number: int, size: int) -> tuple[int, int]:
    """`divmod` below 2 ** 32, where a GPU divides several times faster."""
    quotient = i64(u32(u32(number) // u32(size)))
    return quotient, i64(u32(number - quotient * size))
