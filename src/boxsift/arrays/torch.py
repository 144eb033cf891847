"""PyTorch tensors."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from boxsift.jit.program import CPU, ITEM_BYTES, Program

NAME = "PyTorch"
namespace = torch

_DTYPES = {name: getattr(torch, name) for name in ITEM_BYTES}
_HOST = torch.device("cpu")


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


def run(program: Program, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    on_gpu = program.device != CPU
    device = program.device if on_gpu else _HOST
    outputs = [torch.empty(shape, dtype=_DTYPES[dtype], device=device) for shape, dtype in program.outputs]
    size = program.scratch_bytes
    scratch = torch.empty(size, dtype=torch.uint8, device=device) if size else tensors[0]
    stream = torch._C._cuda_getCurrentRawStream(device) if on_gpu else 0
    program.run([tensor.data_ptr() for tensor in (scratch, *tensors, *outputs)], stream)
    return outputs


def from_numpy(values: Any, like: torch.Tensor) -> torch.Tensor:
    return torch.tensor(values, device=like.device)


def zeros(shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    return like.new_zeros(shape)


def trim(tensor: torch.Tensor, length: int) -> torch.Tensor:
    return tensor[:, :length].contiguous()
