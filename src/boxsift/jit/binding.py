"""Binds a kernel's plain Python functions to one compiler, so that the same source serves every device."""

import dis
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any


def bind(function: Any, target: Any, constants: Mapping[str, Any]) -> Any:
    """A copy of `function` in which every function that it calls has gone through `target.jit`.

    Primitives become their namesakes in `target`, record classes go through `target.constructor`, and
    the globals named in `constants` take those values, which is how a kernel gets its variants.
    """
    done: dict[Any, Any] = {}

    def copy(original: Any) -> Callable[..., Any]:
        scope = original.__globals__
        names = [step.argval for step in dis.get_instructions(original) if step.opname == "LOAD_GLOBAL"]
        used = {name: resolve(constants.get(name, scope[name])) for name in names if name in scope}
        return FunctionType(original.__code__, {"__name__": original.__module__, **used})

    def resolve(value: Any) -> Any:
        is_record = isinstance(value, type) and issubclass(value, tuple)
        if not (is_record or isinstance(value, FunctionType)):
            return value
        if value not in done:
            if is_record:
                done[value] = target.constructor(value)
            elif value.__module__.endswith(".primitives"):
                done[value] = getattr(target, value.__name__)
            else:
                done[value] = target.jit(copy(value))
        return done[value]

    return copy(function)
