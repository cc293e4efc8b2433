"""Functions that rearrange or repeat the elements of an array."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axes, as_integers, check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import (
    follows_numpy,
    has_fractions,
    implements,
    on_arrays,
    variables_in,
)
from chainer_lite.autograd.ops.shaping import Copy, broadcast_to, cast, reshape, transpose
from chainer_lite.autograd.traced.array import is_real_variable
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.backends.arrays import as_ndarray, is_array
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.array import axes as axis_ops
from chainer_lite.functions.array.padding import pad
from chainer_lite.functions.array.repeating import broadcast_shape, repeat, tile
from chainer_lite.functions.numpy_adapters.operands import (
    dtype_of,
    has_variable,
    in_one_precision,
    together,
    with_ndim,
)
from chainer_lite.functions.numpy_adapters.rearranging import padded


@implements(np.reshape)
def _reshape(a: Variable, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Variable:
    check_choice("reshape", "order", order, "C", "F")  # the others depend on the memory layout
    shape = as_integers("reshape", "shape", newshape if shape is None else shape)
    return reshape(a, shape) if order == "C" else reshape(a.T, shape[::-1]).T


@implements(np.ravel)
def _ravel(a: Variable, order: str = "C") -> Variable:
    return _reshape(a, a.size, order)


@implements(np.copy)
def _copy(a: Variable) -> Variable:
    return Copy().apply((a,))[0]


@implements(np.astype)
def _astype(x: Variable, dtype: Any, *, copy: bool = True) -> Variable:
    return _copy(x) if copy and x.dtype == dtype else cast(x, dtype)


@implements(np.full_like)
def _full_like(a: Variable, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if not any(map(is_real_variable, variables_in([fill_value]))):
        return on_arrays(np.full_like, a, fill_value, dtype, shape=shape)
    x, fill_value = together(a, fill_value)
    if dtype is None:
        dtype = dtype_of(a) if follows_numpy.get() or isinstance(a, Variable) else x.dtype
    if not is_inexact(np.dtype(dtype)):
        raise TypeError(
            f"full_like: an array of {np.dtype(dtype)} cannot hold a value with a derivative."
        )
    return _copy(broadcast_to(cast(fill_value, dtype), x.shape if shape is None else shape))


@implements(np.transpose)
def _transpose(a: Variable, axes: Any = None) -> Variable:
    return transpose(a, axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Variable) -> Variable:
    return axis_ops.swapaxes(x, -1, -2)


@implements(np.swapaxes)
def _swapaxes(a: Variable, axis1: int, axis2: int) -> Variable:
    return axis_ops.swapaxes(a, axis1, axis2)


@implements(np.moveaxis)
def _moveaxis(a: Variable, source: Any, destination: Any) -> Variable:
    return axis_ops.moveaxis(a, source, destination)


@implements(np.rollaxis)
def _rollaxis(a: Variable, axis: int, start: int = 0) -> Variable:
    return axis_ops.rollaxis(a, axis, start)


@implements(np.squeeze)
def _squeeze(a: Variable, axis: Any = None) -> Variable:
    return axis_ops.squeeze(a, axis)


@implements(np.expand_dims)
def _expand_dims(a: Variable, axis: Any) -> Variable:
    ndim = a.ndim + len(as_integers("expand_dims", "axis", axis))
    new, lengths = as_axes("expand_dims", axis, ndim), iter(a.shape)
    return reshape(a, [1 if position in new else next(lengths) for position in range(ndim)])


def _each(arrays: tuple[Any, ...]) -> list[Variable]:
    """Variables for arrays that are not combined. So those that are Variables keep their dtypes."""
    if follows_numpy.get():
        device = next(variables_in(arrays)).device
        return [
            together(x)[0]
            if has_fractions([x])
            else as_variable(x if is_array(x) or has_variable(x) else device.send(as_ndarray(x)))
            for x in arrays
        ]
    pairs = zip(arrays, in_one_precision(*arrays), strict=True)
    return [x if is_real_variable(x) else converted for x, converted in pairs]


def _at_least(ndim: int, *arys: Any) -> Variable | tuple[Variable, ...]:
    ys = [with_ndim(x, min(ndim, 2)) for x in _each(arys)]
    ys = [y[..., None] if y.ndim < ndim else y for y in ys]
    return ys[0] if len(ys) == 1 else tuple(ys)


for _ndim, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    implements(_function)(functools.partial(_at_least, _ndim))


@implements(np.broadcast_to)
def _broadcast_to(array: Variable, shape: Any) -> Variable:
    return broadcast_to(array, shape)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Variable, ...]:
    xs = _each(args)
    shape = broadcast_shape("broadcast_arrays", *xs)
    return tuple([broadcast_to(x, shape) for x in xs])


@implements(np.meshgrid)
def _meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Variable, ...]:
    check_choice("meshgrid", "indexing", indexing, "xy", "ij")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = tuple(
        reshape(x, [x.size if position == axis else 1 for position in range(len(xi))])
        for x, axis in zip(_each(xi), axes, strict=True)
    )
    grids = grids if sparse else _broadcast_arrays(*grids)
    return tuple(map(_copy, grids)) if copy else grids


@implements(np.flip)
def _flip(m: Variable, axis: Any = None) -> Variable:
    return axis_ops.flip(m, axis)


@implements(np.flipud)
def _flipud(m: Variable) -> Variable:
    return axis_ops.flipud(m)


@implements(np.fliplr)
def _fliplr(m: Variable) -> Variable:
    return axis_ops.fliplr(m)


@implements(np.rot90)
def _rot90(m: Variable, k: int = 1, axes: Any = (0, 1)) -> Variable:
    if len(plane := as_axes("rot90", axes, m.ndim)) != 2:
        raise InvalidType(f"rot90: axes must be two axes, but is {axes!r}.")
    flipped = axis_ops.flip(m, ((), plane[1], plane, plane[0])[k % 4])
    return axis_ops.swapaxes(flipped, *plane) if k % 2 else flipped


@implements(np.tile)
def _tile(A: Variable, reps: Any) -> Variable:
    active_tracer().concretize(reps, "`numpy.tile`")
    return tile(A, as_integers("tile", "reps", as_array(reps)))


@implements(np.repeat)
def _repeat(a: Variable, repeats: Any, axis: int | None = None) -> Variable:
    active_tracer().concretize(repeats, "`numpy.repeat`")
    return repeat(a, as_array(repeats), axis)


@implements(np.pad)
def _pad(
    array: Variable,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    reflect_type: str | None = None,
    end_values: Any = None,
    stat_length: Any = None,
) -> Variable:
    if has_variable(end_values):
        raise TypeError("pad: `end_values` cannot be Variables.")
    others = (reflect_type, end_values, stat_length)
    if has_variable(constant_values) and mode == "constant" and all(x is None for x in others):
        return padded(array, pad_width, constant_values)
    return pad(
        array,
        pad_width,
        mode,
        constant_values=constant_values,
        reflect_type=reflect_type,
        end_values=end_values,
        stat_length=stat_length,
    )
