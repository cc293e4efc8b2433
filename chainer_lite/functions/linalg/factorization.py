"""What the derivatives of `eigh`, `svd` and `qr` share."""

from __future__ import annotations

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Op
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable, as_array, as_variable
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.array.axes import swapaxes
from chainer_lite.kernels.linalg import degeneracy


def stack_input(op: str, value: Operand, square: bool) -> Variable:
    a = float_input(op, "a", value)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        layout = "(..., n, n)" if square else "(..., m, n)"
        raise InvalidType(f"{op}: a must have shape {layout}, but has shape {a.shape}.")
    return a


def apply_to_stack(node: Op, a: Variable) -> list[Variable]:
    """All the outputs of an op that is applied in the working dtype."""
    return [cast(y, a.dtype) for y in node.apply((cast(a, working_dtype(a.dtype)),))]


class MatrixOp(Op):
    """An op whose `vjp` always gets Variables, so that it can be written with operators."""

    vjp_takes_variables = True


def transposed(a: Variable) -> Variable:
    return swapaxes(a, -1, -2)


def symmetric_part(a: Variable) -> Variable:
    return (a + transposed(a)) * 0.5


def skew_part(a: Variable) -> Variable:
    return (a - transposed(a)) * 0.5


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
        self, op: str, values: Variable, g_values: Operand, *g_vectors: Operand, precision: float
    ) -> None:
        self.op, self.values = op, values
        given = tuple([as_array(g) for g in g_vectors if g is not None])
        self.uses = as_array(g_values), given, precision

    def over_gaps(self, turns: Variable, sign: int) -> Variable:
        weights = degeneracy.turn_weights(self.op, turns.array, self.values.array, sign, *self.uses)
        return WeightedQuotient().apply((turns, paired(self.values, sign), weights))[0]


class Slopes:
    """The quotients of a gradient's gaps and its values' gaps, or their limits where both vanish.

    They are the second derivative of a loss of the values, apart from the loss's own Hessian.
    """

    def __init__(self, op: str, values: Variable, gradient: Variable) -> None:
        self.op, self.values, self.gradient = op, values, gradient
        (response,) = grad([gradient], [values], [degeneracy.probe(values.array)])
        self.response = zeros(values.shape, values) if response is None else response

    def between(self, sign: int) -> Variable:
        values, gradient = self.values, self.gradient
        weights, limits = degeneracy.slope_weights(
            self.op, values.array, gradient.array, self.response.array, sign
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
    overlap = as_variable(pull.array) @ spare.array
    weights = degeneracy.spare_weights(op, overlap.array, gradient.array, precision)
    return kept, (gradient[..., :count] - spare @ (pull @ kept)) * weights
