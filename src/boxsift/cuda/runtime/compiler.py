"""Compiles a kernel with numba-cuda-mlir. It needs no GPU."""

import logging
from typing import Any
from unittest import mock

from numba_cuda_mlir import compiler, cuda, extending, mlir_optimization, tools
from numba_cuda_mlir.numba_cuda import types

from boxsift.cuda.runtime import intrinsics
from boxsift.cuda.runtime.intrinsics import await_previous_kernel, let_next_kernel_start
from boxsift.cuda.runtime.launcher import CudaKernel
from boxsift.jit.binding import bind
from boxsift.jit.records import machine_type

# The stock pipeline inlines first. Its later passes then merge look-alike blocks from different calls, which
# leaves the variables that those assign in local memory. This one inlines last.
*_CONVERSIONS, _CLEANUP = mlir_optimization.get_base_pipeline().split(f"{mlir_optimization.get_inline_pipeline()},")
_PIPELINE = f"{''.join(_CONVERSIONS)} inline{{default-pipeline=cse max-iterations=10}}, {_CLEANUP}"


def _drop_inlined_functions(module: Any, finish: Any = mlir_optimization.run_pre_codegen_patterns) -> None:
    """They would be compiled on their own too, which takes longer than the kernel."""
    for operation in list(module.body.operations[0].regions[0].blocks[0].operations):
        is_defined = operation.operation.name == "llvm.func" and len(operation.regions[0].blocks)
        if is_defined and "nvvm.kernel" not in operation.attributes:
            operation.erase()
    finish(module)


def compile_kernel(kernel: CudaKernel, architecture: int) -> dict[str, Any]:
    """The "ptx" and "cubin" of an entry that has the kernel's name, and takes its record's scalars and one int64."""
    body, chip = intrinsics.jit(bind(kernel.function, intrinsics, kernel.constants)), f"sm_{architecture}"
    fields_type, load = intrinsics.record_loader(machine_type(kernel.record, types))
    extending.refresh_registries(include_uninitialized_cuda=False)  # for the intrinsics that were just made
    intrinsics.architecture, waits, bounds = architecture, not kernel.early, (kernel.threads, kernel.residents)

    def entry(fields: Any, items: int) -> None:
        if waits:
            await_previous_kernel()
        let_next_kernel_start()
        body(load(fields), items)

    def capability(as_type: type = str) -> Any:
        return divmod(architecture, 10) if as_type is tuple else chip

    with (
        mock.patch.object(tools, "get_gpu_compute_capability", capability),  # it asks a GPU even when told the chip
        mock.patch.object(logging, "basicConfig"),  # it logs to the root logger, which would configure that for good
        mock.patch.object(mlir_optimization, "get_base_pipeline", return_value=_PIPELINE),
        mock.patch.object(mlir_optimization, "run_pre_codegen_patterns", _drop_inlined_functions),
    ):
        entry_point = cuda.jit(entry, chip=chip, abi_info={"abi_name": kernel.name}, launch_bounds=bounds)
        return compiler.compile_result(entry_point, types.void(fields_type, types.int64)).metadata
