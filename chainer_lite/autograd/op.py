"""The base classes of built-in ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from chainer_lite.autograd import backprop  # still loading: see the end of `variable`
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.gradient_forms import densified
from chainer_lite.autograd.variable import Operand, Variable, as_array, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.configuration import config
from chainer_lite.support.declarations import is_ours

Wanted = Sequence[int]  # the indexes of the inputs whose gradients are needed
Gradients = Sequence[Operand]  # one for each input; None where it is zero or not wanted

_USER_METHODS = {"backward", "backward_accumulate", "check_type_forward"}


class Op(FunctionNode):
    """An op that does all its array work in kernels, and whose derivative is written once.

    `vjp` is built from other ops' `of`, which takes arrays or Variables. An ordinary backward
    pass gives it arrays and builds no graph. Double backprop and hooks give it Variables.

    The function that applies an Op has already checked its inputs.
    """

    _is_built_in = True
    # True if nothing else refers to the arrays that `vjp` returns, which saves copying them.
    makes_new_gradients = False
    # True if `vjp_on_arrays` also takes Variables, so that double backprop can defer sums too.
    defers_gradients = False
    # True if applying it again gives the same result and has no other effect.
    is_pure = True

    def __init_subclass__(cls) -> None:
        if not is_ours(cls) and not _USER_METHODS.isdisjoint(vars(cls)):
            cls._is_built_in = False

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """Return the output array, or a tuple of them."""
        raise NotImplementedError

    def vjp(self, *operands: Any, **_: Any) -> Gradients:
        """Called as `vjp(wanted, *grad_outputs, *retained_inputs, *retained_outputs)`."""
        return (None,) * len(self.inputs)

    def of(self, *inputs: Operand) -> Operand:
        """The first output: a Variable if the first input is one, and otherwise an array."""
        return (self.apply(inputs) if isinstance(inputs[0], Variable) else self.forward(inputs))[0]

    def all_of(self, *inputs: Operand) -> tuple[Operand, ...]:
        """Like `of`, for all outputs."""
        return self.apply(inputs) if isinstance(inputs[0], Variable) else self.forward(inputs)

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        outputs = self.compute(*inputs)
        return outputs if type(outputs) is tuple else (outputs,)

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Variable | None]:
        retained = self.get_retained_inputs() + self.get_retained_outputs()
        gradients = self.vjp(target_input_indexes, *grad_outputs, *retained)
        return [gradients[index] for index in target_input_indexes]

    def vjp_on_arrays(self, wanted: Wanted, *operands: Array) -> Gradients:
        """Called with the outputs' gradients."""
        for index in self._retained_inputs:
            operands += (self.inputs[index]._data,)
        return self.vjp(wanted, *operands, *self._output_arrays)


class FusedOp(Op):
    """A heavy op whose `vjp` calls kernels directly, and so takes only arrays.

    Higher derivatives are those of `decomposition`, the same function made of simpler ops. It must
    retain all its inputs.
    """

    makes_new_gradients = True

    def decomposition(self, *inputs: Any, **_: Any) -> Any:
        """Return the output Variable, or a tuple of them."""
        raise NotImplementedError

    def backward(
        self, target_input_indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]
    ) -> Sequence[Variable | None]:
        if not config.enable_backprop:
            arrays = self.vjp_on_arrays(target_input_indexes, *map(as_array, grad_outputs))
            return [as_variable(densified(arrays[index])) for index in target_input_indexes]
        # Fresh nodes keep the inputs apart even where one was computed from another.
        inputs = Identity().apply(self.get_retained_inputs())
        outputs = self.decomposition(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        used = [(y, gy) for y, gy in zip(outputs, grad_outputs, strict=True) if gy is not None]
        return backprop.grad(
            [y for y, _ in used],
            [inputs[index] for index in target_input_indexes],
            [gy for _, gy in used],
            enable_double_backprop=True,
        )


class Identity(Op):
    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        return inputs

    def vjp(self, wanted: Wanted, *gys: Operand) -> Gradients:
        return gys
