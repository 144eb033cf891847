"""Runs a planner's program on the caller's arrays, planning only when their layouts or the options are new."""

import functools
import importlib
from collections.abc import Callable, Hashable
from typing import Any

from boxsift.arrays import Array, Framework, framework_of
from boxsift.jit.program import CPU, Layout, Program

PLANS_KEPT = 4096

# Checks the arguments and adds outputs and steps to the program: planner(program, arrays by name, *options).
Planner = Callable[..., None]


def backend(program: Program) -> Any:
    """`boxsift.cpu` or `boxsift.cuda`, whichever runs this program."""
    return importlib.import_module("boxsift.cpu" if program.device == CPU else "boxsift.cuda")


def framework_for(name: str, array: Array) -> Framework:
    framework = framework_of(type(array))  # type: ignore[arg-type]
    if framework is None:
        raise TypeError(f"{name} must be a NumPy, PyTorch, CuPy or JAX array, got {type(array).__name__}")
    return framework


def _device_name(device: int) -> str:
    return "the CPU" if device == CPU else f"cuda:{device}"


@functools.lru_cache(maxsize=PLANS_KEPT)
def _plan(
    planner: Planner, framework: Framework, names: tuple[str, ...], options: Any, *descriptions: Hashable
) -> Program:
    layouts, devices = {}, []
    for position, (name, description) in enumerate(zip(names, descriptions, strict=True)):
        shape, strides, dtype, device = framework.interpret(description)
        layouts[name] = Layout(shape, strides, dtype, Program.input_address(position))
        devices.append(device)
        if device != devices[0]:
            raise ValueError(
                f"{name} must be on {_device_name(devices[0])} like {names[0]}, got {_device_name(device)}"
            )
    program = Program(devices[0], len(names))
    planner(program, layouts, *options)
    return program


def call(planner: Planner, names: tuple[str, ...], arrays: tuple[Array, ...], options: tuple[Any, ...]) -> list[Array]:
    """The outputs of what `planner` plans for these arrays and options, which must be hashable."""
    kind = type(arrays[0])
    framework = framework_of(kind) or framework_for(names[0], arrays[0])  # type: ignore[arg-type]
    for array in arrays:
        if type(array) is not kind and framework_of(type(array)) is not framework:  # type: ignore[arg-type]
            name = next(name for name, other in zip(names, arrays, strict=True) if other is array)
            raise TypeError(f"{name} must be a {framework.NAME} array like {names[0]}, got {type(array).__name__}")
    try:
        program = _plan(planner, framework, names, options, *map(framework.describe, arrays))  # type: ignore[arg-type]
    except TypeError:  # perhaps an option that cannot be hashed: the planner will name it
        program = _plan.__wrapped__(planner, framework, names, options, *map(framework.describe, arrays))
    return framework.run(program, arrays)
