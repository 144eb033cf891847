"""The primitives by which threads meet."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from boxsift.cpu.runtime.emitting import call, operation

_I32, _I64 = ir.IntType(32), ir.IntType(64)


@intrinsic
def atomic_min(_: Any, values: Any, index: Any, value: Any) -> Any:
    def emit(builder: Any, values: Any, index: Any, value: Any) -> None:
        builder.atomic_rmw("min", builder.gep(values, [index]), value, "monotonic")

    return operation(types.void, (values, types.int64, values.dtype), emit)


@intrinsic
def atomic_load(_: Any, words: Any, index: Any) -> Any:
    def emit(builder: Any, words: Any, index: Any) -> Any:
        return builder.load_atomic(builder.gep(words, [index]), "seq_cst", 8)

    return operation(types.int64, (words, types.int64), emit)


@intrinsic
def atomic_add(_: Any, words: Any, index: Any, amount: Any) -> Any:
    def emit(builder: Any, words: Any, index: Any, amount: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(words, [index]), amount, "seq_cst")

    return operation(types.int64, (words, types.int64, types.int64), emit)


@intrinsic
def swap_if(_: Any, words: Any, index: Any, expected: Any, value: Any) -> Any:
    def emit(builder: Any, words: Any, index: Any, expected: Any, value: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(builder.gep(words, [index]), expected, value, "seq_cst"), 1)

    return operation(types.boolean, (words, types.int64, types.int64, types.int64), emit)


@intrinsic
def give_way(_: Any) -> Any:
    def emit(builder: Any) -> None:
        call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", _I32)

    return operation(types.void, (), emit)


@intrinsic
def acquire_lock(_: Any, lock: Any) -> Any:
    def emit(builder: Any, lock: Any) -> None:
        waits = _I32(1)
        call(builder, "PyThread_acquire_lock", _I32, lock, waits)

    return operation(types.void, (types.int64,), emit)


@intrinsic
def release_lock(_: Any, lock: Any) -> Any:
    def emit(builder: Any, lock: Any) -> None:
        call(builder, "PyThread_release_lock", ir.VoidType(), lock)

    return operation(types.void, (types.int64,), emit)


@intrinsic
def invoke(_: Any, kernel: Any, message: Any, start: Any, stop: Any, common: Any) -> Any:
    def emit(builder: Any, kernel: Any, *arguments: Any) -> Any:
        return builder.call(builder.inttoptr(kernel, ir.FunctionType(_I64, [_I64] * 4).as_pointer()), arguments)

    return operation(types.int64, (types.int64,) * 5, emit)
