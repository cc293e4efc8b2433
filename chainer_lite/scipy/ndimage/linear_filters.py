"""SciPy's linear filters of images."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.ndimage

from chainer_lite.autograd.checks import as_axis
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import FLOAT64, is_inexact
from chainer_lite.functions.array.axes import flip
from chainer_lite.functions.math.exponential import exp
from chainer_lite.functions.numpy_adapters.operands import (
    dtype_of,
    has_variable,
    in_one_precision,
    static,
    together,
)
from chainer_lite.scipy.ndimage.stencils import Boundary


def _image(op: str, input: Any, output: Any, *others: Any) -> Variable:
    """The input as a Variable of its own dtype. If it is plain, one of the others is a Variable."""
    if output is not None:
        raise TypeError(
            f"scipy.ndimage.{op}: the argument `output` is not supported with Variables. Use the "
            "result that it returns."
        )
    if not is_inexact(dtype := dtype_of(input)):
        raise TypeError(
            f"scipy.ndimage.{op}: the result has the input's dtype, and {dtype} can have no "
            "derivative. Make the input float first."
        )
    givers = [input] if has_variable(input) else [v for v in _items(others) if has_variable(v)]
    model = together(givers[0])[0]
    if model.xp is not np:
        raise NotImplementedError(f"scipy.ndimage.{op} has no derivative on a GPU.")
    if has_variable(input):
        return model
    return cast(
        in_one_precision(cast(model, np.promote_types(model.dtype, dtype)), input)[1], dtype
    )


def _items(values: Any) -> list[Any]:
    if not isinstance(values, list | tuple):
        return [values]
    return [item for value in values for item in _items(value)]


def _axes(op: str, axes: Any, ndim: int) -> list[int]:
    given = range(ndim) if axes is None else [axes] if np.ndim(axes) == 0 else axes
    found = [as_axis(op, axis, ndim) for axis in given]
    if len(set(found)) < len(found):
        raise InvalidType(f"{op}: `axes` must differ from each other, but are {axes}.")
    return found


def _each(op: str, name: str, value: Any, count: int) -> list[Any]:
    """An argument that is given once, or for each of `count` axes."""
    if not isinstance(value, list | tuple | range) and getattr(value, "ndim", 0) == 0:
        return [value] * count
    if len(value) != count:
        raise InvalidType(f"{op}: `{name}` has {len(value)} items for {count} axes.")
    return [value[at] for at in range(count)]


def _setting(op: str, name: str, value: Any) -> Any:
    return static(f"ndimage.{op}", name, value)


def _weights(op: str, x: Variable, weights: Any, ndim: int) -> Variable:
    weights = in_one_precision(cast(x, np.promote_types(x.dtype, FLOAT64)), weights)[1]
    if weights.ndim != ndim or not ndim:
        raise InvalidType(f"{op}: `weights` must have {ndim} axes, but has shape {weights.shape}.")
    return weights  # type: ignore[no-any-return]


def _as_correlation(op: str, weights: Variable, origins: list[int]) -> tuple[Variable, list[int]]:
    if op.startswith("correlate"):
        return conj(weights), origins
    pairs = zip(origins, weights.shape, strict=True)
    return flip(weights, None), [-origin - (k % 2 == 0) for origin, k in pairs]


def _add(op: str) -> None:
    @implements(getattr(scipy.ndimage, op))
    def along_many_axes(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Variable:
        x = _image(op, input, output, weights, cval)
        axes = _axes(op, axes, x.ndim)
        weights = _weights(op, x, weights, len(axes))
        origins = dict(zip(axes, _each(op, "origin", origin, len(axes)), strict=True))
        lengths = dict(zip(sorted(axes), weights.shape, strict=True))  # SciPy does not transpose
        weights = reshape(weights, [lengths.get(at, 1) for at in range(x.ndim)])
        stencil = _as_correlation(op, weights, [origins.get(at, 0) for at in range(x.ndim)])
        return Boundary(op, mode, cval).correlate(x, *stencil, skips_zeros=True)

    @implements(getattr(scipy.ndimage, f"{op}1d"))
    def along_one_axis(
        input: Any,
        weights: Any,
        axis: int = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Variable:
        name = f"{op}1d"
        x = _image(name, input, output, weights, cval)
        weights, (origin,) = _as_correlation(name, _weights(name, x, weights, 1), [origin])
        axis = as_axis(name, axis, x.ndim)
        return Boundary(name, mode, cval).correlate_along(x, weights, axis, origin)


_add("convolve")
_add("correlate")


def _width(op: str, sigma: Any) -> float:
    """The number in `sigma`, which decides how many weights there are."""
    if isinstance(sigma, Variable):
        return float(sigma._read(f"`scipy.ndimage.{op}`"))
    return float(_setting(op, "sigma", sigma))


def _bell(op: str, x: Variable, sigma: Any, order: int, truncate: Any, radius: Any) -> Variable:
    """The weights that correlate with a derivative of a Gaussian."""
    width = _width(op, sigma)
    if radius is None:
        radius = int(_setting(op, "truncate", truncate) * width + 0.5)
    if not width or min(operator.index(order), operator.index(radius)) < 0:
        raise InvalidType(
            f"{op}: `sigma` must not be 0, nor `order` or the radius negative "
            f"(sigma: {width}, order: {order}, radius: {radius})."
        )
    model, offsets = (
        cast(x, np.promote_types(x.dtype, FLOAT64)),
        np.arange(radius, -radius - 1, -1.0),
    )
    sigma = sigma if isinstance(sigma, Variable) else width
    _, sigma, t = in_one_precision(model, sigma, offsets)
    variance = sigma * sigma
    bell = exp(-0.5 / variance * (t * t))
    lower, weights = bell, bell / bell.sum()
    for n in range(order):  # the recurrence of Hermite's polynomials
        lower, weights = weights, -(t * weights + n * lower) / variance
    return weights


@implements(scipy.ndimage.gaussian_filter1d)
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Variable:
    op = "gaussian_filter1d"
    x = _image(op, input, output, sigma, cval, truncate)
    weights = _bell(op, x, sigma, order, truncate, radius)
    return Boundary(op, mode, cval).correlate_along(x, weights, as_axis(op, axis, x.ndim))


@implements(scipy.ndimage.gaussian_filter)
def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Variable:
    op = "gaussian_filter"
    y = x = _image(op, input, output, sigma, cval, truncate)
    axes = _axes(op, axes, x.ndim)
    given = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    columns = [_each(op, name, value, len(axes)) for name, value in given.items()]
    for axis, own_sigma, own_order, own_mode, own_radius in zip(axes, *columns, strict=True):
        if _width(op, own_sigma) > 1e-15:
            weights = _bell(op, x, own_sigma, own_order, truncate, own_radius)
            y = Boundary(op, own_mode, cval).correlate_along(y, weights, axis)
    return x * 1 if y is x else y


@implements(scipy.ndimage.uniform_filter1d)
def _uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Variable:
    op = "uniform_filter1d"
    size, x = _setting(op, "size", size), _image(op, input, output, cval, size)
    return Boundary(op, mode, cval).mean_along(x, size, as_axis(op, axis, x.ndim), origin)


@implements(scipy.ndimage.uniform_filter)
def _uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Variable:
    op = "uniform_filter"
    given = {"size": _setting(op, "size", size), "mode": mode, "origin": origin}
    y = x = _image(op, input, output, cval)
    axes = _axes(op, axes, x.ndim)
    columns = [_each(op, name, value, len(axes)) for name, value in given.items()]
    for axis, own_size, own_mode, own_origin in zip(axes, *columns, strict=True):
        if own_size > 1:
            y = Boundary(op, own_mode, cval).mean_along(y, int(own_size), axis, own_origin)
    return x * 1 if y is x else y


@implements(scipy.ndimage.laplace)
def _laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Variable:
    x = _image("laplace", input, output, cval)
    axes = _axes("laplace", axes, x.ndim)
    terms = [
        Boundary("laplace", own_mode, cval).correlate_along(x, [1.0, -2.0, 1.0], axis)
        for axis, own_mode in zip(axes, _each("laplace", "mode", mode, len(axes)), strict=True)
    ]
    return sum(terms[1:], terms[0]) if terms else x * 1


@implements(scipy.ndimage.sobel)
def _sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Variable:
    x = _image("sobel", input, output, cval)
    axis, modes = as_axis("sobel", axis, x.ndim), _each("sobel", "mode", mode, x.ndim)
    for at in [axis, *[other for other in range(x.ndim) if other != axis]]:
        weights = [-1.0, 0.0, 1.0] if at == axis else [1.0, 2.0, 1.0]
        x = Boundary("sobel", modes[at], cval).correlate_along(x, weights, at)
    return x
