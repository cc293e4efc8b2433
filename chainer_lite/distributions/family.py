"""The base of the built-in distributions, which leaves them only their mathematics."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.constants import drawn, stop_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import dtype_mismatch, float_input, real_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import broadcast_to, cast, with_example_ndim
from chainer_lite.autograd.variable import Operand, Variable, as_variable, new_variable
from chainer_lite.backends.arrays import Array, ArrayModule, Shape, is_array
from chainer_lite.backends.devices import CPU
from chainer_lite.backends.dtypes import FLOAT64, DType, is_float, is_real_number, working_dtype
from chainer_lite.backends.promotion import autocast_joins
from chainer_lite.configuration import get_dtype
from chainer_lite.distributions.distribution import (
    Distribution,
    Value,
    as_sample_shape,
    register_kl,
)
from chainer_lite.distributions.edges import constant, is_outside, replace
from chainer_lite.functions.math.exponential import exp, sqrt
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.random import sampling
from chainer_lite.tracing.proxy import as_fill

_SHAPED_LIKE_A_DRAW = ("mean", "mode", "variance", "stddev")


def broadcast_shapes(op: str, **shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name}: {shape}" for name, shape in shapes.items())
        raise InvalidType(f"{op}: the batch axes do not broadcast together ({listed}).") from None


def _is_variable(value: object) -> bool:
    """Tell a Variable from a plain array, even from one that a transform stands in for."""
    return isinstance(value, Variable) and not value._stands_for_array


def as_constant(x: Operand) -> Variable:
    """The numbers of an array or a Variable, batched or not, as a Variable with no graph."""
    x = stop_gradient(x)
    return new_variable(x._array, False) if isinstance(x, Variable) else as_variable(x)


def _converted(op: str, name: str, value: Any, like: Variable, dtype: DType) -> Variable:
    """A number, an array or a Variable, in `dtype`. It must go together with `like`."""
    if is_real_number(value) or isinstance(value, np.bool_):
        return as_variable(basic.full((), as_fill(value), dtype, like.device))
    x = real_input(op, name, value)
    differs = _is_variable(value) and is_float(x.dtype) and x.dtype != like.dtype
    if differs and not autocast_joins(x.dtype, like.dtype):
        raise dtype_mismatch(op, name, x.dtype, "the distribution", like.dtype)
    device_context(op, (like, x))
    return cast(x, dtype)


class Family(Distribution):
    """A built-in distribution. This base checks inputs, and settles results' shapes and dtypes.

    A subclass defines `_mean(*operands)` for `mean`, `_log_prob(x, *operands)` for `log_prob`, and
    so on. There are also `_sample(shape, *operands)` and `_kl(other)`. The operands are the
    parameters in the dtype to compute in.
    """

    # For formulas whose large terms cancel, as those with the gamma function do.
    _needs_float64: ClassVar[bool] = False
    _param_names: ClassVar[tuple[str, ...]]
    _support: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        if "_kl" in vars(cls):
            register_kl(cls, cls)(_kl_within_family)

    def _adopt(self, event_axes: tuple[int, ...] = (), /, **given: Any) -> list[Variable]:
        """Take the parameters. `event_axes` says how many last axes of each are not the batch's.

        Numbers and plain arrays take the dtype of the first Variable, or else of the first array.
        """
        op = type(self).__name__
        leaders = [name for name, value in given.items() if _is_variable(value)]
        leaders += [
            name for name, value in given.items() if is_array(value) or isinstance(value, Variable)
        ]
        if leaders:
            self._like = in_float32(float_input(op, leaders[0], given[leaders[0]]))
        else:
            self._like = as_variable(basic.full((), 0, get_dtype(), CPU))
        like = self._like
        self._given = {name: _converted(op, name, x, like, like.dtype) for name, x in given.items()}

        batches = {}
        for (name, x), count in zip(
            self._given.items(), event_axes or [0] * len(given), strict=True
        ):
            if x.ndim < count or 0 in x.shape[x.ndim - count :]:
                layout = f"(...{', n' * count}) with n at least 1"
                raise InvalidType(f"{op}: {name} must have shape {layout}, not {x.shape}.")
            batches[name] = x.shape[: x.ndim - count]
        self._batch_shape = broadcast_shapes(op, **batches)
        return list(self._given.values())

    def _one_of(self, **choices: Value | None) -> dict[str, Value]:
        given = {name: value for name, value in choices.items() if value is not None}
        if len(given) != 1:
            raise ValueError(f"{type(self).__name__} takes exactly one of {' and '.join(choices)}.")
        return given

    @property
    def batch_shape(self) -> Shape:
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    def params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._param_names}

    @property
    def support(self) -> str:
        return self._support or super().support

    @property
    def xp(self) -> ArrayModule:
        return self._like.xp

    @property
    def _wide_dtype(self) -> DType:
        return FLOAT64 if self._needs_float64 else working_dtype(self._like.dtype)

    @property
    def _points_dtype(self) -> DType:
        return self._wide_dtype

    def _wide(self, name: str) -> Variable:
        return cast(self._given[name], self._wide_dtype)

    def _operands(self) -> tuple[Variable, ...]:
        return tuple(map(self._wide, self._given))

    def _narrow(self, y: Variable) -> Variable:
        return cast(y, self._like.dtype)

    def _parameter(self, name: str, derive: Callable[[], Variable]) -> Variable:
        """A parameter as it was given, or else derived from those that were."""
        return self._given[name] if name in self._given else self._narrow(derive())

    def _result(self, y: Variable, shape: Shape) -> Variable:
        return self._narrow(y if y.shape == shape else broadcast_to(y, shape))

    def _rule(self, name: str) -> Callable[..., Variable]:
        rule: Callable[..., Variable] | None = getattr(self, f"_{name}", None)
        if rule is None:
            raise self._lacks(name)
        return rule

    def _compute(self, name: str, *points: Value) -> Variable:
        rule, batch, event = self._rule(name), self.batch_shape, self.event_shape
        if not points:
            repeats = 2 if name == "covariance" else name in _SHAPED_LIKE_A_DRAW
            return self._result(rule(*self._operands()), batch + event * repeats)
        op = f"{type(self).__name__}.{name}"
        x = _converted(op, "x", points[0], self._like, self._points_dtype)
        split = x.ndim - len(event)
        if split < 0 or x.shape[split:] != event:
            raise InvalidType(f"{op}: the shape of x, {x.shape}, must end with {event}.")
        shape = broadcast_shapes(op, x=x.shape[:split], batch_shape=batch)
        if name == "icdf":
            x = replace(is_outside(x, 0, 1), np.nan, x)
        return self._result(rule(x, *self._operands()), shape)

    def _prob(self, x: Variable, *operands: Variable) -> Variable:
        return exp(self._rule("log_prob")(x, *operands))

    def _stddev(self, *operands: Variable) -> Variable:
        return sqrt(self._rule("variance")(*operands))

    def sample_n(self, n: int) -> Variable:
        (count,) = as_sample_shape(f"{type(self).__name__}.sample_n", "n", (n,))
        shape = (count, *self.batch_shape, *self.event_shape)
        draws = self._rule("sample")(shape, *self._operands())
        return self._narrow(draws) if is_float(draws.dtype) else draws

    def _noise(self, routine: str, shape: Shape) -> Variable:
        """Draws that need no parameters, through whose transformation gradients can pass."""
        like = constant(0, self._like, self._wide_dtype)
        return self._drawn(functools.partial(sampling.noise, routine), shape, like)

    def _draw(
        self, routine: str, domain: sampling.Domain, shape: Shape, **parameters: Variable
    ) -> Variable:
        """Draws that pass no gradient to these parameters."""
        what = f"{type(self).__name__}.sample: {' and '.join(parameters)}"
        kernel = functools.partial(sampling.draw, what, routine, domain)
        return self._drawn(kernel, shape, *parameters.values())

    def _drawn(
        self, kernel: Callable[..., Array], shape: Shape, *parameters: Variable, own_axes: int = 0
    ) -> Variable:
        """`kernel(shape, *parameters)`. Under `vmap` one call gives each example its own draws.

        Apart from its last `own_axes`, each parameter broadcasts to `shape`.
        """

        def draw(shape: Shape, _: Array, *arrays: Array) -> Array:
            return kernel(shape, *arrays)

        def lift(shape: Shape, like: Variable, *operands: Operand) -> Sequence[Any]:
            ndim = len(shape) + own_axes
            own = [with_example_ndim(x, ndim) if isinstance(x, Variable) else x for x in operands]
            return (len(like), *shape), like, *own

        # Shared parameters go as arrays, which are not repeated. `_like` counts the examples.
        operands = map(stop_gradient, parameters)
        return as_constant(drawn(draw, shape, self._like, *operands, lift=lift))


def _kl_within_family(dist1: Family, dist2: Family) -> Variable:
    op = "kl_divergence"
    if dist1._like.dtype != dist2._like.dtype:
        raise InvalidType(f"{op}: dist1 is {dist1._like.dtype} but dist2 is {dist2._like.dtype}.")
    device_context(op, (dist1._like, dist2._like))
    check_same_events(dist1, dist2)
    shape = broadcast_shapes(op, dist1=dist1.batch_shape, dist2=dist2.batch_shape)
    return dist1._result(dist1._rule("kl")(dist2), shape)


def check_same_events(dist1: Distribution, dist2: Distribution) -> None:
    if dist1.event_shape != dist2.event_shape:
        raise InvalidType(
            f"kl_divergence: the event shapes differ: {dist1.event_shape} and {dist2.event_shape}."
        )
