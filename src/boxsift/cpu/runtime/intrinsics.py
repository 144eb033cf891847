"""The primitives as LLVM instructions, and the rest of what `binding.bind` asks of a target."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boxsift.cpu.runtime.concurrency import (  # noqa: F401
    acquire_lock,
    atomic_add,
    atomic_load,
    atomic_min,
    give_way,
    invoke,
    release_lock,
    swap_if,
)  # fmt: skip
from boxsift.cpu.runtime.emitting import call, operation
from boxsift.cpu.runtime.functions import jit
from boxsift.cpu.runtime.vectors import (  # noqa: F401
    add_vector,
    any_at_least,
    at_least,
    fill_vector,
    larger_vector,
    load_vector,
    prefetch,
    replace_vector_nan,
    store_vector,
    transpose_square,
)  # fmt: skip
from boxsift.jit import records

_I64 = ir.IntType(64)


def constructor(record: type) -> type:
    return record


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(types.int64, dtype), emit


@intrinsic
def address_of(_: Any, values: Any) -> Any:
    return operation(types.int64, (values,), lambda builder, values: builder.ptrtoint(values, _I64))


@intrinsic
def advance(_: Any, values: Any, count: Any) -> Any:
    return operation(values, (values, types.int64), lambda builder, values, count: builder.gep(values, [count]))


@intrinsic
def product(_: Any, a: Any, b: Any) -> Any:
    return operation(a, (a, a), ir.IRBuilder.fmul) if a == b else None


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return operation(a, (a, a, a), ir.IRBuilder.fma) if a == b == c else None


def _choice(comparison: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, b, a), b, a)

    return intrinsic(lambda _, a, b: operation(a, (a, a), emit) if a == b else None)


fmin, fmax = _choice("<"), _choice(">")


@intrinsic
def bitcast(_: Any, value: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return dtype.dtype(value, dtype), emit


@intrinsic
def _widen_natively(_: Any, bits: Any) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        return builder.fpext(builder.bitcast(bits, ir.HalfType()), ir.FloatType())

    return operation(types.float32, (types.uint16,), emit)


@intrinsic
def _narrow_natively(_: Any, value: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        return builder.bitcast(builder.fptrunc(value, ir.HalfType()), ir.IntType(16))

    return operation(types.uint16, (types.float32,), emit)


@jit
def _widen_by_bits(bits: int) -> float:
    exponent, fraction = bits >> 10 & 31, bits & 1023
    normal = bitcast(types.int32((255 if exponent == 31 else exponent + 112) << 23 | fraction << 13), types.float32)
    size = normal if exponent else types.float32(fraction) * types.float32(2.0**-24)
    return -size if bits & 0x8000 else size


@jit
def _narrow_by_bits(value: float) -> int:
    sign, size = bitcast(value, types.int32) >> 16 & 0x8000, bitcast(abs(value), types.int32)
    if not abs(value) < 65520.0:
        return types.uint16(sign | (0x7C00 if value == value else 0x7E00))
    if abs(value) < 2.0**-14:  # subnormal: adding one half rounds to units of 2 ** -24
        return types.uint16(sign | bitcast(abs(value) + types.float32(0.5), types.int32) & 0x7FF)
    return types.uint16(sign | (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13)


# Without F16C, an x86 conversion would become a call to a library that is not loaded.
_has_half = binding.get_host_cpu_features().get("f16c", True)
widen_half, narrow_half = (_widen_natively, _narrow_natively) if _has_half else (_widen_by_bits, _narrow_by_bits)


def _bit_count(name: str, *flags: bool) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        count = call(builder, f"llvm.{name}.{bits.type}", bits.type, bits, *map(ir.IntType(1), flags))
        return builder.zext(count, _I64)

    return intrinsic(lambda _, bits: operation(types.int64, (bits,), emit))


count_ones, trailing_zeros, leading_zeros = _bit_count("ctpop"), _bit_count("cttz", True), _bit_count("ctlz", False)


@intrinsic
def allocate(_: Any, size: Any) -> Any:
    def emit(builder: Any, size: Any) -> Any:
        return builder.ptrtoint(call(builder, "malloc", cgutils.voidptr_t, size), _I64)

    return operation(types.int64, (types.int64,), emit)


@intrinsic
def release(_: Any, address: Any) -> Any:
    def emit(builder: Any, address: Any) -> None:
        call(builder, "free", ir.VoidType(), builder.inttoptr(address, cgutils.voidptr_t))

    return operation(types.void, (types.int64,), emit)


@intrinsic(prefer_literal=True)
def local_floats(_: Any, count: Any) -> Any:
    def emit(builder: Any, _count: Any) -> Any:
        return cgutils.alloca_once(builder, ir.FloatType(), count.literal_value)

    return operation(types.CPointer(types.float32), (count,), emit)


@intrinsic
def rarely(_: Any, condition: Any) -> Any:
    def emit(builder: Any, condition: Any) -> Any:
        result = cgutils.alloca_once_value(builder, cgutils.false_bit)
        with builder.if_then(condition, likely=False):
            builder.store(cgutils.true_bit, result)
        return builder.load(result)

    return operation(types.boolean, (types.boolean,), emit)


def _resolve(builder: Any, placeholder: Any, addresses: Any) -> Any:
    """As `records.packer` does."""
    slot, start = builder.lshr(placeholder, _I64(records.OFFSET_BITS)), _I64(records.placeholder(-1))
    offset = builder.sub(builder.and_(placeholder, _I64((1 << records.OFFSET_BITS) - 1)), start)
    address = builder.add(builder.load(builder.gep(addresses, [builder.sub(slot, _I64(1))])), offset)
    return builder.select(builder.icmp_unsigned("==", slot, _I64(0)), _I64(0), address)


def record_loader(record: type) -> Any:
    """An intrinsic that reads what `records.encode` wrote, and puts a call's addresses in for the placeholders."""
    record_type, (_, all_offsets, address_words) = records.machine_type(record, types), records.layout(record)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offsets = iter(all_offsets)

        def load(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [load(field) for field in kind])
            offset, value_type = next(offsets), context.get_value_type(kind)
            address = builder.add(arguments[0], _I64(offset))
            if offset // 8 not in address_words:
                return builder.load(builder.inttoptr(address, value_type.as_pointer()))
            resolved = _resolve(builder, builder.load(builder.inttoptr(address, _I64.as_pointer())), arguments[1])
            return resolved if value_type == _I64 else builder.inttoptr(resolved, value_type)

        return load(record_type)

    return intrinsic(lambda _, address, addresses: (record_type(types.int64, addresses), emit))
