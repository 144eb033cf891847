"""Moves test data between NumPy and each place where boxsift runs."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

REAL = ["numpy", "torch-cpu", "torch-cuda", "cupy", "jax-cpu", "jax-cuda"]

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with the others


class Device(NamedTuple):
    name: str
    put: Callable  # from NumPy, keeping the strides where the library allows
    get: Callable  # to NumPy


def _need_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def _torch(name, where):
    import ml_dtypes
    import torch

    if where == "cuda":
        _need_gpu()

    def put(array):
        if array.dtype == ml_dtypes.bfloat16:
            return put(array.view(np.int16)).view(torch.bfloat16)
        strides = [abs(stride) // array.itemsize or 1 for stride in array.strides]
        source = torch.from_numpy(array.copy())
        if 0 in array.strides:
            return source.to(where)
        return torch.empty_strided(array.shape, strides, dtype=source.dtype, device=where).copy_(source)

    def get(tensor):
        if tensor.dtype == torch.bfloat16:
            return get(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
        return tensor.cpu().numpy()

    return Device(name, put, get)


def _cupy(name):
    _need_gpu()
    cupy = pytest.importorskip("cupy")

    def put(array):
        """Copies all the memory that the array spans, so that negative and zero strides survive too."""
        low, high = np.lib.array_utils.byte_bounds(array)
        if not array.size:
            return cupy.empty(array.shape, array.dtype)
        memory = cupy.cuda.alloc(high - low)
        memory.copy_from_host(low, high - low)
        return cupy.ndarray(array.shape, array.dtype, memory + (array.ctypes.data - low), array.strides)

    return Device(name, put, cupy.asnumpy)


def _jax(name, where):
    if where == "cuda":
        _need_gpu()
    import jax

    jax.config.update("jax_enable_x64", True)  # the dtypes of the other libraries; test_jax.py covers the default
    place = jax.devices(where)[0]
    return Device(name, lambda array: jax.device_put(array, place), np.asarray)


def get(name):
    library, _, where = name.partition("-")
    if library == "torch":
        return _torch(name, where)
    if library == "cupy":
        return _cupy(name)
    if library == "jax":
        return _jax(name, where)
    if library == "emulated":
        import emulator

        return Device(name, emulator.put, emulator.get)
    return Device(name, np.asarray, np.asarray)
