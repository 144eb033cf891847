"""Translates one plain function to LLVM IR, for other kernel functions to call.

`numba.njit` would also optimise each function and emit its machine code, with all that it calls inlined once more
at every level. A kernel is optimised as a whole anyway, so that only made compiling several times slower.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils, codegen, compiler
from numba.core.registry import cpu_target
from numba.extending import intrinsic


class _Unoptimised(codegen.JITCodeLibrary):
    def __init__(self, name: str, is_entry: bool) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.is_entry = is_entry
        self.callees: dict[Any, None] = {}  # direct or not, and each after all of its own

    def add_linking_library(self, library: Any) -> None:
        self.callees |= getattr(library, "callees", {}) | {library: None}

    def finalize(self) -> None:
        """Only the entry links. Callers go first, since the linker leaves out what nothing needs yet."""
        for library in reversed(self.callees if self.is_entry else {}):
            super().add_linking_library(library)
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def translate(function: Callable[..., Any], parameters: tuple[Any, ...], entry: bool = False) -> Any:
    """Numba's result for these types. An entry gets a wrapper with C's calling convention."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = not entry
    flags.forceinline = True  # dissolves the records, which would otherwise be copied field by field at every call
    flags.error_model = "numpy"
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Unoptimised(function.__name__, entry)
    return compiler.compile_extra(typing, target, function, parameters, None, flags, {}, library)


def jit(function: Callable[..., Any]) -> Any:
    translated = functools.cache(functools.partial(translate, function))

    def define(_: Any, *parameters: Any) -> Any:
        callee = translated(tuple(map(types.unliteral, parameters)))

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.add_linking_libs([callee.library])
            values = cgutils.unpack_tuple(builder, arguments[0])
            return context.call_internal(builder, callee.fndesc, callee.signature, values)

        return callee.signature.return_type(types.StarArgTuple.from_types(callee.signature.args)), emit

    define.__name__ = function.__name__
    return intrinsic(define)
