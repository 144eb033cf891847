"""Compiling, exporting, and PyTorch's modes."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import tv_tensors

import boxsift
import boxsift.torch
import operations
from operations import ALL, FIXED_SHAPES, SHARED, make_inputs


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def tensors(function, batch, where="cpu", seed=0):
    return {name: torch.from_numpy(array).to(where) for name, array in make_inputs(function, batch, seed).items()}


def check(traced, function, batch, where="cpu", seed=0):
    result = traced(*tensors(function, batch, where, seed).values())
    operations.assert_same(result, function(**make_inputs(function, batch, seed)), lambda tensor: tensor.cpu().numpy())


def export(function, where="cpu", strict=False):
    class Module(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    inputs, batch = tensors(function, 3, where), torch.export.Dim("batch", min=3)
    shapes = tuple(None if name in SHARED else {0: batch} for name in inputs)
    return torch.export.export(Module(), tuple(inputs.values()), dynamic_shapes=(shapes,), strict=strict)


@pytest.mark.parametrize("function", ALL)
def test_one_compiled_graph_serves_every_batch_size(function):
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="eager")
    check(compiled, function, 7)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(compiled, function, 9)


def test_inductor(torch_device):
    def function(boxes, scores, sizes):
        found = operations.detect(boxes * 2, scores, sizes)
        return found, operations.detect_all(boxes, scores)[0], boxsift.nms(found.boxes[0], found.scores[0], 0.2)

    compiled = torch.compile(function, fullgraph=True)
    for batch in (2, 4):
        check(compiled, function, batch, torch_device)
    boxes, scores, sizes = tensors(function, 4, torch_device).values()
    assert compiled(boxes, scores * 0, sizes)[1].boxes.shape == (4, 0, 4)


@pytest.mark.parametrize("torch_device", ["cuda"], indirect=True)
def test_reduce_overhead_replays_a_cuda_graph(torch_device, monkeypatch):
    def function(boxes, scores, sizes, maps, anchors):
        return (
            operations.detect(boxes, scores, sizes),
            operations.proposals(maps, anchors),
            operations.regions(maps, boxes),
        )

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for seed in range(3):
        check(compiled, function, 2, torch_device, seed)
    monkeypatch.delattr("boxsift.arrays.torch.describe")  # a replay runs none of boxsift's Python
    check(compiled, function, 2, torch_device, seed=3)


def test_options_may_change_between_compiled_calls():
    def function(boxes, scores, limit, threshold, side):
        found = boxsift.detect(boxes, scores, max_detections=limit, score_threshold=threshold, clip=(side, side))
        return found, torch.zeros(found.scores.shape)

    compiled, inputs = torch.compile(function, fullgraph=True, backend="aot_eager"), tensors(operations.detect_all, 2)
    for options in ((4, 0.5, 30), (6, 0.9, 20), (9, 0.1, 25)):
        torch.testing.assert_close(compiled(*inputs.values(), *options), function(*inputs.values(), *options))


def test_numpy_arrays_in_compiled_code_stay_numpy():
    inputs = make_inputs(operations.detect, 2)
    result = torch.compile(operations.detect, backend="eager")(**inputs)
    operations.assert_same(result, operations.detect(**inputs), lambda array: array.view())


def saved_calls(program):
    """What a saved program asks of boxsift: each recipe, and the dtype and number of axes of each result."""
    for node in program.graph.nodes:
        if getattr(node.target, "namespace", "") == "boxsift":
            yield " ".join([node.args[1], *(f"{result.dtype}/{result.ndim}" for result in node.meta["val"])])


def test_exports_load_in_a_new_process(tmp_path):
    known_calls = Path(__file__).with_name("saved_calls.txt").read_text().splitlines()
    for function in ALL:
        program, inputs = export(function), tuple(tensors(function, 5).values())
        assert set(saved_calls(program)) <= set(known_calls), "programs that users have saved need a migration"
        check(program.module(), function, 5)
        torch.export.save(program, tmp_path / f"{function.__name__}.pt2")
        torch.save((inputs, operations.leaves(function(*inputs))), tmp_path / f"{function.__name__}.pt")
    script = """
