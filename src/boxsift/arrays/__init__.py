"""One small module for each array library, all with the functions of `Framework`.

A library's module is imported only once an array of its own arrives, so boxsift never loads one itself.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, cast

from boxsift.jit.program import Program

Array = Any
Runner = Callable[[Sequence[Array]], list[Array]]

_MODULES = {"numpy.ndarray": "numpy", "torch.Tensor": "torch", "cupy.ndarray": "cupy"}


class Framework(Hashable, Protocol):
    NAME: str
    namespace: Any  # the library itself, for the few functions that all of them spell alike

    def describe(self, array: Array) -> Hashable:
        """All that a plan depends on, as cheaply as it can be had."""

    def interpret(self, description: Any) -> tuple[tuple[int, ...], tuple[int, ...], str, int]:
        """A description's shape, strides in bytes, dtype name and device."""

    def runner(self, program: Program) -> Runner:
        """A function that allocates the outputs and scratch, runs on the current stream, and returns the outputs."""

    def from_numpy(self, values: Any, like: Array) -> Array:
        """A NumPy array as one of this library's, on the device of `like`."""

    def zeros(self, shape: Sequence[int], like: Array) -> Array:
        """With the dtype and device of `like`."""

    def trim(self, array: Array, length: int) -> Array:
        """`array[:, :length]`, contiguous."""

    def refuse_gradient(self, name: str, array: Array) -> Array:
        """The array, for an operation inside a network, where dropping a gradient in silence would spoil training."""


def is_compiling() -> bool:
    """Whether `torch.compile` is reading the caller's code instead of running it."""
    ask = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", None)  # another thread may be importing it
    return ask is not None and ask()


def framework_of(kind: type) -> Framework | None:
    """The module for arrays of this type, if they are arrays."""
    if not is_compiling():
        return find_framework(kind)
    from boxsift.arrays import numpy, torch  # torch.compile follows this statement, but no cache or importlib

    known = [module for module in (torch, numpy) if issubclass(kind, module.ARRAY)]
    return cast(Framework, known[0]) if known else None


@functools.lru_cache(maxsize=64)
def find_framework(kind: type) -> Framework | None:
    """`framework_of` for code that is never traced."""
    modules = [_MODULES.get(f"{base.__module__}.{base.__name__}") for base in kind.__mro__]
    if not any(modules) and (jax := sys.modules.get("jax")) and issubclass(kind, jax.Array | jax.core.Tracer):
        modules.append("jax")
    module = next(filter(None, modules), None)
    return cast(Framework, importlib.import_module(f"boxsift.arrays.{module}")) if module else None
