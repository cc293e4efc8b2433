"""A formula with its gradients, which are formulas too, and so on to any order."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from chainer_lite.formulas.expressions import Expr, derivative, in_order, operand, substitute
from chainer_lite.formulas.holomorphic import is_holomorphic
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.elementwise.formula import Formula

_NO_GRADIENT = operand("None")  # which is what NumPy's text needs


class Differentiable:
    """The gradients of a formula with one result: derived, or given by the function `grad`.

    Their arrays are the result's gradient, the retained inputs, and the result if that is retained.
    What is retained is what the gradients mention, or with `retains_inputs` just the inputs.
    `derive` differentiates them, at every order.
    """

    def __init__(
        self,
        source: Source,
        grad: Callable[..., Any] | None = None,
        order: int = 0,
        derive: Callable[[Expr, Expr, Expr], Expr | None] = derivative,
        retains_inputs: bool = False,
    ) -> None:
        self.formula = Formula(source)
        self._order, self._derivative, self._has_own_grad = order, derive, grad is not None
        self._gy, self._y = (_unused(name + str(order or ""), source) for name in ("gy", "y"))
        inputs = [operand(name) for name in source.arrays]
        self._exprs = _call_on_symbols(grad) if grad else self._derive(inputs, not retains_inputs)

        mentioned = set(in_order(expr for expr in self._exprs if expr is not None))
        mentioned.update(inputs if retains_inputs else ())
        self.retained_inputs = tuple(i for i, x in enumerate(inputs) if x in mentioned)
        self.retained_outputs = (0,) if self._y in mentioned else ()
        self.is_identity = source.results[0] is inputs[0]
        self.is_shift = len(inputs) == 1 and self._exprs[0] is self._gy
        exprs = [expr for expr in self._exprs if expr is not None]
        computed = {expr for expr in exprs if expr.primitive is not None}
        self.makes_new_gradients = len(computed) == len(exprs)  # equal expressions give one array

    def _derive(self, inputs: list[Expr], uses_result: bool) -> Sequence[Expr | None]:
        (result,) = self.formula.source.results
        exprs = [self._derivative(result, x, self._gy) for x in inputs]
        known = {result: self._y} if uses_result else {}
        return [None if expr is None else substitute(expr, known) for expr in exprs]

    def _gradient_source(self, *results: Expr) -> Source:
        name, inputs, scalars, _ = self.formula.source
        arrays = (str(self._gy.name), *(inputs[index] for index in self.retained_inputs))
        arrays += (str(self._y.name),) * len(self.retained_outputs)
        return Source(f"{name}_grad", arrays, scalars, results)

    @functools.cached_property
    def takes_complex(self) -> bool:
        """A gradient gets complex arrays only from a formula that has taken them."""
        written = [expr for expr in self._exprs if expr is not None and self._has_own_grad]
        return self._order > 0 or is_holomorphic([*self.formula.source.results, *written])

    @functools.cached_property
    def partials(self) -> tuple[Differentiable | None, ...]:
        """The gradient of each input, or None where it is zero."""
        next_order = functools.partial(
            Differentiable, order=self._order + 1, derive=self._derivative
        )
        return tuple(
            None if expr is None else next_order(self._gradient_source(expr))
            for expr in self._exprs
        )

    @functools.cached_property
    def all_gradients(self) -> Source:
        """The partials together, for NumPy alone."""
        exprs = [_NO_GRADIENT if expr is None else expr for expr in self._exprs]
        return self._gradient_source(*exprs)

    @functools.cached_property
    def fused_gradients(self) -> Formula | None:
        """The partials as one kernel, if each is an array of its own."""
        if None in self._exprs or not self.makes_new_gradients:
            return None
        only = self.partials[0] if len(self._exprs) == 1 else None
        return Formula(self.all_gradients) if only is None else only.formula


def _unused(name: str, source: Source) -> Expr:
    """An operand that no input is mistaken for. Beside an input `y`, the result is `y_`."""
    return _unused(name + "_", source) if name in source.arrays + source.scalars else operand(name)


def _call_on_symbols(function: Callable[..., Any]) -> Sequence[Expr | None]:
    exprs = function(**{name: operand(name) for name in inspect.signature(function).parameters})
    return exprs if isinstance(exprs, tuple) else (exprs,)
