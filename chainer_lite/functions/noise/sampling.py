"""Random draws that gradients pass through. They are random whatever `config.train` says."""

from __future__ import annotations

from typing import Literal, overload

from chainer_lite.autograd.batching.constants import drawn, stackwise, stop_gradient
from chainer_lite.autograd.checks import as_axis, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_real_number, working_dtype
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.softmax import softmax
from chainer_lite.functions.operands import matching_inputs, spread_over
from chainer_lite.kernels.random.draws import gumbel_like, normal_like


class Gaussian(Elementwise):
    @staticmethod
    def value(mean: Expr, ln_var: Expr, eps: Expr) -> Expr:
        return mean + m.exp(ln_var * 0.5) * eps


@overload
def gaussian(
    mean: Operand, ln_var: Operand, *, eps: Operand | None = ..., return_eps: Literal[False] = ...
) -> Variable: ...
@overload
def gaussian(
    mean: Operand, ln_var: Operand, *, eps: Operand | None = ..., return_eps: Literal[True]
) -> tuple[Variable, Array]: ...
def gaussian(
    mean: Operand, ln_var: Operand, *, eps: Operand | None = None, return_eps: bool = False
) -> Variable | tuple[Variable, Operand]:
    """Draw from normal distributions: `mean + exp(ln_var / 2) * eps`. The inputs have one shape.

    `return_eps` also returns the standard normal noise, which can be given as `eps` to repeat it.
    """
    mean, ln_var = matching_inputs("gaussian", mean=mean, ln_var=ln_var)
    if eps is None:
        with mean.device.create_context():
            eps = drawn(normal_like, mean, lift=stackwise)
    noise = spread_over("gaussian", mean, "eps", eps)
    (y,) = Gaussian().apply((mean, ln_var, noise))
    return (y, active_tracer().expose(stop_gradient(noise))) if return_eps else y


class GumbelLogits(Elementwise):
    @staticmethod
    def value(log_pi: Expr, noise: Expr, tau: Expr) -> Expr:
        return (log_pi + noise) / tau

    @staticmethod
    def grad(gy: Expr, y: Expr, tau: Expr) -> tuple[Expr, None, Expr]:
        # An infinite logit is the same at any temperature.
        return gy / tau, None, -(gy / tau) * m.where(m.is_infinite(y), 0, y)


def gumbel_softmax(log_pi: Operand, tau: Operand | float = 0.1, axis: int = 1) -> Variable:
    """Draw `softmax((log_pi + g) / tau)` along `axis`, where g is Gumbel noise (Jang et al. 2017).

    The temperature `tau` is a positive number, or an array or Variable that broadcasts to log_pi.
    A 0-dimensional log_pi is a single class, and gives 1.
    """
    log_pi = float_input("gumbel_softmax", "log_pi", log_pi)
    if log_pi.ndim == 0:
        return reshape(gumbel_softmax(reshape(log_pi, 1), tau, 0), ())
    axis = as_axis("gumbel_softmax", axis, log_pi.ndim)
    if is_real_number(tau) and not float(tau) > 0:
        raise InvalidType(f"gumbel_softmax: tau must be positive, but is {tau}.")
    wide = cast(log_pi, working_dtype(log_pi.dtype))
    tau = cast(spread_over("gumbel_softmax", wide, "tau", tau), wide.dtype)
    with wide.device.create_context():
        noise = drawn(gumbel_like, wide, lift=stackwise)
    (logits,) = GumbelLogits().apply((wide, noise, tau))
    return cast(softmax(logits, axis), log_pi.dtype)
