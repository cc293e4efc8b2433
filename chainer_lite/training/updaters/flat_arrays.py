"""A link's parameters or gradients as one flat array, which one call can send to another device.

The layout is Chainer's: the parameters in the order of their sorted paths, each in C order.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from chainer_lite.autograd.history import before_overwriting
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.backends.devices import copyto, device_guard
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter

__all__ = ["gather_grads", "gather_params", "scatter_grads", "scatter_params"]


def _params_in_order(link: Link) -> list[Parameter]:
    by_path = dict(link.namedparams())
    if lazy := [path for path, param in by_path.items() if param.array is None]:
        raise ValueError(
            f"{lazy[0]} is not initialized, so it has no place in a flat array. Run the link once."
        )
    return [by_path[path] for path in sorted(by_path)]


def _pieces(params: list[Parameter], flat: Array) -> list[tuple[Parameter, Array]]:
    *starts, size = 0, *itertools.accumulate(param.size for param in params)
    if not is_array(flat):
        raise TypeError(f"The link needs a flat array, not a {type(flat).__name__}.")
    if flat.shape != (size,):
        raise ValueError(f"The link needs an array of shape {(size,)}, not {flat.shape}.")
    with device_guard(flat):
        places = zip(params, starts, strict=True)
        return [(param, flat[at : at + param.size].reshape(param.shape)) for param, at in places]


def _gather(link: Link, array_of: Callable[[Parameter], Array | None]) -> Array:
    params = _params_in_order(link)
    device = params[0].device if params else link.device
    dtype = np.result_type(np.float32, *{working_dtype(param.dtype) for param in params})
    with device.create_context():
        flat: Array = device.xp.zeros(sum(param.size for param in params), dtype)
        for param, piece in _pieces(params, flat):
            if (array := array_of(param)) is not None:
                piece[...] = device.send(array)
    return flat


def _copy_for(param: Parameter, piece: Array) -> Array:
    with param.device.create_context():
        return param.device.send_array(piece).astype(param.dtype)


def gather_params(link: Link) -> Array:
    """Return all parameters in one new array on their device: float32, or float64 if any is."""
    return _gather(link, lambda param: param.array)


def gather_grads(link: Link) -> Array:
    """All of a link's gradients in one flat array. A cleared or frozen one gives zeros."""
    return _gather(link, lambda param: None if param._current_grad() is None else param.grad)


def scatter_params(link: Link, array: Array) -> None:
    """Write an array in the layout of `gather_params` into the parameters."""
    pieces = _pieces(params := _params_in_order(link), array)
    before_overwriting(params)
    for param, piece in pieces:
        copyto(param.array, _copy_for(param, piece))


def scatter_grads(link: Link, array: Array) -> None:
    """Set the gradients from an array in the layout of `gather_grads`. Frozen ones get none."""
    params = _params_in_order(link)
    scale = next((param._loss_scale for param in params if param._loss_scale is not None), None)
    for param, piece in _pieces(params, array):
        if param.requires_grad:
            if param._current_grad() is None:  # other devices' gradients have the others' scale
                param._loss_scale = scale
            param.grad = _copy_for(param, piece)
