"""Constant folding: computing once, while compiling, what no replay would compute otherwise."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.compiler.array_types import is_dense, type_of
from chainer_lite.compiler.effects import is_pure, may_change_shape
from chainer_lite.compiler.ir import (
    Atom,
    Block,
    Constant,
    Instruction,
    Result,
    Value,
    array_type_of,
    atoms_in,
    evaluate,
    substituted,
    values_in,
)
from chainer_lite.compiler.passes.lifetimes import escaping, written
from chainer_lite.kernels.cpu.allocation import aligned

# A program should not hold large arrays, unless they take the place of frozen ones.
_MOST_BYTES, _MOST_BYTES_IN_ALL = 1 << 20, 1 << 23


def _bytes(x: Atom) -> int:
    return math.prod(x.type.shape) * x.type.dtype.itemsize if x.type else 0


def _paired(result: Result, found: Any) -> list[tuple[Value, Any]]:
    if not isinstance(result, tuple):
        return [(result, found)] if isinstance(result, Value) else []
    return [pair for part, own in zip(result, found, strict=True) for pair in _paired(part, own)]


def _kept(y: Value, array: Array) -> Array:
    is_plain = type(array) is np.ndarray and is_inexact(array.dtype)
    return aligned(array) if is_plain and y.viewed is None and is_dense(array_type_of(y)) else array


class _Folder:
    def __init__(self, block: Block) -> None:
        self.known: dict[Atom, Constant] = {}
        self._changing, self._room = escaping(block) | written(block), _MOST_BYTES_IN_ALL

    def _is_known(self, x: Atom) -> bool:
        return x in self.known or (isinstance(x, Constant) and (x.is_frozen or x.type is None))

    def fold(self, instruction: Instruction) -> bool:
        results = instruction.defines
        if not (results and all(map(self.known.__contains__, instruction.uses))):
            return False
        given = atoms_in(instruction.operands)
        if not (all(map(self._is_known, given)) and is_pure(instruction)):
            return False
        if may_change_shape(instruction) or not all(
            y.type and y.type.device < 0 and y.owner not in self._changing for y in results
        ):
            return False
        constants = [self.known.get(x, x) for x in given]
        frozen = sum([_bytes(x) for x in constants if isinstance(x, Constant) and x.is_frozen])
        size = sum([_bytes(y) for y in results if y.viewed is None])
        is_derived = frozen > 0 and size <= 2 * frozen  # as a 16-bit array's float32 copy is
        if not is_derived and size > min(_MOST_BYTES, self._room):
            return False
        with np.errstate(all="ignore"):  # the traced calls have warned
            found = instruction.function(*evaluate(substituted(instruction.operands, self.known)))
        pairs = _paired(instruction.result, found)
        if any(type_of(array) != y.type for y, array in pairs):
            return False
        self.known |= {y: Constant(_kept(y, array), is_frozen=is_derived) for y, array in pairs}
        self._room -= 0 if is_derived else size
        return True


def fold_constants(block: Block) -> Block:
    """Run now the instructions that depend on no input, such as a backward pass's seed."""
    folder = _Folder(block)
    others = [instruction for instruction in block.instructions if not folder.fold(instruction)]
    used = [x for instruction in others for x in instruction.uses] + values_in(block.result)
    folded: dict[Value, Array] = {x: folder.known[x].value for x in used if x in folder.known}
    return dataclasses.replace(block, instructions=others, folded=folded)
