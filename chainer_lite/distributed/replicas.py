"""Keeping the copies of a model alike: the same values, and the mean of their gradients."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import copyto
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.distributed.group import Group
from chainer_lite.kernels.arrays import buckets, multi_tensor
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter

_FROZEN, _UNINITIALIZED, _CLEARED, _HAS_GRADIENT = range(4)


def distinct_params(model: Link) -> list[Parameter]:
    return list(dict.fromkeys(model.params()))


def share_params(group: Group, params: Sequence[Parameter], *, zeros_yield: bool = False) -> bool:
    """Give each the values of the lowest rank that has any. Tell whether some were replaced.

    With `zeros_yield`, an array of zeros counts as having no values.
    """
    own = [
        None if p.array is None or (zeros_yield and not p.array.any()) else (p.shape, str(p.dtype))
        for p in params
    ]
    by_rank = group._from_all(f"a broadcast of {len(params)} parameters", own)
    has_replaced = False
    for param, layouts in zip(params, zip(*by_rank, strict=True), strict=True):
        if len(found := set(layouts) - {None}) > 1:
            raise ValueError(f"The parameter {param.name} differs between ranks: {sorted(found)}.")
        if found:
            root = layouts.index(found.pop())
            values = group.bcast_obj(
                to_host(param.array) if group.rank == root else None, root=root
            )
            if param.array is None:
                param.array = param.device.send(values)
            elif not np.array_equal(to_host(param.array), values, equal_nan=True):
                copyto(param.array, values)
                has_replaced = True
    return has_replaced


def persistent_values(model: Link) -> list[tuple[Link, str, Any]]:
    links = dict.fromkeys(model.links())
    return [
        (link, name, getattr(link, name)) for link in links for name in sorted(link._persistent)
    ]


def share_persistent_values(group: Group, model: Link) -> None:
    """Give them the values of rank 0, unless that has none yet."""
    places = persistent_values(model)
    group._roll_call(f"a broadcast of {len(places)} persistent values")
    values = group.bcast_obj([to_host(x) if is_array(x) else x for *_, x in places])
    for (link, name, _), value in zip(places, values, strict=True):
        if group.rank and value is not None:
            link._take_persistent(name, value)


def _state_of(param: Parameter) -> int:
    if not param.requires_grad:
        return _FROZEN
    if param._array is None:
        return _UNINITIALIZED
    return _CLEARED if param._current_grad() is None else _HAS_GRADIENT


def mean_gradients(
    group: Group,
    params: Sequence[Parameter],
    dtype: DType | None,
    loss_scale: Any = None,
) -> None:
    """Average the gradients that any rank has. They travel as `dtype`.

    A rank that lacks one adds zeros. `loss_scale` stands in if no rank can tell its own.
    """
    scales = [param._loss_scale for param in params if param._loss_scale is not None]
    on_host = [scale for scale in scales[:1] if not is_gpu_array(scale)]
    own = bytes(map(_state_of, params)), on_host
    answers = group._from_all(f"the mean gradient of {len(params)} parameters", own)
    states = np.array([np.frombuffer(state, np.uint8) for state, _ in answers])
    told = [scale for _, some in answers for scale in some]
    scale = [*scales, *told, loss_scale][0]
    if len(different := {f"{float(scale):.9g}" for scale in told}) > 1:
        raise RuntimeError(
            f"The ranks' gradients have different loss scales, {sorted(different)}, so they cannot "
            "be added. Give `backward` the same one on every rank."
        )

    is_used = states.max(axis=0) == _HAS_GRADIENT
    if (is_disputed := is_used & (states.min(axis=0) == _FROZEN)).any():
        raise RuntimeError(
            f"The ranks would drift apart: the parameter {params[is_disputed.argmax()].name} is "
            "frozen on only some. Set `requires_grad` alike on every rank."
        )
    if (is_missing := is_used & (states.min(axis=0) == _UNINITIALIZED)).any():
        share_params(group, list(itertools.compress(params, is_missing)))
    used = itertools.compress(params, is_used)
    for bucket_dtype, some in buckets.fill(used, lambda p: dtype or working_dtype(p.dtype)):
        _mean_of_bucket(group, some, bucket_dtype, scale)


def _mean_of_bucket(group: Group, params: list[Parameter], dtype: DType, scale: Any) -> None:
    device = params[0].device
    bucket, views = buckets.zeros([param.shape for param in params], dtype, device)
    pairs = []
    for param, view in zip(params, views, strict=True):
        if param._current_grad() is None:
            param._loss_scale = scale
        else:
            pairs.append((view, device.send(param.grad)))
    if pairs:  # dividing first keeps a 16-bit sum from overflowing
        multi_tensor.assign(tuple(pairs), group.size)
    group._add_up(bucket, f"the sum of {bucket.size} gradients of {dtype}")
    if any(param.dtype != dtype for param in params):
        with np.errstate(over="ignore"):
            views = multi_tensor.divided(views, 1, tuple([param.dtype for param in params]))
    for param, view in zip(params, views, strict=True):
        param._grad = param.device.send_array(view)
