"""Ops that are linear maps, and so their own derivatives."""

from __future__ import annotations

from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import Op, Tangents
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.devices import Device
from chainer_lite.kernels.arrays import basic


class LinearOp(Op):
    """An op that is linear in the inputs which it does not retain. Its `vjp` is its adjoint.

    The inputs that it retains are constants that choose the map, such as indexes or a mask.
    """

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        constants = dict(zip(self._retained_inputs, retained, strict=True))
        given = [t for index, t in enumerate(tangents) if t is not None and index not in constants]
        if not given:
            return None
        operands = [
            constants[index]
            if index in constants
            else zeros_like(x, given[0].device)
            if t is None
            else t
            for index, (x, t) in enumerate(zip(self.inputs, tangents, strict=True))
        ]
        return self.fresh().apply(operands)


def zeros_like(x: Variable | VariableNode, device: Device) -> Variable:
    return new_variable(basic.full(x.shape, 0, x.dtype, device), False)
