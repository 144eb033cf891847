"""Compiles a kernel with Numba into an object file that needs nothing but the C library and CPython's locks."""

import re
from collections.abc import Callable

from llvmlite import binding
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from boxsift.cpu.runtime import intrinsics
from boxsift.cpu.runtime.crew import Part
from boxsift.cpu.runtime.functions import translate
from boxsift.cpu.runtime.intrinsics import pointer
from boxsift.jit.binding import bind
from boxsift.jit.kernel import Kernel
from boxsift.jit.records import layout


def _entry(kernel: Kernel) -> Callable[..., int]:
    """A function of int64s. One of the crew's takes an address as it is.

    Any other takes a message, which holds the encoded record and the call's addresses, and the fields of its part.
    It resolves the record's placeholders itself, which would take Python longer than a small `nms` runs.
    """
    bound = bind(kernel.function, intrinsics, kernel.constants)
    if kernel.record is int:
        return bound
    body, load, size = intrinsics.jit(bound), intrinsics.record_loader(kernel.record), layout(kernel.record)[0].size

    def enter(message: int, start: int, stop: int, common: int) -> int:
        record = load(message, pointer(message + size, types.int64))
        return body(record, Part(start, stop, pointer(common, types.int64)))

    return enter


def compile_kernel(kernel: Kernel, machine: binding.TargetMachine, symbol: str) -> bytes:
    """An object file in which `symbol` is the kernel's `_entry`."""
    enter = _entry(kernel)
    with global_compiler_lock:
        entry = translate(enter, (types.int64,) * enter.__code__.co_argcount, True)
        entry.library.finalize()
    # Numba marks signed overflow as impossible ("nsw"), but hashes, key ranges and 64-bit masks must wrap.
    module = binding.parse_assembly(entry.library.get_llvm_str().replace(" nsw ", " "))
    for function in module.functions:
        if function.name == entry.fndesc.llvm_cfunc_wrapper_name:
            function.name = symbol
        elif not function.is_declaration:
            function.linkage = "internal"
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.loop_interleaving = True
    tuning.loop_unrolling = False  # it comes first, and short loops such as `blocks.hits` would then stay scalar
    builder = binding.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    # Numba's helpers are loaded now, but not when the kernel comes from the cache: calling one would crash only then.
    if any(re.match("numba_|NRT_|Py(?!Thread_)", function.name) for function in module.functions):
        raise TypeError(f"{kernel.name} needs Numba's runtime; it may not raise, as `range` with a variable step can")
    return machine.emit_object(module)
