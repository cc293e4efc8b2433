"""Saving and restoring what a call can change: links, Variables and random generators."""

from __future__ import annotations

import contextlib
import random
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.autograd.variable_node import Contents, VariableNode
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.cupy_loader import load_cupy, why_no_gpu
from chainer_lite.backends.dtypes import DType, is_inexact
from chainer_lite.gradient_check.op_checks.snapshot import Snapshot
from chainer_lite.gradient_check.parts import in_precision
from chainer_lite.model.link import Link


class LinkState:
    """A link's attributes as they are now, with all that they hold."""

    def __init__(self, link: Link) -> None:
        self._link, self._attributes = link, dict(vars(link))
        # The link works on copies of the arrays among its attributes, so those need no saving.
        self._snapshots = {
            name: Snapshot(value) for name, value in self._attributes.items() if not is_array(value)
        }

    def restore(self, names: Iterable[str] | None = None) -> None:
        """Put back these attributes, or all of them."""
        attributes = vars(self._link)
        for name in {**attributes, **self._attributes} if names is None else names:
            if name not in self._attributes:
                del attributes[name]
                continue
            attributes[name] = self._attributes[name]
            if name in self._snapshots:
                self._snapshots[name].restore()

    def give_back(self) -> None:
        """Put all back, and the link's own random generators too, which no call rewinds."""
        self.restore()
        for snapshot in self._snapshots.values():
            snapshot.rewind_generators()

    def restore_copy(self, dtype: DType | None = None) -> None:
        """Put all back, but with copies of the arrays. Persistent floats are cast to `dtype`."""
        self.restore()
        attributes = vars(self._link)
        for name, value in self._attributes.items():
            if is_array(value):
                is_cast = name in attributes["_persistent"] and is_inexact(value.dtype)
                wanted = in_precision(value.dtype, dtype) if dtype and is_cast else value.dtype
                attributes[name] = value.astype(wanted)


@contextlib.contextmanager
def standing_in(variable: Variable, array: Contents, node: VariableNode) -> Iterator[None]:
    """Give a Variable another array and another place in the graph, and no gradient."""
    slots, attributes = (variable._array, variable._node, variable._grad), dict(vars(variable))
    variable._array, variable._node, variable._grad = array, node, None
    owner, node._variable = node._variable, weakref.ref(variable)
    try:
        yield
    finally:
        variable._array, variable._node, variable._grad = slots
        vars(variable).clear()
        vars(variable).update(attributes)
        node._variable = owner


@contextlib.contextmanager
def private_generators() -> Iterator[None]:
    """Leave the global generators of Python, NumPy and the current GPU as they were."""
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        if not why_no_gpu():
            on_gpu = load_cupy().random
            undo.callback(on_gpu.set_random_state, on_gpu.get_random_state())
            on_gpu.set_random_state(on_gpu.RandomState(0))
        yield


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if not why_no_gpu():
        load_cupy().random.seed(seed)
