"""Softmax and its logarithm."""

from __future__ import annotations

from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.checks import as_axis, float_input
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.promotion import Autocast
from chainer_lite.functions.math.exponential import exp
from chainer_lite.kernels.activation import softmax as kernels


class _Normalizing(Op):
    """An op whose derivatives follow from its result y. Those of 16-bit floats use float32."""

    axis: int | Shape

    _autocast = Autocast.FLOAT32
    _retained_outputs = (0,)
    makes_new_gradients = vjp_takes_variables = True
    is_log = False
    batch = along_shifted_axes

    def total(self, x: Variable) -> Variable:
        return Sum(self.axis if isinstance(self.axis, tuple) else (self.axis,), keepdims=True).of(x)

    def gradient(self, gy: Variable, y: Variable) -> Variable:
        raise NotImplementedError

    def tangent(self, t: Variable, y: Variable) -> Variable:
        raise NotImplementedError

    def compute(self, x: Array) -> Array:
        return (kernels.log_softmax if self.is_log else kernels.softmax)(x, self.axis)

    def vjp_on_arrays(self, wanted: Wanted, *gys: Array) -> Gradients:
        return (kernels.gradient(gys[0], self._output_arrays[0], self.axis, self.is_log),)

    def vjp(self, wanted: Wanted, gy: Variable, y: Variable) -> Gradients:
        wide = working_dtype(y.dtype)
        return (cast(self.gradient(cast(gy, wide), cast(y, wide)), y.dtype),)

    def jvp(self, tangents: Tangents, y: Variable) -> RuleResult:
        wide = working_dtype(y.dtype)
        return cast(self.tangent(cast(tangents[0], wide), cast(y, wide)), y.dtype)


class Softmax(_Normalizing):
    def gradient(self, gy: Variable, y: Variable) -> Variable:
        return y * (gy - self.total(y * gy))

    def tangent(self, t: Variable, y: Variable) -> Variable:
        return self.gradient(t, y)  # the Jacobian is symmetric


def softmax(x: Operand, axis: int = 1) -> Variable:
    """`exp(x) / sum(exp(x), axis)`, in the shape of x, with no overflow.

    Logits of +inf share all the mass, and so do logits that are all -inf.

    ```python
    p = F.softmax(np.log(np.array([[1.0, 3.0]], np.float32)))
    assert np.allclose(p.array, [[0.25, 0.75]])
    ```
    """
    x = float_input("softmax", "x", x)
    return Softmax(as_axis("softmax", axis, x.ndim)).apply((x,))[0]


class LogSoftmax(_Normalizing):
    is_log = True

    def gradient(self, gy: Variable, y: Variable) -> Variable:
        return gy - exp(y) * self.total(gy)

    def tangent(self, t: Variable, y: Variable) -> Variable:
        return t - self.total(exp(y) * t)


def log_softmax(x: Operand, axis: int = 1) -> Variable:
    """`x - logsumexp(x, axis)`: the logarithm of `softmax`, finite even where that underflows."""
    x = float_input("log_softmax", "x", x)
    return LogSoftmax(as_axis("log_softmax", axis, x.ndim)).apply((x,))[0]
