"""Ops with one planted mistake each. Most are `x * x * w`, and work in any units."""

import dataclasses

import numpy as np

import chainer_lite as ch
from chainer_lite import functions as F


@dataclasses.dataclass
class Mistake:
    """`check` must report it, with a text that matches `says`. Only `also` may report it too."""

    func: object
    check: str
    says: str
    also: tuple


MISTAKES = {}


def planted(check, says, also=()):
    def register(func):
        MISTAKES[func.__name__] = Mistake(func, check, says, also)
        return func

    return register


def point(unit=1, dtype="d"):
    """Values for x and w, of either sign and well away from 0."""
    rng = np.random.RandomState(0)
    values = rng.uniform(0.5, 2, (2, 3, 4)) * rng.choice([-1, 1], (2, 3, 4))
    return list((values * unit).astype(dtype))


class Right(ch.FunctionNode):
    def forward(self, inputs):
        self.retain_inputs((0, 1))
        x, w = inputs
        return (x * x * w,)

    def backward(self, indexes, gys):
        (x, w), (gy,) = self.get_retained_inputs(), gys
        return 2 * x * w * gy, x * x * gy


class RightWithRules(Right):
    """A subclass that overrides `forward` or `backward` must name its rules again."""

    def jvp(self, tangents, x, w):
        terms = zip(tangents, (2 * x * w, x * x), strict=True)
        return sum(t * slope for t, slope in terms if t is not None)

    def batch(self, inputs, axes):
        return type(self)().apply(F.broadcast(*inputs))


class RightPair(ch.FunctionNode):
    """`x * w`, a mask, None, and `x * x`."""

    def forward(self, inputs):
        self.retain_inputs((0, 1))
        x, w = inputs
        return x * w, (x > 0).astype(np.int32), None, x * x

    def backward(self, indexes, gys):
        x, w = self.get_retained_inputs()
        g, h = [x.xp.zeros_like(x.array) if gy is None else gy for gy in (gys[0], gys[3])]
        return g * w + 2 * x * h, g * x


# Derivatives


@planted("backward", r"gradient of inputs\[1\].*not the derivative of `forward`")
class WrongSign(Right):
    def backward(self, indexes, gys):
        gx, gw = super().backward(indexes, gys)
        return gx, -gw


@planted("backward", r"gradient of inputs\[0\].*not the derivative of `forward`")
class FivePercentOff(Right):
    def backward(self, indexes, gys):
        gx, gw = super().backward(indexes, gys)
        return 1.05 * gx, gw


@planted("backward", "not the derivative of `forward`")
class IgnoresUpstream(Right):
    def backward(self, indexes, gys):
        x, w = self.get_retained_inputs()
        return 2 * x * w, x * x


@planted("backward", r"ValueError.*retained no inputs.*in Right.backward, at .*planted.py")
class RetainsNothing(Right):
    def forward(self, inputs):
        return (inputs[0] * inputs[0] * inputs[1],)


@planted("backward", r"gradient of inputs\[1\].*leaves the graph through `.array`", also=["vmap"])
def drops_a_factor_from_the_graph(x, w):
    return x * x * ch.as_array(w)


@planted("backward", r"gradient of inputs\[0\].*not the derivative")
def wrong_in_a_tiny_output(x, w):
    return x * x * w, FivePercentOff().apply((x, w * 2.0**-24))[0]


@planted("double_backward", "second derivative.*computes on arrays")
class TakesAFactorAsAnArray(Right):
    def backward(self, indexes, gys):
        (x, w), (gy,) = self.get_retained_inputs(), gys
        return 2 * x.array * w * gy, x * x * gy


@planted("some_inputs", r"only inputs\[1\] must get a gradient.*for each of its `indexes`")
class CutsItsGradientsShort(Right):
    def backward(self, indexes, gys):
        return super().backward(indexes, gys)[: len(indexes)]


@planted("some_outputs", "only the outputs .* have a gradient.*must take None")
class NeedsEveryUpstream(RightPair):
    def backward(self, indexes, gys):
        x, w = self.get_retained_inputs()
        return gys[0] * w + 2 * x * gys[3], gys[0] * x


@planted("some_outputs", "with zeros for the others.*must take None")
class StopsAtAnUnusedOutput(RightPair):
    def backward(self, indexes, gys):
        return (None, None) if gys[0] is None else super().backward(indexes, gys)


@planted("accumulation", "added to an equal one.*must add each gradient")
class OverwritesTheSum(Right):
    def backward_accumulate(self, indexes, gys, gxs):
        return self.backward(indexes, gys)


