"""NumPy's work on arrays that have no proxy. A replay does not repeat it, but keeps its results."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, is_gpu_array, to_host
from chainer_lite.backends.devices import device_guard
from chainer_lite.compiler import guards
from chainer_lite.compiler.array_types import address_of, root_of, type_test
from chainer_lite.compiler.capture.holders import Source
from chainer_lite.compiler.capture.reads import Memory
from chainer_lite.compiler.capture.state import CapturedState
from chainer_lite.compiler.guards import GraphBreak, Retrace
from chainer_lite.compiler.ir import Block, Constant, Value, values_in

MAX_COMPARED_BYTES = 1 << 16


def _checksum(array: Array) -> int:
    with device_guard(array):
        return zlib.crc32(to_host(array).tobytes())


def _bytes_of(array: Array) -> bytes | None:
    """The array's bytes, or None if a guard cannot compare them."""
    if is_gpu_array(array) or array.nbytes > MAX_COMPARED_BYTES or array.dtype.hasobject:
        return None
    mask = vars(array).get("_mask", np.False_).tobytes() if hasattr(array, "__dict__") else b""
    return np.ndarray.tobytes(array) + mask


def _has_bytes(array: Array, expected: bytes) -> bool:
    return _bytes_of(array) == expected


class Use(NamedTuple):
    """An array that NumPy is about to be given, and what it holds."""

    array: Array
    contents: bytes | None
    checksum: int | None


class RawArrays:
    """Guards the numbers of the captured arrays that NumPy reads, and finds its writes."""

    def __init__(self, state: CapturedState, memory: Memory) -> None:
        self._state, self._memory = state, memory
        self._captured: dict[int, Source] = {}  # all these are by the id of the root
        self._constants: dict[int, list[Constant]] = {}
        self._filled: dict[int, Array] = {}
        self.inputs: list[Value] = []
        self._filled_inputs: dict[Any, None] = {}
        self._given: dict[Any, Use] = {}
        self._guards: dict[Any, guards.Guard] = {}
        self.on_read: Callable[[Array], None] = lambda array: None

    def is_captured(self, array: Array) -> bool:
        """Whether it is a captured array, or a view of one."""
        return id(root_of(array)) in self._captured

    def capture(self, source: Source) -> None:
        array = source.thing
        test, objects = type_test("{0}", array, 1)
        claim = f"is {array.dtype} of shape {array.shape}"
        self._state.guard(source.name, claim, test, source.operand, *objects)
        known = self._captured.setdefault(id(root_of(source.thing)), source)
        if type(source.operand) is Value and type(known.operand) is not Value:
            self._captured[id(root_of(source.thing))] = source

    def note(self, constant: Constant) -> None:
        """An instruction uses this array."""
        self._constants.setdefault(id(root_of(constant.value)), []).append(constant)

    def note_filled(self, array: Array) -> None:
        """An instruction writes to this array."""
        self._filled[id(root_of(array))] = root_of(array)
        value = self._state.values.traced.get(array)
        if value is not None and value.owner in self.inputs:
            self._filled_inputs[value.owner] = None

    def note_maybe_written(self, array: Array) -> None:
        """A kernel gets this array, and is not known to leave it alone."""
        if id(root_of(array)) in self._captured:
            self.note_filled(array)

    def check_view(self, array: Array) -> None:
        """A view stays with the array that it was made of, so that cannot be dynamic."""
        source = self._captured.get(id(root_of(array)))
        if source is not None and type(source.operand) is Value:
            self._memory.pinned.add(source.path)
            raise Retrace(f"gives NumPy `{source.name}`, which changes", guards.PASS_IT)

    def before(self, array: Array, may_write: bool) -> Use:
        root = id(root_of(array))
        if root in self._captured:
            return Use(array, _bytes_of(array), None)
        return Use(array, None, _checksum(array) if may_write and root in self._constants else None)

    def after(self, use: Use) -> None:
        """NumPy has read the array, and may have written to it."""
        array, root, traced = use.array, root_of(use.array), self._state.values.traced
        source = self._captured.get(id(root))
        self.on_read(array)
        self.check_view(array)
        is_traced = source is None and (traced.get(array) or traced.get(root))
        if is_traced or id(root) in self._filled or self._was_changed_by_a_step(root):
            raise GraphBreak(
                "gives NumPy an array that an op has written to",
                "Use it as `as_variable(array).array`, on which NumPy's work is traced",
            )
        if source is not None:
            self._guard(source, use)
        elif use.checksum is not None and use.checksum != _checksum(array):
            raise GraphBreak("writes to an array that an op has used", "Make a new array instead")

    def _was_changed_by_a_step(self, root: Array) -> bool:
        return any(
            x.first_value is not None and _checksum(x.first_value) != _checksum(x.value)
            for x in self._constants.get(id(root), ())
        )

    def _guard(self, source: Source, use: Use) -> None:
        array = use.array
        if use.contents is None:
            kind = "on a GPU" if is_gpu_array(array) else f"over {MAX_COMPARED_BYTES >> 10} KiB"
            kind = "of objects" if array.dtype.hasobject else kind
            raise GraphBreak(
                f"computes outside the graph with `{source.name}`, an array {kind}",
                "Pass it as an argument, or wrap it in `as_variable`",
            )
        if _bytes_of(array) != use.contents:
            raise GraphBreak(f"writes to the array `{source.name}` in Python", guards.PASS_IT)
        if (key := _key(array)) not in self._guards:
            test = "{0}({1}, {2})", _has_bytes, array.view(), use.contents
            self._guards[key] = self._state.guard(source.name, "holds the same numbers", *test)
        self._state.guard_again(self._guards[key])
        for value in self._filled_inputs:
            if (key, value) not in self._guards and value.type.device < 0:
                apart = "not {0}({1}, {2})", np.may_share_memory, value, array.view()
                claim = "shares no memory with an argument"
                self._guards[key, value] = self._state.guard(source.name, claim, *apart)

    def give(self, array: Array) -> None:
        """Trusted code gets it. If no instruction uses it, that code has read its numbers."""
        if id(root_of(array)) in self._captured and (key := _key(array)) not in self._given:
            self._given[key] = self.before(array, False)

    def finish(self, block: Block) -> None:
        if self._given:
            used = set(values_in(block.operands()))
            for use in self._given.values():
                is_constant = id(root_of(use.array)) in self._constants
                if not (is_constant or self._state.values.traced.get(use.array) in used):
                    self.after(use)


def _key(array: Array) -> tuple[Any, ...]:
    return address_of(array), array.shape, array.strides, array.dtype
