"""JAX arrays, inside and outside `jit`.

A traced array has no device yet. So a call is a primitive that holds a `Sketch`, and the real program is planned
once JAX has chosen a platform. XLA allocates the outputs and the scratch, and lends them to a callback.
"""

import contextlib
import ctypes
import functools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from boxsift.arrays import Runner
from boxsift.jit.program import CPU, contiguous
from boxsift.jit.sketch import NO_DEVICE, Sketch

NAME = "JAX"
namespace = jnp
describe = operator.attrgetter("shape", "dtype")

_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_libc = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
_FloatMode = ctypes.c_int64 * 16  # room for any platform's fenv_t
_libc.fegetenv(_USUAL_MODE := _FloatMode())
_primitive = Primitive("boxsift")
_primitive.multiple_results = True


def interpret(description: Any) -> tuple[tuple[int, ...], tuple[int, ...], str, int]:
    shape, dtype = description
    strides = tuple(stride * dtype.itemsize for stride in contiguous(shape, "uint8", 0).strides)
    return shape, strides, dtype.name, NO_DEVICE


def runner(sketch: Sketch) -> Runner:
    return functools.partial(_run, sketch)


@functools.partial(jax.jit, static_argnums=0)
def _run(sketch: Sketch, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    outputs = _primitive.bind(*jax.lax.stop_gradient(arrays), sketch=sketch)
    return [
        output[..., 0] if _is_split(dtype) else output
        for output, (_, dtype) in zip(outputs, sketch.outputs, strict=True)
    ]


def _is_split(dtype: str) -> bool:
    """Without `jax_enable_x64` there is no int64, and the kernels' results arrive as pairs of int32, low half first."""
    return jax.dtypes.canonicalize_dtype(dtype) != dtype


@_primitive.def_abstract_eval
def _outputs(*arrays: Any, sketch: Sketch) -> list[Any]:
    return [
        jax.core.ShapedArray((*shape, 2), np.int32)
        if _is_split(dtype)
        else jax.core.ShapedArray(shape, jnp.dtype(dtype))
        for shape, dtype in sketch.outputs
    ]


def _address(buffer: Any) -> int:
    """The first field of a DLPack tensor. Unlike the array interfaces, DLPack knows bfloat16."""
    capsule = buffer.__dlpack__()
    return ctypes.c_ssize_t.from_address(_open_capsule(capsule, b"dltensor")).value


@contextlib.contextmanager
def _with_subnormals() -> Iterator[None]:
    """XLA has the CPU flush them to zero. That changes rankings, and any threads started meanwhile inherit it."""
    _libc.fegetenv(xla_mode := _FloatMode())
    _libc.fesetenv(_USUAL_MODE)
    try:
        yield
    finally:
        _libc.fesetenv(xla_mode)


def _lower(on_gpu: bool, *arrays: jax.Array, sketch: Sketch) -> list[jax.Array]:
    @_with_subnormals()
    def callback(context: Any, results: Any, *inputs: Any) -> None:
        scratch, *outputs = results
        program = sketch.on(scratch.__dlpack_device__()[1] if on_gpu else CPU)
        if program.scratch_bytes > size:
            raise RuntimeError("boxsift needs all of JAX's GPUs to be of one model")
        program.run([*map(_address, (scratch, *inputs, *outputs))], context.stream if on_gpu else 0)

    size = sketch.on(jax.local_devices(backend="cuda")[0].local_hardware_id if on_gpu else CPU).scratch_bytes
    return buffer_callback(callback, [jax.ShapeDtypeStruct((size,), np.uint8), *_outputs(sketch=sketch)])(*arrays)[1:]


def _map(arrays: Sequence[jax.Array], axes: Sequence[int | None], *, sketch: Sketch) -> tuple[Any, list[int]]:
    """`vmap`, as a loop."""
    one_by_one = jax.custom_batching.sequential_vmap(functools.partial(_primitive.bind, sketch=sketch))
    return jax.vmap(one_by_one, tuple(axes))(*arrays), [0] * len(sketch.outputs)


_primitive.def_impl(
    lambda *arrays, sketch: _lower(next(iter(arrays[0].devices())).platform != "cpu", *arrays, sketch=sketch)
)
mlir.register_lowering(_primitive, mlir.lower_fun(functools.partial(_lower, False)), platform="cpu")
mlir.register_lowering(_primitive, mlir.lower_fun(functools.partial(_lower, True)), platform="cuda")
batching.primitive_batchers[_primitive] = _map


def from_numpy(values: Any, like: jax.Array) -> jax.Array:
    return jax.device_put(values, None if isinstance(like, jax.core.Tracer) else min(like.devices(), key=str))


def zeros(shape: Sequence[int], like: jax.Array) -> jax.Array:
    return jnp.zeros_like(like, shape=shape)


def trim(array: jax.Array, length: int) -> jax.Array:
    return array[:, :length]


def refuse_gradient(name: str, array: jax.Array) -> jax.Array:
    def differentiate(*values: Any) -> Any:
        raise ValueError(f"{name} requires a gradient, which boxsift does not compute; use jax.lax.stop_gradient")

    guarded = jax.custom_jvp(lambda array: array)
    guarded.defjvp(differentiate)
    return guarded(array) if isinstance(array, jax.core.Tracer) else array
