"""A sparse array as a value: a pattern, which SciPy lays out, and traced numbers that follow it."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.numpy_dispatch import map_variables
from chainer_lite.autograd.ops import indexing
from chainer_lite.autograd.traced.array import TracedArray, has_derivative, traced
from chainer_lite.autograd.traced.computing import (
    as_plain_value,
    as_variable_of,
    has_variables,
    is_in_any_transform,
)
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.kernels.sparse import patterns
from chainer_lite.kernels.sparse.patterns import HostArray, Pattern, StandIn
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies


class Zeros(enum.IntEnum):
    """What SciPy would have done with the entries that are 0. We keep those with derivatives."""

    KEPT = 0
    DROPPED = 1
    UNKNOWN = 2  # it may also store duplicates that we have summed


class Entries(NamedTuple):
    pattern: Pattern
    data: Any  # a traced array, or a plain one that SciPy would alias too
    zeros: Zeros = Zeros.KEPT
    is_unique: bool = True  # it is known that no coordinates repeat

    @property
    def values(self) -> Any:
        return dense(self.data)


class SharedData:
    """A DIA or BSR array's entries, which follow a dense `data` that the caller may write to."""

    def __init__(self, data: Any, build: AnyFunction) -> None:
        self.data, self._build = data, build
        self._refresh()

    def _refresh(self) -> None:
        values = dense(self.data)
        self._entries: Entries = self._build(values)
        self._source, self.pattern = weakref.ref(as_variable(values)), self._entries.pattern

    def entries(self) -> Entries:
        if type(self.data) is not TracedArray or as_variable(self.data) is not self._source():
            self._refresh()
        return self._entries


def dense(x: Any) -> Any:
    """A number, an array, a Variable or a nested list of them, as a traced array on the host."""
    if type(x) is not TracedArray:
        if has_variables((x,), {}):
            x = traced(as_variable_of(x))
        elif type(x) is ArrayProxy or hasattr(x, "__cuda_array_interface__"):
            x = traced(as_variable(without_proxies(x)))
        else:
            x = traced(as_variable(np.asarray(without_proxies(x))))
    if x.xp is not np:
        raise NotImplementedError(
            "chainer_lite.scipy.sparse does not run on a GPU. Use `F.sparse_matmul` there."
        )
    return x


def constant(array: HostArray) -> Variable:
    """An array that a kernel has made for us, and that needs no protecting copy."""
    return new_variable(array, False)


def is_constant(x: Variable) -> bool:
    return not (has_derivative(x) or is_batched(x))


def for_user(y: Any) -> Any:
    """A dense result: a traced array or number in a transform, and a Variable outside."""
    y = dense(y)
    if not is_in_any_transform():
        return as_variable(y)
    return y if y.ndim else traced(as_variable(y), True)


def plain(value: Any) -> Any:
    """Indexes or options for a kernel, with the arrays in place of traced ones."""
    return without_proxies(map_variables(_without_derivative, value))


def _without_derivative(x: Variable) -> Any:
    if not is_constant(x):
        raise TypeError(
            "The pattern of a sparse array can have no derivative, and under vmap all examples "
            "must have the same one."
        )
    return as_plain_value(dense(x))


def gather(values: Any, *index: HostArray) -> Any:
    return traced(as_variable(indexing.gather(as_variable(values), tuple(map(constant, index)))))


def scatter(values: Any, shape: Shape, *index: HostArray) -> Any:
    y = indexing.scatter(as_variable(values), tuple(map(constant, index)), shape)
    return traced(as_variable(y))


def by_scipy(function: AnyFunction, /, *args: Any, **kwargs: Any) -> tuple[Pattern, HostArray]:
    """The pattern and the data of SciPy's result, for plain operands and `StandIn`s."""
    format, is_matrix, extent, rows, columns, data = patterns.result_of(function, args, kwargs)
    return Pattern(format, is_matrix, extent.shape[1:], rows, columns), data


def of_constants(function: AnyFunction, /, *args: Any, **kwargs: Any) -> Entries:
    pattern, data = by_scipy(function, *args, **kwargs)
    return Entries(
        pattern, traced(constant(data)), is_unique=pattern.format in ("dia", "dok", "lil")
    )


