"""The primitives as MLIR operations, and the rest of what `binding.bind` asks of a target."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba_cuda_mlir import cuda, tools
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, llvm, nvvm
from numba_cuda_mlir.extending import intrinsic
from numba_cuda_mlir.lowering_utilities import llvm_ptr_add_bytes
from numba_cuda_mlir.numba_cuda import types

from boxsift.cuda.runtime.launcher import DEPENDENT_LAUNCH

# The oldest architectures, as in sm_80, that have these.
WARP_REDUCTIONS, BFLOAT16 = 80, 80

_GLOBAL_SPACE, _SHARED_SPACE = 1, 3
_SHARED_SYMBOL = "boxsift_shared"
_ALL_LANES, _LAST_LANE = -1, 31
_REGISTERS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "f32": "f", "f64": "d"}
i16, i32, i64, u16, u32, f32 = types.int16, types.int32, types.int64, types.uint16, types.uint32, types.float32

architecture = 0  # of the kernel that is being compiled


def jit(function: Callable[..., Any]) -> Any:
    """A device function. Left alone, the compiler would translate it twice: to learn its type, and to name it."""
    dispatcher = cuda.jit(function, device=True)
    dispatcher.targetoptions["inline"] = None  # MLIR inlines it later, in a fraction of the time
    translate, name = dispatcher._compile_as_device_callee, f"{function.__qualname__}_{id(dispatcher)}"
    dispatcher._compile_as_device_callee = lambda kinds, abi_name=None: translate(
        kinds, abi_name or tools.generate_mangled_name(name, kinds)
    )
    return dispatcher


def _operation(result: Any, parameters: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's signature and code. `emit` gets the lowering and the arguments, cast to `parameters`."""

    def lower(builder: Any, target: Any, arguments: Any, keywords: Any) -> None:
        values = [
            builder.lower_cast(builder.get_numba_type(argument), parameter, builder.load_var(argument))
            if isinstance(parameter, types.Number | types.Boolean | types.BaseTuple)
            else builder.load_var(argument)
            for argument, parameter in zip(arguments, parameters, strict=True)
        ]
        builder.store_var(target, emit(builder, *values))

    return result(*parameters), lower


def _ptx(instruction: str, result: Any, *operands: Any, pure: bool = True) -> Any:
    """One PTX instruction, whose operands are $0, $1 and so on, the result first."""
    outputs = [f"={_REGISTERS[str(result)]}"] if result else []
    inputs = [_REGISTERS.get(str(operand.type), "l") for operand in operands]
    registers = ",".join([*outputs, *inputs, *([] if pure else ["~{memory}"])])
    value = llvm.inline_asm(result, operands, f"{instruction};", registers, has_side_effects=not pure)
    return value if result else None


def _integer(bits: int, value: int | None = None) -> Any:
    kind = ir.IntegerType.get_signless(bits)
    return kind if value is None else arith.constant(kind, value)


@functools.cache
def constructor(record: type) -> Any:
    """The compiler cannot build named tuples, but it keeps any tuple as a Python tuple of values."""

    def define(_: Any, *fields: Any) -> Any:
        kinds = tuple(map(types.unliteral, fields))
        return _operation(types.BaseTuple.from_types(kinds, record), kinds, lambda _, *values: values)

    names = ["_", *record.__annotations__]  # a variadic intrinsic would get them as one tuple
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    define.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return intrinsic(define)


# Memory


def _generic(place: Any) -> Any:
    """The optimiser follows a pointer back through this cast, to choose a global or a shared access."""
    return llvm.addrspacecast(llvm.PointerType.get(), place)


def _element(values: Any, index: Any, size: int) -> Any:
    return llvm_ptr_add_bytes(values, arith.muli(index, _integer(64, size)))


def _global(address: Any) -> Any:
    return _generic(llvm.inttoptr(llvm.PointerType.get(_GLOBAL_SPACE), address))


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    return _operation(types.CPointer(dtype.dtype), (i64, dtype), lambda _, address, _dtype: _global(address))


