"""Compiles a kernel with Numba into an object file that needs nothing but the C library."""

import numba
from llvmlite import binding

from boxsift.cpu.runtime import intrinsics
from boxsift.jit.binding import bind
from boxsift.jit.kernel import Kernel


def compile_kernel(kernel: Kernel, machine: binding.TargetMachine, symbol: str) -> bytes:
    """An object file in which `symbol` is `int64 (address of the record, start, stop)`."""
    body = intrinsics.jit(bind(kernel.function, intrinsics, kernel.constants))
    load = intrinsics.record_loader(kernel.record)
    entry = numba.cfunc("int64(int64, int64, int64)", error_model="numpy")(
        lambda address, start, stop: body(load(address), start, stop)
    )
    module = binding.parse_assembly(entry.inspect_llvm())
    for function in module.functions:
        if function.name == entry.native_name:
            function.name = symbol
        elif not function.is_declaration:
            function.linkage = "internal"
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)