@planted("repeated_input", r"inputs\[0\] and inputs\[1\] are one Variable.*by identity")
class KeysItsGradientsByInput(Right):
    def backward(self, indexes, gys):
        found = dict(zip(self.inputs, super().backward(indexes, gys), strict=True))
        return [found[x] for x in self.inputs]


# Writes and state


@planted("inputs_unchanged", "SquaresInPlace.forward has changed its input 0.*in-place")
class SquaresInPlace(Right):
    def forward(self, inputs):
        self.retain_inputs((0, 1))
        x, w = inputs
        x *= x
        return (x * w,)


@planted("inputs_unchanged", "SquaresInPlace.forward has changed its input 0")
def overwrites_an_intermediate(x, w):
    return SquaresInPlace().apply((x * 1, w))


@planted("inputs_unchanged", "backward has changed its input 1.*in-place")
class UsesAnInputAsScratch(Right):
    def backward(self, indexes, gys):
        gradients = super().backward(indexes, gys)
        self.get_retained_inputs()[1].array[...] = 0
        return gradients


@planted("upstream_unchanged", "backward has changed the gradient of its output 0.*in-place")
class ScalesUpstreamInPlace(ch.Function):
    def forward(self, inputs):
        return (inputs[0] * inputs[0] * inputs[1],)

    def backward(self, inputs, gys):
        (x, w), (gy,) = inputs, gys
        gy *= x
        return 2 * gy * w, gy * x


@planted("repeatable", "in a second call.*generator of its own")
class DrawsFromItsOwnGenerator(Right):
    generator = np.random.default_rng(0)

    def forward(self, inputs):
        (y,) = super().forward(inputs)
        return (y * self.generator.uniform(0.5, 1, y.shape).astype(y.dtype),)


@planted("repeatable", r"gradient of inputs\[0\] is .* in a second call")
class HasARaceInBackward(Right):
    generator = np.random.default_rng(0)

    def backward(self, indexes, gys):
        gx, gw = super().backward(indexes, gys)
        return gx * self.generator.uniform(0.98, 1.02, gx.shape).astype(gx.dtype), gw


def refilled(buffers, array):
    buffer = buffers.setdefault((array.shape, array.dtype), np.empty_like(array))
    buffer[...] = array
    return buffer


@planted("independent_calls", "of output 0 is .* after a call on other inputs.*share a buffer")
class ReusesItsOutput(Right):
    buffers = {}  # noqa: RUF012

    def forward(self, inputs):
        return (refilled(self.buffers, *super().forward(inputs)),)


@planted("independent_calls", r"gradient of inputs\[0\] is .* after a call.*share a buffer")
class ReusesItsGradient(ScalesUpstreamInPlace):
    buffers = {}  # noqa: RUF012

    def backward(self, inputs, gys):
        (x, w), (gy,) = inputs, gys
        return refilled(self.buffers, 2 * x * w * gy), x * x * gy


@planted("independent_calls", "after a call on other inputs.*on the class")
class SavesOnTheClass(ScalesUpstreamInPlace):
    def forward(self, inputs):
        type(self).saved = inputs
        return super().forward(inputs)

    def backward(self, inputs, gys):
        x, w = type(self).saved
        return 2 * x * w * gys[0], x * x * gys[0]


ONE_INSTANCE = Right()


@planted("independent_calls", "applied more than once.*new instance of the op for each call")
def applies_one_instance_again(x, w):
    return ONE_INSTANCE.apply((x, w))


@planted("independent_calls", "after a call on other inputs.*on the class")
class KeepsItsMaskOnTheClass(ch.FunctionNode):
    def forward(self, inputs):
        type(self).mask = (inputs[0] > 0).astype(inputs[0].dtype)
        return (inputs[0] * self.mask,)

    def backward(self, indexes, gys):
        return gys[0] * self.mask, None

    def batch(self, inputs, axes):
        return type(self)().apply(F.broadcast(*inputs))


@planted("backward_twice", "second backward pass.*what `forward` has saved")
class UsesUpWhatItSaved(ch.Function):
    def forward(self, inputs):
        x, w = inputs
        self.slope = 2 * x * w
        return (x * x * w,)

    def backward(self, inputs, gys):
        self.slope *= gys[0]
        return self.slope.copy(), inputs[0] * inputs[0] * gys[0]


@planted("no_backprop", "in no_backprop_mode.*whether a graph is built")
class HasAShortcutForInference(Right):
    def forward(self, inputs):
        x, w = inputs
        return super().forward(inputs) if ch.config.enable_backprop else (x * abs(x) * w,)


