"""exp, log, sine and cosine in float64.

The devices' own libraries differ in the last bit, and the CPU's do not vectorise. These series use only
operations that IEEE 754 fixes exactly, and are good to about 1e-15 before they are rounded to float32.
"""

import math

from boxsift.jit.primitives import bitcast, f32, f64, fma, i64, product

ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
MANTISSA_BITS = 52
ONE_BITS = 1023 << MANTISSA_BITS
ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
EXP_RANGE = 200.0  # well past where float32 overflows and underflows
TWO_PI = 2 * math.pi
LARGE_ANGLE = 1e6

# Each constant is the sum of its nearest float64 and a remainder.
LN2, LN2_REST = math.log(2), 2.3190468138462996e-17
HALF_PI, HALF_PI_REST = math.pi / 2, 6.123233995736766e-17


def wide_exp(x: float) -> float:
    x = EXP_RANGE if x > EXP_RANGE else (-EXP_RANGE if x < -EXP_RANGE else x)  # lets NaN through
    rounded = fma(x, 1 / LN2, ROUNDER)
    twos = rounded - ROUNDER
    r = fma(twos, -LN2_REST, fma(twos, -LN2, x))
    series = fma(fma(fma(fma(r, 1 / 479001600, 1 / 39916800), r, 1 / 3628800), r, 1 / 362880), r, 1 / 40320)
    series = fma(fma(fma(fma(series, r, 1 / 5040), r, 1 / 720), r, 1 / 120), r, 1 / 24)
    series = fma(fma(fma(fma(series, r, 1 / 6), r, 0.5), r, 1.0), r, 1.0)
    return product(series, bitcast((bitcast(rounded, i64) << MANTISSA_BITS) + ONE_BITS, f64))


def wide_log(x: float) -> float:
    """For a positive, normal x."""
    twos = (bitcast(x, i64) - ROOT_HALF_BITS) >> MANTISSA_BITS
    mantissa = bitcast(bitcast(x, i64) - (twos << MANTISSA_BITS), f64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = product(s, s)
    series = fma(fma(fma(fma(fma(z, 2 / 19, 2 / 17), z, 2 / 15), z, 2 / 13), z, 2 / 11), z, 2 / 9)
    series = fma(fma(fma(fma(series, z, 2 / 7), z, 2 / 5), z, 2 / 3), z, 2.0)
    return fma(f64(twos), LN2, product(s, series))


def exp(x: float) -> float:
    return f32(wide_exp(f64(x)))


def sigmoid(x: float) -> float:
    return f32(1) / (f32(1) + exp(-x))


def power(x: float, exponent: float) -> float:
    """For a positive exponent. A negative x gives NaN."""
    if exponent == f32(0.5):
        return f32(math.sqrt(x))
    if x > f32(0) and x < f32(math.inf):
        return f32(wide_exp(product(f64(exponent), wide_log(f64(x)))))
    return f32(math.nan) if x < f32(0) else x


def cosine_and_sine(angle: float) -> tuple[float, float]:
    """For a finite angle."""
    while abs(angle) > LARGE_ANGLE:
        angle = fma(fma(angle, 1 / TWO_PI, ROUNDER) - ROUNDER, -TWO_PI, angle)
    rounded = fma(angle, 1 / HALF_PI, ROUNDER)
    quarters = rounded - ROUNDER
    r = fma(quarters, -HALF_PI_REST, fma(quarters, -HALF_PI, angle))
    z = product(r, r)
    odd = fma(fma(fma(fma(z, -1 / 1307674368000, 1 / 6227020800), z, -1 / 39916800), z, 1 / 362880), z, -1 / 5040)
    sine = product(r, fma(fma(fma(odd, z, 1 / 120), z, -1 / 6), z, 1.0))
    even = fma(fma(fma(fma(z, 1 / 20922789888000, -1 / 87178291200), z, 1 / 479001600), z, -1 / 3628800), z, 1 / 40320)
    cosine = fma(fma(fma(fma(even, z, -1 / 720), z, 1 / 24), z, -0.5), z, 1.0)
    quadrant = bitcast(rounded, i64)
    if quadrant & 1:
        cosine, sine = -sine, cosine
    return (-cosine, -sine) if quadrant & 2 else (cosine, sine)
