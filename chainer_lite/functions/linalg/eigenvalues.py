"""The eigenvalues and eigenvectors of symmetric or Hermitian matrices."""

from __future__ import annotations

from typing import NamedTuple

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.complex_parts import conj, real
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon, working_dtype
from chainer_lite.functions.array.selecting import diagonal
from chainer_lite.functions.linalg.matrices import adjoint, hermitian_part, stack_input
from chainer_lite.functions.linalg.spectra import (
    Slopes,
    Spectral,
    Turns,
    ValueGradient,
    narrowed,
    skew_hermitian_part,
)
from chainer_lite.kernels.linalg import decompositions


class Mirror(LinearOp):
    """Makes Hermitian matrices of one triangle. With `folds` it is the transpose of that."""

    lower: bool
    folds: bool = False
    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, a: Array) -> Array:
        return decompositions.mirror(a, self.lower, self.folds)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Mirror(self.lower, not self.folds).of(gy),)


class Eigh(Spectral):
    """Its input is Hermitian, and so is the gradient. `lower` only decides how it is rounded."""

    lower: bool
    name, values_index, signs = "eigh", 0, (-1,)
    _retained_inputs, _retained_outputs = (0,), (0, 1)

    def compute(self, a: Array) -> tuple[Array, Array]:
        return decompositions.eigh(a, self.lower)

    def vjp(
        self, wanted: Wanted, gw: Variable | None, gv: Variable | None, *retained: Variable
    ) -> Gradients:
        a, w, v = retained
        if a.size == 0:
            return (zeros(a.shape, a),)
        v = conj(v)
        parts = [] if gw is None else [EigenvalueGradient(self.precision).of(a, gw, w, v)]
        if gv is not None:
            back = adjoint(v)
            turns = Turns(self, gw, [gv], lambda g: [back @ g])
            ga = v @ turns.over_gaps(skew_hermitian_part, -1) @ back
            parts.append(turns.finish(ga, a, lambda twists: twists))
        return (sum(parts[1:], parts[0]),)


class EigenvalueGradient(ValueGradient):
    """`v @ diag(gw) @ v.T` as a function of a and gw, which is smooth even where v is not."""

    _retained_inputs = (1, 2, 3)

    def compute(self, a: Array, gw: Array, w: Array, v: Array) -> Array:
        return decompositions.recompose(v, gw, v)

    def vjp(self, wanted: Wanted, gy: Variable, *retained: Variable) -> Gradients:
        gw, w, v, _ = retained
        ga, back = None, adjoint(v)
        turned = hermitian_part(back @ conj(gy) @ v)
        if 0 in wanted:
            slopes = Slopes("eigh", self, w, gw)
            ga = slopes.finish(v @ (slopes.between(-1) * turned) @ back)
        return ga, real(diagonal(turned, 0, -2, -1)), None, None


class EighResult(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: Variable
    eigenvectors: Variable


def eigh(a: Operand, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of Hermitian matrices, (..., n, n), and eigenvectors as columns.

    `a @ v` is `v * w`. Only the lower ('L') or upper ('U') triangle is read, so the other's
    gradient is 0. The sign or complex phase of each vector is arbitrary, and may differ between
    devices. A loss that depends on a phase has no derivative.

    Where eigenvalues repeat, a smooth loss of the values has two derivatives. So has a loss of the
    other vectors, or of the space that the repeating ones span. A smooth loss of both values and
    vectors, such as one of `v @ diag(f(w)) @ v.T`, has one. Any other derivative raises
    `numpy.linalg.LinAlgError`, or on a GPU outside debug mode gives NaN. So does one that would be
    mostly rounding, where values nearly repeat.
    """
    a = stack_input("eigh", a, square=True)
    check_choice("eigh", "UPLO", UPLO.upper() if isinstance(UPLO, str) else UPLO, "L", "U")
    lower = UPLO.upper() == "L"
    whole = Mirror(lower).of(cast(a, working_dtype(a.dtype)))
    return EighResult(*narrowed(Eigh(epsilon(a.dtype), lower).apply((whole,)), a))
