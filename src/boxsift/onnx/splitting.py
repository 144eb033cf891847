"""`split`: a model's network for any runtime, and its final plugin node as a function."""

import functools
from collections.abc import Callable

from onnx import ModelProto, TensorProto, helper, shape_inference

from boxsift.arrays import Array
from boxsift.onnx.graph import Graph, Model, load, reads, title
from boxsift.onnx.steps import PluginStep, cast


def split(model: Model) -> tuple[ModelProto, Callable[..., tuple[Array, ...]]]:
    """Takes the final plugin node off a model, along with any `Cast` or `Identity` after it.

    Args:
        model: An ONNX file, its bytes, or an `onnx.ModelProto`, which is left as it is.

    Returns:
        The network and `postprocess`. The network's outputs are the node's inputs, other than initialisers, and
        then the model's other outputs. `postprocess(*those)` returns all of the model's outputs, in their order.
        It takes NumPy, PyTorch, CuPy or JAX arrays, and works on their device without waiting for it.

    Raises:
        ValueError: The model has no plugin node, or goes on computing after the last one.
    """
    graph = Graph(load(model))
    if not graph.plugins:
        raise ValueError("model must end in a TensorRT plugin node, got one without any")
    final = max(graph.plugins, key=lambda node: max(graph.depths.get(name, 0) for name in node.output))
    step = PluginStep(final, graph)
    origins: dict[str, tuple[str, list[int]]] = {name: (name, []) for name in step.outputs}  # and the casts since
    for node in graph.nodes:
        if any(name in origins for name in reads(node)):
            if node.op_type not in ("Cast", "Identity"):
                raise ValueError(f"model must end in {title(final)}, but {title(node)} follows it; use Session")
            origin, casts = origins[node.input[0]]
            origins[node.output[0]] = origin, casts + [field.i for field in node.attribute if field.name == "to"]
    names = list(dict.fromkeys([*step.inputs, *(name for name in graph.outputs if name not in origins)]))
    recipes = []
    for name, info in graph.outputs.items():
        origin, casts = origins.get(name, (name, []))
        recipes.append((origin, [*casts, info.type.tensor_type.elem_type] if name in origins else []))

    def postprocess(*outputs: Array) -> tuple[Array, ...]:
        if len(outputs) != len(names):
            raise TypeError(f"postprocess takes the network's {len(names)} outputs {names}, got {len(outputs)}")
        values = dict(zip(names, outputs, strict=True))
        step(values)
        return tuple(functools.reduce(cast, casts, values[origin]) for origin, casts in recipes)

    return _with_output_types(graph.extract(names, graph.inputs), graph), postprocess


def _with_output_types(network: ModelProto, graph: Graph) -> ModelProto:
    """Most runtimes need them. They are as declared, or else inferred; an earlier plugin may leave only a guess."""
    inferred = shape_inference.infer_shapes(network, data_prop=True).graph
    infos = (*inferred.output, *inferred.value_info, *graph.model.graph.value_info, *graph.outputs.values())
    types = {info.name: info.type for info in (*infos, *graph.inputs.values()) if info.type.tensor_type.elem_type}
    for output in network.graph.output:
        output.type.CopyFrom(types.get(output.name, helper.make_tensor_type_proto(TensorProto.FLOAT, None)))
    return network
