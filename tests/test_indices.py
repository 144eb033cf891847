"""Division by a product, at numbers that no quick call reaches."""

import pytest

from boxsift.geometry.indices import make_divisor

LAST = 2**31 - 1


@pytest.mark.parametrize("size", [1, 3, 7, 91, 8400, LAST, *(2**bits + off for bits in (8, 30) for off in (-1, 0, 1))])
def test_a_divisor_is_exact_up_to_the_last_score(size):
    _, multiplier, shift = make_divisor(size)
    assert -(2**31) <= multiplier < 0  # an int32 whose top bit is set
    for number in 0, size - 1, size, LAST - LAST % size - 1, LAST - LAST % size, LAST:
        assert number * (multiplier + 2**32) >> shift == number // size
