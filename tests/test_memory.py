"""The CPU back end in a process whose address space is limited."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import psutil
import pytest

import scenes
from calls import Call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")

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
