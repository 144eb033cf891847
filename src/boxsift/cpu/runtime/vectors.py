"""The primitives on vectors of float32. LLVM splits them into whatever registers the processor has."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from boxsift.cpu.primitives import SQUARE, VECTOR_LANES
from boxsift.cpu.runtime.emitting import call, operation

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_LANES)
_PEAKS = 8


class _Vector(types.Type):
    pass


register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
_vector = _Vector("vector")


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(lanes))(lanes))


def _fill(builder: Any, value: Any, lanes: int = VECTOR_LANES) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _I32(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _load(builder: Any, address: Any, kind: Any = _VECTOR) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, values: Any) -> None:
    builder.store(values, builder.inttoptr(address, values.type.as_pointer()), align=1)


def _larger(builder: Any, best: Any, vector: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", vector, best), vector, best)


def _comparison(gather: Callable[..., Any]) -> Any:
    """An intrinsic that compares a bound with the vector `gather(builder, values, lanes)`, and gives a bit a lane."""

    def define(_: Any, values: Any, lanes: Any, bound: Any) -> Any:
        def emit(builder: Any, values: Any, _lanes: Any, bound: Any) -> Any:
            vector = gather(builder, values, lanes.literal_value)
            passed = builder.fcmp_ordered(">=", vector, _fill(builder, bound, vector.type.count))
            return builder.zext(builder.bitcast(passed, ir.IntType(vector.type.count)), _I64)

        is_constant = isinstance(lanes, types.IntegerLiteral)
        return operation(types.int64, (values, lanes, types.float32), emit) if is_constant else None

    return intrinsic(prefer_literal=True)(define)


def _values(builder: Any, values: Any, lanes: int, first: int = 0) -> Any:
    kind = ir.VectorType(ir.FloatType(), lanes)
    return builder.load(builder.bitcast(builder.gep(values, [_I64(first)]), kind.as_pointer()), align=1)


def _peaks(builder: Any, values: Any, lanes: int) -> Any:
    peaks = _fill(builder, ir.FloatType()(-math.inf), _PEAKS)
    for first in range(0, lanes, _PEAKS):
        peaks = _larger(builder, peaks, _values(builder, values, _PEAKS, first))
    return peaks


at_least, any_at_least = _comparison(_values), _comparison(_peaks)


@intrinsic
def load_vector(_: Any, address: Any) -> Any:
    return operation(_vector, (types.int64,), _load)


@intrinsic
def store_vector(_: Any, address: Any, vector: Any) -> Any:
    return operation(types.void, (types.int64, _vector), _store)


@intrinsic
def fill_vector(_: Any, value: Any) -> Any:
    return operation(_vector, (types.float32,), _fill)


@intrinsic
def add_vector(_: Any, total: Any, weight: Any, vector: Any) -> Any:
    def emit(builder: Any, total: Any, weight: Any, vector: Any) -> Any:
        return call(builder, f"llvm.fma.v{VECTOR_LANES}f32", _VECTOR, _fill(builder, weight), vector, total)

    return operation(_vector, (_vector, types.float32, _vector), emit)


@intrinsic
def larger_vector(_: Any, best: Any, vector: Any) -> Any:
    return operation(_vector, (_vector, _vector), _larger)


@intrinsic
def replace_vector_nan(_: Any, vector: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", vector, vector), vector, _fill(builder, value))

    return operation(_vector, (_vector, types.float32), emit)


@intrinsic
def transpose_square(_: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> Any:
    def emit(builder: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> None:
        def place(start: Any, pitch: Any, row: int, column: int = 0) -> Any:
            return builder.add(builder.add(start, builder.mul(pitch, _I64(row))), _I64(4 * column))

        def paired(rows: list[Any], low: list[int], high: list[int]) -> list[Any]:
            return [_shuffle(builder, rows[i], rows[i + 2], lanes) for i in (0, 1) for lanes in (low, high)]

        # Loading half rows does the step that crosses 128-bit lanes. Two rounds of interleaving do the rest.
        half, low = ir.VectorType(ir.FloatType(), 4), [0, 8, 1, 9, 4, 12, 5, 13]
        for column in (0, 4):
            halves = [_load(builder, place(source, source_pitch, row, column), half) for row in range(SQUARE)]
            rows = [_shuffle(builder, halves[row], halves[row + 4], list(range(SQUARE))) for row in range(4)]
            for _ in range(2):
                rows = paired(rows, low, [lane + 2 for lane in low])
            for row, values in enumerate(rows):
                _store(builder, place(target, target_pitch, column + row), values)

    return operation(types.void, (types.int64,) * 4, emit)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def emit(builder: Any, address: Any) -> None:
        to_read, keep_close, as_data = _I32(0), _I32(3), _I32(1)
        line = builder.inttoptr(address, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, to_read, keep_close, as_data)

    return operation(types.void, (types.int64,), emit)
