"""Small constant tables, such as the allowed classes.

They travel as kernel arguments and are written on every run, so that no memory outlives a call or a CUDA graph.
A record holds only named scalars, so a piece of a table is nested in fours, and a thread picks its word.
"""

from collections.abc import Sequence
from typing import NamedTuple

from boxsift.cuda.elementwise import plan_elementwise
from boxsift.jit.kernel import elementwise
from boxsift.jit.primitives import i32, pointer
from boxsift.jit.program import Program
from boxsift.jit.records import I32, Address


class Four(NamedTuple):
    a: I32
    b: I32
    c: I32
    d: I32


class Sixteen(NamedTuple):
    a: Four
    b: Four
    c: Four
    d: Four


class Piece(NamedTuple):
    address: Address
    a: Sixteen
    b: Sixteen
    c: Sixteen
    d: Sixteen


PIECE_WORDS = 64


def pick(a: int, b: int, c: int, d: int, which: int) -> int:
    return (d if which & 1 else c) if which & 2 else (b if which & 1 else a)


def of_four(words: Four, index: int) -> int:
    return pick(words.a, words.b, words.c, words.d, index)


def of_sixteen(words: Sixteen, index: int) -> int:
    a, b, c, d = of_four(words.a, index), of_four(words.b, index), of_four(words.c, index), of_four(words.d, index)
    return pick(a, b, c, d, index >> 2)


@elementwise
def write_table(piece: Piece, index: int) -> None:
    a, b = of_sixteen(piece.a, index), of_sixteen(piece.b, index)
    c, d = of_sixteen(piece.c, index), of_sixteen(piece.d, index)
    pointer(piece.address, i32)[index] = pick(a, b, c, d, index >> 4)


def plan_table(program: Program, words: Sequence[int]) -> int:
    """Adds the steps that write 32-bit words to scratch, and returns their address."""
    address = program.scratch([len(words)], "int32").address
    for start in range(0, len(words), PIECE_WORDS):
        some = [(int(word) + 2**31) % 2**32 - 2**31 for word in words[start : start + PIECE_WORDS]]
        rest = iter(some + [0] * PIECE_WORDS)
        sixteens = [Sixteen(*[Four(*[next(rest) for _ in "abcd"]) for _ in "abcd"]) for _ in "abcd"]
        plan_elementwise(program, write_table, Piece(address + 4 * start, *sixteens), len(some))
    return address
