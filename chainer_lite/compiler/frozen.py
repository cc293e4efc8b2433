"""The private copies of parameters and statistics, which a folded function computes with."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, is_array, is_gpu_array, to_host
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.compiler.array_types import address_of, root_of, type_of
from chainer_lite.kernels.arrays.basic import have_same_bits
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter

Place = tuple[Any, str]  # an object, and the name of an attribute that holds an array


def refusal(reason: str) -> RuntimeError:
    return RuntimeError(f"compile: a function with fold_parameters=True {reason}")


def _window(array: Array) -> tuple[Any, ...]:
    return address_of(array), type_of(array)


def _kind(array: Array) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.data.device_id if is_gpu_array(array) else -1


class Frozen:
    """A copy for each place that has been seen, and for each array that serves as a statistic.

    Whichever array is in such a place, `substitute` gives the copy. No original is changed.
    """

    def __init__(self) -> None:
        self.is_sealed = False  # the first call is over, so it is too late to copy anything new
        self._owners: dict[int, Link | Parameter] = {}
        self._of_places: dict[tuple[int, str], Array] = {}
        self._of_windows: dict[Any, tuple[Array, Array]] = {}  # with the original, by its memory
        self._copies: set[int] = set()
        # For one call: each original and its copy, by the original's id and by its root's.
        self._pairs: dict[int, tuple[Array, Array]] = {}
        self._by_root: dict[int, list[tuple[Array, Array]]] = {}
        self._found: list[tuple[Place, Array]] = []

    def _copy(self, array: Array) -> Array:
        with device_guard(array):
            copy = array.copy(order="K") if is_gpu_array(array) else np.array(array, order="K")
        if not is_gpu_array(copy):
            copy.flags.writeable = False
        self._copies.add(id(copy))
        return copy

    def _pair(self, array: Array, copy: Array) -> None:
        if _kind(array) != _kind(copy):
            raise refusal(
                "has a parameter whose shape, dtype or device has changed. Compile it again."
            )
        if self._pairs.get(id(array), (array, copy))[1] is not copy:
            raise refusal("has parameters that were tied after its first call. Compile it again.")
        if id(array) not in self._pairs:
            self._pairs[id(array)] = array, copy
            self._by_root.setdefault(id(root_of(array)), []).append((array, copy))

    def _visit(self, owner: Link | Parameter) -> None:
        for name in sorted(owner._persistent) if isinstance(owner, Link) else ["_array"]:
            array: Any = getattr(owner, name, None)
            if is_array(array) and is_inexact(array.dtype):
                if (id(owner), name) not in self._of_places:
                    tied = self._pairs.get(id(array))
                    self._of_places[id(owner), name] = tied[1] if tied else self._copy(array)
                self._pair(array, self._of_places[id(owner), name])
                self._found.append(((owner, name), array))

    def _check_is_in_time(self, is_known: bool) -> None:
        if self.is_sealed and not is_known:
            raise refusal(
                "has reached a link, a parameter or a statistic that it did not have at its first "
                "call. Compile it again, or hold all that it may use in one link."
            )

    def add(self, thing: Link | Parameter) -> None:
        """Copy a parameter, or all the parameters and persistent floats of a link, if it is new."""
        if id(thing) in self._owners and (
            isinstance(thing, Link) or id(thing._array) in self._pairs
        ):
            return
        self._check_is_in_time(id(thing) in self._owners)
        owners: Any = [*thing.links(), *thing.params()] if isinstance(thing, Link) else [thing]
        for owner in owners:
            self._owners[id(owner)] = owner
            self._visit(owner)

    def add_statistic(self, array: Array) -> None:
        if id(array) not in self._pairs:
            if (window := _window(array)) not in self._of_windows:
                self._check_is_in_time(self.covers(array))
                self.check_unchanged(array)
                self._of_windows[window] = array, self._copy(array)
            self._pair(array, self._of_windows[window][1])

    def start_call(self) -> None:
        self._pairs, self._by_root, self._found = {}, {}, []
        for owner in list(self._owners.values()):
            self._visit(owner)
        for array, copy in self._of_windows.values():
            self._pair(array, copy)

    def end_call(self) -> None:
        """Copy what the call has initialized. It must not have replaced anything."""
        replaced = [
            name for (owner, name), array in self._found if getattr(owner, name) is not array
        ]
        self.start_call()
        self._pairs, self._by_root, self._found = {}, {}, []
        if replaced:
            raise refusal(f"must not train, but this one assigns to `{replaced[0].strip('_')}`.")

    def is_copy(self, array: Array) -> bool:
        return id(array) in self._copies

    def _overlapping(self, array: Array) -> list[tuple[Array, Array]]:
        pairs = self._by_root.get(id(root_of(array)), [])
        return [x for x in pairs if is_gpu_array(array) or np.may_share_memory(array, x[0])]

    def covers(self, array: Array) -> bool:
        return bool(self._overlapping(array))

    def substitute(self, array: Array) -> Array:
        """The copy that stands for an array or a view of one. Any other array is returned."""
        if id(array) not in self._pairs and self.covers(array):
            self.add_statistic(array)
        return self._pairs.get(id(array), (None, array))[1]

    def check_unchanged(self, array: Array | None = None) -> None:
        """Raise unless the originals that an array overlaps, or all of them, equal their copies."""
        for original, copy in self._pairs.values() if array is None else self._overlapping(array):
            if not have_same_bits(to_host(original), to_host(copy)):
                raise refusal(
                    "reads a parameter or a statistic where its copy cannot stand in, such as in "
                    "plain NumPy, and that has changed since the first call. Compile it again."
                )
