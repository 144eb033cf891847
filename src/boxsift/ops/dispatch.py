"""Runs a planner's program on the caller's arrays, planning only when their layouts or the options are new.

There are three kinds of call, by what decides the size of the results. Each is also an operator in
`boxsift.torch`, and goes through it only while PyTorch is tracing.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy import ndarray

from boxsift.arrays import Array, Framework, Runner, find_framework, framework_of, is_compiling
from boxsift.jit.program import CPU, Layout, Program
from boxsift.jit.sketch import NO_DEVICE, NoBackend, Sketch

PLANS_KEPT = 4096
FIRST_GUESS, GUESS_GROWTH, GUESS_BITS = 1024, 16, 3  # of the rows needed, when there is no limit
FIRST_CPU_GUESS = 8192  # rows that it never touches cost a CPU nothing

# Checks the arguments and adds outputs and steps to the program: planner(program, arrays by name, *options).
# It is a module-level function, and its options are None, numbers, strings and tuples of them.
Planner = Callable[..., None]
Names = tuple[str, ...]
Arrays = Sequence[Array]
Values = tuple[Any, ...]


def call(planner: Planner, names: Names, arrays: Arrays, options: Values) -> list[Array]:
    """The outputs of what `planner` plans for these arrays and options."""
    return (_trace("fixed") if _is_traced(arrays[0]) else run)(planner, names, arrays, options)


def call_counted(planner: Planner, names: Names, arrays: Arrays, options: Values) -> list[Array]:
    """`call` for suppression, whose first output ends in a count. Cuts it and any boxes after it to that count."""
    return (_trace("counted") if _is_traced(arrays[0]) else run_counted)(planner, names, arrays, options)


def call_unbounded(planner: Planner, names: Names, arrays: Arrays, options: Values) -> list[Array]:
    """`call` for `planner(program, arrays, limit, tentative, *options)`, with as many rows as the results need.

    A tentative program has about `limit` rows. If they fill, its count may be higher still: a guess at the true one.
    """
    return (_trace("unbounded") if _is_traced(arrays[0]) else run_unbounded)(planner, names, arrays, options)


def run(planner: Planner, names: Names, arrays: Arrays, options: Values) -> list[Array]:
    kind: type = type(arrays[0])
    framework = find_framework(kind) or framework_for(names[0], arrays[0])
    for array in arrays:
        if type(array) is not kind:
            shared_framework(names, arrays)
            break
    try:
        runner = _cached_plan(planner, framework, names, options, *map(framework.describe, arrays))
    except TypeError:  # perhaps an option that cannot be hashed: the planner will name it
        runner = None
    return (runner or _plan(planner, framework, names, options, *map(framework.describe, arrays)))(arrays)


def run_counted(planner: Planner, names: Names, arrays: Arrays, options: Values) -> list[Array]:
    outputs = run(planner, names, arrays, options)
    try:
        count = int(outputs[0][-1])
    except TypeError as error:
        raise TypeError(_NOT_UNDER_JIT) from error
    outputs[0] = outputs[0][:count]
    if len(outputs) > 1:
        outputs[1] = outputs[1][:count]
    return outputs


def run_unbounded(planner: Planner, names: Names, arrays: Arrays, options: Values) -> list[Array]:
    framework = framework_for(names[0], arrays[0])
    guess = _first_guess(framework, framework.describe(arrays[0]))
    while True:
        *rows, count = run(planner, names, arrays, (guess, True, *options))
        try:
            longest = max(count.tolist(), default=0)
        except TypeError as error:
            raise TypeError(_NOT_UNDER_JIT) from error
        tried = rows[0].shape[1]
        if longest < tried:
            return [*[framework.trim(array, longest) for array in rows], count]
        del rows
        step = 1 << longest.bit_length() >> GUESS_BITS  # round guesses share their plans
        guess = tried * GUESS_GROWTH if longest == tried else (longest // step + 1) * step


@functools.lru_cache(maxsize=PLANS_KEPT)
def _first_guess(framework: Framework, description: Hashable) -> int:
    return FIRST_CPU_GUESS if framework.interpret(description)[3] == CPU else FIRST_GUESS


_NOT_UNDER_JIT = (
    "the size of this result depends on the data, which jax.jit cannot trace;"
    " call it outside jit, or use detect with max_detections"
)


def _is_traced(array: Array) -> bool:
    """Whether PyTorch must see an operator: it is recording the call, or the tensor is of a subclass."""
    if is_compiling():
        return True
    if type(array) is ndarray:
        return False
    torch: Any = sys.modules.get("torch")
    tensor = getattr(torch, "Tensor", ())
    if type(array) is tensor:
        return torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    return isinstance(array, tensor)


def _trace(kind: str) -> Callable[..., list[Array]]:
    from boxsift.torch import trace

    return functools.partial(trace, kind)


def backend(program: Program) -> Any:
    """`boxsift.cpu` or `boxsift.cuda`, whichever runs this program."""
    if program.device == NO_DEVICE:
        return NoBackend()
    return importlib.import_module("boxsift.cpu" if program.device == CPU else "boxsift.cuda")


def framework_for(name: str, array: Array) -> Framework:
    framework = framework_of(type(array))
    if framework is None:
        raise TypeError(f"{name} must be a NumPy, PyTorch, CuPy or JAX array, got {type(array).__name__}")
    return framework


def shared_framework(names: Names, arrays: Arrays) -> Framework:
    framework, kind = framework_for(names[0], arrays[0]), type(arrays[0])
    for place, array in enumerate(arrays):
        if type(array) is not kind and framework_of(type(array)) is not framework:
            name = names[place]
            raise TypeError(f"{name} must be a {framework.NAME} array like {names[0]}, got {type(array).__name__}")
    return framework


def read_layouts(framework: Framework, names: Names, descriptions: Sequence[Any]) -> tuple[dict[str, Layout], int]:
    """Each array's layout, and the device that all must share."""
    layouts, devices = {}, []
    for position, (name, description) in enumerate(zip(names, descriptions, strict=True)):
        shape, strides, dtype, device = framework.interpret(description)
        layouts[name] = Layout(shape, strides, dtype, Program.input_address(position))
        devices.append(device)
        if device != devices[0]:
            wanted, found = ("the CPU" if place == CPU else f"cuda:{place}" for place in (devices[0], device))
            raise ValueError(f"{name} must be on {wanted} like {names[0]}, got {found}")
    return layouts, devices[0]


def make_program(planner: Planner, layouts: dict[str, Layout], options: Values, device: int) -> Program:
    if device == NO_DEVICE:
        program: Program = Sketch(
            len(layouts), functools.cache(functools.partial(make_program, planner, layouts, options))
        )
    else:
        program = Program(device, len(layouts))
    planner(program, dict(layouts), *options)
    return program


def _plan(planner: Planner, framework: Framework, names: Names, options: Values, *descriptions: Hashable) -> Runner:
    layouts, device = read_layouts(framework, names, descriptions)
    return framework.runner(make_program(planner, layouts, options, device))


_cached_plan: Callable[..., Runner] = functools.lru_cache(maxsize=PLANS_KEPT)(_plan)
