"""The two kinds of step in a run. Each reads named values from a dictionary and adds its own."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from boxsift.arrays import Array
from boxsift.compat.tensorrt import plugin
from boxsift.onnx.graph import Graph, title
from boxsift.ops.dispatch import framework_for

Values = dict[str, Any]


class PluginStep:
    """A plugin node, run by boxsift wherever its inputs are. Weights and other NumPy inputs follow the rest."""

    def __init__(self, node: NodeProto, graph: Graph) -> None:
        self._title, self._arguments = title(node), [name for name in node.input if name]
        with self._named():
            self._plugin = plugin(node.op_type, **{field.name: _attribute(field) for field in node.attribute})
        self._weights = {n: numpy_helper.to_array(graph.weights[n]) for n in self._arguments if n in graph.weights}
        self._placed: dict[tuple[type, str], Values] = {}
        self.inputs = [name for name in self._arguments if name not in self._weights]
        self.outputs = list(node.output)

    def __call__(self, values: Values) -> None:
        arrays, weights = {name: values[name] for name in self.inputs}, self._weights
        like = next((array for array in arrays.values() if not isinstance(array, np.ndarray)), None)
        with self._named():
            if like is not None:
                arrays, weights = _beside(like, arrays), self._weights_beside(like)
            results = self._plugin(*map((arrays | weights).get, self._arguments))
            if len(results) < len(self.outputs):
                raise ValueError(f"the plugin has {len(results)} outputs, got a node with {len(self.outputs)}")
        values.update(zip(self.outputs, results, strict=False))

    def _weights_beside(self, like: Array) -> Values:
        if not hasattr(like, "device"):  # JAX is tracing, and what it makes now must not be kept
            return _beside(like, self._weights)
        place = type(like), str(like.device)
        if place not in self._placed:
            self._placed[place] = _beside(like, self._weights)
        return self._placed[place]

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{self._title}: {error}") from error


class RuntimeStep:
    """A stretch of standard nodes, run by ONNX Runtime.

    Only a run shows what types the plugins before it return, so a stretch that reads from one opens on first use.
    """

    def __init__(self, model: ModelProto, start: Callable[[bytes], onnxruntime.InferenceSession]) -> None:
        self.inputs = [info.name for info in model.graph.input]
        self.outputs = [info.name for info in model.graph.output]
        self.session: Any = None
        self._model, self._start, self._opening = model, start, threading.Lock()
        if all(info.HasField("type") for info in model.graph.input):
            self._open({})

    def __call__(self, values: Values, run_options: Any, gpu: "Gpu | None") -> None:
        if self.session is None:
            self._open(values)
        feeds = {name: values[name] for name in self.inputs}
        results = gpu.run(self.session, feeds, run_options) if gpu else self.session.run(None, feeds, run_options)
        values.update(zip(self.outputs, results, strict=True))

    def _open(self, values: Values) -> None:
        with self._opening:
            if self.session is None:
                for info in self._model.graph.input:
                    if not info.HasField("type"):
                        dtype = np.dtype(str(values[info.name].dtype).removeprefix("torch."))
                        kind, shape = helper.np_dtype_to_tensor_dtype(dtype), [None] * values[info.name].ndim
                        info.type.CopyFrom(helper.make_tensor_type_proto(kind, shape))
                self.session = self._start(self._model.SerializeToString())
                del self._model


class Gpu:
    """Leaves ONNX Runtime's results on its device, and lends them to boxsift as arrays of `library`."""

    def __init__(self, library: Any, device_type: str, device_id: int) -> None:
        self._library, self._device = library, (device_type, device_id)

    def run(self, session: onnxruntime.InferenceSession, feeds: Values, run_options: Any) -> list[Array]:
        binding = session.io_binding()
        for name, array in feeds.items():
            if isinstance(array, np.ndarray):
                binding.bind_cpu_input(name, array)
            else:
                binding.bind_ortvalue_input(name, onnxruntime.OrtValue.from_dlpack(array))
        for output in session.get_outputs():
            binding.bind_output(output.name, *self._device)
        binding.synchronize_inputs()  # ONNX Runtime has a stream of its own
        session.run_with_iobinding(binding, run_options)
        binding.synchronize_outputs()
        return [self._library.from_dlpack(output) for output in binding.get_outputs()]

    @staticmethod
    def fetch(array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        return array.cpu().numpy() if hasattr(array, "cpu") else array.get()


def cast(array: Array, element_type: int) -> Array:
    """The array with an ONNX element type, unless that is undefined."""
    if element_type == TensorProto.UNDEFINED:
        return array
    library = framework_for("output", array).namespace
    return library.asarray(array, dtype=getattr(library, helper.tensor_dtype_to_np_dtype(element_type).name))


def _beside(like: Array, arrays: Values) -> Values:
    put = framework_for("inputs", like).from_numpy
    return {name: put(array, like) if isinstance(array, np.ndarray) else array for name, array in arrays.items()}


def _attribute(field: AttributeProto) -> Any:
    value = helper.get_attribute_value(field)
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value).ravel().tolist()
    return value.decode() if isinstance(value, bytes) else value
