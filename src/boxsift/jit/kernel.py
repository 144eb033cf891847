"""A kernel's identity: its function and the constants that pick a variant."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from boxsift.jit import cache

ELEMENTWISE: list[Callable[..., None]] = []


def elementwise(function: Callable[..., None]) -> Callable[..., None]:
    """Marks a `function(record, item)` for `plan_elementwise`, so that compiling ahead of time finds it."""
    ELEMENTWISE.append(function)
    return function


class Kernel:
    """A function whose first parameter is a record, with the globals in `constants` overridden.

    A function that only wraps another takes its name and record from that one, `like`.
    """

    def __init__(self, function: Callable[..., Any], like: Callable[..., Any] | None = None, **constants: Any) -> None:
        self.function = function
        self.constants = constants
        self.record = next(iter((like or function).__annotations__.values()))
        self.name = (like or function).__name__

    def cached(self, target: str, details: str, compiler: str, build: Callable[[], bytes]) -> bytes:
        """This kernel's code for `target`, from the cache or else from `build`, which uses the module `compiler`."""
        functions = [self.function, *(value for value in self.constants.values() if isinstance(value, FunctionType))]
        modules = [compiler, *(function.__module__ for function in functions)]
        variant = sorted((name, getattr(value, "__name__", value)) for name, value in self.constants.items())
        return cache.fetch(self.name, target, modules, f"{details} {variant}", build)
