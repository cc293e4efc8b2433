"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy import ndarray

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType, upcast
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.cuda import cublas
from chainer_lite.kernels.elementwise.common import plus
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "matmul_on_numba")

# OpenBLAS starts threads at the same size as we do. Once idle, they would spin against ours.
MULTIPLICATIONS_PER_ELEMENT = 32
_USES_THAT_REPAY_A_COPY = 12
_LEAST_ROWS = 8  # with fewer, the time goes to reading the larger operand


def product(a: Array, b: Array, bias: Array | None = None) -> Array:
    """`a @ b + bias` for matrices or stacks of them, accumulated in at least float32."""
    if not isinstance(a, ndarray):
        return _product_on_cupy(a, b, bias)
    work = a.size * b.shape[-1]
    if work >= jit.MIN_ELEMENTS:  # most products get no further
        on_numba = numba_for(max(work, max(a.size, b.size) * _LEAST_ROWS), a.dtype)
        if on_numba and (c := on_numba.product.run((a, b, bias))) is not None:
            return c
    if a.itemsize == 2:
        c = product(upcast(a), upcast(b)).astype(a.dtype)
    else:
        # `dot` is the quickest to call, but loses NaN where one operand is a single zero.
        c = a.dot(b) if a.ndim == b.ndim == 2 and a.size != 1 != b.size else _of_stacks(a, b)
    if bias is not None:
        c += bias[None] if len(c) == 1 else bias  # equal shapes save NumPy a microsecond
    return c


def product_with(b: Array, bias: Array | None, heights: Shape) -> Callable[[Array], Array]:
    """`product`, ready for a series of matrices of b's dtype, with these numbers of rows."""

    def plain(a: Array) -> Array:
        return product(a, b, bias)

    if not isinstance(b, ndarray) or b.itemsize == 2:
        return plain
    large = {rows for rows in set(heights) if rows > 1 and numba_for(rows * b.size, b.dtype)}
    if sum(rows in large for rows in heights) < _USES_THAT_REPAY_A_COPY:
        return plain
    prepared = numba_for(max(large) * b.size, b.dtype).product_with(b, bias)
    return lambda a: plain(a) if len(a) not in large or (c := prepared(a)) is None else c


def numba_for(multiplications: int, dtype: DType) -> Any:
    """The Numba back end, if `product` should try its GEMM for a job of this size."""
    elements = multiplications // MULTIPLICATIONS_PER_ELEMENT
    is_small = elements < jit.MIN_ELEMENTS  # most products get no further
    return (
        None if is_small or jit.PREFERS_BLAS or not jit.is_worthwhile(elements, dtype) else _numba()
    )


def _of_stacks(a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2 and a.size and a.flags.c_contiguous:  # one product is faster
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


def _product_on_cupy(a: Array, b: Array, bias: Array | None) -> Array:
    if a.dtype != b.dtype:
        dtype = common_dtype(a.dtype, b.dtype)
        a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if a.dtype.kind == "c":
        return a @ b if bias is None else a @ b + bias
    c = cublas.multiply(a, b)
    if bias is not None:
        plus.update((c, bias), ())
    return c


@kernel(PURE, "numpy numba cupy", plan="matmul_on_numba.matmul")
def matmul(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    return product(
        a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
    )


@kernel(PURE, "numpy numba cupy", plan="matmul_on_numba.linear")
def linear(x: Array, W: Array, b: Array | None = None) -> Array:
    return product(x, W.T, b)
