"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axis
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import broadcast_to, reshape
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.joining import separate, stack
from chainer_lite.functions.linalg.contraction import einsum, tensordot
from chainer_lite.functions.linalg.subscripts import text_and_operands
from chainer_lite.functions.numpy_adapters.operands import (
    as_arrays,
    flat,
    together,
    with_dtype,
    with_ndim,
)


@implements(np.matmul, np.linalg.matmul)
def _matmul(x1: Any, x2: Any) -> Variable:
    x1, x2 = together(x1, x2)
    return matmul(x1, x2)


@implements(np.dot)
def _dot(a: Any, b: Any) -> Variable:
    x, y = as_arrays(a, b)
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    return matmul(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Variable:
    a, b = as_arrays(a, b)
    return matmul(conj(flat(a)), flat(b))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Variable:
    x, y = as_arrays(a, b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


@implements(np.outer)
def _outer(a: Any, b: Any) -> Variable:
    x, y = as_arrays(a, b)
    return reshape(x, (x.size, 1)) * flat(y)


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Variable:
    x1, x2 = (moveaxis(x, axis, -1) for x in together(x1, x2))
    return matmul(conj(x1)[..., None, :], x2[..., None])[..., 0, 0]


if hasattr(np, "matvec"):  # since NumPy 2.2

    @implements(np.matvec)
    def _matvec(x1: Any, x2: Any) -> Variable:
        x1, x2 = together(x1, x2)
        as_axis("matvec", -2, x1.ndim)
        return matmul(x1, x2[..., None])[..., 0]

    @implements(np.vecmat)
    def _vecmat(x1: Any, x2: Any) -> Variable:
        x1, x2 = together(x1, x2)
        as_axis("vecmat", -2, x2.ndim)
        return matmul(conj(x1)[..., None, :], x2)[..., 0, :]


@implements(np.linalg.outer)
def _outer_of_vectors(x1: Any, x2: Any) -> Variable:
    x1, x2 = as_arrays(x1, x2)
    if not x1.ndim == x2.ndim == 1:
        raise InvalidType(f"outer: x1 and x2 must be vectors (x1: {x1.shape}, x2: {x2.shape}).")
    return _outer(x1, x2)


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Variable:
    a, b = as_arrays(a, b)
    return tensordot(a, b, axes)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[Any]) -> Variable:
    xs = together(*arrays)
    if len(xs) < 2 or {xs[0].ndim, xs[-1].ndim} - {1, 2} or any(x.ndim != 2 for x in xs[1:-1]):
        raise InvalidType(
            "multi_dot: there must be two or more matrices, of which the first and last may be "
            f"vectors, but the shapes are {[x.shape for x in xs]}."
        )
    while len(xs) > 1:  # the smallest product first
        sizes = [x.size // max(x.shape[-1], 1) * y.size // max(len(y), 1) for x, y in pairwise(xs)]
        i = sizes.index(min(sizes))
        xs[i : i + 2] = [matmul(xs[i], xs[i + 1])]
    return xs[0]


@implements(np.kron)
def _kron(a: Any, b: Any) -> Variable:
    a, b = as_arrays(a, b)
    a, b = with_ndim(a, b.ndim), with_ndim(b, a.ndim)
    spread_a = reshape(a, [n for length in a.shape for n in (length, 1)])
    spread_b = reshape(b, [n for length in b.shape for n in (1, length)])
    return reshape(spread_a * spread_b, list(map(operator.mul, a.shape, b.shape)))


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Variable:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_arrays(a, b)
    u, v = separate(a, axisa), separate(b, axisb)
    if {len(u), len(v)} - {2, 3}:
        raise InvalidType(
            f"cross: the vectors must have 2 or 3 elements (a: {a.shape}, b: {b.shape})."
        )
    last = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return last
    if len(u) == 2:
        return stack([u[1] * v[2], -u[0] * v[2], last], axisc)
    if len(v) == 2:
        return stack([-u[2] * v[1], u[2] * v[0], last], axisc)
    return stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], last], axisc)


@implements(np.linalg.cross)
def _cross_in_space(x1: Any, x2: Any, *, axis: int = -1) -> Variable:
    x1, x2 = xs = as_arrays(x1, x2)
    if any(x.shape[as_axis("cross", axis, x.ndim)] != 3 for x in xs):
        raise InvalidType(
            f"cross: the vectors must have 3 elements (x1: {x1.shape}, x2: {x2.shape})."
        )
    return _cross(x1, x2, axis=axis)


def _broadcast_by_label(terms: list[str], xs: list[Variable]) -> list[Variable]:
    """Stretch axes of length 1, and short ellipses, as NumPy's einsum does and ours does not."""
    parts = [term.partition("...") for term in terms]
    spans = [x.ndim - len(head + tail) for x, (head, _, tail) in zip(xs, parts, strict=True)]
    if any(span < 0 or (span and not part[1]) for span, part in zip(spans, parts, strict=True)):
        return xs  # `einsum` says what is wrong
    padded, lengths = [], dict[str | int, int]()
    for x, (head, dots, tail), span in zip(xs, parts, spans, strict=True):
        width = max(spans) if dots else 0
        shape = x.shape[: len(head)] + (1,) * (width - span) + x.shape[len(head) :]
        labels: list[str | int] = [*head, *range(width), *tail]
        lengths |= {label: n for label, n in zip(labels, shape, strict=True) if n != 1}
        padded.append((x, shape, labels))
    results = []
    for x, shape, labels in padded:
        pairs = zip(labels, shape, strict=True)
        full = tuple([lengths.get(k, 1) if n == labels.count(k) == 1 else n for k, n in pairs])
        results.append(x if full == x.shape else broadcast_to(reshape(x, shape), full))
    return results


@implements(np.einsum)
def _einsum(*operands: Any, dtype: Any = None, optimize: Any = False) -> Variable:
    """`optimize` is inert: `einsum` always chooses the order of the products itself."""
    text, arrays = text_and_operands(operands)
    xs = [with_dtype(x, dtype) for x in as_arrays(*arrays)]
    terms = text.replace(" ", "").partition("->")[0].split(",")
    return einsum(text, *(_broadcast_by_label(terms, xs) if len(terms) == len(xs) else xs))
