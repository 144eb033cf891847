"""Kernel arguments: named tuples whose annotations give each field's machine type."""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

I32 = Annotated[int, "int32"]
I64 = Annotated[int, "int64"]
F32 = Annotated[float, "float32"]
F64 = Annotated[float, "float64"]
Address = Annotated[int, "address"]
Ints = Annotated[Any, "int32*"]
Longs = Annotated[Any, "int64*"]
Floats = Annotated[Any, "float32*"]

Addresses = Sequence[int]  # of a call's scratch, inputs and outputs

_FORMATS = {"int32": "i", "int64": "q", "float32": "f", "float64": "d"}  # all else is an address

# A call is planned before its arrays exist. Until then an address is a placeholder, which holds the
# number of an array above these bits and a byte offset within them. Zero stays the null address.
OFFSET_BITS = 48


def placeholder(array: int) -> int:
    """Stands for the address of a call's `array`-th array. Byte offsets may be added to it."""
    return (2 * array + 3) << OFFSET_BITS - 1  # starts halfway, so that negative strides fit too


def fields(record: Any) -> Iterator[Any]:
    """The type of each field of a record class: a name such as "int32", or another record class."""
    for annotation in record.__annotations__.values():
        yield annotation.__metadata__[0] if hasattr(annotation, "__metadata__") else annotation


def machine_type(record: Any, types: Any) -> Any:
    """A record class as a type of a compiler whose types module is `types`."""
    if not isinstance(record, str):
        return types.BaseTuple.from_types([machine_type(field, types) for field in fields(record)], record)
    if record.endswith("*"):
        return types.CPointer(getattr(types, record[:-1]))
    return types.int64 if record == "address" else getattr(types, record)


def _scalars(record: Any) -> list[str]:
    return [record] if isinstance(record, str) else [name for field in fields(record) for name in _scalars(field)]


@functools.cache
def layout(record: Any) -> tuple[struct.Struct, tuple[int, ...], tuple[int, ...]]:
    """A record's scalars laid end to end as in C: their format, their offsets, and the words that are addresses."""
    names = _scalars(record)
    codes = "".join(_FORMATS.get(name, "q") for name in names)
    offsets = tuple(struct.calcsize(f"{codes[:i]}0{code}") for i, code in enumerate(codes))
    words = tuple(offset // 8 for offset, name in zip(offsets, names, strict=True) if name not in _FORMATS)
    return struct.Struct(f"{codes}0q"), offsets, words


def _flatten(values: tuple[Any, ...], flat: list[Any]) -> list[Any]:
    for value in values:
        if isinstance(value, tuple):
            _flatten(value, flat)
        else:
            flat.append(value)
    return flat


def encode(record: tuple[Any, ...]) -> bytes:
    """A whole number of 64-bit words, with the placeholders still in them."""
    return layout(type(record))[0].pack(*_flatten(record, []))


def placeholders(kind: Any, encoded: bytes) -> list[tuple[int, int, int]]:
    """The word of each in an encoded record of this class, its array and its offset."""
    words = memoryview(encoded).cast("q")
    arrays = {word: (words[word] >> OFFSET_BITS) - 1 for word in layout(kind)[2] if words[word]}
    return [(word, array, words[word] - placeholder(array)) for word, array in arrays.items()]


def packer(record: tuple[Any, ...], tail: tuple[int, ...] = ()) -> Callable[[Addresses], Any]:
    """A function from a call's addresses to the record's words, with those of `tail` after them."""
    template = encode(record) + struct.pack(f"{len(tail)}q", *tail)
    places = placeholders(type(record), template)
    copy = (ctypes.c_int64 * (len(template) // 8)).from_buffer_copy

    def pack(addresses: Addresses) -> Any:
        words = copy(template)
        for word, array, offset in places:
            words[word] = addresses[array] + offset
        return words

    return pack
