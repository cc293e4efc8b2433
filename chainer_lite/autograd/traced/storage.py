"""The memory that a traced array shares with its views."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.ops import complex_parts
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.ops.windows import Overwrite, View
from chainer_lite.autograd.traced.array import has_derivative, is_followed
from chainer_lite.autograd.traced.layouts import new_ghost
from chainer_lite.autograd.traced.ownership import is_only_held_by
from chainer_lite.autograd.traced.write_log import WriteLog, picked, shaped
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import real_dtype
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import current_settings, force_backprop_mode, no_backprop_mode
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.strides import ViewGeometry, window

_Method = TypeVar("_Method", bound=Callable[..., Any])

_ELEMENTS_PER_OP = 1024  # copying so many costs about as much as the Python around one op
# A log costs several passes over the array. So a few small writes, such as those of boundary
# values, each copy it instead.
_WRITES_BEFORE_A_LOG = 16


def atomic(function: _Method) -> _Method:
    """Mark an access to a storage.

    It keeps the numbers' derivatives, also in `no_backprop_mode`. And since a write replaces the
    whole, it must not overlap with that of another thread to other elements.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        with _lock:
            if current_settings().enable_backprop or not in_transform():
                return function(*args)
            with force_backprop_mode():
                return function(*args)

    return cast(_Method, call)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # another thread may have held it
    os.register_at_fork(after_in_child=_renew_lock)


class Clock:
    """Counts the writes to some memory. An array's Variable holds for one version."""

    __slots__ = ("is_lent", "snapshots", "version")

    def __init__(self) -> None:
        self.version, self.is_lent = 0, False
        self.snapshots: tuple[weakref.ref[Array], ...] = ()  # copies that stand for the memory

    def version_to_keep(self) -> int:
        """Memory that NumPy has been lent may change at any time."""
        return -1 if self.is_lent else self.version


