"""Matrix products."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import widen
from chainer_lite.kernels import jit
from chainer_lite.kernels.recording import kernel
from chainer_lite.kernels.threads import run_in_parallel, serial_blas

# In multiplications. BLAS starts its own threads above the first; ours pay off above the second.
_BLAS_THREADS_FROM = 1 << 18
_OUR_THREADS_FROM = 1 << 22


def product(a: Array, b: Array) -> Array:
    """`a @ b` for matrices or stacks of them, accumulated in at least float32."""
    if a.ndim > 2 and b.ndim == 2 and a.size and a.flags.c_contiguous:  # one product is faster
        return product(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    if not isinstance(a, np.ndarray):
        if a.dtype.kind == "f" or a.ndim == b.ndim == 2:
            return array_module(a).matmul(a, b)
        return product(widen(a), widen(b)).astype(a.dtype)  # CuPy has no batched bfloat16
    if a.itemsize == 2:
        return product(widen(a), widen(b)).astype(a.dtype)
    multiplications = a.size * b.shape[-1]
    if multiplications < _BLAS_THREADS_FROM or not (jit.is_enabled() and serial_blas()):
        return a @ b
    with serial_blas():
        return a @ b if multiplications < _OUR_THREADS_FROM else _product_in_pieces(a, b)


def _product_in_pieces(a: Array, b: Array) -> Array:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2], b.shape[-1]
    c = np.empty((*stack, rows, columns), a.dtype)
    if stack and stack[0] > 1:
        a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
        run_in_parallel(_some_matrices, stack[0], a, b, c)
    elif rows >= columns:
        run_in_parallel(_some_rows, rows, a, b, c)
    else:
        run_in_parallel(_some_columns, columns, a, b, c)
    return c


def _some_matrices(start: int, stop: int, a: Array, b: Array, c: Array) -> None:
    np.matmul(a[start:stop], b[start:stop], out=c[start:stop])


def _some_rows(start: int, stop: int, a: Array, b: Array, c: Array) -> None:
    np.matmul(a[..., start:stop, :], b, out=c[..., start:stop, :])


def _some_columns(start: int, stop: int, a: Array, b: Array, c: Array) -> None:
    np.matmul(a, b[..., start:stop], out=c[..., start:stop])


@kernel
def matmul(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    return product(
        a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
    )


@kernel
def linear(x: Array, W: Array, b: Array | None) -> Array:
    y = product(x, W.T)
    if b is not None:
        y += b
    return y
