"""Matrices that are built from vectors or from blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.ops.shaping import spread_to
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.numpy_adapters.operands import together, with_ndim


@implements(scipy.linalg.block_diag)
def _block_diag(*arrs: Any) -> Variable:
    blocks = [with_ndim(x, 2) for x in together(*arrs)]
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in blocks])
    before, after, rows = 0, sum([x.shape[-1] for x in blocks]), []
    for block in blocks:
        height, width = block.shape[-2:]
        after -= width
        left, right = (zeros((*stack, height, count), block) for count in (before, after))
        rows.append(concat((left, spread_to(block, (*stack, height, width)), right), -1))
        before += width
    return concat(rows, -2)


def _vectors(op: str, *values: Any) -> list[Variable]:
    """SciPy's versions disagree on whether more axes are a stack, or are flattened."""
    vectors = [with_ndim(x, 1) for x in together(*[x for x in values if x is not None])]
    if any(x.ndim > 1 for x in vectors):
        raise ValueError(f"{op}: with derivatives it takes only vectors. Use vmap for a stack.")
    return vectors


def _windows(line: Variable, height: int, width: int) -> Variable:
    """`line[i + j]` at [i, j]."""
    return line[np.arange(height)[:, None] + np.arange(width)]


@implements(scipy.linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Variable:
    c, *given = _vectors("toeplitz", c, r)
    r = given[0] if given else conj(c)
    return _windows(concat((c[::-1], r[1:]), 0), len(c), len(r))[::-1]


@implements(scipy.linalg.hankel)
def _hankel(c: Any, r: Any = None) -> Variable:
    c, *given = _vectors("hankel", c, r)
    r = given[0] if given else zeros(c.shape, c)
    return _windows(concat((c, r[1:]), 0), len(c), len(r))


@implements(scipy.linalg.circulant)
def _circulant(c: Any) -> Variable:
    (c,) = _vectors("circulant", c)
    return _windows(concat((c[1:], c), 0), len(c), len(c))[:, ::-1]