import pathlib, sys, torch, boxsift.torch
for path in pathlib.Path(sys.argv[1]).glob("*.pt2"):
    inputs, expected = torch.load(path.with_suffix(".pt"))
    result = torch.export.load(path).module()(*inputs)
    torch.testing.assert_close(torch.utils._pytree.tree_leaves(result), expected, rtol=0, atol=0)
    print(path.stem, type(result).__name__)
"""
    lines = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).splitlines()
    assert len(lines) == len(ALL)
    assert "detect Detections" in lines


def test_strict_export(torch_device):
    check(export(operations.detect, torch_device, strict=True).module(), operations.detect, 6, torch_device)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_other_tracers_record_the_call_too():
    function, inputs = lambda *inputs: operations.detect(*inputs)[:], tuple(tensors(operations.detect, 2).values())
    for traced in (torch.jit.trace(function, inputs), make_fx(function)(*inputs)):
        check(traced, operations.detect, 2, seed=1)


@pytest.mark.parametrize("function", [operations.detect, operations.detect_all, operations.nms, operations.merge])
def test_opcheck(function, torch_device):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            if operator.namespace == "boxsift":
                calls.append((operator, arguments))
            return operator(*arguments, **keywords or {})

    with Recorder():
        function(**tensors(function, 2, torch_device))
    assert set(torch.library.opcheck(*calls[0]).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    "recipe",
    [
        "1 this.plan_x ((), ())",
        "1 boxsift.ops.dispatch.call ((), ())",
        "1 boxsift.cpu.tables.plan_table ((), ())",
        "1 boxsift.ops.proposals._plan_listing ((), ())",
        "0 boxsift.ops.nms.plan_nms ((), ())",
    ],
)
def test_a_saved_program_can_name_only_planners(recipe):
    with pytest.raises(ValueError, match="export it again"):
        torch.ops.boxsift.fixed([torch.zeros(1)], recipe, [], [])
    assert "this" not in sys.modules


def test_a_saved_program_can_hold_only_literals():
    with pytest.raises(ValueError, match="malformed node"):
        torch.ops.boxsift.fixed([torch.zeros(1)], "1 boxsift.ops.nms.plan_nms print()", [], [])


def test_bad_arguments_are_reported_while_exporting():
    with pytest.raises(ValueError, match=r"boxes must have shape \[3, 21, 4\]"):
        export(lambda scores: boxsift.detect(scores, scores))


def test_eager_calls_use_no_operator():
    inputs = tensors(operations.detect, 2)
    with torch.autograd.profiler.profile() as profile:
        operations.detect(**inputs)
        torch.ones(1)
    assert {event.name.partition("::")[0] for event in profile.function_events} == {"aten"}


@pytest.mark.parametrize("function", FIXED_SHAPES)
def test_inference_mode_and_autocast_change_nothing(function, torch_device):
    with torch.inference_mode(), torch.autocast(torch_device):
        check(function, function, 2, torch_device)


@pytest.mark.parametrize(
    "wrap", [torch.Tensor.requires_grad_, torch.nn.Parameter, lambda tensor: tensor.as_subclass(tv_tensors.Mask)]
)
def test_results_carry_no_gradient_whatever_the_tensors_class(wrap):
    check(lambda *inputs: operations.detect(*map(wrap, inputs)), operations.detect, 2)


def test_a_device_without_kernels_is_refused():
    with pytest.raises(ValueError, match=r"kernels for the CPU and NVIDIA GPUs, got a tensor on meta; call \.cpu\(\)"):
        operations.detect(**tensors(operations.detect, 2, "meta"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_another_current_device_is_put_aside_for_the_call(monkeypatch):
    """The nearest that one GPU comes to the next test: PyTorch only says that another is current."""
    inputs, switch = tensors(operations.detect, 2, "cuda:0").values(), mock.Mock(wraps=torch.cuda._exchange_device)
    with monkeypatch.context() as patch:
        patch.setattr(torch._C, "_cuda_getDevice", lambda: 1)
        patch.setattr(torch.cuda, "_exchange_device", switch)
        result = operations.detect(*inputs)
    switch.assert_called_once_with(0)
    check(lambda *_: result, operations.detect, 2)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("function", ALL)
def test_a_gpu_that_is_not_the_current_one(function):
    check(function, function, 2, "cuda:1")
    assert {leaf.device.index for leaf in operations.leaves(function(**tensors(function, 2, "cuda:1")))} == {1}
    assert torch.cuda.current_device() == 0