def of_scipy(matrix: Any) -> Entries:
    """The entries of SciPy's own array. Its arrays go through a kernel, so a replay reads them."""
    if matrix.format in ("lil", "dok"):
        return converted(of_scipy(matrix.tocsr()), matrix.format)
    is_matrix = isinstance(matrix, scipy.sparse.spmatrix)
    arrays = plain(patterns.arrays_of(matrix))
    a = of_constants(patterns.of_arrays, matrix.format, is_matrix, matrix.shape, arrays)
    is_aliased = matrix.format in ("coo", "csr", "csc") and matrix.data.shape == a.data.shape
    return a._replace(data=matrix.data) if is_aliased else a


def of_dense(x: Any, is_matrix: bool) -> Entries:
    """In COO format. Every element of a traced array is an entry, since even a 0 may change."""
    kind, x = patterns.class_of("coo", is_matrix), dense(x)
    if is_constant(x):
        return of_constants(kind, x._array)._replace(is_unique=True)
    return Entries(by_scipy(kind, StandIn(x.shape))[0], x.flatten(), Zeros.DROPPED)


def with_zeros(pattern: Pattern, data: Any, zeros: Zeros) -> Entries:
    """Unique entries. If they are constants, then zeros can go where SciPy drops them."""
    data = dense(data)
    zeros = Zeros.DROPPED if pattern.format in ("dia", "dok", "lil") else zeros
    if zeros is not Zeros.DROPPED or not is_constant(data):
        return Entries(pattern, data, zeros)
    rows, columns, kept = patterns.without_zeros(pattern, data._array)
    return Entries(pattern._replace(rows=rows, columns=columns), traced(constant(kept)))


def summed_onto(pattern: Pattern, values: Any, rows: HostArray, columns: HostArray) -> Any:
    """The data for a pattern, from terms at its coordinates."""
    return scatter(values, pattern.rows.shape, patterns.positions(pattern, rows, columns))


def _sum_duplicates(matrix: Any) -> Any:
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix


def _as_format(matrix: Any, format: str) -> Any:
    return matrix.asformat(format)


def _summed(a: Entries, function: AnyFunction, *args: Any) -> Entries:
    pattern, _ = by_scipy(function, StandIn(a.pattern), *args)
    data = summed_onto(pattern, a.values, a.pattern.rows, a.pattern.columns)
    return with_zeros(pattern, data, a.zeros)


def canonical(a: Entries) -> Entries:
    """With the duplicates summed and the entries sorted."""
    return _summed(a, _sum_duplicates) if a.pattern.format in ("coo", "csr", "csc") else a


def unique(a: Entries) -> Entries:
    """With any duplicates summed. If there are none, the order stays."""
    if a.is_unique:
        return a
    summed = _summed(a, _sum_duplicates)
    if summed.data.size == a.data.size:
        return a._replace(is_unique=True)
    return summed._replace(zeros=Zeros.UNKNOWN)


def converted(a: Entries, format: str | None) -> Entries:
    if format is None or format == a.pattern.format:
        return a
    if a.pattern.format == "coo":
        return _summed(a, _as_format, format)
    if format == "coo" and a.pattern.format in ("csr", "csc"):
        return a._replace(pattern=a.pattern._replace(format=format))
    return rearranged(_as_format, (a, format))


def rearranged(
    function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> Entries:
    """The result of a function of SciPy's that only moves entries about.

    It runs on the entries' serial numbers, in place of each Entries or traced array among the
    arguments, and the values then go where their numbers went. Number 0 is a zero that SciPy adds.
    """
    parts: list[Any] = [np.zeros(1, bool)]
    count, zeros = 1, Zeros.KEPT

    def numbered(x: Any) -> Any:
        nonlocal count, zeros
        if type(x) in (list, tuple):
            return type(x)(map(numbered, x))
        if type(x) is Entries:
            x = unique(x)
            stand_in, values, zeros = StandIn(x.pattern, count), x.values, max(zeros, x.zeros)
        elif type(x) is TracedArray:
            stand_in, values = StandIn(x.shape, count), x.flatten()
        else:
            return x
        parts.append(values)
        count += values.size
        return stand_in

    pattern, numbers = by_scipy(function, *map(numbered, args), **plain(dict(kwargs or {})))
    data = gather(dense(np.concatenate(parts)), patterns.as_indexes(numbers))
    return Entries(pattern, data) if pattern.format == "dense" else with_zeros(pattern, data, zeros)
