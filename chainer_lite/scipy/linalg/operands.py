"""Checking the arguments of `scipy.linalg`, and giving them one dtype of LAPACK's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.kernels.linalg import degeneracy, stacks


def operands(op: str, check_finite: bool, *values: Any) -> list[Variable]:
    variables = [cast(x, working_dtype(x.dtype)) for x in together(*values)]
    for x in variables if check_finite else ():
        without_gradient(stacks.require_finite, op, x, lift=stackwise)
    return variables


def square(op: str, a: Variable) -> Variable:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{op}: expected square matrices, but an array has shape {a.shape}.")
    return a


def constants(kernel: Callable[..., Any], *args: Any) -> list[Variable]:
    """The results of a kernel that takes stacks, as Variables with no derivative."""
    results = without_gradient(kernel, *args, lift=stackwise)
    return [as_variable(x) for x in (results if isinstance(results, tuple) else (results,))]


def identity_like(a: Variable) -> Variable:
    with a.device.create_context():
        return as_variable(degeneracy.identity_like(underlying_array(a)))


def on_columns(
    op: str, solver: Callable[[Variable], Variable], a: Variable, b: Variable
) -> Variable:
    """Call a solver for a, (..., n), with b, (n,) or (..., n, k), as columns."""
    columns = b[:, None] if b.ndim == 1 else b
    if b.ndim == 0 or columns.shape[-2] != a.shape[-1]:
        raise ValueError(f"{op}: the shapes of a, {a.shape}, and b, {b.shape}, are incompatible.")
    np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return solver(columns)[..., 0] if b.ndim == 1 else solver(columns)
