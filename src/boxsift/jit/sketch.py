"""Programs that are planned only for their checks and their outputs' shapes, while a framework traces the call."""

import operator
from collections.abc import Callable
from typing import Any

from boxsift.jit.program import Program

NO_DEVICE = -2


class Sketch(Program):
    """A program without steps. `on(device)` plans the real one."""

    def __init__(self, inputs: int, on: Callable[[int], Program]) -> None:
        super().__init__(NO_DEVICE, inputs)
        self.on = on


class NoBackend:
    """Has every function of a back end. None of them adds a step, so nothing is compiled."""

    def __getattr__(self, name: str) -> Callable[..., int]:
        return lambda *arguments, **keywords: 0


def _tracking(operation: Callable[[Any, Any], Any]) -> Callable[["Size", Any], Any]:
    def method(size: "Size", other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        return Size(operation(int(size), int(other)), operation(size.symbol, symbol_of(other)))

    return method


class Size(int):
    """A size that may differ when the traced program runs. Planners see an example; their sums keep the symbol."""

    symbol: Any

    def __new__(cls, example: int, symbol: Any) -> "Size":
        size = super().__new__(cls, example)
        size.symbol = symbol
        return size

    __add__ = __radd__ = _tracking(operator.add)
    __mul__ = __rmul__ = _tracking(operator.mul)
    __sub__ = _tracking(operator.sub)
    __rsub__ = _tracking(lambda size, other: other - size)
    __floordiv__ = _tracking(operator.floordiv)


def symbol_of(size: int) -> Any:
    return size.symbol if isinstance(size, Size) else size
