"""The op of all elementwise special functions, and the pieces that their derivatives share."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.numpy_dispatch import implements, on_arrays
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.shaping import aligned, cast, spread_to, sum_to
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT64, complex_dtype, is_complex
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.numpy_adapters.operands import in_one_precision, together
from chainer_lite.kernels.special import pointwise as kernels

# The derivative by one argument, from the result and all the arguments.
Partial = Callable[..., Variable]


@dataclasses.dataclass(frozen=True, eq=False)
class Special:
    """An elementwise function of Variables of one precision, which broadcast.

    A kernel computes it as `function(*constants, *arrays)`, where a string names one of SciPy's.
    `partials` has an entry for each argument: a Partial, or its name if it has no derivative.
    """

    name: str
    function: str | Callable[..., Array]
    partials: tuple[Partial | str, ...]
    constants: tuple[Any, ...] = ()
    takes_complex: bool = False  # as its last argument, in which it is holomorphic
    zero_is_exact: bool = False  # so a partial of 0 cancels an infinite gradient

    def __call__(self, *inputs: Variable) -> Variable:
        if any(is_complex(x.dtype) for x in (inputs[:-1] if self.takes_complex else inputs)):
            raise TypeError(f"{self.name} has no derivative for these complex arguments.")
        return Pointwise(self).apply(inputs)[0]

    def __repr__(self) -> str:
        return self.name


class Pointwise(Op):
    special: Special

    _retained_outputs = (0,)
    vjp_takes_variables = True

    def __post_init__(self) -> None:
        self._retained_inputs = tuple(range(len(self.special.partials)))

    def compute(self, *inputs: Array) -> Array:
        return kernels.evaluate(self.special.function, self.special.constants, inputs)

    def _chained(self, index: int, change: Variable, retained: Inputs) -> Variable:
        partial = self.special.partials[index]
        if isinstance(partial, str):
            raise TypeError(f"{self.special.name} has no rule for its derivative by `{partial}`.")
        slope = partial(retained[-1], *retained[:-1])
        return times(slope, change) if self.special.zero_is_exact else slope * change

    def unsummed(self, index: int, gy: Variable, *retained: Variable) -> Variable:
        """An input's gradient in the output's shape."""
        return self._chained(index, gy, retained)

    def vjp(self, wanted: Wanted, gy: Variable, *retained: Variable) -> Gradients:
        return [
            sum_to(self.unsummed(at, gy, *retained), x.shape) if at in wanted else None
            for at, x in enumerate(self.inputs)
        ]

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        terms = [self._chained(at, t, retained) for at, t in enumerate(tangents) if t is not None]
        return spread_to(sum(terms[1:], terms[0]), retained[-1].shape)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return self.fresh().apply(aligned(inputs, axes))


def of_scipy(name: str, *partials: Partial | str, takes_complex: bool = False) -> Special:
    """The function of this name in `scipy.special`."""
    return Special(f"scipy.special.{name}", name, partials, takes_complex=takes_complex)


def ufunc(name: str, *partials: Partial | str, takes_complex: bool = False) -> Special:
    """`of_scipy`, which also becomes the adapter of that ufunc."""
    special = of_scipy(name, *partials, takes_complex=takes_complex)
    implements(special.name)(lambda *args: special(*in_one_precision(*args)))
    return special


def in_double(*values: Any) -> list[Variable]:
    """The values as Variables of float64, or of complex128 where they are complex."""
    return [
        cast(x, complex_dtype(FLOAT64) if is_complex(x.dtype) else FLOAT64)
        for x in in_one_precision(*values)
    ]


def as_complex(x: Variable) -> Variable:
    return x if is_complex(x.dtype) else cast(x, complex_dtype(x.dtype))


def check_real(name: str, *inputs: Variable) -> None:
    if any(is_complex(x.dtype) for x in inputs):
        raise TypeError(f"{name} has no derivative for complex arguments.")


def constant(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Variable:
    """The result of a function of NumPy's, through which no derivative passes."""
    return as_variable(on_arrays(function, *args, **kwargs))


def number(value: float, like: Variable) -> Variable:
    return together(like, value)[1]


def choose(mask: Any, x: Variable | float, y: Variable | float) -> Variable:
    """`where`, for a Variable and a number too."""
    return where(mask, *together(x, y))


def _one_unless_nan(y: Variable, *inputs: Variable) -> Variable:
    return where(on_arrays(np.isnan, y), number(np.nan, y), number(1, y))


_with_value = Special("with_value", kernels.second, (_one_unless_nan, "value"))


def with_value(formula: Variable, value: Any) -> Variable:
    """A constant value, with the derivatives of a formula for it. Where it is NaN, so are they."""
    return _with_value(formula, as_variable(value))


times: Special = Special(
    "times", kernels.times, (lambda z, x, y: y, lambda z, x, y: x), zero_is_exact=True
)


@functools.cache
def quotient(power: int = 1) -> Special:
    """`x / y ** power`. Where x is 0, it is 0 and so are its derivatives by y."""
    partials = (
        lambda z, x, y: quotient(power)(number(1, x), y),
        lambda z, x, y: -power * quotient(power + 1)(x, y),
    )
    return Special("quotient", kernels.quotient, partials, (power,))


def reciprocal(x: Variable) -> Variable:
    return quotient()(number(1, x), x)


# SciPy gives no warning at a pole or outside a domain, so its derivatives should give none.
log = Special("log", np.log, (lambda y, x: reciprocal(x),))
log1p = Special("log1p", np.log1p, (lambda y, x: reciprocal(1 + x),))
exp = Special("exp", np.exp, (lambda y, x: y,), takes_complex=True)
