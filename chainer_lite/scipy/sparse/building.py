"""SciPy's classes and functions that make sparse arrays.

In a transform, or of Variables, each gives a traced sparse array. Otherwise it is SciPy's own.
"""

from __future__ import annotations

import abc
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from chainer_lite.autograd.numpy_dispatch import name_of
from chainer_lite.autograd.traced.array import TracedArray
from chainer_lite.autograd.traced.computing import is_in_any_transform
from chainer_lite.autograd.variable import Variable
from chainer_lite.kernels.sparse.patterns import StandIn, class_of
from chainer_lite.numpy._modules import mirror
from chainer_lite.scipy.sparse import algebra
from chainer_lite.scipy.sparse.arrays import FORMATS, TracedSparse, entries_of, is_sparse
from chainer_lite.scipy.sparse.entries import (
    Entries,
    SharedData,
    by_scipy,
    converted,
    dense,
    is_constant,
    of_constants,
    of_dense,
    plain,
    rearranged,
)
from chainer_lite.support.types import AnyFunction

_PACKAGE = __name__.rpartition(".")[0]


def _holds_traced(value: Any) -> bool:
    if isinstance(value, Variable | TracedSparse):
        return True
    if type(value) is np.ndarray and value.dtype == object:
        return _holds_traced(value.tolist())
    if not isinstance(value, list | tuple) or {*map(type, value)} <= {int, float, np.float64}:
        return False
    return any(map(_holds_traced, value))


def in_place_of(original: AnyFunction, rule: AnyFunction, package: str = _PACKAGE) -> AnyFunction:
    """A function that calls the rule in a transform or for traced values, and else SciPy's."""

    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        is_ours = is_in_any_transform() or _holds_traced([*args, *kwargs.values()])
        return (rule if is_ours else original)(*args, **kwargs)

    call.__module__ = package
    return call


