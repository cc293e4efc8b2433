"""Checking that the ranks' optimizers have the same settings, and their models the same weights."""

from __future__ import annotations

import numbers
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.backends.devices import copyto
from chainer_lite.backends.dtypes import is_float
from chainer_lite.distributed.group import Group
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.gradient_method import GradientMethod
from chainer_lite.optimizers.groups import GroupedHyperparameter
from chainer_lite.optimizers.hook_table import is_built_in

_EARLY_FULL_CHECKS, _FULL_CHECK_INTERVAL = (1, 4, 16), 64  # in steps
_SAMPLE_SIZE = 16  # elements of each parameter, which the other steps compare
_ROUNDING = 16  # units in the last place, by which different processors may come apart


def _public_values(owner: Any) -> dict[str, str]:
    """An object's numbers and texts, without the last digits: `cos` differs between processors."""
    values = {}
    for name, value in vars(owner).items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if not name.startswith("_") and isinstance(value, numbers.Real | str):
            values[name] = value if isinstance(value, str) else f"{float(value):.9g}"
    return values


def _hook_settings(owner: Any) -> dict[str, Any]:
    """Users' hooks are left out, since one may just keep a log on one rank."""
    hooks = [(name, hook) for name, hook in owner._hooks.named() if is_built_in(hook)]
    return {f"the hook {name}": _public_values(hook) for name, hook in hooks}


def _own_settings(param: Parameter) -> dict[str, Any]:
    """What sets this parameter's update apart from the optimizer's usual one."""
    settings: dict[str, Any] = {} if param.requires_grad else {"requires_grad": False}
    if (rule := param.update_rule) is None:  # the update will give it one
        return settings
    if not rule.enabled:
        settings["update_rule.enabled"] = False
    if type(grouped := vars(rule.hyperparam).get("_parent")) is GroupedHyperparameter:
        settings |= {name: f"{value:.9g}" for name, value in grouped.own_values().items()}
    if len(vars(rule.hyperparam)) > 1:
        settings |= _public_values(rule.hyperparam)
    return settings | _hook_settings(rule) if rule._hooks._hooks else settings


def _settings(optimizer: GradientMethod, params: Sequence[Parameter]) -> dict[tuple[int, str], Any]:
    """The optimizer's settings, keyed by their parameter's position (or -1) and their name."""
    shared = {"t": int(optimizer.t), **_public_values(optimizer.hyperparam)}
    if isinstance(optimizer._loss_scale, numbers.Real):
        shared["the loss scale"] = f"{float(optimizer._loss_scale):.9g}"
    owners = enumerate([shared | _hook_settings(optimizer), *map(_own_settings, params)], -1)
    return {(place, name): value for place, own in owners for name, value in own.items()}


def _path_of(param: Parameter, model: Link) -> str:
    return next(path for path, other in model.namedparams() if other is param)


def check_settings(group: Group, optimizer: GradientMethod, params: Sequence[Parameter]) -> None:
    """Raise on all ranks if they differ."""
    settings, activity = _settings(optimizer, params), "the comparison of optimizers"
    digest = zlib.crc32(repr(sorted(settings.items())).encode())
    digests = group._roll_call(activity, digest)
    if (digests != digest).any():
        by_rank = group._from_all(activity, settings)
        for key in sorted(set().union(*by_rank)):
            values = [own.get(key, "not set") for own in by_rank]
            if rank := next((r for r, value in enumerate(values) if value != values[0]), 0):
                place, name = key
                owner = "" if place < 0 else f" of {_path_of(params[place], optimizer.target)}"
                raise RuntimeError(
                    f"The ranks would drift apart: {name}{owner} is {values[0]} on rank 0, but "
                    f"{values[rank]} on rank {rank}. Give every rank the same settings and hooks, "
                    "and the same schedules, such as ExponentialShift."
                )


def _checksum(param: Parameter) -> int:
    return zlib.crc32(np.ascontiguousarray(to_host(param._array)).reshape(-1).view(np.uint8).data)


def _checksum_of_sample(arrays: Sequence[Array], step: int) -> int:
    """A checksum of some of the arrays' elements. Each step samples other ones."""
    total = 0
    for array in arrays:
        stride = array.size // _SAMPLE_SIZE | 1
        total = zlib.crc32(array.flat[step % stride :: stride].tobytes(), total)
    return total


def _differs_beyond_rounding(own: Array, first: Array) -> bool:
    if not is_float(own.dtype):
        return not np.array_equal(own, first)
    ulp = float(np.spacing(np.ones((), own.dtype)))
    own, first = own.astype(np.float64), first.astype(np.float64)
    size = np.abs(first[np.isfinite(first)]).max(initial=1)
    return not np.allclose(own, first, 0, _ROUNDING * ulp * size, equal_nan=True)


def check_weights(
    group: Group, model: Link, params: Sequence[Parameter], step: int | None = None
) -> None:
    """Raise on all ranks if they differ. Differences of rounding give way to rank 0's values.

    Reading all weights costs a good part of a step, and waits for a GPU. So most steps compare a
    sample, and only of the weights on the CPU. With no `step`, all are compared.
    """
    params, activity = [p for p in params if p._array is not None], "the comparison of weights"
    if step is not None and step % _FULL_CHECK_INTERVAL and step not in _EARLY_FULL_CHECKS:
        on_cpu = [p._array for p in params if isinstance(p._array, np.ndarray)]
        if np.ptp(group._roll_call(activity, _checksum_of_sample(on_cpu, step))) == 0:
            return
    by_rank = group._from_all(activity, list(map(_checksum, params)))
    for param, checksums in zip(params, zip(*by_rank, strict=True), strict=True):
        if len(set(checksums)) == 1:
            continue
        first = group.bcast_obj(own := to_host(param._array))
        has_drifted = group._roll_call(activity, _differs_beyond_rounding(own, first))
        if has_drifted.any():
            raise RuntimeError(
                f"The ranks have drifted apart: {_path_of(param, model)} differs between rank 0 "
                f"and rank {has_drifted.argmax()}. Something has changed it on some ranks only, or "
                "with each rank's own data or random numbers. A hook that draws needs a generator "
                "of its own, with the same seed on all ranks. After loading weights on one rank, "
                "call comm.bcast_data(model) on all."
            )
        copyto(param._array, first)
