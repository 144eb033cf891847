"""Argument checks. Each error names the argument, what was expected and what came."""

import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from boxsift.jit.program import ITEM_BYTES, Layout

FLOATS = ("float32", "float16", "bfloat16", "float64")
NUMBERS = tuple(ITEM_BYTES)
INTEGERS = tuple(dtype for dtype in NUMBERS if dtype not in FLOATS)
MAX_INDEX = 2**31 - 1  # kernels number an image's candidates in 31 bits


def array(name: str, layout: Layout, dtypes: Collection[str], *shapes: tuple[int | str, ...]) -> Layout:
    """Checks the dtype, and that one of `shapes` fits. A string in a shape stands for any size."""
    if layout.dtype not in dtypes:
        raise TypeError(f"{name} must have dtype {_either(dtypes)}, got {layout.dtype}")
    for shape in shapes:
        if len(shape) == len(layout.shape):
            for wanted, size in zip(shape, layout.shape, strict=True):
                if wanted != size and not isinstance(wanted, str):
                    break
            else:
                return layout
    raise ValueError(f"{name} must have shape {_either(map(_spell, shapes))}, got {_spell(layout.shape)}")


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, float | int | numbers.Real):
        raise TypeError(f"{name} must be a number, got {_brief(value)}")
    if not low <= float(value) <= high:
        span = f"from {low:g} to {high:g}" if math.isfinite(high) else f"of at least {low:g}"
        raise ValueError(f"{name} must be a number {span if math.isfinite(low) else 'other than NaN'}, got {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not 0 < float32(number(name, value)) < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value}")
    return float32(value)


def integer(name: str, value: Any, low: int = 0, high: float = math.inf) -> int:
    if not isinstance(value, int | numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, got {_brief(value)}")
    if not low <= int(value) <= high:
        span = f"from {low} to {high}" if math.isfinite(high) else f"of at least {low}"
        raise ValueError(f"{name} must be an integer {span}, got {value}")
    return value if isinstance(value, int) else int(value)  # a traced `Size` keeps its symbol


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, got {_brief(value)}")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if not (value is None or isinstance(value, str | numbers.Integral)) or value not in choices:
        raise ValueError(f"{name} must be {_either(map(repr, choices))}, got {_brief(value)}")
    return value


def sequence(name: str, value: Any, length: int | None = None) -> tuple[Any, ...]:
    """For a value that went through `frozen`."""
    if not isinstance(value, tuple):
        raise TypeError(f"{name} must be a sequence, got {_brief(value)}")
    if length is not None and len(value) != length:
        raise ValueError(f"{name} must hold {length} values, got {_brief(value)}")
    return value


def frozen(value: Any) -> Any:
    """Lists, sets, ranges and small arrays as tuples, so that they can key a plan. All else is left to the checks."""
    if value is None or type(value) is tuple or type(value) is int:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else value


def float32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _spell(shape: Iterable[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _either(choices: Iterable[str]) -> str:
    *rest, last = choices
    return f"{', '.join(rest)} or {last}" if rest else last


def _brief(value: Any) -> str:
    return f"an array of shape {_spell(value.shape)}" if getattr(value, "ndim", 0) else f"{value!r:.80}"
