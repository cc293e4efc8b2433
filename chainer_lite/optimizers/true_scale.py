"""Showing hooks and rules a gradient without its loss scale, and a parameter's float32 copy."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.arrays import basic, multi_tensor
from chainer_lite.optimizers.masters import has_master, master_of

if TYPE_CHECKING:
    from chainer_lite.optimizers.update_rule import UpdateRule

_AS_IT_IS = contextlib.nullcontext()


def needs_true_scale(rule: UpdateRule, param: Variable) -> bool:
    if param._loss_scale is not None:
        return True
    return param._array.itemsize == 2 and has_master(rule, param) and not rule._steps_on_rows(param)


def at_true_scale(pairs: Iterable[tuple[UpdateRule, Variable]]) -> Any:
    """Divide the loss scale out of the gradients for good, and let the master copies stand in."""
    needy = [
        (rule, param)
        for rule, param in pairs
        if param._array is not None and needs_true_scale(rule, param)
    ]
    if not needy:
        return _AS_IT_IS
    with contextlib.ExitStack() as scope:
        for group in multi_tensor.by_device(needy, lambda pair: pair[1]._array):
            scope.enter_context(_on_one_device(group))
        return scope.pop_all()


@contextlib.contextmanager
def _on_one_device(pairs: list[tuple[UpdateRule, Variable]]) -> Iterator[None]:
    rules = {param: rule for rule, param in pairs if has_master(rule, param)}
    stored = {param: param.array for param in rules}
    masters = {param: master_of(rule, param) for param, rule in rules.items()}
    if masters:
        multi_tensor.follow(tuple(zip(masters.values(), stored.values(), strict=True)))
    _replace_arrays({param: param.array for _, param in pairs} | masters)
    try:
        yield
    finally:
        for param, master in masters.items():
            if param.array is not master:  # its rule has given it another array
                basic.assign(master, param.array)
        if stored:
            multi_tensor.assign(tuple([(array, param.array) for param, array in stored.items()]), 1)
            _replace_arrays(stored)


def _replace_arrays(arrays: dict[Variable, Array]) -> None:
    """Give each parameter its array, and a gradient of that dtype with no loss scale."""
    by_scale = collections.defaultdict(list)
    for param in arrays:
        if param._current_grad() is not None:
            by_scale[id(param._loss_scale)].append(param)
    gradients: dict[Variable, Array] = {}
    for params in by_scale.values():
        scale = 1.0 if params[0]._loss_scale is None else params[0]._loss_scale
        old, dtypes = [param.grad for param in params], [arrays[param].dtype for param in params]
        gradients.update(
            zip(params, multi_tensor.divided(tuple(old), scale, tuple(dtypes)), strict=True)
        )
    for param, array in arrays.items():
        param.array = array
        param._grad, param._loss_scale = gradients.get(param), None
