"""What every array library must do alike: the same results, on the caller's stream."""

import sys
from types import ModuleType

import numpy as np
import pytest

import devices
import operations
from operations import ALL, make_inputs

BUSY_CYCLES = 100_000_000  # about 50 ms


@pytest.mark.parametrize("function", ALL)
def test_the_same_kind_and_the_same_values_come_out(function, device):
    inputs = make_inputs(function, 2)
    arrays = [*map(device.put, inputs.values())]
    result = function(*arrays)
    operations.assert_same(result, function(**inputs), device.get)
    for leaf in operations.leaves(result):
        assert (type(leaf), leaf.device) == (type(arrays[0]), arrays[0].device)
    for array, original in zip(arrays, inputs.values(), strict=True):
        np.testing.assert_array_equal(device.get(array), original)


def test_numpy_calls_work_while_another_thread_is_importing_a_framework(monkeypatch):
    inputs = make_inputs(operations.regions, 2)
    expected = operations.regions(**inputs)
    for name in ("torch", "torch.compiler", "jax"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    unseen = type("Unseen", (np.ndarray,), {})
    operations.assert_same(operations.regions(*(array.view(unseen) for array in inputs.values())), expected, np.asarray)


def late_with_torch(function, arrays, updates):
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        function(*arrays)  # fills this stream's memory pool, since a new allocation may wait for the GPU
        torch.cuda._sleep(BUSY_CYCLES)
        return function(*[array.copy_(update) for array, update in zip(arrays, updates, strict=True)])


def late_with_cupy(function, arrays, updates):
    import cupy
    import torch

    with cupy.cuda.Stream(non_blocking=True) as stream:
        function(*arrays)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        for array, update in zip(arrays, updates, strict=True):
            array[...] = update
        result = function(*arrays)
        stream.synchronize()
        return result


def slow_zero(seed):
    import jax

    noise = jax.numpy.full((16_384, 16_384), seed)
    for _ in range(40):
        noise = jax.numpy.sin(jax.lax.optimization_barrier(noise))
    return (noise.max() > 2).astype(seed.dtype)


def late_with_jax(function, arrays, updates):
    import jax

    for inputs in (arrays, updates):  # the first round compiles
        zero = jax.jit(slow_zero)(inputs[0].ravel()[0])
        result = function(*[array + zero for array in inputs])
    return result


@pytest.mark.parametrize("function", ALL)
@pytest.mark.parametrize(
    ("name", "late"), [("torch-cuda", late_with_torch), ("cupy", late_with_cupy), ("jax-cuda", late_with_jax)]
)
def test_kernels_run_on_the_callers_stream(name, late, function):
    """The inputs change behind slow work on that stream. A kernel on any other would read the old ones."""
    import torch

    device, (old, new) = devices.get(name), (make_inputs(function, 2, seed) for seed in (0, 1))
    arrays, updates = ([*map(device.put, inputs.values())] for inputs in (old, new))
    torch.cuda.synchronize()
    result = late(function, arrays, updates)
    torch.cuda.synchronize()
    operations.assert_same(result, function(**new), device.get)