@planted("no_backprop", r"returned result\[0\] in this check, but result\[0\], result\[1\] at")
def drops_an_output_for_inference(x, w):
    return x * x * w, (x * w if ch.config.enable_backprop else None)


# Layouts and dtypes


@planted("layouts", "of output 0 is .* in Fortran order")
class IsNoisyUnlessContiguous(Right):
    generator = np.random.default_rng(0)

    def forward(self, inputs):
        (y,), share = super().forward(inputs), 0.03 * (not inputs[0].flags.c_contiguous)
        return (y * self.generator.uniform(1 - share, 1 + share, y.shape).astype(y.dtype),)


@planted("layouts", "in Fortran order.*contiguous")
class WritesThroughRavel(Right):
    def forward(self, inputs):
        y = np.zeros_like(inputs[0])
        y.ravel()[:] = super().forward(inputs)[0].ravel()
        return (y,)


def as_a_pointer_sees(array):
    flags = array.flags
    if flags.c_contiguous or flags.f_contiguous:
        return array
    return np.lib.stride_tricks.as_strided(
        array, strides=np.empty(array.shape, array.dtype).strides
    )


@planted("layouts", "of output 0 is .* with gaps between their elements.*raw pointer")
class IgnoresStrides(Right):
    def forward(self, inputs):
        return super().forward(tuple(map(as_a_pointer_sees, inputs)))


@planted("layouts", r"gradient of inputs\[0\] is .* upstream gradient that is broadcast")
class MisreadsABroadcastUpstream(ScalesUpstreamInPlace):
    def backward(self, inputs, gys):
        (x, w), (gy,) = inputs, gys
        gy = as_a_pointer_sees(gy) if 0 in gy.strides else gy
        return 2 * x * w * gy, x * x * gy


@planted("layouts", "for arrays that are read-only: ValueError.*writable")
class NeedsWritableInputs(Right):
    def forward(self, inputs):
        np.multiply(inputs[0], 1, out=inputs[0])
        return super().forward(inputs)


@planted("float32", "Output 0 of Promotes is float64 for inputs of float32.*NumPy scalar")
class Promotes(Right):
    def forward(self, inputs):
        return (super().forward(inputs)[0] * np.float64(1),)


@planted("float32", "in float32: InvalidType.*is float64, but should be float32.*fixed dtype")
class PromotesItsGradient(ScalesUpstreamInPlace):
    def backward(self, inputs, gys):
        (x, w), (gy,) = inputs, gys
        return np.full(x.shape, 2.0) * x * w * gy, x * x * gy


@planted("float32", "in float32, but .* in float64.*Code for one dtype")
class WrongInNarrowDtypes(Right):
    def forward(self, inputs):
        (y,) = super().forward(inputs)
        return (y if y.dtype == np.float64 else y * y.dtype.type(1.01),)


# Transforms


@planted("jvp", "by jvp.* by backward.*`jvp` disagrees with its `backward`")
class WrongTangent(RightWithRules):
    def jvp(self, tangents, x, w):
        return super().jvp(tangents, x, w * 1.05)


@planted("jvp", r"with tangents for inputs\[0\]: .*does not take None")
class NeedsEveryTangent(RightWithRules):
    def jvp(self, tangents, x, w):
        return 2 * x * w * tangents[0] + x * x * tangents[1]


@planted("vmap", "under vmap.* in a loop.*mixes the examples")
class MixesTheExamples(RightWithRules):
    def batch(self, inputs, axes):
        x, w = F.broadcast(*inputs)
        return Right().apply((x, w[::-1]))


@planted("vmap", "with no graph.*takes a shared input for a batched one")
class AssumesAllAreBatched(RightWithRules):
    def batch(self, inputs, axes):
        x, w = inputs
        return Right().apply((x, F.reshape(w, x.shape)))


@planted("vmap", "BatchedValueError.*branches on it")
def branches_on_its_input(x, w):
    return x * x * w if x.array.any() else x


@planted("jacobian", "for a batch of upstream gradients: BatchedValueError.*must not take")
class LooksAtABatchedUpstream(RightWithRules):
    batch = RightWithRules.batch

    def backward(self, indexes, gys):
        return super().backward(indexes, gys) if gys[0].array.size else (None, None)


class SparesLeaves(Right):
    """It takes an input that no op has made for data, which needs no gradient."""

    def backward(self, indexes, gys):
        gx, gw = super().backward(indexes, gys)
        return gx * (self.inputs[0].creator is not None), gw


@planted("compile", "in a replay of the forward.* eagerly.*outside the graph of func")
def looks_at_the_graph(x, w):
    return SparesLeaves().apply((x * 2, w))[0]
