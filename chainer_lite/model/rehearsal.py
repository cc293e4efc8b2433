"""Calling a model without leaving a trace on it."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import operator
import random
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from chainer_lite.autograd.batching.shared_state import is_record
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import CPU, Device, copyto
from chainer_lite.backends.resident import DeviceResident
from chainer_lite.configuration.scopes import using_settings
from chainer_lite.initializers.base import Initializer
from chainer_lite.kernels.random.state import keeping_random_state
from chainer_lite.model.parameter import Parameter
from chainer_lite.support.declarations import is_ours

if TYPE_CHECKING:
    from chainer_lite.model.link import Link

_Result = TypeVar("_Result")


def rehearse(model: Link, arguments: Any, call: Callable[[], _Result]) -> _Result:
    """Return `call()`, run as a prediction, and restore the model, arguments and generators.

    Weights are large, so they are made read-only. They are copied only if the call writes to one.
    """
    try:
        return _rehearse(model, arguments, call, locks_weights=True)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
    return _rehearse(model, arguments, call, locks_weights=False)


def _rehearse(
    model: Link, arguments: Any, call: Callable[[], _Result], locks_weights: bool
) -> _Result:
    with contextlib.ExitStack() as undo:
        undo.enter_context(keeping_random_state())
        for device in {link.device for link in model.links()} - {CPU}:
            undo.callback(_swap_generator, device, _swap_generator(device, None))
        protect_weight = functools.partial(_protect_weight, undo=undo, locks=locks_weights)
        protect([model, arguments], undo, Parameter, protect_weight)
        with using_settings(train=False, enable_backprop=False, _reporters=()):
            return call()


def protect(
    pending: list[Any], undo: contextlib.ExitStack, special: Any, handle: Callable[[Any], list[Any]]
) -> None:
    """Tell `undo` how to restore these objects and all that they hold.

    One of the `special` classes goes to `handle` instead, which returns what else to protect.
    """
    seen: dict[int, object] = {}
    while pending:
        if type(value := pending.pop()) not in (str, int, float) and id(value) not in seen:
            seen[id(value)] = value
            pending += handle(value) if isinstance(value, special) else _protect(value, undo)


def _swap_generator(device: Device, generator: Any) -> Any:
    """Make this, or else a new one, the GPU's generator. cuRAND's state cannot be read."""
    with device.create_context():
        old = device.xp.random.get_random_state()
        device.xp.random.set_random_state(generator or device.xp.random.RandomState(0))
    return old


def _protect(value: Any, undo: contextlib.ExitStack) -> Iterable[Any]:
    """Tell `undo` how to restore one object, and return the objects that it holds."""
    if isinstance(value, Variable):
        undo.callback(setattr, value, "_grad", value._grad)
        undo.callback(setattr, value, "array", value._array)
        return [value._array]
    if is_array(value):
        if is_gpu_array(value) or value.flags.writeable:
            undo.callback(_restore_array, value, np.array(to_host(value)))
    elif isinstance(value, np.random.Generator):
        undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif isinstance(value, np.random.RandomState):
        undo.callback(value.set_state, value.get_state(legacy=False))
    elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        undo.callback(value.setstate, value.getstate())
    elif isinstance(value, tuple):
        return value
    else:
        return [*_protect_items(value, undo), *_attributes(value)]
    return ()


def _restore_array(array: Array, values: Array) -> None:
    """An array that is as it was is not written, since it may be mapped from a file."""
    if to_host(array).tobytes() != values.tobytes():
        copyto(array, values)


def _protect_items(value: Any, undo: contextlib.ExitStack) -> Iterable[Any]:
    if not isinstance(value, dict | list | set | collections.deque):
        return ()
    items = _items(value)
    undo.callback(_restore_items, value, items)
    return items


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _restore_items(container: Any, items: list[Any]) -> None:
    if len(now := _items(container)) == len(items) and all(map(operator.is_, now, items)):
        return
    container.clear()
    if isinstance(container, dict):
        count = len(items) // 2
        container.update(dict(zip(items[:count], items[count:], strict=True)))
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _attributes(value: Any) -> list[Any]:
    """What else an object holds. Most of ours, such as optimizers, take no part in a call."""
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__]
    is_data = isinstance(value, DeviceResident | Initializer) or dataclasses.is_dataclass(value)
    takes_part = is_data or not is_ours(type(value))
    has_state = is_record(value) or isinstance(value, types.SimpleNamespace)
    return [vars(value)] if takes_part and has_state and hasattr(value, "__dict__") else []


def _protect_weight(param: Parameter, undo: contextlib.ExitStack, locks: bool) -> list[Any]:
    undo.callback(setattr, param, "_grad", param._grad)
    undo.callback(setattr, param, "initializer", param.initializer)
    undo.callback(param._way_back())
    if param._is_deferred:
        return []
    if param._array is None:
        return [param.initializer]  # it may have a generator
    if not locks or is_gpu_array(param._array):  # CuPy has no read-only arrays
        return [param._array]
    param._array = param._array.view()
    param._array.flags.writeable = False
    return []
