"""The memory that a traced array shares with its views."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.ops.windows import Overwrite, View
from chainer_lite.autograd.traced.array import has_derivative
from chainer_lite.autograd.traced.layouts import new_ghost
from chainer_lite.autograd.traced.ownership import is_only_held_by
from chainer_lite.autograd.traced.write_log import WriteLog, picked, shaped
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration import current_settings, force_backprop_mode, no_backprop_mode
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.strides import ViewGeometry, window

_Method = TypeVar("_Method", bound=Callable[..., Any])

_ELEMENTS_PER_OP = 1024  # copying so many costs about as much as the Python around one op
# A log costs several passes over the array. So a few small writes, such as those of boundary
# values, each copy it instead.
_WRITES_BEFORE_A_LOG = 16


def with_graph(function: _Method) -> _Method:
    """Moving numbers about must keep their derivatives, also in `no_backprop_mode`."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if current_settings().enable_backprop or not in_transform():
            return function(*args)
        with force_backprop_mode():
            return function(*args)

    return cast(_Method, call)


class Clock:
    """Counts the writes to some memory. An array's Variable holds for one version."""

    __slots__ = ("is_lent", "version")

    def __init__(self) -> None:
        self.version, self.is_lent = 0, False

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

    @with_graph
    def _read(self, ghost: Array) -> Variable:
        self._catch_up()
        if self.is_small(ghost.size):
            return self._gather(self.geometry(ghost).positions())
        self._small_writes = 0
        if self._is_whole(ghost):
            return shaped(self._whole(), ghost.shape)
        return View(self.geometry(ghost)).apply((self._whole(),))[0]

    @with_graph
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

    @with_graph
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

    @with_graph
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
        group = self._possible_aliases = self._possible_aliases or weakref.WeakSet([self])
        for member in list(other._possible_aliases or [other]):
            group.add(member)
            member._possible_aliases = group

    def is_linked_to(self, other: Storage) -> bool:
        return self.clock is other.clock or other in (self._possible_aliases or ())

    @with_graph
    def can_be_lent(self) -> bool:
        self._catch_up()
        return self._lent is not None or _is_constant(self._whole())

    def lend(self, ghost: Array) -> Array:
        """A window as a plain array. Writes show both ways for as long as anyone holds that."""
        if self._lent is None:
            self._lent, self.clock.is_lent = self._whole()._array.copy(order="C"), True
            self.clock.version += 1
        result = window(self._lent, self.geometry(ghost))
        result.flags.writeable = ghost.flags.writeable
        return result

    def _check_may_hold(self, values: Variable) -> None:
        if self._lent is not None and not _is_constant(values):
            raise TypeError(
                "A traced value cannot be written into this array, since a plain array that "
                "np.asarray has made of it is still in use. Give that code a copy, or use "
                "`import chainer_lite.numpy as np`."
            )


def _is_constant(x: Variable) -> bool:
    return not (has_derivative(x) or is_batched(x) or active_tracer().follows(x._array))


_DOUBT = (
    "This array may share its memory with one that has since been written. That depends on a "
    "memory layout which a transform cannot know. Call `.copy()` before the reshape or ravel that "
    "links them."
)


class Derived(Storage):
    """A view that is no strided window: a complex array's part, or a row that an array chooses.

    `extract` reads it from the memory that `parent` has, and `insert` writes it back.
    """

    def __init__(
        self, parent: Storage, extract: Callable[[], Variable], insert: Callable[[Variable], None]
    ) -> None:
        super().__init__(with_graph(extract)(), knows_layout=False)
        self.clock, self._extract, self._insert = parent.clock, extract, insert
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
