"""Sparse matrices in coordinate format."""

from __future__ import annotations

import functools
from typing import Any

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import stop_gradient, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import (
    any_input,
    as_integer,
    as_integers,
    check_choice,
    integer_input,
    kind_of,
)
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable, as_array, new_variable
from chainer_lite.backends.arrays import Array, ShapeLike, as_plain, is_array
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.kernels.sparse import coo
from chainer_lite.tracing.proxy import without_proxies


class _Indexes:
    """An attribute that holds an array, which may be traced or batched."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, matrix: Any, owner: type | None = None) -> Any:
        if matrix is None:
            return self
        array = vars(matrix)[self._name]
        return array if is_batched(array) else active_tracer().expose(array)

    def __set__(self, matrix: Any, array: Operand) -> None:
        vars(matrix)[self._name] = without_proxies(array)


class CooMatrix:
    """A matrix of `shape` that holds `data[i]` at `(row[i], col[i])`, and zero elsewhere.

    The three arrays are (entries,), or (batch, entries) for a batch of matrices. Entries at the
    same place add up, and those at (-1, -1) are padding. The attribute `data` is a Variable, which
    gets a gradient if `requires_grad`. A Variable given as `data` is kept, and decides that itself.

    `order` tells whether the rows ('C'), the columns ('F') or neither ('other') are sorted. It is
    inert: the kernels take entries in any order.
    """

    row, col = _Indexes(), _Indexes()

    def __init__(
        self,
        data: Operand,
        row: Operand,
        col: Operand,
        shape: ShapeLike,
        order: str | None = None,
        requires_grad: bool = False,
    ) -> None:
        op = "CooMatrix"
        self.data = any_input(op, "data", data)
        if not isinstance(data, Variable):
            self.data = Variable(data, requires_grad=requires_grad)
        elif data._stands_for_array and not data.requires_grad:
            self.data = new_variable(data._array, requires_grad)
        self.row = stop_gradient(integer_input(op, "row", row))
        self.col = stop_gradient(integer_input(op, "col", col))
        self.shape = as_integers(op, "shape", shape)
        self._check(op)
        check_choice(op, "order", order, "C", "F", "other", None)
        if order is not None:
            self.order = order

    def _check(self, op: str) -> None:
        """Users replace the attributes, so whatever reads them checks them again."""
        data, row, col = self.data.shape, self.row.shape, self.col.shape
        if not data == row == col or len(data) not in (1, 2):
            raise InvalidType(
                f"{op}: data, row and col must all have shape (entries,) or (batch, entries) "
                f"(data: {data}, row: {row}, col: {col})."
            )
        if len(self.shape) != 2 or min(self.shape) < 0:
            raise InvalidType(f"{op}: shape must be (rows, columns), but is {self.shape}.")

    @functools.cached_property
    def order(self) -> str:
        """'C', 'F' or 'other'. If none was given, it is found at first use."""
        active_tracer().graph_break("finds the order of a CooMatrix")
        row, col = as_array(self.row), as_array(self.col)
        with self.data.device.create_context():
            return "C" if coo.is_sorted(row) else "F" if coo.is_sorted(col) else "other"

    def to_dense(self) -> Array:
        """The matrix, or the batch of them, as an array."""
        op, arrays = "CooMatrix.to_dense", (self.data, self.row, self.col)
        self._check(op)
        with device_context(op, arrays):
            dense: Array = without_gradient(coo.to_dense, *arrays, tuple(self.shape))
        return dense if is_batched(dense) else active_tracer().expose(dense)


def to_coo(x: Array, ldnz: int | None = None, requires_grad: bool = False) -> CooMatrix:
    """The nonzero elements of a matrix, or of a batch of matrices, row by row.

    Each matrix is padded to the entries of the fullest, and to at least `ldnz`.
    """
    if is_batched(x):
        raise InvalidType(
            "to_coo: under vmap each example would get another number of entries. Convert the "
            "whole batch first, and map over its data, row and col."
        )
    if not is_array(x):
        raise InvalidType(f"to_coo: x is {kind_of(x)}, but must be an array.")
    x = as_plain(x)
    if x.ndim not in (2, 3):
        raise InvalidType(
            f"to_coo: x must have shape (rows, columns) or (batch, rows, columns), "
            f"but has shape {x.shape}."
        )
    least = as_integer("to_coo", "ldnz", 0 if ldnz is None else ldnz)
    with device_context("to_coo", (x,)):
        data, row, col = coo.from_dense(x, least)
    return CooMatrix(data, row, col, x.shape[-2:], "C", requires_grad)
