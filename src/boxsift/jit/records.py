"""Kernel arguments: named tuples whose annotations give each field's machine type."""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from typing import Annotated, Any

I32 = Annotated[int, "int32"]
I64 = Annotated[int, "int64"]
F32 = Annotated[float, "float32"]
F64 = Annotated[float, "float64"]
Address = Annotated[int, "address"]
Ints = Annotated[Any, "int32*"]
Longs = Annotated[Any, "int64*"]
Floats = Annotated[Any, "float32*"]

_FORMATS = {"int32": "i", "int64": "q", "float32": "f", "float64": "d"}  # all else is an address

# A call is planned before its arrays exist. Until then an address is a placeholder, which holds the
# number of an array above these bits and a byte offset within them. Zero stays the null address.
_OFFSET_BITS = 48


def placeholder(array: int) -> int:
    """Stands for the address of a call's `array`-th array. Byte offsets may be added to it."""
    return (2 * array + 3) << _OFFSET_BITS - 1  # starts halfway, so that negative strides fit too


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
    return struct.Struct(codes), offsets, words


def _flatten(values: tuple[Any, ...], flat: list[Any]) -> list[Any]:
    for value in values:
        if isinstance(value, tuple):
            _flatten(value, flat)
        else:
            flat.append(value)
    return flat


def packer(record: tuple[Any, ...], tail: tuple[int, ...] = ()) -> Callable[[list[int]], Any]:
    """A function from a call's addresses to the record's bytes, as 64-bit words with those of `tail` after them."""
    form, _, address_words = layout(type(record))
    words_type = ctypes.c_int64 * (-(-form.size // 8) + len(tail))
    template = words_type()
    form.pack_into(template, 0, *_flatten(record, []))
    template[len(template) - len(tail) :] = list(tail)
    places = []
    for word in address_words:
        if address := template[word]:
            array = (address >> _OFFSET_BITS) - 1
            places.append((word, array, address - placeholder(array)))
    copy = words_type.from_buffer_copy

    def pack(addresses: list[int]) -> Any:
        words = copy(template)
        for word, array, offset in places:
            words[word] = addresses[array] + offset
        return words

    return pack
