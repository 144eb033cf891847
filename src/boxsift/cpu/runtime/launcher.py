"""Loads CPU kernels from the cache and adds them to programs."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from boxsift.cpu.runtime import threads
from boxsift.jit import cache, records
from boxsift.jit.kernel import Kernel
from boxsift.jit.program import Program

DONE, OUT_OF_MEMORY = 0, 1  # what a kernel returns
THREAD_NANOSECONDS = 150_000  # the least work that repays waking a thread

_SYMBOL = "boxsift_kernel"
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)  # releases the GIL
_engines: list[Any] = []  # own the loaded code


@functools.cache
def load(kernel: Kernel) -> Callable[[bytes], int]:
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
        return _PROTOTYPE(engine.get_function_address(_SYMBOL))


def launch(program: Program, kernel: Kernel, record: tuple[Any, ...], items: int, nanoseconds: float) -> None:
    """Adds `kernel(record, start, stop)` over `items`, each of which takes roughly `nanoseconds`."""
    function, parts = load(kernel), min(items, int(items * nanoseconds / THREAD_NANOSECONDS))
    encoded = records.encode(record)
    used = 1 + max(array for _, array, _ in records.placeholders(type(record), encoded))
    pack = struct.Struct(f"{len(encoded)}s 2q {used}q").pack

    def spread(addresses: records.Addresses) -> bool:
        return any(threads.spread(lambda *part: function(pack(encoded, *part, *addresses[:used])), items, parts))

    def step(addresses: records.Addresses, stream: int) -> None:
        if spread(addresses) if parts > 1 else function(pack(encoded, 0, items, *addresses[:used])):
            raise MemoryError(f"boxsift ran out of memory in {kernel.name}")

    program.steps.append(step)