class Storage:
    """Numbers in C order, of which each array that shares them is a strided window.

    A window is given as a view of `ghost`. A large write makes a new Variable of the whole. Small
    ones go into a log, which is joined when much is read.
    """

    _log: WriteLog | None = None
    _vector: Variable | None = None  # the contents, flattened
    _small_writes = 0  # since the latest access that cost as much as the whole
    _lent: Array | None = None  # a plain array that has the numbers, and that others may hold
    _doubt = ""  # why its numbers are no longer known
    _possible_aliases: weakref.WeakSet[Storage] | None = None
    _parent: Storage | None = None  # the one that has the memory, if this only shows a part of it

    def __init__(self, contents: Variable, knows_layout: bool = True) -> None:
        self._contents, self.knows_layout = contents, knows_layout
        self.dtype, self.device = contents._node.dtype, contents.device
        self.ghost, self.clock = new_ghost(contents._node.shape), Clock()

    # Positions

    @functools.cached_property
    def _address(self) -> int:
        return int(self.ghost.__array_interface__["data"][0])

    @functools.cached_property
    def _all_positions(self) -> Array:
        if self._parent is not None and self._parent.ghost is self.ghost:
            return self._parent._all_positions
        return np.arange(self.ghost.size)

    def geometry(self, ghost: Array) -> ViewGeometry:
        offset = ghost.__array_interface__["data"][0] - self._address if ghost.size else 0
        return ViewGeometry(ghost.shape, ghost.strides, offset)

    def positions(self, ghost: Array) -> Array:
        """The position of each element of a window. This takes a constant time."""
        return window(self._all_positions, self.geometry(ghost))

    def is_small(self, count: int) -> bool:
        """Tell whether so many elements are a small part of the whole."""
        return self.ghost.size > _ELEMENTS_PER_OP + 8 * count

    def _is_whole(self, ghost: Array) -> bool:
        return ghost.size == self.ghost.size and ghost.flags.c_contiguous

    # Reading

    def read(self, ghost: Array, stops_gradient: bool = False) -> Variable:
        value = self._read(ghost)
        if not stops_gradient:
            return value
        with no_backprop_mode():
            return Identity().of(value)

    @atomic
    def _read(self, ghost: Array) -> Variable:
        self._catch_up()
        if self.is_small(ghost.size):
            return self._gather(self.geometry(ghost).positions())
        self._small_writes = 0
        if self._is_whole(ghost):
            return shaped(self._whole(), ghost.shape)
        return View(self.geometry(ghost)).apply((self._whole(),))[0]

    @atomic
    def gather(self, positions: Array) -> Variable:
        self._catch_up()
        return self._gather(positions)

    def _gather(self, positions: Array) -> Variable:
        log = self._log
        count = 0 if log is None else log.count_pieces(positions)
        if log is None or (count > 2 and count * _ELEMENTS_PER_OP > self.ghost.size):
            return picked(self._flat(), positions)
        values = log.read(positions)
        if count > 1:  # the next read of a growing stretch then has few pieces
            self._append(positions, values)
        return values

    def _whole(self) -> Variable:
        if self._log is not None:
            self._replace(self._log.read(self._all_positions.reshape(self.ghost.shape)))
        return self._contents

    def _flat(self) -> Variable:
        whole = self._whole()
        if self._vector is None:
            self._vector = shaped(whole, (whole.size,))
        return self._vector

    # Writing. The values have the storage's dtype, and the shape of their window or positions.

    @atomic
    def write(self, ghost: Array, values: Variable) -> None:
        self._catch_up()
        self._check_may_hold(values)
        if self._is_whole(ghost):
            self._replace(shaped(values, self.ghost.shape))
            self._small_writes = 0
        elif self.is_small(ghost.size) and self._small_writes >= _WRITES_BEFORE_A_LOG:
            self._append(self.geometry(ghost).positions(), values)
        else:
            self._replace(Overwrite(self.geometry(ghost)).apply((self._whole(), values))[0])
            self._small_writes = self._small_writes + 1 if self.is_small(ghost.size) else 0
        self._announce()

    @atomic
    def put(self, positions: Array, values: Variable) -> None:
        self._catch_up()
        self._check_may_hold(values)
        self._append(positions, values)
        self._announce()

    def _append(self, positions: Array, values: Variable) -> None:
        if self._log is None:
            self._log = WriteLog(self._flat())
        self._log.append(positions, values)
        if self._log.written > self.ghost.size:  # or overwritten pieces would pile up
            self._whole()

    def _replace(self, contents: Variable) -> None:
        self._contents, self._log, self._vector = contents, None, None

    def _announce(self) -> None:
        """Let all that shares the memory, or may, know of a write."""
        self.clock.version += 1
        if self._lent is not None:
            self._lent[...] = self._whole()._array
        for other in self._possible_aliases or ():
            if other is not self:
                other._doubt = _DOUBT
                other.clock.version += 1
        self._possible_aliases = None

    def _catch_up(self) -> None:
        """Take in the writes that have come by other ways."""
        if self._doubt:
            raise TypeError(self._doubt)
        if self._lent is None:
            return
        is_held = not is_only_held_by(self, "_lent")
        self._replace(new_variable(basic.copy(self._lent) if is_held else self._lent, False))
        if not is_held:
            self._lent, self.clock.is_lent = None, False

    # Sharing with what is no window of it

    def may_be_shared_with(self, other: Storage) -> None:
        """After a write to either, the other cannot be used."""
        if self._parent or other._parent:
            return (self._parent or self).may_be_shared_with(other._parent or other)
        group = self._possible_aliases = self._possible_aliases or weakref.WeakSet([self])
        for member in list(other._possible_aliases or [other]):
            group.add(member)
            member._possible_aliases = group
        return None

    def is_linked_to(self, other: Storage) -> bool:
        return self.clock is other.clock or other in (self._possible_aliases or ())

    @atomic
    def can_be_lent(self) -> bool:
        self._catch_up()
        return self._lent is not None or not is_followed(self._whole())

    def lend(self, ghost: Array) -> Array:
        """A window as a plain array. Writes show both ways for as long as anyone holds that."""
        if self._lent is None:
            self._lent, self.clock.is_lent = self._whole()._array.copy(order="C"), True
            self.clock.version += 1
        result = window(self._lent, self.geometry(ghost))
        result.flags.writeable = ghost.flags.writeable
        return result

    def snapshot(self, array: Array) -> Array:
        """A read-only copy, for memory that cannot be lent. No write may come while it is held."""
        result = np.array(array)
        result.flags.writeable = False
        held = [reference for reference in self.clock.snapshots if reference() is not None]
        self.clock.snapshots = (*held, weakref.ref(result))
        return result

    def _check_may_hold(self, values: Variable) -> None:
        is_stale = any(reference() is not None for reference in self.clock.snapshots)
        if is_stale or (self._lent is not None and is_followed(values)):
            raise TypeError(
                "This write could not show in a plain array that np.asarray has made of the "
                "traced one, and that is still in use. Give that code a copy, or use "
                "`import chainer_lite.numpy as np`."
            )
        if self._lent is not None:
            active_tracer().concretize(values, "a write to an array that NumPy holds")

    # Its history

    def is_blank(self) -> bool:
        """Tell whether no derivative has been written into it yet."""
        return self._log is None and not has_derivative(self._contents)

    def contents(self) -> Variable:
        with force_backprop_mode():
            return self._whole()

    def forget_history(self) -> None:
        self._replace(as_variable(stop_gradient(self._whole())))
        self.clock.version += 1


