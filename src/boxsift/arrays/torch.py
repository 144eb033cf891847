"""PyTorch tensors."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from boxsift.arrays import Runner
from boxsift.jit.program import CPU, Program, contiguous

NAME = "PyTorch"
ARRAY = torch.Tensor
namespace = torch

HUGE_BYTES = 1 << 22  # from here NumPy asks for huge pages. PyTorch does not, and page faults then outlast the kernel.
CACHE_LINE = 64

# What torch.compile's generated code allocates with. `torch.empty` takes three times as long.
_empty_cpu, _empty_cuda = torch._C._dynamo.guards._empty_strided_cpu, torch._C._dynamo.guards._empty_strided_cuda


def describe(tensor: torch.Tensor) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def interpret(description: Any) -> tuple[tuple[int, ...], tuple[int, ...], str, int]:
    shape, strides, dtype, device = description
    if device.type != "cpu" and (device.type != "cuda" or torch.version.hip):
        raise ValueError(
            f"boxsift has kernels for the CPU and NVIDIA GPUs, got a tensor on {device}; call .cpu() on it"
        )
    strides = tuple(stride * dtype.itemsize for stride in strides)
    return tuple(shape), strides, str(dtype).removeprefix("torch."), CPU if device.type == "cpu" else device.index


def _allocator(shape: tuple[int, ...], dtype: torch.dtype, device: int) -> Callable[[], torch.Tensor]:
    size = math.prod(shape) * dtype.itemsize
    if device != CPU or size < HUGE_BYTES:
        strides = contiguous(shape, "uint8", 0).strides
        return functools.partial(_empty_cpu if device == CPU else _empty_cuda, shape, strides, dtype)

    def allocate() -> torch.Tensor:
        memory = np.empty(size + CACHE_LINE, np.uint8)
        return torch.frombuffer(memory[-memory.ctypes.data % CACHE_LINE :][:size], dtype=dtype).view(shape)

    return allocate


def runner(program: Program) -> Runner:
    device, has_scratch = program.device, program.scratch_bytes > 0
    layouts = [*program.outputs, ((program.scratch_bytes,), "uint8")] if has_scratch else program.outputs
    allocators = [_allocator(shape, getattr(torch, dtype), device) for shape, dtype in layouts]
    address_of = torch.Tensor.data_ptr

    def run(tensors: Sequence[torch.Tensor], stream: int = 0) -> list[torch.Tensor]:
        outputs = [*map(operator.call, allocators)]
        scratch = outputs.pop() if has_scratch else tensors[0]
        program.run(tuple(map(address_of, (scratch, *tensors, *outputs))), stream)
        return outputs

    def run_on_gpu(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        stream = torch._C._cuda_getCurrentRawStream(device)
        if device == torch._C._cuda_getDevice():
            return run(tensors, stream)
        with torch.cuda.device(device):
            return run(tensors, stream)

    return run if device == CPU else run_on_gpu


def from_numpy(values: Any, like: torch.Tensor) -> torch.Tensor:
    return torch.tensor(values, device=like.device)


def zeros(shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    return like.new_zeros(shape)


def trim(tensor: torch.Tensor, length: int) -> torch.Tensor:
    return tensor[:, :length].contiguous()


def refuse_gradient(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires a gradient, which boxsift does not compute; "
            "use torch.no_grad() or .detach() for inference, and torchvision.ops for training"
        )
    return tensor
