"""`nnls`. Near a solution it is plain least squares in the unknowns that are positive."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.optimize

from chainer_lite.autograd.batching.constants import without_gradient
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.traced.array import has_derivative
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.configuration import current_settings
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.kernels.linalg import nonnegative as kernels
from chainer_lite.scipy.special.pointwise import check_real, choose, with_value


def _formulas(a: Any, b: Any, x: Variable) -> tuple[Variable, Variable]:
    """The solution and its distance. Shapes do not depend on how many unknowns are positive."""
    columns, is_used, places, is_inexact = without_gradient(kernels.support, a, b, x)
    used: Any = choose(is_used, a[:, as_variable(columns)], 0)
    _, identity = together(a, np.eye(used.shape[1]))
    stacked: Any = concat([used, choose(is_used, 0, identity)], 0)  # which holds the others at 0
    q, r = np.linalg.qr(stacked)
    solution: Any = np.linalg.solve(r, b @ q[: len(b)])
    residual = choose(is_inexact, b - used @ solution, 1)
    distance = choose(is_inexact, (residual * residual).sum() ** 0.5, 0)
    return choose(x > 0, solution[as_variable(places)], 0), distance


@implements(scipy.optimize.nnls)
def _nnls(A: Any, b: Any, maxiter: int | None = None) -> tuple[Variable, Variable]:
    operands = together(A, b)
    check_real("scipy.optimize.nnls", *operands)
    a, b = (cast(v, FLOAT64) for v in operands)
    if a.xp is not np:
        raise NotImplementedError("scipy.optimize.nnls has no derivative on a GPU.")
    if a.ndim != 2 or not a.size or b.shape not in (a.shape[:1], (len(a), 1)):
        raise InvalidType(
            f"nnls: A must be a matrix that is not empty, and b must have a number for each of its "
            f"rows (A: {a.shape}, b: {b.shape})."
        )
    b = reshape(b, len(a))
    x, distance = map(as_variable, without_gradient(kernels.solve, a, b, maxiter))
    if not (current_settings().enable_backprop and (has_derivative(a) or has_derivative(b))):
        return x, distance
    of_x, of_distance = _formulas(a, b, x)
    return with_value(of_x, x), with_value(of_distance, distance)
