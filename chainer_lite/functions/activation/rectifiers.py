"""The relatives of `relu`."""

from __future__ import annotations

from typing import Literal, overload

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import drawn, stackwise, stop_gradient
from chainer_lite.autograd.checks import as_axis, as_integer, check_same_dtype, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import config
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.pointwise import relu
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.math.extremes import Max
from chainer_lite.functions.operands import aligned, as_number, spread_over
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.random.draws import uniform_like


class ClippedReLU(Elementwise):
    @staticmethod
    def value(x: Expr, *, z: Expr) -> Expr:
        return m.clip(x, 0, z)

    @staticmethod
    def grad(gy: Expr, x: Expr, z: Expr) -> Expr:
        return m.where((x > 0) & (x < z), gy, 0)


def clipped_relu(x: Operand, z: float = 20.0) -> Variable:
    """`min(max(x, 0), z)`. The gradient at both corners is 0."""
    z = as_number("clipped_relu", "z", z)
    if not z > 0:
        raise InvalidType(f"clipped_relu: z must be positive, but is {z}.")
    return ClippedReLU(z).apply((x,))[0]


def relu6(x: Operand) -> Variable:
    """`clipped_relu(x, 6)`."""
    return ClippedReLU(6.0).apply((float_input("relu6", "x", x),))[0]


def _leaky(x: Expr, slope: Expr) -> Expr:
    return m.maximum(x, 0) + slope * m.minimum(x, 0)


class LeakyReLU(Elementwise):
    @staticmethod
    def value(x: Expr, *, slope: Expr) -> Expr:
        return _leaky(x, slope)

    @staticmethod
    def grad(gy: Expr, x: Expr, slope: Expr) -> Expr:
        return gy * m.where(x > 0, 1, slope)


def leaky_relu(x: Operand, slope: float = 0.2) -> Variable:
    """x where it is positive, and `slope * x` elsewhere. The gradient at 0 is `slope`."""
    return LeakyReLU(as_number("leaky_relu", "slope", slope)).apply((x,))[0]


class PReLU(Elementwise):
    @staticmethod
    def value(x: Expr, W: Expr) -> Expr:
        return _leaky(x, W)

    @staticmethod
    def grad(gy: Expr, x: Expr, W: Expr) -> tuple[Expr, Expr]:
        return gy * m.where(x >= 0, 1, W), m.where(x < 0, gy, 0) * m.minimum(x, 0)


def prelu(x: Operand, W: Operand) -> Variable:
    """`leaky_relu` with the slopes W, whose axes line up with those of x after the first.

    The gradient at 0 is 1.
    """
    x = float_input("prelu", "x", x)
    return PReLU().apply((x, aligned("prelu", x, "W", W, 1)))[0]


@overload
def rrelu(
    x: Operand,
    l: float = ...,  # noqa: E741
    u: float = ...,
    *,
    r: Operand | None = ...,
    return_r: Literal[False] = ...,
) -> Variable: ...
@overload
def rrelu(
    x: Operand,
    l: float = ...,  # noqa: E741
    u: float = ...,
    *,
    r: Operand | None = ...,
    return_r: Literal[True],
) -> tuple[Variable, Operand]: ...
def rrelu(
    x: Operand,
    l: float = 1 / 8,  # noqa: E741
    u: float = 1 / 3,
    *,
    r: Operand | None = None,
    return_r: bool = False,
) -> Variable | tuple[Variable, Operand]:
    """`leaky_relu` with a slope for each element, drawn uniformly from `[l, u)`.

    `return_r` also returns the slopes, which can be given as `r` in place of a draw from that
    range. When `config.train` is false, every slope is `(l + u) / 2`, even if `r` is given.
    """
    x = float_input("rrelu", "x", x)
    low, high = as_number("rrelu", "l", l), as_number("rrelu", "u", u)
    if not 0 <= low < high < 1:
        raise InvalidType(f"rrelu: the slopes must obey 0 <= l < u < 1 (l: {l}, u: {u}).")
    if not config.train:
        r = basic.full(x.shape, (low + high) / 2, x.dtype, x.device)
    elif r is None:
        with x.device.create_context():
            r = drawn(uniform_like, x, low, high, lift=stackwise)
    slopes = spread_over("rrelu", x, "r", r)
    check_same_dtype("rrelu", x=x, r=slopes)
    (y,) = PReLU().apply((x, slopes))
    if not return_r:
        return y
    return y, stop_gradient(slopes) if is_batched(slopes) else active_tracer().expose(slopes.array)


def _elu(x: Expr, alpha: Expr) -> Expr:
    return m.maximum(x, 0) + alpha * m.expm1(m.minimum(x, 0))


def _elu_slope(x: Expr, alpha: Expr) -> Expr:
    return m.where(x > 0, 1, alpha * m.exp(m.minimum(x, 0)))


class ELU(Elementwise):
    @staticmethod
    def value(x: Expr, *, alpha: Expr) -> Expr:
        return _elu(x, alpha)

    @staticmethod
    def grad(gy: Expr, x: Expr, alpha: Expr) -> Expr:
        return gy * _elu_slope(x, alpha)


def elu(x: Operand, alpha: float = 1.0) -> Variable:
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere. The gradient at 0 is alpha."""
    return ELU(as_number("elu", "alpha", alpha)).apply((x,))[0]


class SELU(Elementwise):
    @staticmethod
    def value(x: Expr, *, alpha: Expr, scale: Expr) -> Expr:
        return scale * _elu(x, alpha)

    @staticmethod
    def grad(gy: Expr, x: Expr, alpha: Expr, scale: Expr) -> Expr:
        return gy * scale * _elu_slope(x, alpha)


def selu(
    x: Operand, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805
) -> Variable:
    """`scale * elu(x, alpha)`. The defaults keep mean 0 and variance 1 (Klambauer et al. 2017)."""
    node = SELU(as_number("selu", "alpha", alpha), as_number("selu", "scale", scale))
    return node.apply((x,))[0]


def crelu(x: Operand, axis: int = 1) -> Variable:
    """`relu(x)` and `relu(-x)`, joined along `axis`, which becomes twice as long."""
    x = float_input("crelu", "x", x)
    return relu(concat((x, -x), as_axis("crelu", axis, x.ndim)))


def maxout(x: Operand, pool_size: int, axis: int = 1) -> Variable:
    """The maximum of each run of `pool_size` neighbours along `axis`. Ties share the gradient."""
    x = float_input("maxout", "x", x)
    axis = as_axis("maxout", axis, x.ndim)
    pool_size = as_integer("maxout", "pool_size", pool_size, 1)
    if x.shape[axis] % pool_size:
        raise InvalidType(
            f"maxout: pool_size must divide the length of axis {axis} "
            f"(x: {x.shape}, pool_size: {pool_size!r})."
        )
    pooled = (*x.shape[:axis], x.shape[axis] // pool_size, pool_size, *x.shape[axis + 1 :])
    return Max((axis + 1,), keepdims=False).apply((reshape(x, pooled),))[0]
