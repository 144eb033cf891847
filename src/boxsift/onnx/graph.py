"""Reads an ONNX graph: which nodes are plugins, what depends on them, and the parts in between."""

import functools
import graphlib
import os
from collections.abc import Collection, Iterable, Iterator

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from boxsift.compat.tensorrt import PLUGINS

Model = ModelProto | bytes | str | os.PathLike[str]

CONSTANT = -1  # the depth of a value that depends on no input
_FIRST_IR_WITH_PLAIN_WEIGHTS = 4  # before it, every initialiser had to be an input too


def load(model: Model, weights: bool = True) -> ModelProto:
    """The model itself, from a file or from bytes. `weights` reads those that lie in other files."""
    if isinstance(model, bytes):
        model = onnx.load_from_string(model)
    elif isinstance(model, str | os.PathLike):
        model = onnx.load(model, format="protobuf", load_external_data=weights)
    elif not isinstance(model, ModelProto):
        raise TypeError(f"model must be a path, bytes or an onnx.ModelProto, got {type(model).__name__}")
    if not model.graph.output:
        raise ValueError("model must be an ONNX model with outputs, got one without any")
    return model


def is_plugin(node: NodeProto) -> bool:
    """As in TensorRT, the domain does not count: PyTorch's exporters write "TRT" and GraphSurgeon writes none."""
    return node.op_type in PLUGINS


def title(node: NodeProto) -> str:
    return f"node {node.name or next(iter(node.output), '')!r} ({node.op_type})"


class Graph:
    """A model's nodes in running order, each at the depth of the plugins that lie before it.

    Raises:
        ValueError: Some node is neither ONNX Runtime's nor a plugin that boxsift has.
    """

    def __init__(self, model: ModelProto) -> None:
        _check_operators(model)
        self.model = model
        self.weights = {tensor.name: tensor for tensor in model.graph.initializer}
        constants = {*self.weights, *(tensor.values.name for tensor in model.graph.sparse_initializer)}
        self.inputs = {info.name: info for info in model.graph.input if info.name not in constants}
        self.outputs = {info.name: info for info in model.graph.output}
        self.nodes = _needed(_in_order(model.graph.node), self.outputs, ())[0]
        self.plugins = [node for node in self.nodes if is_plugin(node)]
        self.depths = dict.fromkeys(constants, CONSTANT) | dict.fromkeys(self.inputs, 0)
        for node in self.nodes:
            if missing := [name for name in reads(node) if name not in self.depths]:
                raise ValueError(f"{title(node)} reads {missing[0]!r}, which nothing in the model provides")
            depth = max((self.depths[name] for name in reads(node)), default=CONSTANT)
            self.depths |= dict.fromkeys(filter(None, node.output), max(depth, 0) + 1 if is_plugin(node) else depth)
        if missing := [name for name in self.outputs if name not in self.depths]:
            raise ValueError(f"nothing in the model provides its output {missing[0]!r}")

    def extract(self, outputs: Iterable[str], given: Collection[str]) -> ModelProto:
        """The model that computes `outputs` from some of `given`. Only the original's inputs come with types."""
        model, outputs = self.model, list(outputs)
        nodes, read = _needed(self.nodes, outputs, given)
        graph = helper.make_graph(
            nodes,
            model.graph.name,
            [self.inputs.get(name, ValueInfoProto(name=name)) for name in given if name in read],
            [ValueInfoProto(name=name) for name in outputs],
            [tensor for name, tensor in self.weights.items() if name in read],
            sparse_initializer=[tensor for tensor in model.graph.sparse_initializer if tensor.values.name in read],
        )
        # Exporters guess the types and shapes of all that follows a plugin.
        inner = {name for node in nodes for name in node.output if self.depths.get(name) in (CONSTANT, 0)}
        graph.value_info.extend(info for info in model.graph.value_info if info.name in inner - {*outputs})
        unused = {node.domain for node in self.plugins} - {"", *(node.domain for node in nodes)}
        return ModelProto(
            ir_version=max(model.ir_version, _FIRST_IR_WITH_PLAIN_WEIGHTS),
            opset_import=[opset for opset in model.opset_import if opset.domain not in unused],
            graph=graph,
            functions=model.functions,
            metadata_props=model.metadata_props,
        )


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and what its branches and loop bodies take from the graph around them."""
    names = [name for name in node.input if name]
    for body in _bodies(node):
        local = {value.name for value in (*body.input, *body.initializer)}
        local.update(name for inner in body.node for name in inner.output)
        used = [*(name for inner in body.node for name in reads(inner)), *(info.name for info in body.output)]
        names += [name for name in used if name not in local]
    return names


def _bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _in_order(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Edited models are not always sorted, and both runtimes accept them so."""
    nodes = list(nodes)
    makers = {name: number for number, node in enumerate(nodes) for name in node.output}
    needs = {number: [makers[name] for name in reads(node) if name in makers] for number, node in enumerate(nodes)}
    return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]


def _needed(nodes: list[NodeProto], outputs: Iterable[str], given: Collection[str]) -> tuple[list[NodeProto], set[str]]:
    """Those of the sorted `nodes` that lead from `given` to `outputs`, and every value that is read on the way."""
    needed, read = [], set(outputs)
    for node in reversed(nodes):
        if any(name in read and name not in given for name in node.output):
            needed.append(node)
            read.update(reads(node))
    return needed[::-1], read


def _nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        for body in _bodies(node):
            yield from body.node
            yield from _nested(body.node)


@functools.cache
def _standard_operators() -> set[tuple[str, str]]:
    schemas = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    return schemas | {(kernel.domain, kernel.op_name) for kernel in get_all_opkernel_def()}


def _check_operators(model: ModelProto) -> None:
    known = _standard_operators() | {(function.domain, function.name) for function in model.functions}
    in_functions = [node for function in model.functions for node in function.node]
    hidden = [*in_functions, *_nested([*model.graph.node, *in_functions])]
    if node := next(filter(is_plugin, hidden), None):
        raise ValueError(f"{title(node)} lies inside a branch, loop or function; plugins must be in the main graph")
    for node in (*model.graph.node, *hidden):
        if not is_plugin(node) and ("" if node.domain == "ai.onnx" else node.domain, node.op_type) not in known:
            raise ValueError(
                f"{title(node)} is neither an ONNX Runtime operator nor one of boxsift's plugins: {', '.join(PLUGINS)}"
            )
