"""Moves test data between NumPy and each place where boxsift runs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

REAL = ["numpy", "torch-cpu", "torch-cuda"]


class Device(NamedTuple):
    name: str
    put: Callable  # from NumPy, keeping the strides where the library allows
    get: Callable  # to NumPy


def _torch(name, where):
    import ml_dtypes
    import torch

    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")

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


def get(name):
    library, _, where = name.partition("-")
    if library == "torch":
        return _torch(name, where)
    if library == "emulated":
        import emulator

        return Device(name, emulator.put, emulator.get)
    return Device(name, np.asarray, np.asarray)
