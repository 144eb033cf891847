"""`Session`: ONNX Runtime for a model's standard nodes, and boxsift for its plugins."""

import functools
import importlib
import importlib.util
import warnings
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, ValueInfoProto, numpy_helper

from boxsift.onnx.graph import CONSTANT, Graph, Model, is_plugin, load, reads
from boxsift.onnx.steps import Gpu, PluginStep, RuntimeStep, cast

_GPU_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")


class Port(NamedTuple):
    """An input or output of a model, described as ONNX Runtime does: sizes may be names or None."""

    name: str
    shape: list[int | str | None]
    type: str


class Session:
    """Like `onnxruntime.InferenceSession`, for a model that may hold TensorRT's detection plugins anywhere.

    Args:
        path: An ONNX file, its bytes, or an `onnx.ModelProto`.
        providers: ONNX Runtime's. With its CUDA provider, and CuPy or PyTorch installed, the plugins run on
            that GPU too, and only the feeds and the outputs are copied.
        sess_options: An `onnxruntime.SessionOptions`.

    Raises:
        ValueError: A node is unknown, or a plugin's attributes are wrong. The message names the node.
    """

    def __init__(self, path: Model, providers: Sequence[Any] | None = None, *, sess_options: Any = None) -> None:
        start = functools.partial(onnxruntime.InferenceSession, sess_options=sess_options, providers=providers)
        graph = Graph(load(path, weights=False))
        self._inputs = [_port(info) for info in graph.inputs.values()]
        self._outputs = [_port(info) for info in graph.outputs.values()]
        self._metadata = {entry.key: entry.value for entry in graph.model.metadata_props}
        self._whole = None
        if not graph.plugins:
            self._whole = start(path.SerializeToString() if isinstance(path, ModelProto) else path)
            return
        graph = Graph(load(path))
        self._types = {name: info.type.tensor_type.elem_type for name, info in graph.outputs.items()}
        self._weights = {
            name: numpy_helper.to_array(graph.weights[name]) for name in self._types.keys() & graph.weights
        }
        self._steps = _plan_steps(graph, start)
        self._first = next((step.session for step in self._steps if isinstance(step, RuntimeStep)), None)
        self._gpu = _find_gpu(self._first) if self._first else None

    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any], run_options: Any = None
    ) -> list[np.ndarray]:
        """The named outputs, or all of them, as NumPy arrays of the types that the model declares."""
        if self._whole:
            return self._whole.run(output_names, feeds, run_options)
        names = output_names or list(self._types)
        if unknown := [name for name in names if name not in self._types]:
            raise ValueError(f"output_names must be among {list(self._types)}, got {unknown[0]!r}")
        if feeds.keys() != {port.name for port in self._inputs}:
            raise ValueError(f"feeds must hold {[port.name for port in self._inputs]}, got {list(feeds)}")
        values = {**self._weights, **feeds}  # keeps every array alive until the GPU has finished with it
        for step in self._steps:
            if all(name in values for name in names):
                break
            if isinstance(step, RuntimeStep):
                step(values, run_options, self._gpu)
            else:
                step(values)
        return [cast(Gpu.fetch(values[name]), self._types[name]) for name in names]

    def get_inputs(self) -> list[Port]:
        return list(self._inputs)

    def get_outputs(self) -> list[Port]:
        return list(self._outputs)

    def get_modelmeta(self) -> Any:
        """An object whose `custom_metadata_map` holds the model's metadata."""
        return SimpleNamespace(custom_metadata_map=dict(self._metadata))

    def get_providers(self) -> list[str]:
        """The providers that ONNX Runtime settled on."""
        session = self._whole or self._first
        return session.get_providers() if session else ["CPUExecutionProvider"]


def _plan_steps(graph: Graph, start: Any) -> list[RuntimeStep | PluginStep]:
    """At each depth, one stretch of standard nodes and then the plugins that read from it.

    A stretch works out for itself any constant that it needs, so that ONNX Runtime can fold it.
    """
    depths, steps = graph.depths, list[RuntimeStep | PluginStep]()
    handed_on = dict.fromkeys(graph.outputs)
    for node in graph.nodes:
        depth = max(depths.get(name, CONSTANT) for name in node.output)
        from_earlier = [name for name in reads(node) if CONSTANT < depths[name] < depth]
        handed_on |= dict.fromkeys(reads(node) if is_plugin(node) else from_earlier)
    given = dict.fromkeys(graph.inputs)
    for depth in range(max(depths.values()) + 1):
        due = [name for name in handed_on if max(depths[name], 0) == depth]
        if outputs := [name for name in due if name not in given and name not in graph.weights]:
            steps.append(RuntimeStep(graph.extract(outputs, given), start))
            given |= dict.fromkeys(name for name in outputs if depths[name] != CONSTANT)
        for node in graph.plugins:
            if any(depths.get(name) == depth + 1 for name in node.output):
                steps.append(PluginStep(node, graph))
                given |= dict.fromkeys(filter(None, node.output))
    return steps


def _find_gpu(session: onnxruntime.InferenceSession) -> Gpu | None:
    provider = session.get_providers()[0]
    if provider not in _GPU_PROVIDERS:
        return None
    device = int(session.get_provider_options()[provider].get("device_id", 0))
    if importlib.util.find_spec("cupy"):
        return Gpu(importlib.import_module("cupy"), "cuda", device)
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        return Gpu(importlib.import_module("torch"), "cuda", device)
    warnings.warn("the plugins will run on the CPU; install CuPy or PyTorch to keep them on the GPU", stacklevel=3)
    return None


def _port(info: ValueInfoProto) -> Port:
    tensor = info.type.tensor_type
    shape = [size.dim_value if size.HasField("dim_value") else size.dim_param or None for size in tensor.shape.dim]
    return Port(info.name, shape, f"tensor({TensorProto.DataType.Name(tensor.elem_type).lower()})")
