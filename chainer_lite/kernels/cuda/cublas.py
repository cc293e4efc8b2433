"""Matrix products by cuBLAS, straight from strided operands.

CuPy's own `matmul` copies stacks, widens stacks of float16 and refuses those of bfloat16.
"""

from __future__ import annotations

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, GpuArray, Shape
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType, working_dtype
from chainer_lite.configuration import config
from chainer_lite.kernels.common.loops import ArraySpec, Loop, merged
from chainer_lite.kernels.cuda.code import specs_of, steps_of
from chainer_lite.kernels.cuda.layouts import empty

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType
# CuPy has no name for this. Without it, the parts of a long sum may be added in 16 bits.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_MAX_SIZE = 2**31 - 1
_thread = threading.local()


class _Operand(NamedTuple):
    is_transposed: bool
    data_type: int
    leading: int
    stride: int  # from one matrix to the next


class _Plan(NamedTuple):
    matrices: int
    sizes: Shape  # columns, rows and K
    operands: tuple[_Operand | None, ...]  # None for one that cuBLAS cannot read as it lies


def _handle(cuda: Any) -> int:
    """Our own for each thread and device, so that its setting does not reach users' CuPy code."""
    handles, device = vars(_thread), str(cuda.runtime.getDevice())
    if device not in handles:
        cublas = cuda.cublas
        handle = cuda.device.Handle(cublas.create(), cublas.destroy)
        cublas.setMathMode(handle.handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        handles[device] = handle
    return int(handles[device].handle)


@functools.lru_cache(maxsize=64)
def _factors(alpha: float, beta: float, dtype: DType) -> tuple[int, int, Array]:
    """The addresses of the two numbers on the host, and the array that must outlive their use."""
    pair = np.array([alpha, beta], working_dtype(dtype))
    return pair.ctypes.data, pair.ctypes.data + pair.itemsize, pair


@functools.lru_cache(maxsize=1024)
def _result_shape(a: Shape, b: Shape) -> Shape:
    if a[-1] != b[-2]:
        raise ValueError(f"matmul: the shapes {a} and {b} do not fit.")
    return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


def _operand(stack: list[Loop], rows: Loop, columns: Loop, dtype: DType) -> _Operand | None:
    stride = stack[0].steps[0] if stack else 0
    if len(stack) < 2 and stride >= 0:
        for is_transposed, outer, inner in ((False, rows, columns), (True, columns, rows)):
            leading = outer.steps[0] if outer.length > 1 else inner.length
            if (inner.length == 1 or inner.steps == (1,)) and leading >= inner.length:
                return _Operand(is_transposed, _DATA_TYPES[dtype.name], leading, stride)
    return None


@functools.lru_cache(maxsize=4096)
def _plan(specs: tuple[ArraySpec, ...]) -> _Plan:
    (*stack, rows, columns), K = specs[2][0], specs[0][0][-1]
    shapes = [(*stack, rows, K), (*stack, K, columns), (*stack, rows, columns)]
    a, b, c = [
        [Loop(length, (step,)) for length, step in zip(shape, steps, strict=True)]
        for shape, steps in zip(shapes, steps_of(specs, len(stack) + 2), strict=True)
    ]
    tall_a, tall_c = merged(a[:-1]), merged(c[:-1])
    is_one_matrix = len(tall_a) == len(tall_c) == 1 and tall_c[0].length <= _MAX_SIZE
    if is_one_matrix and not any(loop.steps[0] for loop in b[:-2]):
        a, b, c = [*tall_a, a[-1]], b[-2:], [*tall_c, c[-1]]  # the stack is only more rows
    operands = [
        _operand(merged(loops[:-2]), loops[-2], loops[-1], spec[2])
        for loops, spec in zip((a, b, c), specs, strict=True)
    ]
    count = int(np.prod([loop.length for loop in c[:-2]]))
    leading = [operand.leading for operand in operands if operand]
    if max(count, rows, columns, K, *leading) > _MAX_SIZE:
        found = " and ".join([str(spec[0]) for spec in specs[:2]])
        raise ValueError(f"matmul: cuBLAS takes no length or stride of 2**31 or more ({found}).")
    return _Plan(count, (columns, c[-2].length, K), tuple(operands))


def _readable(x: Array, stack: Shape) -> Array:
    is_one_matrix = x.size == x.shape[-2] * x.shape[-1]
    return (x if is_one_matrix else load_cupy().broadcast_to(x, stack + x.shape[-2:])).copy()


def _compute_type(cublas: Any, dtype: DType) -> Any:
    if dtype == FLOAT32 and config.use_tf32:
        return cublas.CUBLAS_COMPUTE_32F_FAST_TF32
    return cublas.CUBLAS_COMPUTE_64F if dtype == FLOAT64 else cublas.CUBLAS_COMPUTE_32F


def multiply(
    a: GpuArray, b: GpuArray, c: GpuArray = None, scale: float = 1, adds: bool = False
) -> Array:
    """Write `scale * a @ b` to c, or add it, and return c. The rows of c must be contiguous.

    By default c is a new array. If a and b have 16 bits, it may be float32, as the sums always are.
    """
    shape = _result_shape(a.shape, b.shape)
    c = empty(shape, a.dtype) if c is None else c
    if a.dtype != b.dtype or c.dtype not in (a.dtype, working_dtype(a.dtype)) or c.shape != shape:
        found = ", ".join([f"{x.dtype} {x.shape}" for x in (a, b, c)])
        raise ValueError(f"matmul: the operands and the result do not fit ({found}).")
    if not (a.size and c.size):
        if not adds:
            c[...] = 0
        return c
    count, sizes, (of_a, of_b, of_c) = _plan(specs_of((a, b, c)))
    if of_c is None or of_c.is_transposed:
        raise ValueError(f"matmul: cuBLAS cannot write to an array with strides {c.strides}.")
    if of_a is None:
        return multiply(_readable(a, shape[:-2]), b, c, scale, adds)
    if of_b is None:
        return multiply(a, _readable(b, shape[:-2]), c, scale, adds)

    cuda = load_cupy().cuda
    cublas, (alpha, beta, _pair) = cuda.cublas, _factors(scale, adds, a.dtype)
    # cuBLAS is column-major, so it gets the transposed equation. CuPy gives it the current stream.
    start = (_handle(cuda), of_b.is_transposed, of_a.is_transposed, *sizes, alpha)
    end = (_compute_type(cublas, a.dtype), cublas.CUBLAS_GEMM_DEFAULT)
    left, right, result = (b.data.ptr, *of_b[1:]), (a.data.ptr, *of_a[1:]), (c.data.ptr, *of_c[1:])
    if count == 1:
        cublas.gemmEx(*start, *left[:3], *right[:3], beta, *result[:3], *end)
    else:
        cublas.gemmStridedBatchedEx(*start, *left, *right, beta, *result, count, *end)
    return c
