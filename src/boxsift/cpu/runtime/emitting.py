"""What the definitions of the primitives share."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def operation(result: Any, parameters: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's signature and code, from a function of the IR builder and the arguments."""
    return result(*parameters), lambda context, builder, signature, arguments: emit(builder, *arguments)
