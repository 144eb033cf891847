"""Runs the CUDA kernels as plain Python, so that their logic is tested without a GPU.

Each thread is a greenlet that runs until a barrier, a vote or a shuffle. Blocks run one after another. Every
access is checked against the call's arrays, and scratch and shared memory start as noise. Races go unseen.
"""

import bisect
import functools
import math
import struct
import sys
import types
from fractions import Fraction

import greenlet
import numpy as np

from boxsift import arrays
from boxsift.cuda.runtime import launcher
from boxsift.jit import records
from boxsift.jit.binding import bind

DEVICE = 1000
WARP = 32

# Numbers. Integers are Python's, so they widen in arithmetic as Numba's do; only a cast wraps.


def _integer_type(name):
    dtype = np.dtype(name)
    bits = 8 * dtype.itemsize
    half = 1 << bits - 1 if dtype.kind == "i" else 0

    def new(cls, value):
        return int.__new__(cls, (int(value) + half) % (1 << bits) - half)

    return type(name, (int,), {"__new__": new, "dtype": dtype, "bits": bits})


_TYPES = {name: _integer_type(name) for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_TYPES |= {"float32": np.float32, "float64": np.float64}
_MATH = types.SimpleNamespace(**vars(math) | {"sqrt": np.sqrt})  # a negative gives NaN, where Python would raise
_CASTS = {f"{name[0]}{8 * np.dtype(name).itemsize}": kind for name, kind in _TYPES.items()}
i32, i64, u16 = _CASTS["i32"], _CASTS["i64"], _CASTS["u16"]


def _dtype(kind):
    return np.dtype(kind.__name__)


def _unsigned(bits):
    width = getattr(bits, "bits", 64)
    return bits % (1 << width), width


def product(a, b):
    assert isinstance(a, np.float32) == isinstance(b, np.float32)
    return a * b


def fma(a, b, c):
    kind = np.float32 if isinstance(a, np.float32) else np.float64
    if not np.isfinite([a, b, c, a * b]).all():
        return kind(a * b + c)
    return kind(float(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))) or a * b + c)


def fmin(a, b):
    return b if b < a or a != a else a


def fmax(a, b):
    return b if b > a or a != a else a


def bitcast(value, kind):
    source = getattr(value, "dtype", np.float64 if isinstance(value, float) else np.int64)
    return kind(np.array(i64(value) if type(value) is int else value, source).view(_dtype(kind))[()])


def widen_half(bits):
    return np.float32(np.uint16(bits).view(np.float16))


def narrow_half(value):
    return u16(np.float16(value).view(np.uint16))


def narrow_bfloat(value, by_hand):
    return by_hand


def count_ones(bits):
    return _unsigned(bits)[0].bit_count()


def trailing_zeros(bits):
    assert bits
    return (bits & -bits).bit_length() - 1


def leading_zeros(bits):
    value, width = _unsigned(bits)
    return width - value.bit_length()


# Memory


class Pointer:
    def __init__(self, address, kind):
        self.address, self.kind = address, kind
        self.format = _format(kind)

    def _place(self, index):
        address, size = self.address + index * self.format.size, self.format.size
        start, memory = machine.regions[bisect.bisect(machine.starts, address) - 1]
        assert start <= address <= start + len(memory) - size, "out of bounds"
        assert address % size == 0, "misaligned"
        return memory, address - start

    def __getitem__(self, index):
        return self.kind(self.format.unpack_from(*self._place(index))[0])

    def __setitem__(self, index, value):
        self.format.pack_into(*self._place(index), self.kind(value))


@functools.cache
def _format(kind):
    return struct.Struct(_dtype(kind).char)


pointer = Pointer


def advance(values, count):
    return Pointer(values.address + count * values.format.size, values.kind)


def shared(offset, kind):
    return Pointer(machine.shared + offset, kind)


def load_four(values, index):
    assert values.address % 16 == 0
    return tuple(values[4 * index + k] for k in range(4))


def store_four(values, index, four):
    assert values.address % 16 == 0
    for k in range(4):
        values[4 * index + k] = four[k]


def atomic_add(values, index, amount):
    before = values[index]
    values[index] = before + amount
    return before


def atomic_min(values, index, value):
    values[index] = min(values[index], value)


def store_once(address, value):
    Pointer(address, type(value))[0] = value


poll, publish = Pointer.__getitem__, Pointer.__setitem__

# Threads


