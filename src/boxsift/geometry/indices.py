"""Index arithmetic."""

from boxsift.jit.primitives import i64, u32


def split(number: int, size: int) -> tuple[int, int]:
    """`divmod` below 2 ** 32, where a GPU divides several times faster."""
    quotient = i64(u32(u32(number) // u32(size)))
    return quotient, i64(u32(number - quotient * size))
