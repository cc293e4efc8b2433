"""The exponential, square root and logarithm of matrices.

No rule uses eigenvectors, so all hold at repeated eigenvalues and for defective matrices. The
transpose of each one's derivative at a is its derivative at `a.T`.
"""

from __future__ import annotations

from typing import Any

import scipy.linalg

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.op import Gradients, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon, is_complex
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.linalg.matrices import MatrixOp, projected
from chainer_lite.functions.numpy_adapters.operands import with_ndim
from chainer_lite.kernels.linalg import matrix_functions as kernels
from chainer_lite.scipy.linalg.matrix_equations import Sylvester
from chainer_lite.scipy.linalg.operands import constants, operands, square


class MatrixFunction(MatrixOp):
    """A function of a matrix, whose value may be complex though the matrix is real."""

    def change(self, at: Variable, direction: Variable) -> Variable:
        """The derivative along a direction, given the one matrix that the op retains."""
        raise NotImplementedError

    def check_branch(self, op: str, y: Variable) -> None:
        if is_complex(y.dtype) and not is_complex(dtype := self.inputs[0].dtype):
            check = kernels.require_simple_on_the_cut
            without_gradient(check, op, y, epsilon(dtype), lift=stackwise)

    def vjp(self, wanted: Wanted, gy: Variable, at: Variable) -> Gradients:
        return (projected(self.change(at.mT, gy), self.inputs[0].dtype),)

    def jvp(self, tangents: Tangents, at: Variable) -> RuleResult:
        return self.change(at, cast(tangents[0], at.dtype))


class Expm(MatrixFunction):
    _retained_inputs = (0,)

    def compute(self, a: Array) -> Array:
        return kernels.expm(a)

    def change(self, at: Variable, direction: Variable) -> Variable:
        return ExpmChange().of(at, direction)


class Sqrtm(MatrixFunction):
    _retained_outputs = (0,)

    def compute(self, a: Array) -> Array:
        return kernels.sqrtm(a)

    def change(self, at: Variable, direction: Variable) -> Variable:
        self.check_branch("sqrtm", at)
        problem = "sqrtm: there is no derivative, since a matrix is singular or on the branch cut."
        form = constants(kernels.schur, "sqrtm", at)
        return Sylvester(problem).of(at, at, direction, *form, *form)


class Logm(MatrixFunction):
    _retained_outputs = (0,)

    def compute(self, a: Array) -> Array:
        return kernels.logm(a)

    def change(self, at: Variable, direction: Variable) -> Variable:
        self.check_branch("logm", at)
        return LogmChange().of(at, direction)


class ExpmChange(MatrixOp):
    """The derivative of `expm` at a, along e."""

    _retained_inputs = (0, 1)

    def compute(self, a: Array, e: Array) -> Array:
        return kernels.expm_change(a, e)

    def vjp(self, wanted: Wanted, gy: Variable, a: Variable, e: Variable) -> Gradients:
        return (
            _second_change(a.mT, e.mT, gy) if 0 in wanted else None,
            ExpmChange().of(a.mT, gy) if 1 in wanted else None,
        )

    def jvp(self, tangents: Tangents, a: Variable, e: Variable) -> RuleResult:
        ta, te = tangents
        return sum_of(
            None if ta is None else _second_change(a, e, ta),
            None if te is None else ExpmChange().of(a, te),
        )


def _second_change(a: Variable, first: Variable, second: Variable) -> Variable:
    """The second derivative of `expm`, whose first is the corner of `expm([[a, e], [0, a]])`.

    e is scaled to about 1. A large one would bring squarings that round a away.
    """
    (scale,), n = constants(kernels.power_of_two_near, first), a.shape[-1]
    zero = as_variable(zeros(a.shape, a))

    def blocks(diagonal: Variable, corner: Variable) -> Variable:
        return concat((concat((diagonal, corner), -1), concat((zero, diagonal), -1)), -2)

    return ExpmChange().of(blocks(a, first / scale), blocks(second, zero))[..., :n, n:] * scale


class LogmChange(MatrixOp):
    """The y for which the derivative of `expm` at x, along y, is e."""

    _retained_inputs = _retained_outputs = (0,)

    def compute(self, x: Array, e: Array) -> Array:
        return kernels.logm_change(x, e)

    def vjp(self, wanted: Wanted, gy: Variable, x: Variable, y: Variable) -> Gradients:
        ge = LogmChange().of(x.mT, gy)
        return -_second_change(x.mT, y.mT, ge) if 0 in wanted else None, ge if 1 in wanted else None

    def jvp(self, tangents: Tangents, x: Variable, y: Variable) -> RuleResult:
        tx, te = tangents
        if tx is not None:
            te = sum_of(te, -_second_change(x, y, tx))
        return LogmChange().of(x, te)


def _applied(op: str, function: MatrixFunction, a: Any, check_finite: bool) -> Variable:
    a = square(op, with_ndim(operands(op, check_finite, a)[0], 2))
    return function.apply((a,))[0] if a.size else a.copy()


@implements(scipy.linalg.expm)
def _expm(A: Any) -> Variable:
    return _applied("expm", Expm(), A, check_finite=False)


@implements(scipy.linalg.sqrtm)
def _sqrtm(A: Any) -> Variable:
    return _applied("sqrtm", Sqrtm(), A, check_finite=True)


@implements(scipy.linalg.logm)
def _logm(A: Any) -> Variable:
    return _applied("logm", Logm(), A, check_finite=True)
