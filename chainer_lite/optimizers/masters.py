"""The float32 copies in which the steps of 16-bit parameters add up.

A copy belongs to a stretch of memory. So parameters that share an array, and optimizers that share
a parameter, all step on the same one. It lives as long as a rule refers to it.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import copyto
from chainer_lite.backends.dtypes import FLOAT32, is_float
from chainer_lite.kernels.arrays import memory

if TYPE_CHECKING:
    from chainer_lite.optimizers.update_rule import UpdateRule

# Both are by the id of the 16-bit array. The first tells whether that id is still the same array's.
_originals: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_copies: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def has_master(rule: UpdateRule, param: Variable) -> bool:
    array = param._array
    return array.itemsize == 2 and rule._use_fp32_update and rule.enabled and is_float(array.dtype)


def _copy_of(array: Array) -> Array:
    copy: Array = _copies.get(id(array))
    if copy is None or _originals.get(id(array)) is not array:
        copy = _copies[id(array)] = memory.dense_copy(array, FLOAT32)
        _originals[id(array)] = array
    return copy


def master_of(rule: UpdateRule, param: Variable) -> Array:
    """The parameter's copy. `many.follow` must bring it up to date with what users have written."""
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
