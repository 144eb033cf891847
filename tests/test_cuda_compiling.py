"""Every CUDA kernel compiles, for the oldest architecture and for a recent one. This needs no GPU."""

import importlib.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from boxsift.cuda import compile_all
from boxsift.cuda.catalogue import all_kernels


@pytest.mark.skipif(not importlib.util.find_spec("numba_cuda_mlir"), reason="needs the CUDA compiler")
def test_every_kernel_compiles_to_a_cubin():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:  # each takes minutes on an empty cache
        list(pool.map(compile_all, ["sm_75", "sm_90"]))
    assert {kernel.cubin(number)[:4] for kernel in all_kernels() for number in (75, 90)} == {b"\x7fELF"}


@pytest.mark.parametrize("architecture", ["sm_70", "90", "sm_9.0", ""])
def test_a_bad_architecture_is_refused(architecture):
    with pytest.raises(ValueError, match="arch must be like 'sm_90'"):
        compile_all(architecture)
