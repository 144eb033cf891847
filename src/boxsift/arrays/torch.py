"""PyTorch tensors."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from boxsift.jit.program import CPU, Program, contiguous

NAME = "PyTorch"
ARRAY = torch.Tensor
namespace = torch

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


@functools.lru_cache(maxsize=1024)
def _allocations(program: Program) -> list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]:
    return [(shape, contiguous(shape, "uint8", 0).strides, getattr(torch, dtype)) for shape, dtype in program.outputs]


def run(program: Program, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    device = program.device
    if device == CPU:
        empty, stream = _empty_cpu, 0
    elif device == torch._C._cuda_getDevice():
        empty, stream = _empty_cuda, torch._C._cuda_getCurrentRawStream(device)
    else:
        with torch.cuda.device(device):
            return run(program, tensors)
    outputs = [empty(*allocation) for allocation in _allocations(program)]
    scratch = empty((program.scratch_bytes,), (1,), torch.uint8) if program.scratch_bytes else tensors[0]
    program.run([*map(torch.Tensor.data_ptr, (scratch, *tensors, *outputs))], stream)
    return outputs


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