def sparse_mirror(
    namespace: dict[str, Any],
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`mirror`, whose functions also take the traced sparse arrays that have no derivative."""
    get_attribute, names = mirror(namespace)

    def get_sparse_attribute(name: str) -> Any:
        function = get_attribute(name)
        if name.startswith("_") or not inspect.isfunction(function):
            return function

        def real(x: Any) -> Any:
            return x.as_scipy(name_of(inspect.unwrap(function))) if type(x) is TracedSparse else x

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*map(real, args), **{key: real(x) for key, x in kwargs.items()})

        namespace[name] = call
        return call

    return get_sparse_attribute, names


# Classes


def _is_array(value: Any) -> bool:
    return type(value) in (np.ndarray, TracedArray)


def _laid_out(kind: Any, indexes: tuple[Any, ...], shape: Any, values: Any) -> Entries:
    return rearranged(kind, ((values, *indexes), shape))


def _of_dense_data(
    format: str, is_matrix: bool, parts: tuple[Any, ...], shape: Any
) -> SharedData | Entries:
    """From DIA's `(data, offsets)` or BSR's `(data, indices, indptr)`."""
    indexes = tuple([x.copy() if type(x) is np.ndarray else x for x in plain(parts[1:])])
    build = functools.partial(_laid_out, class_of(format, is_matrix), indexes, shape)
    return SharedData(parts[0], build) if _is_array(parts[0]) else build(dense(parts[0]))


def _of_parts(format: str, is_matrix: bool, parts: tuple[Any, ...], shape: Any) -> Entries:
    """From `(data, (row, col))` or `(data, indices, indptr)`."""
    values, indexes = dense(parts[0]), plain(parts[1:])
    kind = class_of(format if len(parts) == 3 or format in ("lil", "dok") else "coo", is_matrix)
    pattern, _ = by_scipy(kind, (StandIn(values.shape), *indexes), shape)
    data = parts[0] if type(parts[0]) is np.ndarray else values
    count = len(pattern.rows)
    return Entries(pattern, data if count == len(data) else data[:count], is_unique=False)


def _construct(
    format: str,
    is_matrix: bool,
    arg1: Any,
    shape: Any = None,
    dtype: Any = None,
    copy: bool = False,
) -> TracedSparse:
    shape = None if shape is None else tuple(map(int, shape))
    is_shape = type(arg1) is tuple and all(isinstance(n, int | np.integer) for n in arg1)
    if type(arg1) is tuple and not is_shape and (format, len(arg1)) in (("dia", 2), ("bsr", 3)):
        arg1 = TracedSparse(_of_dense_data(format, is_matrix, arg1, shape))
    if type(arg1) is TracedSparse and isinstance(state := arg1._state, SharedData):
        is_same = state.pattern[:2] == (format, is_matrix) and shape in (None, arg1.shape)
        if is_same and not copy and (dtype is None or np.dtype(dtype) == arg1.dtype):
            return TracedSparse(state)
    if is_shape:
        a = of_constants(class_of(format, is_matrix), arg1, dtype=dtype)
    elif type(arg1) is tuple:
        a = _of_parts(format, is_matrix, arg1, shape)
    else:
        a = entries_of(arg1) if is_sparse(arg1) else of_dense(arg1, is_matrix)
    if shape not in (None, a.pattern.shape):
        raise ValueError(f"inconsistent shapes: {shape} != {a.pattern.shape}")
    if is_matrix and len(a.pattern.shape) != 2:
        raise ValueError(f"A sparse matrix has two axes, not the shape {a.pattern.shape}.")
    a = a._replace(pattern=a.pattern._replace(is_matrix=is_matrix))
    if copy or (dtype is not None and np.dtype(dtype) != a.data.dtype):
        a = a._replace(data=a.values.astype(a.data.dtype if dtype is None else dtype))
    return TracedSparse(converted(a, format))


class _MirrorType(abc.ABCMeta):
    """The type of our classes. They have no instances of their own, but their subclasses do."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        make = vars(cls).get("_make")
        return super().__call__(*args, **kwargs) if make is None else make(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        if "_make" not in vars(cls):
            return super().__instancecheck__(value)
        is_traced = type(value) is TracedSparse
        kind = class_of(value.format, value.is_matrix) if is_traced else type(value)
        return cls.__bases__[0] in kind.__mro__


def _mirrored_class(original: Any, make: AnyFunction) -> type:
    members = {"_make": make, "__module__": _PACKAGE, "__doc__": original.__doc__}
    return _MirrorType(original.__name__, (original,), members)


def _class(format: str, is_matrix: bool) -> type:
    original = class_of(format, is_matrix)
    make = in_place_of(original, functools.partial(_construct, format, is_matrix))
    return _mirrored_class(original, make)


# Functions


def _moving(original: AnyFunction, prepare: AnyFunction) -> AnyFunction:
    """The rule of a function that moves the entries in its first argument about."""
    signature = inspect.signature(original)

    def rule(*args: Any, **kwargs: Any) -> TracedSparse:
        options = signature.bind(*args, **kwargs).arguments
        first = options.pop(next(iter(signature.parameters)))
        options = {name: plain(x) for name, x in options.items()}
        if prepare is _diagonals and not _has_derivatives(first):
            return TracedSparse(of_constants(original, plain(first), **options))
        dtype = options.pop("dtype", None)
        y = TracedSparse(rearranged(original, (prepare(first),), options))
        return y if dtype is None else y.astype(dtype, copy=False)

    return rule


def _has_derivatives(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_derivatives, value))
    return isinstance(value, Variable) and not is_constant(value)


def _diagonals(diagonals: Any) -> Any:
    return [*map(dense, diagonals)] if isinstance(diagonals, list | tuple) else dense(diagonals)


def _blocks(blocks: Any) -> list[Any]:
    return [None if x is None else entries_of(x) for x in blocks]


def _grid(rows: Any) -> list[Any]:
    return [*map(_blocks, rows)]


def _diagonal_blocks(blocks: Any) -> list[Any]:
    return [entries_of(x) if is_sparse(x) else dense(x) for x in blocks]


def _of_sizes(original: AnyFunction) -> AnyFunction:
    return lambda *args, **kwargs: TracedSparse(of_constants(original, *plain(args), **kwargs))


def _kron(A: Any, B: Any, format: str | None = None) -> TracedSparse:
    return TracedSparse(algebra.kron(entries_of(A), entries_of(B), format))


def _kronsum(A: Any, B: Any, format: str | None = None) -> TracedSparse:
    a, b = entries_of(A), entries_of(B)
    for name, x in (("A", a), ("B", b)):
        if len(x.pattern.shape) != 2 or x.pattern.shape[0] != x.pattern.shape[1]:
            raise ValueError(f"{name} is not square")
    is_matrix = a.pattern.is_matrix and b.pattern.is_matrix
    eye = scipy.sparse.eye if is_matrix else scipy.sparse.eye_array
    dtype = np.result_type(a.data.dtype, b.data.dtype)
    eye_a, eye_b = [of_constants(eye, x.pattern.shape[0], dtype=dtype) for x in (a, b)]
    total = algebra.add(algebra.kron(eye_b, a, "coo"), algebra.kron(b, eye_a, "coo"))
    return TracedSparse(converted(total, format))


def _spdiags(
    data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None
) -> TracedSparse:
    m = len(data[0]) if m is None and n is None else m
    shape = (m, n) if n is not None else m if np.ndim(m) else (m, m)
    return _construct("dia", True, (data, diags), shape).asformat(format)


def _is_instance(original: AnyFunction, kind: type) -> AnyFunction:
    return functools.wraps(original)(lambda x: isinstance(x, kind))


def members() -> dict[str, Any]:
    """What `chainer_lite.scipy.sparse` has in place of SciPy's, by name."""
    library = vars(scipy.sparse)
    rules: dict[str, AnyFunction] = {"kron": _kron, "kronsum": _kronsum, "spdiags": _spdiags}
    rules |= {name: _of_sizes(library[name]) for name in ("eye", "eye_array", "identity")}
    for prepare, names in {
        _diagonals: ("diags", "diags_array"),
        _blocks: ("hstack", "vstack"),
        _grid: ("bmat", "block_array"),
        _diagonal_blocks: ("block_diag",),
        entries_of: ("tril", "triu"),
    }.items():
        rules |= {name: _moving(library[name], prepare) for name in names}
    found: dict[str, Any] = {name: in_place_of(library[name], rules[name]) for name in rules}
    for format in FORMATS:
        found[f"{format}_array"] = _class(format, False)
        found[f"{format}_matrix"] = kind = _class(format, True)
        found[f"isspmatrix_{format}"] = _is_instance(library[f"isspmatrix_{format}"], kind)
    found |= {x: _mirrored_class(library[x], library[x]) for x in ("sparray", "spmatrix")}
    found["isspmatrix"] = _is_instance(scipy.sparse.isspmatrix, found["spmatrix"])
    found["issparse"] = functools.wraps(scipy.sparse.issparse)(lambda x: is_sparse(x))
    return found
