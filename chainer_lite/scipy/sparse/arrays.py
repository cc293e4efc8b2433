"""A sparse array or matrix with traced entries, which has the methods of SciPy's."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.array_utils import normalize_axis_tuple

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.traced.array import TracedArray
from chainer_lite.autograd.traced.computing import as_plain_value
from chainer_lite.autograd.traced.sparse_operands import is_asked_by_sparse_operator
from chainer_lite.autograd.variable import as_variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.sparse import patterns
from chainer_lite.kernels.sparse.patterns import HostArray
from chainer_lite.scipy.sparse import algebra
from chainer_lite.scipy.sparse.assembly import Assembly, coordinates
from chainer_lite.scipy.sparse.dense_matrix import DenseMatrix
from chainer_lite.scipy.sparse.entries import (
    Entries,
    SharedData,
    Zeros,
    canonical,
    constant,
    converted,
    dense,
    for_user,
    is_constant,
    of_dense,
    of_scipy,
    plain,
    rearranged,
    scatter,
    unique,
    with_zeros,
)
from chainer_lite.support.types import AnyFunction

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
_WITH_DATA = ("coo", "csr", "csc")  # the formats whose `data` has one number for each entry
# Each maps 0 to 0, and SciPy has it as a method.
_ELEMENTWISE = "arcsin arcsinh arctan arctanh deg2rad expm1 log1p rad2deg sin sinh sqrt tan tanh"
# SciPy itself answers these for a matrix with no derivative. None changes its values.
_OF_CONSTANTS = "argmax argmin count_nonzero max maximum min minimum nanmax nanmin nonzero sign"


def is_sparse(value: Any) -> bool:
    return type(value) is TracedSparse or bool(scipy.sparse.issparse(value))


def entries_of(value: Any) -> Entries:
    """The entries of a traced sparse array, of one of SciPy's, or of a dense array."""
    if type(value) is TracedSparse:
        return value._entries
    return of_scipy(value) if scipy.sparse.issparse(value) else of_dense(value, is_matrix=True)


def _dense_result(y: Any, is_matrix: bool) -> Any:
    return DenseMatrix(y) if is_matrix else for_user(y)


def _result(a: Entries) -> Any:
    is_dense = a.pattern.format == "dense"
    return _dense_result(a.data, a.pattern.is_matrix) if is_dense else TracedSparse(a)


def _operand(value: Any) -> Any:
    """A dense operand. A Python number stays one, which takes the entries' precision."""
    if type(value) is DenseMatrix or isinstance(value, np.matrix):
        raise TypeError("An np.matrix is not traced. Make it an array with `.A` first.")
    return value if type(value) in (int, float, complex) else dense(value)


