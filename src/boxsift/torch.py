"""boxsift's PyTorch operators. Import this module before loading an exported program that uses them.

`torch.compile` and `torch.export` import it by themselves, and eager calls never come here. Every operation
is one of three operators, which name a planner and carry its options as plain data:

- `boxsift::fixed`: the shapes of the results follow from the inputs' shapes.
- `boxsift::counted`: `nms` and `merge`, with a row for each kept box.
- `boxsift::unbounded`: `detect` without `max_detections`.
"""

import ast
import functools
import numbers
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from boxsift.arrays import Array
from boxsift.compat import tensorrt, ultralytics  # noqa: F401 (a saved program may name their planners)
from boxsift.jit.program import Layout, Program
from boxsift.jit.sketch import NO_DEVICE, Size, symbol_of
from boxsift.ops import dispatch
from boxsift.ops.detections import Detections
from boxsift.ops.dispatch import Names, Planner, Values

FORMAT = 1  # of saved programs: raise it when a planner's arrays or options change their meaning
UNKNOWN_SIZE = 2  # the example that planners see of a size that depends on data

_RUNNERS = {"fixed": dispatch.run, "counted": dispatch.run_counted, "unbounded": dispatch.run_unbounded}
_SCHEMA = "(Tensor[] tensors, str recipe, SymInt[] integers, float[] floats) -> Tensor[]"


def trace(kind: str, planner: Planner, names: Names, arrays: Sequence[Array], options: Values) -> list[Array]:
    """Makes a call through its operator."""
    if not isinstance(arrays[0], torch.Tensor):  # torch.compile has met another library's arrays
        return torch.compiler.disable(_RUNNERS[kind])(planner, names, arrays, options)
    dispatch.shared_framework(names, arrays)
    integers: list[int] = []
    floats: list[float] = []
    template = _spell((names, options), integers, floats)
    recipe = f"{FORMAT} {planner.__module__}.{planner.__name__} {template}"
    return getattr(torch.ops.boxsift, kind).default([array.detach() for array in arrays], recipe, integers, floats)


def _spell(value: Any, integers: list[Any], floats: list[float]) -> str:
    """A value as a literal in which 0 and 0.0 stand for its numbers. Those travel apart, since they may be symbols."""
    if value is None or isinstance(value, bool | str):
        return repr(value)
    if isinstance(value, tuple):
        return "(" + "".join([_spell(member, integers, floats) + "," for member in value]) + ")"
    if isinstance(value, (int, torch.SymInt, numbers.Integral)):
        integers.append(value)
        return "0"
    if isinstance(value, (float, torch.SymFloat, numbers.Real)):
        floats.append(float(value))
        return "0.0"
    raise TypeError(f"options must be plain Python numbers and strings while PyTorch traces, got {type(value)}")


def _fill(template: Any, integers: Iterator[int], floats: Iterator[float]) -> Any:
    if isinstance(template, tuple):
        return tuple(_fill(member, integers, floats) for member in template)
    return next(integers) if type(template) is int else next(floats) if type(template) is float else template


def _find_planner(path: str) -> Planner | None:
    """Looks only among the planners of boxsift's modules that are loaded already."""
    module, _, name = path.rpartition(".")
    if not (module.startswith("boxsift.") and module in sys.modules and name.startswith("plan_")):
        return None
    planner = vars(sys.modules[module]).get(name)
    parameters = [*getattr(planner, "__annotations__", {}).values()]
    return planner if parameters[:2] == [Program, dict[str, Layout]] else None


def _read(recipe: str, integers: Sequence[int], floats: Sequence[float]) -> tuple[Planner, Names, Values]:
    """A recipe may come from a file, so it can only pick a planner and hold literals."""
    version, path, template = recipe.split(" ", 2)
    planner = _find_planner(path)
    if version != str(FORMAT) or planner is None:
        raise ValueError(f"this program was exported with another version of boxsift; export it again ({path!r:.80})")
    names, options = _fill(ast.literal_eval(template), iter(integers), iter(floats))
    return planner, names, options


_read_cached = functools.lru_cache(maxsize=dispatch.PLANS_KEPT)(_read)


def _run(runner: Callable[..., list[Array]], tensors: Any, recipe: str, integers: Any, floats: Any) -> list[Array]:
    planner, names, options = _read_cached(recipe, tuple(integers), tuple(floats))
    return runner(planner, names, tensors, options)


def _example(size: Any) -> int:
    """Reads a symbol's value without tying the traced program to it."""
    if not isinstance(size, torch.SymInt):
        return size
    return Size(UNKNOWN_SIZE if size.node.hint is None else size.node.hint, size)


def _fake(kind: str, tensors: Any, recipe: str, integers: Any, floats: Any) -> list[torch.Tensor]:
    """Checks the arguments and works out the results' shapes, by planning without a back end."""
    planner, names, options = _read(recipe, [*map(_example, integers)], floats)
    descriptions = [
        ([*map(_example, tensor.shape)], (0,) * tensor.ndim, tensor.dtype, tensor.device) for tensor in tensors
    ]
    layouts, _ = dispatch.read_layouts(dispatch.framework_for(names[0], tensors[0]), names, descriptions)
    if kind == "unbounded":
        options = (dispatch.FIRST_GUESS, True, *options)
    outputs = dispatch.make_program(planner, layouts, options, NO_DEVICE).outputs
    shapes = [[*map(symbol_of, shape)] for shape, _ in outputs]
    if kind != "fixed":
        count = torch.library.get_ctx().new_dynamic_size()
        cut, axis = (shapes[:2], 0) if kind == "counted" else (shapes[:-1], 1)
        for shape in cut:
            shape[axis] = count
    return [
        tensors[0].new_empty(shape, dtype=getattr(torch, dtype))
        for shape, (_, dtype) in zip(shapes, outputs, strict=True)
    ]


def _register(kind: str) -> None:
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout]  # kernels read any strides
    if kind != "fixed":
        tags += [torch.Tag.dynamic_output_shape, torch.Tag.cudagraph_unsafe]
    torch.library.define(f"boxsift::{kind}", _SCHEMA, tags=tags)
    torch.library.impl(f"boxsift::{kind}", "default", torch.compiler.disable(functools.partial(_run, _RUNNERS[kind])))
    torch.library.register_fake(f"boxsift::{kind}", functools.partial(_fake, kind))


for _kind in _RUNNERS:
    _register(_kind)
_pytree._register_namedtuple(Detections, serialized_type_name="boxsift.Detections")
