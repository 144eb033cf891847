"""The CPU back end in a process whose address space is limited, or fenced."""

import ctypes
import functools
import mmap
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pytest

import scenes
from calls import Call
from random_calls import OPERATIONS, random_call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and mprotect")

COUNT = 1_000_000


def run_within(call, spare_bytes):
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + spare_bytes, before[1]))
    try:
        return call()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def run_out_and_recover(name):
    boxes, scores = scenes.scene(scenes.chain, COUNT)
    if name == "nms":
        call, output_bytes = Call("nms", boxes, scores, 0.5), 8 * COUNT
    else:
        call, output_bytes = Call("detect", boxes[None], scores[None, :, None], max_detections=COUNT), 36 * COUNT
    expected = call()
    with pytest.raises(MemoryError, match="boxsift ran out of memory"):
        run_within(call, output_bytes + 4 * COUNT)
    results = run_within(call, output_bytes + 256 * COUNT)
    return [(result == wanted).all() for result, wanted in zip(results, expected, strict=True)]


@pytest.mark.parametrize("name", ["nms", "detect"])
def test_memory_is_linear_and_running_out_of_it_is_an_error_that_leaves_no_harm(name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        assert all(fresh_process.submit(run_out_and_recover, name).result())


def fenced(array, at_end):
    """A copy with the same strides, whose first or last byte adjoins a page that may not be read."""
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else [array.ctypes.data] * 2
    page, inner = mmap.PAGESIZE, -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    start = page + (inner - (high - low) if at_end else 0)
    ctypes.memmove(memory.ctypes.data + start, low, high - low)
    for fence in 0, page + inner:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    return np.ndarray(array.shape, array.dtype, memory, start + array.ctypes.data - low, array.strides)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("most", [20, 3000])
def test_nothing_outside_the_inputs_is_read(name, most):
    for seed in range(100):
        call = random_call(name, seed, most)
        for at_end in False, True:
            call.check_bytes(call.mapped(functools.partial(fenced, at_end=at_end))())


@pytest.mark.parametrize("shape", [(1, 0, 3), (2, 3, 0)])
def test_no_sample_is_taken_of_no_scores(shape):
    scores = fenced(np.zeros(shape, np.float32), True)
    assert not Call("detect", np.zeros((*shape[:2], 4)), scores, score_threshold=0.001)()[-1].any()
