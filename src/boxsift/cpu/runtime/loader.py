"""Loads CPU kernels from the cache."""

import functools
from typing import Any

from boxsift.jit import cache
from boxsift.jit.kernel import Kernel

_SYMBOL = "boxsift_kernel"
_engines: list[Any] = []  # own the loaded code


@functools.cache
def load(kernel: Kernel) -> int:
    """The address of its code."""
    from llvmlite import binding

    def build() -> bytes:
        from boxsift.cpu.runtime.compiler import compile_kernel

        return compile_kernel(kernel, machine, _SYMBOL)

    with cache.compiling:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
        features = binding.get_host_cpu_features().flatten()
        machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)
        code = kernel.cached(cpu, f"{triple} {features}", "boxsift.cpu.runtime.compiler", build)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)
        return engine.get_function_address(_SYMBOL)