@functools.cache
def _source_of(code, offset):
    """From 3.12 on, Python may compile one call into several instructions."""
    return code, list(code.co_positions())[offset // 2]


class Meeting:
    """Where a warp's or a block's threads wait for each other."""

    def __init__(self, size):
        self.size, self.arrivals = size, {}

    def meet(self, value):
        """Returns every member's value, in order."""
        me, site = greenlet.getcurrent(), sys._getframe(2)
        self.arrivals[me.index] = me, value, _source_of(site.f_code, site.f_lasti)
        self._end_if_all_came()
        return me.parent.switch()

    def excuse(self, count):
        self.size -= count
        self._end_if_all_came()

    def _end_if_all_came(self):
        if 0 < len(self.arrivals) == self.size:
            threads, values, sites = zip(*(entry for _, entry in sorted(self.arrivals.items())), strict=True)
            assert len(set(sites)) == 1, "threads met at different places"
            self.arrivals = {}
            machine.ready += [(thread, values) for thread in threads]


def thread_index():
    return greenlet.getcurrent().index


def block_index():
    return machine.block


def barrier():
    machine.everyone.meet(None)


def block_count(condition):
    return sum(machine.everyone.meet(bool(condition)))


def await_previous_kernel():
    pass


def ballot(condition):
    return i32(_mask(greenlet.getcurrent().warp.meet(bool(condition))))


@functools.lru_cache(maxsize=1)
def _mask(votes):
    return sum(vote << lane for lane, vote in enumerate(votes))


def shuffle(value, lane):
    return greenlet.getcurrent().warp.meet(value)[lane % WARP]


def warp_min(value):
    return min(greenlet.getcurrent().warp.meet(i32(value)))


def warp_sum(value):
    return i32(sum(greenlet.getcurrent().warp.meet(i32(value))))


def _noise(size):
    return np.random.default_rng(size).integers(0, 256, size, np.uint8)


class Machine:
    def map(self, buffers):
        self.regions = sorted(((memory.ctypes.data, memory) for memory in buffers if memory.size), key=lambda r: r[0])
        self.starts = [start for start, _ in self.regions]

    def run(self, function, kernel, record, blocks, items):
        buffers = [memory for _, memory in self.regions]
        quietly = np.errstate(all="ignore")(lambda _: function(record, items))
        for block in range(blocks):
            memory = _noise(kernel.shared_bytes)
            self.block, self.shared, self.everyone, self.ready = block, memory.ctypes.data, Meeting(kernel.threads), []
            self.map([*buffers, memory])
            warps = [Meeting(WARP) for _ in range(kernel.threads // WARP)]
            threads = [greenlet.greenlet(quietly) for _ in range(kernel.threads)]
            for index, thread in enumerate(threads):
                thread.index, thread.warp = index, warps[index // WARP]
                self.ready.append((thread, None))
            while self.ready:  # a stack, so that one warp runs far ahead of the others, the last warp first
                thread, values = self.ready.pop()
                thread.switch(values)
                if thread.dead and all(lane.dead for lane in threads[thread.index & -WARP :][:WARP]):
                    self.everyone.excuse(WARP)
            assert all(thread.dead for thread in threads), "deadlock"
        self.map(buffers)


machine = Machine()

# What `bind` and the launcher ask for


def jit(function):
    return function


def constructor(record):
    return record


def _unpack(kind, values):
    if not isinstance(kind, str):
        return kind(*[_unpack(field, values) for field in records.fields(kind)])
    if kind.endswith("*"):
        return Pointer(next(values), _TYPES[kind[:-1]])
    return _TYPES.get(kind, i64)(next(values))


def _load(kernel, device, load=launcher.load):
    if device != DEVICE:
        return load(kernel, device)
    constants = {name: _TYPES.get(getattr(value, "__name__", ""), value) for name, value in kernel.constants.items()}
    function = bind(kernel.function, sys.modules[__name__], _CASTS | {"real": np.float32, "math": _MATH} | constants)

    def make_step(record, blocks, items):
        pack, layout = records.packer(record), records.layout(type(record))[0]

        def step(addresses, stream):
            scalars = iter(layout.unpack_from(pack(addresses)))
            machine.run(function, kernel, _unpack(type(record), scalars), blocks, items)

        return step

    return make_step


launcher.load = _load

# An array library whose arrays live on the emulated GPU


class Array(np.ndarray):
    pass


def put(array):
    return np.asarray(array).view(Array)


get = np.asarray


def _span(array):
    low, high = np.lib.array_utils.byte_bounds(array)
    interface = {"data": (low, False), "shape": (high - low if array.size else 0,), "typestr": "|u1", "version": 3}
    return low, np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _run(program, inputs):
    sizes = [(shape, dtype, int(np.prod(shape)) * np.dtype(dtype).itemsize) for shape, dtype in program.outputs]
    outputs = [_noise(size).view(dtype).reshape(shape) for shape, dtype, size in sizes]
    everything = [_noise(program.scratch_bytes), *inputs, *outputs]
    merged = []  # views of one array overlap
    for low, memory in sorted(map(_span, everything), key=lambda span: span[0]):
        if merged and low < merged[-1].ctypes.data + merged[-1].size:
            size = max(merged[-1].size, low + memory.size - merged[-1].ctypes.data)
            merged[-1] = np.lib.stride_tricks.as_strided(merged[-1], (size,))
        elif memory.size:
            merged.append(memory)
    machine.map(merged)
    program.run([array.ctypes.data for array in everything], 0)
    return [put(output) for output in outputs]


def _register():
    from boxsift.arrays import numpy

    library = sys.modules["boxsift.arrays.emulated"] = types.ModuleType("boxsift.arrays.emulated")
    vars(library).update({name: value for name, value in vars(numpy).items() if not name.startswith("_")})
    library.NAME, library.ARRAY = "emulated", Array
    library.runner = lambda program: functools.partial(_run, program)
    library.interpret = lambda description: (*numpy.interpret(description)[:3], DEVICE)
    library.from_numpy = lambda values, like: put(values)
    library.zeros = lambda shape, like: put(numpy.zeros(shape, like))
    arrays._MODULES[f"{__name__}.Array"] = "emulated"


_register()
