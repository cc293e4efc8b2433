"""Hooks that limit the size of gradients."""

from __future__ import annotations

from typing import Any

from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.backends.devices import beside, get_device_from_array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.core.variable import Variable
from chainer_lite.kernels import basic, many
from chainer_lite.kernels.formulas import Term, formula, m
from chainer_lite.kernels.recording import kernel
from chainer_lite.optimizer_hooks.base import FormulaHook, ParameterHook, has_gradient
from chainer_lite.optimizers.optimizer import Optimizer


@formula
def _shrunk(squares: Term, *, threshold: Term) -> Term:
    is_over = m.sqrt(squares) > threshold
    return m.where(is_over, threshold / m.where(is_over, m.sqrt(squares), 1), 1)


@kernel
def _shrinkage(hook: GradientClipping, sums_of_squares: tuple[Array, ...]) -> Array:
    """One float64. It stays on the first sum's device, so that nothing waits for it."""
    first, *others = get_device_from_array(sums_of_squares[0]).send(sums_of_squares)
    with beside(first):
        return _shrunk.evaluate((force_array(sum(others, first)),), (float(hook.threshold),))[0]


@formula
def _scale(grad: Term, *, factor: Term) -> Term:
    return grad * factor


class GradientClipping:
    """Scales all gradients by one factor, so that their joint L2 norm is at most `threshold`.

    The gradients of frozen parameters do not count, and are not changed.
    """

    name = "GradientClipping"
    timing = "pre"

    def __init__(self, threshold: float) -> None:
        if not threshold >= 0:
            raise ValueError(f"GradientClipping: threshold must be at least 0, not {threshold}.")
        self.threshold = threshold

    def __call__(self, opt: Optimizer) -> None:
        params = filter(has_gradient, opt._trained_params())
        groups = many.by_device([param.grad for param in params], lambda gradient: gradient)
        if not groups:
            return
        factor = _shrinkage(self, tuple([many.sum_of_squares(tuple(group)) for group in groups]))
        for group in groups:
            own = basic.send(factor, get_device_from_array(group[0]))
            with beside(own):
                _scale.update_each(tuple(zip(group, strict=True)), (own,), None)


@formula
def _hard_clipping(grad: Term, *, lower_bound: Term, upper_bound: Term) -> Term:
    return m.minimum(m.maximum(grad, lower_bound), upper_bound)


class GradientHardClipping(FormulaHook):
    """Clips each element of each gradient to the bounds."""

    name = "GradientHardClipping"
    _formula = _hard_clipping

    def __init__(self, lower_bound: float, upper_bound: float) -> None:
        if not lower_bound <= upper_bound:
            raise ValueError(
                f"GradientHardClipping: the lower bound {lower_bound} is above {upper_bound}."
            )
        self.lower_bound = lower_bound
        self.upper_bound = upper_bound


@formula
def _lars(
    grad: Term,
    param: Term,
    grad_norm: Term,
    norm: Term,
    *,
    threshold: Term,
    weight_decay: Term,
    eps: Term,
) -> Term:
    trust = m.where(norm > threshold, norm / (eps + grad_norm + weight_decay * norm), 1)
    return trust * (grad + weight_decay * param)


@kernel
def _norm(array: Array) -> Array:
    norm = array_module(array).sqrt(many.sum_of_squares((array,)))
    return force_array(norm, working_dtype(array.dtype))


class GradientLARS(ParameterHook):
    """Layer-wise adaptive rate scaling (You et al. 2017).

    It adds the weight decay, and gives the gradient about the norm of its parameter, if that norm
    is over `threshold`. The optimizer's learning rate includes the paper's trust coefficient.
    """

    name = "GradientLARS"

    def __init__(
        self, threshold: float = 1e-2, weight_decay: float = 0.0, eps: float = 1e-9
    ) -> None:
        self.threshold = threshold
        self.weight_decay = weight_decay
        self.eps = eps

    def _change(self, rule: Any, param: Variable) -> None:
        arrays = (param.grad, param.array)
        self._apply(_lars, *arrays, *map(_norm, arrays))
