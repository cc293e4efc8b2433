"""Moving a Variable between devices, within the graph."""

from __future__ import annotations

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checks import any_input
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import Device, DeviceSpec, get_device
from chainer_lite.kernels.arrays import basic


class Transfer(LinearOp):
    source: Device
    target: Device

    is_pure = False
    batch = as_a_stack

    def compute(self, x: Array) -> Array:
        return basic.send(x, self.target)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Transfer(self.target, self.source).of(gy),)


def copy(x: Operand, dst: DeviceSpec) -> Variable:
    """`x` on the device `dst`, from which its gradient is sent back.

    If it is already there, the result shares its array.
    """
    x = any_input("copy", "x", x)
    return Transfer(x.device, get_device(dst)).apply((x,))[0]
