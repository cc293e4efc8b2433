"""Dropout (Srivastava et al. 2014)."""

from __future__ import annotations

from typing import Any, Literal, overload

from chainer_lite.autograd.batching.constants import drawn, innermost_vmap, stackwise, stop_gradient
from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import any_input, float_input, real_input
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Tangents, Wanted, residual
from chainer_lite.autograd.ops.arithmetic import Mul, like
from chainer_lite.autograd.ops.shaping import broadcast_to
from chainer_lite.autograd.variable import Operand, Variable, new_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import config
from chainer_lite.functions.operands import as_drop_ratio, check_needs_no_gradient
from chainer_lite.kernels.random import draws


class ApplyMask(LinearOp):
    """x times a constant mask of its shape. Unlike a product, it does not retain x."""

    _retained_inputs = (1,)
    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, x: Array, mask: Array) -> Array:
        return Mul().of(x, mask)

    def vjp(self, wanted: Wanted, gy: Operand, mask: Operand) -> Gradients:
        return ApplyMask().of(gy, mask), None


class Dropout(FusedOp):
    """Draws a mask and applies it in one kernel. It is linear, so its rules need only the mask."""

    ratio: float
    mask: Array = residual()
    bits: Array = residual()  # an earlier mask, packed, which `forget` has it apply again

    def compute(self, x: Array) -> Array:
        if self.bits is not None:
            self.mask = draws.unpack_mask(self.bits, x, self.ratio)
            return Mul().of(x, self.mask)
        y, self.mask = draws.dropout(x, self.ratio)
        return y

    def draws(self) -> dict[str, Array]:
        """The attributes with which a new op repeats this one's choice, for `forget`."""
        return {"bits": draws.pack_mask(self.mask)}

    def vjp(self, wanted: Wanted, gy: Array) -> Gradients:
        return (Mul().of(gy, self.mask),)

    def decomposition(self, x: Variable) -> Variable:
        if self.mask is None:
            return ApplyMask().of(x, dropout_mask(x, self.ratio))
        return ApplyMask().of(x, new_variable(self.mask, False))

    def vjp_on_variables(self, wanted: Wanted, *gys: Any) -> Gradients:
        return (self.decomposition(*gys),)

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        return self.decomposition(*tangents)

    def scratch_size(self) -> int:
        return 0


def _draw_mask(x: Array, ratio: float) -> Array:
    return draws.dropout(x, ratio)[1]


def dropout_mask(x: Variable, ratio: float) -> Operand:
    """A new mask for x. Under `vmap` each example gets its own, even if they share x."""
    with device_context("dropout", (x,)):
        mask: Operand = drawn(_draw_mask, x, ratio, lift=stackwise)
    return mask


@overload
def dropout(
    x: Operand, ratio: float = ..., *, mask: Operand | None = ..., return_mask: Literal[False] = ...
) -> Variable: ...
@overload
def dropout(
    x: Operand, ratio: float = ..., *, mask: Operand | None = ..., return_mask: Literal[True]
) -> tuple[Variable, Array | None]: ...
def dropout(
    x: Operand, ratio: float = 0.5, *, mask: Operand | None = None, return_mask: bool = False
) -> Variable | tuple[Variable, Operand | None]:
    """Zero each element with probability `ratio`, and scale the others by `1 / (1 - ratio)`.

    When `config.train` is false, x passes unchanged. `return_mask` also returns the array that x
    was multiplied by (or None), which can be given as `mask` to repeat the same choice. Under
    `vmap` each example draws its own mask.

    ```python
    y = F.dropout(np.ones(100), 0.75)
    assert set(y.array) == {0, 4}
    ```
    """
    is_training = config.train
    ratio = as_drop_ratio("dropout", "ratio", ratio, is_training)
    if not is_training:
        y = any_input("dropout", "x", x)
        return (y, None) if return_mask else y
    x = float_input("dropout", "x", x)
    if mask is not None:
        check_needs_no_gradient("dropout", "mask", mask)
        mask = broadcast_to(like(x, stop_gradient(real_input("dropout", "mask", mask))), x.shape)
    elif innermost_vmap() is not None:
        mask = dropout_mask(x, ratio)
    else:
        node = Dropout(ratio)
        (y,) = node.apply((x,))
        return (y, active_tracer().expose(node.mask)) if return_mask else y
    y = ApplyMask().of(x, mask)
    return (y, active_tracer().expose(stop_gradient(mask))) if return_mask else y
