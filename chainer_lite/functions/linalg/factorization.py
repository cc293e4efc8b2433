"""What the derivatives of `eigh`, `svd` and `qr` share."""

from __future__ import annotations

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.batching.constants import stackwise, stop_gradient, without_gradient
from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Inputs, exempt
from chainer_lite.autograd.ops.joining import Separate, Stack, zeros
from chainer_lite.autograd.ops.shaping import spread_to
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.configuration import config
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.linalg.matrices import (
    MatrixOp,
    transposed,
)
from chainer_lite.kernels.linalg import degeneracy


class Factorization(MatrixOp):
    """An op with a derivative only for some uses of its outputs, which `vjp` tells apart."""

    _needs_cotangents = True
    jvp = exempt("whether a derivative exists depends on the gradients of the outputs")


class ValueGradient(Factorization):
    """The gradient of a loss of eigenvalues or singular values, as a differentiable op.

    Its inputs are the matrix, the values' gradient, the values and their vectors. Its `vjp` follows
    the graph from the values to their gradient, through `Slopes`.
    """

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        if axes[2] == 0 or not config.enable_backprop:
            return as_a_stack(self, inputs, axes)
        # No path would lead from broadcast values to the gradients, so each takes the shared ones.
        a, gradients, *factors = inputs
        if not len(gradients):
            return spread_to(a, (0, *a.shape))
        examples = Separate(0).apply((gradients,))
        return Stack(0).apply([self.fresh().of(a, gradient, *factors) for gradient in examples])


def paired(values: Variable, sign: int) -> Variable:
    """`values[j] + sign * values[i]` at [i, j]. For the sign 0 that is a single row."""
    row = values[..., None, :]
    return row + values[..., None] * sign if sign else row


class WeightedQuotient(Elementwise):
    @staticmethod
    def value(x: Expr, divisor: Expr, weight: Expr) -> Expr:
        return x * weight / m.where(m.equal(weight, 0), 1, divisor)


class Turns:
    """Divides the loss's change as vectors turn by the gaps between values, which resist that."""

    def __init__(
        self,
        op: str,
        values: Variable,
        g_values: Variable | None,
        *g_vectors: Variable | None,
        precision: float,
    ) -> None:
        self.op, self.values = op, values
        self.uses = precision, g_values, *[g for g in g_vectors if g is not None]

    def over_gaps(self, turns: Variable, sign: int) -> Variable:
        weights = without_gradient(
            degeneracy.turn_weights, self.op, turns, self.values, sign, *self.uses, lift=stackwise
        )
        return WeightedQuotient().of(turns, paired(self.values, sign), weights)


class Slopes:
    """The quotients of a gradient's gaps and its values' gaps, or their limits where both vanish.

    They are the second derivative of a loss of the values, apart from the loss's own Hessian.
    """

    def __init__(self, op: str, values: Variable, gradient: Variable) -> None:
        self.op, self.values, self.gradient = op, values, gradient
        probe = without_gradient(degeneracy.probe, values, lift=stackwise)
        (response,) = grad([gradient], [values], [probe])
        self.response = zeros(values.shape, values) if response is None else response

    def between(self, sign: int) -> Variable:
        values, gradient = self.values, self.gradient
        weights, limits = without_gradient(
            degeneracy.slope_weights, self.op, values, gradient, self.response, sign, lift=stackwise
        )
        gaps = paired(gradient, sign), paired(values, sign)
        return WeightedQuotient().apply((*gaps, weights))[0] + as_variable(limits)


def without_spare_columns(
    op: str, basis: Variable, gradient: Variable | None, count: int, precision: float
) -> tuple[Variable, Variable | None]:
    """The first columns of an orthogonal matrix, and a gradient that stands for all of them.

    The spare columns only complete the basis, so they move as far as they must to stay at right
    angles to the others.
    """
    if basis.shape[-1] == count:
        return basis, gradient
    kept, spare = basis[..., :count], basis[..., count:]
    if gradient is None:
        return kept, None
    pull = transposed(gradient[..., count:])
    overlap = as_variable(stop_gradient(pull)) @ stop_gradient(spare)
    weights = without_gradient(
        degeneracy.spare_weights, op, overlap, gradient, precision, lift=stackwise
    )
    return kept, (gradient[..., :count] - spare @ (pull @ kept)) * weights
