"""Writing the source of one Python function, whose globals are the objects that it mentions."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from chainer_lite.compiler.guards import Guard
from chainer_lite.compiler.ir import (
    Atom,
    Block,
    Constant,
    Construct,
    Operand,
    Value,
    atoms_in,
    evaluate,
    make_dict,
)
from chainer_lite.compiler.printing import name_of, on_one_line
from chainer_lite.support import generated

_MAX_LITERAL_ITEMS = 8


def _literal(thing: Any) -> str:
    """Source for a number or a shape, and nothing for other objects."""
    kind = type(thing)
    if kind is tuple and len(thing) <= _MAX_LITERAL_ITEMS and all(map(_literal, thing)):
        return repr(thing)
    is_number = (kind is int and thing.bit_length() < 64) or (
        kind is float and math.isfinite(thing)
    )
    if not (is_number or kind is bool or thing is None):
        return ""
    return f"({thing!r})" if repr(thing).startswith("-") else repr(thing)


class Writer:
    """The value `%3` is the local `v3`. Each statement ends with the user's line, in a comment."""

    def __init__(self, block: Block) -> None:
        self.names: dict[Atom, str] = {}
        self._inputs = tuple(block.inputs)
        things = [*atoms_in(block.operands()), *[x for g in block.guards for x in g.objects]]
        self._hints = {id(x.value): x.name for x in things if type(x) is Constant and x.name}
        self._lines: list[str] = []
        self._namespace: dict[str, Any] = {}
        self._globals: dict[int, str] = {}  # their names, by the id of the object
        self._indent, self._comment, self._writes_literals = "    ", "", False

    def name_of(self, thing: Any, hint: str = "") -> str:
        """An expression for an object: a literal, or a global with a number to make it unique."""
        is_singleton = thing is None or type(thing) is bool
        if (self._writes_literals or is_singleton) and (literal := _literal(thing)):
            return literal
        if id(thing) not in self._globals:
            hint = hint or name_of(thing) or self._hints.get(id(thing)) or type(thing).__name__
            words = re.findall(
                r"[A-Za-z][A-Za-z0-9]*", f"str {thing[:20]}" if type(thing) is str else hint
            )
            name = "_".join([*(words[-4:] or ["constant"]), str(len(self._globals))])
            self._globals[id(thing)], self._namespace[name] = name, thing
        return self._globals[id(thing)]

    def text(self, operand: Operand) -> str:
        if isinstance(operand, tuple):
            return f"({', '.join(map(self.text, operand))}{',' * (len(operand) == 1)})"
        if isinstance(operand, Construct) and operand.maker is make_dict:
            keys = map(self.name_of, evaluate(operand.parts[0]))
            items = zip(keys, map(self.text, operand.parts[1:]), strict=True)
            return "{" + ", ".join(map(": ".join, items)) + "}"
        if isinstance(operand, Construct):
            return self.call(self.name_of(operand.maker), operand.parts)
        if isinstance(operand, Value):
            return self.names.setdefault(operand, f"v{operand.number}")
        return self.names.get(operand) or self.name_of(operand.value)

    def call(self, function: str, operands: tuple[Operand, ...]) -> str:
        return f"{function}({', '.join(map(self.text, operands))})"

    def filled(self, text: str, *things: Any) -> str:
        """`text`, in which `{0}`, `{1}` and so on stand for operands or any other objects."""
        return text.format(*map(self._text_of_any, things))

    def _text_of_any(self, x: Any) -> str:
        is_values = type(x) is tuple and x and type(x[0]) is Value
        return self.text(x) if is_values or type(x) in (Value, Constant) else self.name_of(x)

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text + self._comment)

    def add(self, text: str, *things: Any) -> None:
        self.line(self.filled(text, *things))

    @contextlib.contextmanager
    def suite(self, head: str) -> Iterator[None]:
        self.line(head)
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]

    @contextlib.contextmanager
    def at(self, line: str, writes_literals: bool = False) -> Iterator[None]:
        """Write statements for a line of the user's. A literal is an equal object, not the same."""
        outer = self._comment, self._writes_literals
        self._comment, self._writes_literals = line and f"  # {on_one_line(line)}", writes_literals
        yield
        self._comment, self._writes_literals = outer

    def check(self, guards: list[Guard], error: Callable[[Guard], Exception]) -> None:
        """Raise for the first guard that fails. One that raises, as on a lost key, has failed."""
        if guards:
            with self.suite("try:"):
                for number, guard in enumerate(guards):
                    with self.at(guard.line):
                        self.line(f"at = {number}")
                        self.add(f"if not ({guard.test}): raise LookupError", *guard.objects)
            self.add("except Exception: raise {0}({1}[at]) from None", error, guards)

    def function(self) -> tuple[Callable[..., Any], str]:
        """Return the function of the block's inputs, and its source."""
        source = "\n".join([f"def {self.call('replay', self._inputs)}:", *self._lines, ""])
        generated.execute(source, "replay", self._namespace)
        return self._namespace.pop("replay"), source  # or it would be in a cycle with its globals