def _method(matrix: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    return getattr(matrix, name)(*args, **kwargs)


def operate(name: str, matrix: Any, x: Any) -> Any:
    """An operator of SciPy's own matrix, whose other operand is a traced array."""
    is_product = "matmul" in name or ("mul" in name and scipy.sparse.isspmatrix(matrix))
    if not (is_product and x.ndim and matrix.ndim == 2):
        method = getattr(TracedSparse(of_scipy(matrix)), f"__{name}__", None)
        return NotImplemented if method is None else method(x)
    if name.startswith("r"):
        return algebra.fixed_times_dense(matrix, dense(x).T, transposed=True).T
    return algebra.fixed_times_dense(matrix, dense(x), transposed=False)


class TracedSparse:
    """Acts as the sparse array or matrix of SciPy's that it stands for.

    Its pattern never depends on a number that has a derivative: an entry that is 0 stays.
    """

    __slots__ = ("_state",)
    __array_ufunc__ = None
    __array_priority__ = 10.1

    def __init__(self, entries: Entries | SharedData) -> None:
        self._state: Entries | SharedData | Assembly = entries

    @property
    def _entries(self) -> Entries:
        if isinstance(self._state, Assembly):
            self._state = self._state.entries()
        return self._state.entries() if isinstance(self._state, SharedData) else self._state

    def _mapped(self, function: AnyFunction, is_linear: bool = True) -> TracedSparse:
        a = self._entries if is_linear else canonical(self._entries)
        return TracedSparse(a._replace(data=dense(function(a.values))))

    def _rearranged(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return _result(rearranged(_method, (self._entries, name, *plain(args)), kwargs))

    def as_scipy(self, what: str) -> Any:
        """SciPy's own matrix with a copy of the entries, if they have no derivative to lose."""
        a = self._entries
        if not is_constant(a.values):
            raise LostDerivative(f"{what} has no rule for a sparse array with traced entries.")
        active_tracer().graph_break(f"calls `{what}` on a traced sparse array")
        return patterns.built(a.pattern, np.array(a.values))

    def __getattr__(self, name: str) -> Any:
        if name in _OF_CONSTANTS.split():
            return getattr(self.as_scipy(name), name)
        raise AttributeError(f"A traced sparse array in {self.format} format has no {name!r}.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if is_asked_by_sparse_operator(sys._getframe().f_back):
            return np.empty((), object)
        raise LostDerivative(
            "NumPy and SciPy cannot take a traced sparse array. Change the import to "
            "`chainer_lite.scipy.sparse` in place of `scipy.sparse`, and make each matrix that "
            "takes traced entries inside the function. For a dense array, use `toarray`."
        )

    def __repr__(self) -> str:
        return f"<traced {self.format} sparse array of {self.dtype} and shape {self.shape}>"

    # What it is

    @property
    def format(self) -> str:
        return self._state.pattern.format

    @property
    def is_matrix(self) -> bool:
        return self._state.pattern.is_matrix

    @property
    def shape(self) -> Shape:
        return self._state.pattern.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        state = self._state
        dtype: DType = (state.buffer if isinstance(state, Assembly) else state.data).dtype
        return dtype

    # What it stores

    def _stored(self, what: str, formats: tuple[str, ...] = FORMATS) -> Entries:
        """The entries, if they are just those that SciPy would store."""
        a = self._entries
        if self.format not in formats:
            raise TypeError(
                f"A traced sparse array has `{what}` only in the formats {', '.join(formats)}, "
                f"not in {self.format}. Convert it with `to{formats[0]}()`."
            )
        if a.zeros is Zeros.UNKNOWN or self.format in ("bsr", "dia"):
            raise TypeError(
                f"`{what}` depends on which zeros and duplicates SciPy would store here. "
                "Use `tocsr()` and then `eliminate_zeros()` first."
            )
        if a.zeros is Zeros.DROPPED:
            without_gradient(patterns.check_no_zeros, what, as_variable(a.values), lift=stackwise)
        return a

    @property
    def nnz(self) -> int:
        return len(self._stored("nnz").pattern.rows)

    size = nnz

    @property
    def data(self) -> Any:
        return self._stored("data", _WITH_DATA).data

    @data.setter
    def data(self, values: Any) -> None:
        a, values = self._stored("data", _WITH_DATA), dense(values)
        if values.shape != a.data.shape:
            raise ValueError(f"`data` must have the shape {a.data.shape}, not {values.shape}.")
        self._state = a._replace(data=values, zeros=Zeros.KEPT)

    @property
    def row(self) -> Any:
        return _read_only(self._stored("row", ("coo",)).pattern.rows)

    @property
    def col(self) -> Any:
        return _read_only(self._stored("col", ("coo",)).pattern.columns)

    @property
    def coords(self) -> tuple[Any, ...]:
        return (self.row, self.col)[-self.ndim :]

    @property
    def indices(self) -> Any:
        return _read_only(patterns.compressed(self._stored("indices", ("csr", "csc")).pattern)[0])

    @property
    def indptr(self) -> Any:
        return _read_only(patterns.compressed(self._stored("indptr", ("csr", "csc")).pattern)[1])

    def sum_duplicates(self) -> None:
        self._state = canonical(self._entries)

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        a = unique(self._entries)
        self._state = with_zeros(a.pattern, a.data, Zeros.DROPPED)

    # Conversions

    def asformat(self, format: str | None, copy: bool = False) -> TracedSparse:
        if format in (None, self.format):
            return self.copy() if copy else self
        return TracedSparse(converted((self.copy() if copy else self)._entries, format))

    def toarray(self, order: str | None = None) -> Any:
        order = order or ("F" if self.format == "csc" else "C")
        return for_user(algebra.to_dense(self._entries).copy(order))

    def todense(self) -> Any:
        return _dense_result(algebra.to_dense(self._entries), self.is_matrix)

    def copy(self) -> TracedSparse:
        return self._mapped(np.copy)

    def __deepcopy__(self, memo: dict[int, Any]) -> TracedSparse:
        return self.copy()

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> TracedSparse:
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        return self._mapped(lambda x: x.astype(dtype, casting=casting), is_linear=False)

    def transpose(self, axes: Any = None, copy: bool = False) -> TracedSparse:
        if self.format not in _WITH_DATA or self.ndim != 2 or axes is not None:
            return self._rearranged("transpose", axes)  # type: ignore[no-any-return]
        a = (self.copy() if copy else self)._entries
        format, is_matrix, shape, rows, columns = a.pattern
        format = {"csr": "csc", "csc": "csr"}.get(format, format)
        pattern = patterns.Pattern(format, is_matrix, shape[::-1], columns, rows)
        return TracedSparse(a._replace(pattern=pattern))

    T = property(transpose)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return self._rearranged("reshape", *shape, order=order)

    def conjugate(self, copy: bool = True) -> TracedSparse:
        if self.dtype.kind == "c":
            return self._mapped(np.conjugate)
        return self.copy() if copy else self

    conj = conjugate

    @property
    def real(self) -> TracedSparse:
        return self._mapped(np.real)

    @property
    def imag(self) -> TracedSparse:
        return self._mapped(np.imag)

    # Parts

    def __getitem__(self, key: Any) -> Any:
        state = self._state
        if isinstance(state, Assembly) and type(key) is tuple and len(key) == 2:
            if all(isinstance(x, int | np.integer) for x in key):
                return for_user(state.element(*coordinates(key, self.shape)))
            if self.format in ("lil", "dok") and all(np.ndim(x) == 2 for x in key):
                return TracedSparse(state.block(*coordinates(key, self.shape)))
        if is_sparse(key):
            raise TypeError("A traced sparse array takes no sparse mask as an index.")
        return _result(rearranged(operator.getitem, (self._entries, plain(key))))

    def __setitem__(self, key: Any, values: Any) -> None:
        if self.format in ("bsr", "coo", "dia"):
            raise TypeError(f"Convert this {self.format} array with `tolil()` to assign to it.")
        values = values.toarray() if is_sparse(values) else values
        self._write(*coordinates(key, self.shape), dense(values))

    def _write(self, rows: HostArray, columns: HostArray, values: Any) -> None:
        if isinstance(self._state, SharedData):
            raise TypeError(
                f"This {self.format} array shares its `data` with the array that it was made of. "
                "Write to that array, or to a `copy()` of this one."
            )
        if not isinstance(self._state, Assembly):
            self._state = Assembly(self._state)
        self._state.write(rows, columns, values)

    def setdiag(self, values: Any, k: int = 0) -> None:
        (height, width), values = self.shape, dense(values)
        if k <= -height or k >= width:
            raise ValueError("k exceeds array dimensions")
        count = min(height + min(k, 0), width - max(k, 0), *values.shape[:1])
        steps = np.arange(count)
        self._write(steps - min(k, 0), steps + max(k, 0), values[:count] if values.ndim else values)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self.shape[0]))

    def getrow(self, i: int) -> Any:
        return self.asformat("csr")[[i]]

    def getcol(self, j: int) -> Any:
        return self.asformat("csc" if self.format == "csc" else "csr")[:, [j]]

    def diagonal(self, k: int = 0) -> Any:
        return self._rearranged("diagonal", k)

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def _axes(self, axis: Any) -> Shape:
        return normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)

    def sum(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        if out is not None:
            raise TypeError("sum: the argument `out` is not supported with traced sparse arrays.")
        a = self._entries
        if len(axes := self._axes(axis)) == self.ndim:
            return for_user(np.sum(a.values, dtype=dtype))
        (axis,) = axes
        values = a.values.astype(np.zeros(0, self.dtype).sum(dtype=dtype).dtype)
        y = scatter(values, (self.shape[1 - axis],), (a.pattern.columns, a.pattern.rows)[axis])
        return DenseMatrix(np.expand_dims(y, axis)) if self.is_matrix else for_user(y)

    def mean(self, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
        count = math.prod([self.shape[at] for at in self._axes(axis)])
        return (self * (1 / count)).sum(axis, dtype, out)

    # Arithmetic

    def __neg__(self) -> TracedSparse:
        return self._mapped(np.negative)

    def __abs__(self) -> TracedSparse:
        return self._mapped(np.abs, is_linear=False)

    def __add__(self, other: Any) -> Any:
        if is_sparse(other):
            return TracedSparse(algebra.add(self._entries, entries_of(other)))
        if np.ndim(other := _operand(other)):
            y = algebra.to_dense(self._entries) + np.broadcast_to(other, self.shape)
            return _dense_result(y, self.is_matrix)
        if not is_constant(dense(other)) or other != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return self.copy()

    def __radd__(self, other: Any) -> Any:
        return TracedSparse(entries_of(other)) + self if is_sparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + -(TracedSparse(entries_of(other)) if is_sparse(other) else _operand(other))

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def multiply(self, other: Any) -> TracedSparse:
        other = entries_of(other) if is_sparse(other) else _operand(other)
        if type(other) is not Entries and not np.ndim(other):
            return self._mapped(lambda x: x * other)
        return TracedSparse(algebra.multiply(self._entries, other))

    def __mul__(self, other: Any) -> Any:
        return self @ other if self.is_matrix and not _is_number(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return TracedSparse(entries_of(other)) * self
        is_product = self.is_matrix and not _is_number(other)
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __truediv__(self, other: Any) -> TracedSparse:
        if is_sparse(other):
            raise TypeError("A quotient of sparse arrays is dense. Divide their `toarray()`.")
        other = _operand(other)
        is_widened = _is_number(other) and np.can_cast(self.dtype, float)
        return (self.astype(float, copy=False) if is_widened else self).multiply(1 / other)

    def _in_place(self, ufunc: np.ufunc, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        a = self._state if isinstance(self._state, SharedData) else self._entries
        if type(a.data) is not TracedArray and is_constant(dense(other)):
            active_tracer().graph_break("scales a sparse array that shares a plain `data`")
            ufunc(a.data, plain(other), out=a.data)
        else:  # a plain array that is aliased cannot take a traced value, and says so
            ufunc(a.data, _operand(other), out=a.data)
        return self

    def __imul__(self, other: Any) -> Any:
        return self._in_place(np.multiply, other)

    def __itruediv__(self, other: Any) -> Any:
        return self._in_place(np.divide, other)

    def __iadd__(self, other: Any) -> Any:
        """Only LIL and DOK add in place."""
        if self.format not in ("lil", "dok") or not is_sparse(other):
            return NotImplemented
        self._state = (self + other).astype(self.dtype).asformat(self.format)._entries
        return self

    def __isub__(self, other: Any) -> Any:
        return self.__iadd__(-other)

    def __matmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return TracedSparse(algebra.matmul(self._entries, entries_of(other)))
        return for_user(algebra.times_dense(self._entries, dense(_operand(other)), False))

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return TracedSparse(algebra.matmul(entries_of(other), self._entries))
        return for_user(algebra.times_dense(self._entries, dense(_operand(other)).T, True).T)

    def dot(self, other: Any) -> Any:
        return self * other if _is_number(other) else self @ other

    def power(self, n: Any, dtype: Any = None) -> TracedSparse:
        if not _is_number(n) or (type(n) in (int, float) and n == 0):
            raise NotImplementedError("The power of a sparse array must be a number other than 0.")
        matrix = self if dtype is None else self.astype(dtype)
        if not (type(n) in (int, float) and n > 0) and self._entries.zeros:
            # A 0 that SciPy has dropped would not stay 0.
            values = as_variable(self._entries.values)
            without_gradient(patterns.check_no_zeros, "power", values, lift=stackwise)
        return matrix._mapped(lambda x: x ** _operand(n), is_linear=False)

    def __pow__(self, n: Any) -> Any:
        if not self.is_matrix:
            return self.power(n)
        if operator.index(n) < 1:
            raise NotImplementedError("The power of a traced sparse matrix must be at least 1.")
        return self.copy() if n == 1 else self ** (n - 1) @ self

    def _compare(self, other: Any) -> Any:
        raise TypeError("A traced sparse array has no comparisons. Use its `data` or `toarray()`.")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compare

    def __bool__(self) -> bool:
        raise ValueError("The truth value of a sparse array is ambiguous.")


def _is_number(value: Any) -> bool:
    return not is_sparse(value) and not np.ndim(_operand(value))


def _read_only(indexes: HostArray) -> Any:
    """A copy that takes no writes, since those could not change the pattern."""
    copy = basic.copy(indexes)
    copy.flags.writeable = False
    return as_plain_value(constant(copy))


def _converting(format: str) -> AnyFunction:
    def method(self: TracedSparse, copy: bool | None = None) -> TracedSparse:
        if copy is None:  # SciPy's default varies with the format and the version
            original = getattr(patterns.class_of(self.format, False), f"to{format}")
            copy = inspect.signature(original).parameters["copy"].default
        return self.asformat(format, bool(copy))

    return method


def _elementwise(ufunc: np.ufunc) -> AnyFunction:
    return lambda self: self._mapped(ufunc, is_linear=False)


for _name in FORMATS:
    setattr(TracedSparse, f"to{_name}", _converting(_name))
for _name in _ELEMENTWISE.split():
    setattr(TracedSparse, _name, _elementwise(getattr(np, _name)))
