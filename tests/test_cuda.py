"""What only a GPU can show: the CPU's bytes at large sizes, streams, graphs and memory.

To check for races and stray accesses, with `memcheck` and with `racecheck` as the tool:

    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck --report-api-errors no pytest -m sanitize
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import boxsift
import devices
import scenes
from calls import Call
from random_calls import OPERATIONS, random_call

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

YOLO = 8400, 80
DELAY_CYCLES = 100_000_000  # some 50 ms: far longer than the host takes to make a call


@pytest.fixture(scope="module")
def cuda():
    return devices.get("torch-cuda")


def fetch(tensors):
    return [tensor.cpu().numpy() for tensor in tensors]


def check(call, cuda):
    call.check_bytes(call.on(cuda))


def typical_calls(count, seed=0):
    """One for each way through the back end."""
    boxes, scores = scenes.scene(scenes.clusters, count, seed)
    head, labels = scenes.head(2, count, 3, seed), np.arange(count) % 3
    return [
        Call("detect", *head, max_detections=100),
        Call(
            "detect",
            *head,
            max_detections=1000,
            activation="softmax",
            classes=[0, 2],
            pre_nms_topk_per_class=count // 4,
        ),
        Call("detect", *head, max_detections=3000, levels=[7, count - 7], pre_nms_topk=count // 2),
        Call("detect", *head),
        Call("detect", scenes.turned(head[0]), head[1], box_coding="cxcywha", max_detections=100),
        Call("nms", boxes, scores, 0.45),
        Call("batched_nms", boxes.astype(np.float64), scores, labels, 0.45),
        Call("nms", scenes.turned(boxes), scores, 0.45, box_format="cxcywha"),
        Call("merge", boxes, scores, 0.5),
    ]


@pytest.mark.sanitize
@pytest.mark.parametrize("count", [70, 3000])
def test_typical_calls_give_the_cpus_bytes(cuda, count):
    for call in typical_calls(count):
        check(call, cuda)


@pytest.mark.sanitize
def test_easy_boxes_may_be_decided_first(cuda, monkeypatch):
    monkeypatch.setattr("boxsift.cuda.suppression.plan.MANY_BOXES", 0)
    for call in typical_calls(2999):  # a size of its own, since plans are cached
        check(call, cuda)


@pytest.mark.sanitize
@pytest.mark.parametrize("options", [{}, {"pre_nms_topk_per_class": 300}, {"score_threshold": 0.01}])
def test_crowded_heads_take_several_rounds(cuda, options):
    boxes, _ = scenes.scene(scenes.pile, 6000)
    scores = np.random.default_rng(0).integers(1, 200, (2, 6000, 3)).astype(np.float32) / 200
    check(Call("detect", np.stack([boxes, boxes[::-1]]), scores, max_detections=40, **options), cuda)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(
    ("most", "seeds"), [pytest.param(500, 12, marks=pytest.mark.sanitize), (3000, 100), (30_000, 30), (300_000, 8)]
)
def test_random_calls_give_the_cpus_bytes(cuda, name, most, seeds):
    for seed in range(seeds):
        check(random_call(name, seed, most, most_rotated=30_000), cuda)


@pytest.mark.parametrize("shape", [(1, 200_000, 1), (33, 8400, 20), (2, 1000, 1203), (70_000, 3, 2)])
def test_large_heads_give_the_cpus_bytes(cuda, shape):
    images, count, classes = shape
    boxes, scores = scenes.head(min(images, 2), count, classes)
    boxes, scores = np.resize(boxes, (images, count, 4)), np.resize(scores.mT, (images, classes, count)).mT
    for limit in (1, 300, 2048, 2049, 5000, None) if count > 3 else (4, None):
        check(Call("detect", boxes, scores, score_threshold=0.001, max_detections=limit), cuda)


@pytest.mark.parametrize("count", [1025, 4097, 65_537, 300_000])
def test_large_scenes_give_the_cpus_bytes(cuda, count):
    boxes, scores = scenes.scene(scenes.clusters, count)
    check(Call("nms", boxes, scores, 0.45), cuda)
    check(Call("batched_nms", boxes, scores.round(2), np.arange(count) % 80, 0.2, max_detections=count // 2), cuda)
    check(Call("merge", boxes, scores, 0.5), cuda)


@pytest.mark.parametrize("make", scenes.AWKWARD)
def test_awkward_scenes_give_the_cpus_bytes(cuda, make):
    boxes, scores = scenes.scene(make, 20_000)
    check(Call("nms", boxes, scores, 0), cuda)
    check(Call("merge", boxes, scores, 0.5), cuda)
    check(Call("detect", boxes[None], scores[None, :, None], max_detections=2000), cuda)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("class_major", [False, True])
def test_views_that_start_anywhere_are_read_in_place(dtype, class_major):
    output = torch.from_numpy(np.concatenate(scenes.head(2, 301, 16), -1)).to(dtype).contiguous()
    output = output.mT.contiguous().mT if class_major else output

    def detect(output, skip):
        return boxsift.detect(output[:, skip:, :4], output[:, skip:, 4 + skip :], max_detections=50)

    for skip in 0, 1, 3:
        assert all(map(np.array_equal, fetch(detect(output.cuda(), skip)), fetch(detect(output, skip))))


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="scores must be on cuda:0 like boxes, got the CPU"):
        boxsift.nms(torch.ones(5, 4, device="cuda:0"), torch.ones(5), 0.5)


def refill(placed, source):
    """Copies one placed call's arrays into another's, on the current stream."""
    for target, values in zip(placed.args, source.args, strict=True):
        if torch.is_tensor(target):
            target.copy_(values)


def test_a_captured_call_replays_on_new_data(cuda):
    for first, *others in zip(*(typical_calls(5000, seed) for seed in range(3)), strict=True):
        if first.name == "detect" and "max_detections" in first.options:
            placed, graph = first.mapped(cuda.put), torch.cuda.CUDAGraph()
            placed()
            with torch.cuda.graph(graph):
                results = placed()
            for call in *others, first:
                refill(placed, call.mapped(cuda.put))
                graph.replay()
                call.check_bytes(fetch(results))


def test_work_goes_on_the_callers_stream(cuda):
    """The inputs arrive late on a side stream. A kernel on any other stream would read the earlier ones."""
    stream = torch.cuda.Stream()
    for earlier, call in zip(typical_calls(2000, seed=1), typical_calls(2000), strict=True):
        with torch.cuda.stream(stream):
            placed, late = earlier.mapped(cuda.put), call.mapped(cuda.put)
            placed()  # loads the kernels and fills the allocator, either of which may wait for the whole GPU
            torch.cuda.synchronize()
            torch.cuda._sleep(DELAY_CYCLES)
            refill(placed, late)
            results = fetch(placed())
        call.check_bytes(results)


def test_a_call_with_a_limit_does_not_wait(cuda):
    placed = typical_calls(2000)[0].mapped(cuda.put)
    placed()
    torch.cuda._sleep(10 * DELAY_CYCLES)
    placed()
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()


def test_eight_threads_on_their_own_streams(cuda):
    def work(calls):
        with torch.cuda.stream(torch.cuda.Stream()):
            placed = [call.mapped(cuda.put) for call in calls]
            rounds = [[each() for each in placed] for _ in range(4)]
            return [[fetch(results) for results in each] for each in rounds]

    jobs = [typical_calls(3000, seed) for seed in range(8)]  # equal shapes, so that the threads share their plans
    with ThreadPoolExecutor(8) as pool:
        for calls, rounds in zip(jobs, list(pool.map(work, jobs)), strict=True):
            for each in rounds:
                for call, results in zip(calls, each, strict=True):
                    call.check_bytes(results)


def test_results_hold_while_other_work_fills_the_gpu(cuda):
    matrix, other = torch.ones(4096, 4096, device="cuda"), torch.cuda.Stream()
    for call in *typical_calls(30_000), Call("nms", *scenes.scene(scenes.chain, 20_000), 0.5):
        placed = call.mapped(cuda.put)
        for _ in range(3):
            with torch.cuda.stream(other):
                for _ in range(10):
                    matrix @ matrix
            call.check_bytes(fetch(placed()))
    torch.cuda.synchronize()


def scratch_bytes(placed):
    """The most that the call held at once beyond its results."""
    placed()
    torch.cuda.reset_peak_memory_stats()
    _results = placed()
    statistics = torch.cuda.memory_stats()
    return statistics["requested_bytes.all.peak"] - statistics["requested_bytes.all.current"]


@pytest.mark.parametrize("images", [1, 8])
@pytest.mark.parametrize("options", [{}, {"multi_label": False}, {"activation": "softmax"}])
def test_a_yolo_image_needs_half_a_megabyte_of_scratch(cuda, images, options):
    call = Call("detect", *scenes.head(images, *YOLO), score_threshold=0.001, max_detections=1000, **options)
    assert scratch_bytes(call.mapped(cuda.put)) <= 500_000 * images


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: Call("nms", *scenes.scene(scenes.clusters, 100_000), 0.45), id="nms"),
        pytest.param(lambda: Call("nms", *scenes.scene(scenes.pile, 100_000), 0.45), id="crowded nms"),
        pytest.param(lambda: Call("detect", *scenes.head(1, *YOLO), score_threshold=0.001), id="no limit"),
        pytest.param(lambda: Call("detect", *scenes.head(1, 100_000, 1), max_detections=5000), id="large limit"),
    ],
)
def test_other_calls_need_128_bytes_a_score(cuda, call):
    placed = call().mapped(cuda.put)
    assert scratch_bytes(placed) <= 128 * placed.args[1].numel()


def test_a_call_without_a_limit_does_not_guess_far_too_many_rows(cuda):
    for count in 270_000, 1_000_000:  # just past the room of one try, and far past it
        boxes, scores = scenes.scene(scenes.clusters, count)
        placed = Call("detect", boxes[None], scores[None, :, None], score_threshold=0).mapped(cuda.put)
        assert scratch_bytes(placed) <= 128 * count


def test_the_call_after_running_out_of_memory_works(cuda):
    call = Call("nms", *scenes.scene(scenes.clusters, 1_000_000), 0.45)
    placed = call.mapped(cuda.put)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-9)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            _held = [placed() for _ in range(100)]  # the first few may fit in blocks that the allocator still has
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    call.check_bytes(fetch(placed()))


def test_memory_is_flat_over_changing_shapes(cuda):
    boxes, scores = map(cuda.put, scenes.head(2, 4000, 3))

    def memory_after(counts):
        for count in counts:
            boxsift.detect(boxes[:, :count], scores[:, :count], max_detections=count % 300, classes=[count % 3])
            boxsift.nms(boxes[0, :count], scores[0, :count, 0], 0.5)
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        return torch.cuda.memory_allocated(), total - free - torch.cuda.memory_reserved()

    tensors_before, driver_before = memory_after(range(1, 4000, 41))
    tensors, driver = memory_after(range(2, 4000, 3))
    assert tensors <= tensors_before
    assert driver - driver_before <= 4 * 2**20
