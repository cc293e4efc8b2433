"""Hooks that limit the size of gradients."""

from __future__ import annotations

from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.backends.devices import device_guard, get_device_from_array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.arrays import basic, multi_tensor
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.registry import PURE, STATEFUL, kernel
from chainer_lite.optimizer_hooks.base import FormulaHook, ParameterHook, has_gradient
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.optimizers.update_rule import UpdateRule


@formula
def _shrunk(squares: Expr, *, threshold: Expr) -> Expr:
    is_over = m.sqrt(squares) > threshold
    return m.where(is_over, threshold / m.where(is_over, m.sqrt(squares), 1), 1)


@kernel(STATEFUL, "numpy numba cupy")
def _shrinkage(hook: GradientClipping, sums_of_squares: tuple[Array, ...]) -> Array:
    """One float64. It stays on the first sum's device, so that nothing waits for it."""
    first, *others = get_device_from_array(sums_of_squares[0]).send(sums_of_squares)
    with device_guard(first):
        return _shrunk.evaluate((force_array(sum(others, first)),), (float(hook.threshold),))[0]


@formula
def _scale(grad: Expr, *, factor: Expr) -> Expr:
    return grad * factor


class GradientClipping:
    """Scales all gradients by one factor, so that their joint L2 norm is at most `threshold`.

        grad *= min(1, threshold / norm(all gradients))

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
        gradients: list[Gradient] = [param.grad for param in params]
        groups = multi_tensor.by_device(gradients, lambda gradient: gradient)
        if not groups:
            return
        factor = _shrinkage(
            self, tuple([multi_tensor.sum_of_squares(tuple(group)) for group in groups])
        )
        for group in groups:
            own = basic.send(factor, get_device_from_array(group[0]))
            with device_guard(own):
                _scale.update_each(tuple(zip(group, strict=True)), (own,), None)


@formula
def _hard_clipping(grad: Expr, *, lower_bound: Expr, upper_bound: Expr) -> Expr:
    return m.minimum(m.maximum(grad, lower_bound), upper_bound)


class GradientHardClipping(FormulaHook):
    """Clips each element of each gradient.

    grad = clip(grad, lower_bound, upper_bound)
    """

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
    grad: Expr,
    param: Expr,
    grad_norm: Expr,
    norm: Expr,
    *,
    threshold: Expr,
    weight_decay: Expr,
    eps: Expr,
) -> Expr:
    trust = m.where(norm > threshold, norm / (eps + grad_norm + weight_decay * norm), 1)
    return trust * (grad + weight_decay * param)


@kernel(PURE, "numpy cupy")
def _norm(array: Array) -> Array:
    norm = array_module(array).sqrt(multi_tensor.sum_of_squares((array,)))
    return force_array(norm, working_dtype(array.dtype))


class GradientLARS(ParameterHook):
    """Layer-wise adaptive rate scaling (You et al. 2017).

        trust = norm(param) / (eps + norm(grad) + weight_decay * norm(param))
        grad = trust * (grad + weight_decay * param)

    `trust` is 1 unless `norm(param)` is over `threshold`. The optimizer's learning rate includes
    the paper's trust coefficient.
    """

    name = "GradientLARS"

    def __init__(
        self, threshold: float = 1e-2, weight_decay: float = 0.0, eps: float = 1e-9
    ) -> None:
        self.threshold = threshold
        self.weight_decay = weight_decay
        self.eps = eps

    def _change(self, rule: UpdateRule, param: Variable) -> None:
        arrays: tuple[Gradient, Array] = (param.grad, param.array)
        self._apply(_lars, *arrays, *map(_norm, arrays))
