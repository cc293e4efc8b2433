"""Users' ops for `x ** 3 * w`, written in each of the ways that people write them."""

import chainer_lite as ch
from chainer_lite import functions as F


class OnVariables(ch.FunctionNode):
    def forward(self, inputs):
        self.retain_inputs((0, 1))
        x, w = inputs
        return (x**3 * w,)

    def backward(self, indexes, gys):
        (x, w), (gy,) = self.get_retained_inputs(), gys
        return 3 * x**2 * w * gy, x**3 * gy


class FromItsOutput(OnVariables):
    def forward(self, inputs):
        self.retain_outputs((0,))
        return super().forward(inputs)

    def backward(self, indexes, gys):
        (x, w), (y,) = self.get_retained_inputs(), self.get_retained_outputs()
        return 3 * y / x * gys[0], y / w * gys[0]


class Accumulating(OnVariables):
    def backward_accumulate(self, indexes, gys, gxs):
        own = OnVariables.backward(self, indexes, gys)
        return [own[i] if gx is None else own[i] + gx for i, gx in zip(indexes, gxs, strict=True)]


class WithRules(OnVariables):
    def jvp(self, tangents, x, w):
        tx, tw = [0 if t is None else t for t in tangents]
        return 3 * x**2 * w * tx + x**3 * tw

    def batch(self, inputs, axes):
        return WithRules().apply(F.broadcast(*inputs))


class Stashing(ch.FunctionNode):
    """It keeps what `backward` needs in a dict, so it has only a first derivative."""

    def __init__(self):
        self.saved = {}

    def forward(self, inputs):
        x, w = inputs
        self.saved["slopes"] = 3 * x**2 * w, x**3
        return (x**3 * w,)

    def backward(self, indexes, gys):
        return [gys[0] * slope for slope in self.saved["slopes"]]


class OnArrays(Stashing):
    def backward(self, indexes, gys):
        return [ch.Variable(gys[0].array * slope) for slope in self.saved["slopes"]]


class HalfOnArrays(Stashing):
    def backward(self, indexes, gys):
        return [(gys[0] + gys[0].array) * slope / 2 for slope in self.saved["slopes"]]


class Scale(ch.FunctionNode):
    """It has no `backward`."""

    def forward(self, inputs):
        return (inputs[0] * inputs[1],)


class ThroughAnotherOp(Stashing):
    def backward(self, indexes, gys):
        return [Scale().apply((gys[0], slope))[0] for slope in self.saved["slopes"]]


class OldStyle(ch.Function):
    def forward(self, inputs):
        self.cube = inputs[0] ** 3
        return (self.cube * inputs[1],)

    def backward(self, inputs, gys):
        x, w = inputs
        return 3 * x**2 * w * gys[0], self.cube * gys[0]


TWICE_DIFFERENTIABLE = [OnVariables, FromItsOutput, Accumulating, WithRules]
ALL = [*TWICE_DIFFERENTIABLE, Stashing, OnArrays, HalfOnArrays, ThroughAnotherOp, OldStyle]


def function_of(kind):
    return lambda x, w: kind()(x, w) if kind is OldStyle else kind().apply((x, w))[0]


def reference(x, w):
    return x**3 * w
