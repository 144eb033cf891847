"""Ranking. A candidate is one int64 key: its score above its number, unique, and smaller when better."""

from boxsift.jit.primitives import bitcast, f32, i32, i64

MAX_NUMBER = 2**31 - 1
FIRST_KEY = -0x7F800001 << 32  # an infinite score; only NaN could come before it
NO_KEY = 2**63 - 1


def ordered(value: float) -> int:
    """An int32 that sorts as the float32 does. Adding zero merges -0 with 0."""
    bits = bitcast(value + f32(0), i32)
    return i32(bits ^ (bits >> 31 & MAX_NUMBER))


def unordered(order: int) -> float:
    return bitcast(i32(order ^ (order >> 31 & MAX_NUMBER)), f32)


def make_key(score: float, number: int) -> int:
    return i64(~ordered(score)) << 32 | i64(number)


def key_score(key: int) -> float:
    return unordered(i32(~key >> 32))


def key_number(key: int) -> int:
    return i32(key)
