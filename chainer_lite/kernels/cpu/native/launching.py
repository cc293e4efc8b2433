"""Native kernels: loop bodies that are called with their arguments in a record of 64-bit words.

All have one C signature, `failed = entry(record, bases, workspace, start, stop)`, so one loop can
run any list of them. A pointer takes two words: an offset, and the slot of its base in `bases`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from numba import types

from chainer_lite.kernels.cpu.native.caching import cached_c_function, function_from_source
from chainer_lite.kernels.cpu.native.instructions import INT64, instruction
from chainer_lite.kernels.cpu.native.subroutines import compiled

# The source of an expression that reads an argument. `{0}` and `{1}` stand for its words' indexes.
INTEGER, FLOAT = "record[{0}]", "pointer(address_of(record), np.float64)[{0}]"
POINTER = "pointer(record[{{0}}] + bases[record[{{1}}]], {})"
WORKSPACE = "pointer(workspace + record[{{0}}], {})"
WORDS, BASES = "at(record, record[{0}])", "bases"
# One of those, or the class of a tuple followed by the kinds of its items.
Kind: TypeAlias = "str | tuple[Any, ...]"

_ENTRY = """\
import numpy as np
from chainer_lite.kernels.cpu.native.launching import as_status
from chainer_lite.kernels.cpu.native.memory import address_of, at, pointer
from chainer_lite.kernels.cpu.native.storage import BFLOAT16, FLOAT16

def {name}(record, bases, workspace, start, stop):
    "Calls {module}.{name}"
    return as_status(body(start, stop, {arguments}))
"""

INTEGERS = types.CPointer(types.int64)
_SIGNATURE = types.int64(INTEGERS, INTEGERS, types.int64, types.int64, types.int64)


@instruction(types.int64)
def as_status(builder: Any, result: Any) -> Any:
    """1 if a body has returned True, and 0 for False or None."""
    from_bool = getattr(result.type, "width", None) == 1
    return builder.zext(result, INT64) if from_bool else INT64(0)


class NativeKernel:
    """`body(start, stop, *arguments)`, which does the tasks from `start` up to `stop`.

    It must allocate nothing and cannot raise. It may return True to stop its plan. It is compiled
    once for each kind of arguments, and cached on disk.
    """

    def __init__(self, body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, body)  # type: ignore[arg-type]
        self.body, self.can_fail = compiled(body), body.__annotations__["return"] == "bool"
        self._entries: dict[tuple[Kind, ...], Any] = {}

    def address(self, kinds: tuple[Kind, ...]) -> int:
        if (entry := self._entries.get(kinds)) is None:
            entry = self._entries.setdefault(kinds, self._compile(kinds))
        return entry.address  # type: ignore[no-any-return]

    def _compile(self, kinds: tuple[Kind, ...]) -> Any:
        names: dict[str, Any] = {"body": self.body}
        position = 0

        def expression(kind: Kind) -> str:
            nonlocal position
            if isinstance(kind, tuple):
                name = "" if kind[0] is tuple else kind[0].__name__
                names.update({name: kind[0]} if name else {})
                return f"{name}({''.join([expression(item) + ', ' for item in kind[1:]])})"
            position += (words := ("{0}" in kind) + ("{1}" in kind))
            return kind.format(position - words, position - 1)

        name, arguments = self.body.__name__, ", ".join(map(expression, kinds))
        source = _ENTRY.format(name=name, module=self.__module__, arguments=arguments)
        return cached_c_function(function_from_source(source, name, **names), _SIGNATURE)


native = NativeKernel
