"""Ops that are products: linear in each of two factors."""

from __future__ import annotations

from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import Op, Tangents
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.shaping import Reshape
from chainer_lite.autograd.variable import Variable


class BilinearOp(Op):
    """A product of its first two inputs, to which the product rule gives a `jvp`.

    Any further inputs that it retains are constants, such as indexes. A last one that it does not
    retain is a bias, which is added along axis 1.
    """

    _retained_inputs = tuple(range(2))
    makes_new_gradients = True

    def jvp(self, tangents: Tangents, a: Variable, b: Variable, *constants: Variable) -> RuleResult:
        (ta, tb), y = tangents[:2], self._only_output()
        t_bias = tangents[-1] if len(tangents) > 2 + len(constants) else None
        bias_shape = (y.shape[1],) + (1,) * (len(y.shape) - 2) if t_bias is not None else ()
        return sum_of(
            None if ta is None else self.fresh().of(ta, b, *constants),
            None if tb is None else self.fresh().of(a, tb, *constants),
            None if t_bias is None else Reshape(bias_shape).of(t_bias),
            shape=y.shape,
        )
