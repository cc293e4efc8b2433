"""Mixed precision in a step: unscaled gradients, and float32 master copies of 16-bit weights.

Small steps would be lost to rounding in 16 bits, so they add up in the master copy. A copy belongs
to a stretch of memory: parameters that share an array, and optimizers that share a parameter, all
step on the same one. It lives as long as a rule refers to it.
"""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import copyto
from chainer_lite.backends.dtypes import FLOAT32, is_float
from chainer_lite.kernels.arrays import basic, memory, multi_tensor

if TYPE_CHECKING:
    from chainer_lite.optimizers.update_rule import UpdateRule

# Both are by the id of the 16-bit array. The first tells whether that id is still the same array's.
_originals: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_copies: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def has_master(rule: UpdateRule, param: Variable) -> bool:
    """Whether the rule steps on a float32 copy of this parameter."""
    array = param._array
    return array.itemsize == 2 and rule._use_fp32_update and rule.enabled and is_float(array.dtype)


def _copy_of(array: Array) -> Array:
    copy = _copies.get(id(array))
    if copy is None or _originals.get(id(array)) is not array:
        copy = _copies[id(array)] = memory.dense_copy(array, FLOAT32)
        _originals[id(array)] = array
    return copy


def master_of(rule: UpdateRule, param: Variable) -> Array:
    """The parameter's master copy. It lacks users' writes until `multi_tensor.follow` runs."""
    stored, own = param._array, rule._master
    base = memory.base_of(stored)
    whole = _copy_of(base) if base.dtype == stored.dtype else None
    master = None if whole is None else memory.same_view(stored, base, whole)
    if master is None:
        master = whole = _copy_of(stored)
    if own is not None and rule._master_base is not whole and own.shape == master.shape:
        copyto(master, own)  # it is from a file, another device or an earlier array
    rule._master, rule._master_base = master, whole
    return master


def needs_unscale(rule: UpdateRule, param: Variable) -> bool:
    """Whether the gradient has a loss scale, or a master copy must stand in for the array."""
    if param._loss_scale is not None:
        return True
    return param._array.itemsize == 2 and has_master(rule, param) and not rule._steps_on_rows(param)


def unscaled(
    pairs: Iterable[tuple[UpdateRule, Variable]],
) -> contextlib.AbstractContextManager[object]:
    """Divide the gradients by their loss scale, for good, and return a context to enter at once.

    Until it ends, a 16-bit parameter has its master copy as its array, and a float32 gradient.
    """
    with contextlib.ExitStack() as scope:
        for group in multi_tensor.by_device(pairs, lambda pair: pair[1]._array):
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
        old: list[Gradient] = [param.grad for param in params]
        dtypes = [arrays[param].dtype for param in params]
        gradients.update(
            zip(params, multi_tensor.divided(tuple(old), scale, tuple(dtypes)), strict=True)
        )
    for param, array in arrays.items():
        param.array = array
        param._grad, param._loss_scale = gradients.get(param), None