_DOUBT = (
    "This array may share its memory with one that has since been written. That depends on a "
    "memory layout which a transform cannot know. Call `.copy()` before the reshape or ravel that "
    "links them."
)


class Derived(Storage):
    """A view that is no strided window: a row that a traced integer chooses.

    `extract` reads it from the memory that `parent` has, and `insert` writes it back.
    """

    def __init__(
        self, parent: Storage, extract: Callable[[], Variable], insert: Callable[[Variable], None]
    ) -> None:
        super().__init__(atomic(extract)(), knows_layout=False)
        self.clock, self._extract, self._insert = parent.clock, extract, insert
        self._parent = parent._parent or parent
        self._seen = self.clock.version_to_keep()

    def _catch_up(self) -> None:
        if self._seen != self.clock.version:
            self._replace(self._extract())
            self._seen = self.clock.version_to_keep()
        super()._catch_up()

    def _announce(self) -> None:
        self._insert(self._whole())
        super()._announce()
        self._seen = self.clock.version_to_keep()

    def can_be_lent(self) -> bool:
        return False


class Part(Storage):
    """The real or imaginary parts of a complex storage. It has the same windows."""

    def __init__(self, whole: Storage, is_real: bool) -> None:
        self._complex, self._is_real, self._parent = whole, is_real, whole._parent or whole
        self.dtype, self.device, self.knows_layout = real_dtype(whole.dtype), whole.device, False
        self.ghost, self.clock = whole.ghost, whole.clock

    def _taken(self, z: Variable) -> Variable:
        return complex_parts.real(z) if self._is_real else complex_parts.imag(z)

    def _joined(self, z: Variable, values: Variable) -> Variable:
        if self._is_real:
            return complex_parts.from_parts(values, complex_parts.imag(z))
        return complex_parts.from_parts(complex_parts.real(z), values)

    @atomic
    def _read(self, ghost: Array) -> Variable:
        return self._taken(self._complex.read(ghost))

    @atomic
    def gather(self, positions: Array) -> Variable:
        return self._taken(self._complex.gather(positions))

    @atomic
    def write(self, ghost: Array, values: Variable) -> None:
        self._complex.write(ghost, self._joined(self._complex.read(ghost), values))

    @atomic
    def put(self, positions: Array, values: Variable) -> None:
        self._complex.put(positions, self._joined(self._complex.gather(positions), values))

    def can_be_lent(self) -> bool:
        return False