def record_loader(kind: Any) -> tuple[Any, Any]:
    """The type in which a kernel takes a record, and an intrinsic that makes the record of it.

    Pointers arrive as integers, which is the only way to tell the optimiser that they are global.
    """

    def plain(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return types.Tuple([plain(field) for field in kind])
        return i64 if isinstance(kind, types.CPointer) else kind

    def load(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return tuple(map(load, kind, value))
        return _global(value) if isinstance(kind, types.CPointer) else value

    return plain(kind), intrinsic(lambda _, fields: _operation(kind, (fields,), lambda _, values: load(kind, values)))


@intrinsic
def shared(_: Any, offset: Any, dtype: Any) -> Any:
    def emit(builder: Any, offset: Any, _dtype: Any) -> Any:
        if _SHARED_SYMBOL not in ir.SymbolTable(builder.mlir_gpu_module.operation):
            with ir.InsertionPoint.at_block_begin(builder.mlir_gpu_module.bodyRegion.blocks[0]):
                unsized, external = ir.Type.parse("!llvm.array<0 x i8>"), ir.Attribute.parse("#llvm.linkage<external>")
                llvm.GlobalOp(unsized, _SHARED_SYMBOL, external, addr_space=_SHARED_SPACE, alignment=16)
        start = llvm.mlir_addressof(llvm.PointerType.get(_SHARED_SPACE), _SHARED_SYMBOL)
        return llvm_ptr_add_bytes(_generic(start), offset)

    return _operation(types.CPointer(dtype.dtype), (i64, dtype), emit)


@intrinsic
def advance(_: Any, values: Any, count: Any) -> Any:
    return _operation(values, (values, i64), lambda _, start, count: _element(start, count, values.dtype.bitwidth // 8))


@intrinsic
def load_four(_: Any, values: Any, index: Any) -> Any:
    def emit(builder: Any, start: Any, index: Any) -> Any:
        kind = ir.VectorType.get([4], builder.get_mlir_type(values.dtype))
        vector = llvm.load(kind, _element(start, index, 16), alignment=16)
        return tuple(llvm.extractelement(vector, _integer(32, k)) for k in range(4))

    return _operation(types.UniTuple(values.dtype, 4), (values, i64), emit)


@intrinsic
def store_four(_: Any, values: Any, index: Any, four: Any) -> Any:
    def emit(builder: Any, start: Any, index: Any, four: Any) -> None:
        vector = llvm.mlir_undef(ir.VectorType.get([4], four[0].type))
        for k, value in enumerate(four):
            vector = llvm.insertelement(vector, value, _integer(32, k))
        llvm.store(vector, _element(start, index, 16), alignment=16)

    return _operation(types.void, (values, i64, types.UniTuple(values.dtype, 4)), emit)


def _atomic(operation: Any) -> Any:
    def define(_: Any, values: Any, index: Any, value: Any) -> Any:
        def emit(builder: Any, start: Any, index: Any, value: Any) -> Any:
            place = _element(start, index, values.dtype.bitwidth // 8)
            return llvm.atomicrmw(operation, place, value, llvm.AtomicOrdering.monotonic)

        return _operation(values.dtype, (values, i64, values.dtype), emit)

    return intrinsic(define)


atomic_add, atomic_min = _atomic(llvm.AtomicBinOp.add), _atomic(llvm.AtomicBinOp.min)


@intrinsic
def poll(_: Any, values: Any, index: Any) -> Any:
    def emit(builder: Any, start: Any, index: Any) -> Any:
        return _ptx("ld.relaxed.gpu.s32 $0, [$1]", _integer(32), _element(start, index, 4), pure=False)

    return _operation(i32, (values, i64), emit)


@intrinsic
def publish(_: Any, values: Any, index: Any, value: Any) -> Any:
    def emit(builder: Any, start: Any, index: Any, value: Any) -> None:
        _ptx("st.relaxed.gpu.s32 [$0], $1", None, _element(start, index, 4), value, pure=False)

    return _operation(types.void, (values, i64, i32), emit)


@intrinsic
def store_once(_: Any, address: Any, value: Any) -> Any:
    def emit(builder: Any, address: Any, bits: Any) -> None:
        _ptx(f"st.global.cs.b{value.bitwidth} [$0], $1", None, address, bits, pure=False)

    return _operation(types.void, (i64, value), emit)


# Arithmetic. An instruction that names its rounding is never fused with another.


def _on_floats(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        operands = ", ".join(f"${k}" for k in range(len(values) + 1))
        return _ptx(f"{name}.{values[0].type} {operands}", values[0].type, *values)

    return lambda *kinds: _operation(kinds[0], kinds, emit) if len(set(kinds)) == 1 else None


product = intrinsic(lambda _, a, b: _on_floats("mul.rn")(a, b))
fma = intrinsic(lambda _, a, b, c: _on_floats("fma.rn")(a, b, c))
fmin = intrinsic(lambda _, a, b: _on_floats("min")(a, b))
fmax = intrinsic(lambda _, a, b: _on_floats("max")(a, b))


@intrinsic
def bitcast(_: Any, value: Any, dtype: Any) -> Any:
    def emit(builder: Any, value: Any, _dtype: Any) -> Any:
        return arith.bitcast(builder.get_mlir_type(dtype.dtype), value)

    return _operation(dtype.dtype, (value, dtype), emit)


@intrinsic
def widen_half(_: Any, bits: Any) -> Any:
    return _operation(f32, (u16,), lambda _, bits: _ptx("cvt.f32.f16 $0, $1", ir.F32Type.get(), bits))


@intrinsic
def narrow_half(_: Any, value: Any) -> Any:
    return _operation(u16, (f32,), lambda _, value: _ptx("cvt.rn.f16.f32 $0, $1", _integer(16), value))


@intrinsic
def narrow_bfloat(_: Any, value: Any, by_hand: Any) -> Any:
    def emit(builder: Any, value: Any, by_hand: Any) -> Any:
        return _ptx("cvt.rn.bf16.f32 $0, $1", _integer(16), value) if architecture >= BFLOAT16 else by_hand

    return _operation(u16, (f32, u16), emit)


def _bit_count(name: str, reverse: bool = False) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        if reverse:
            bits = _ptx(f"brev.b{bits.type.width} $0, $1", bits.type, bits)
        return arith.extui(_integer(64), _ptx(f"{name}.b{bits.type.width} $0, $1", _integer(32), bits))

    return intrinsic(lambda _, bits: _operation(i64, (types.unliteral(bits),), emit))


count_ones, leading_zeros, trailing_zeros = _bit_count("popc"), _bit_count("clz"), _bit_count("clz", reverse=True)


# Threads


@jit
def thread_index() -> int:
    return i64(u32(cuda.threadIdx.x))


@jit
def block_index() -> int:
    return i64(u32(cuda.blockIdx.x))


@jit
def barrier() -> None:
    cuda.syncthreads()


@jit
def block_count(condition: bool) -> int:
    return i64(cuda.syncthreads_count(i32(condition)))


@intrinsic
def ballot(_: Any, condition: Any) -> Any:
    def emit(builder: Any, condition: Any) -> Any:
        return nvvm.vote_sync(_integer(32, _ALL_LANES), condition, nvvm.VoteSyncKind.ballot)

    return _operation(i32, (types.boolean,), emit)


@jit
def shuffle(value: Any, lane: int) -> Any:
    return cuda.shfl_sync(_ALL_LANES, value, i32(lane))


def _warp_reduction(name: str, combine: Callable[[Any, Any], Any]) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        if architecture >= WARP_REDUCTIONS:
            return _ptx(f"redux.sync.{name}.s32 $0, $1, {_ALL_LANES}", value.type, value, pure=False)
        lanes, last = _integer(32, _ALL_LANES), _integer(32, _LAST_LANE)
        for step in (1, 2, 4, 8, 16):
            value = combine(value, nvvm.shfl_sync(lanes, value, _integer(32, step), last, nvvm.ShflKind.bfly))
        return value

    return intrinsic(lambda _, value: _operation(i32, (i32,), emit))


warp_min, warp_sum = _warp_reduction("min", arith.minsi), _warp_reduction("add", arith.addi)


def _launch_control(name: str) -> Any:
    def emit(builder: Any) -> None:
        if architecture >= DEPENDENT_LAUNCH:
            _ptx(f"griddepcontrol.{name}", None, pure=False)

    return intrinsic(lambda _: _operation(types.void, (), emit))


await_previous_kernel, let_next_kernel_start = _launch_control("wait"), _launch_control("launch_dependents")
