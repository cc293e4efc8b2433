"""One run of a user's function on symbols: the numbers that it brings in, and its errors."""

from __future__ import annotations

import contextlib
import contextvars
import linecache
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import FLOAT64, DType
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.formulas import rounding
from chainer_lite.formulas.expressions import Expr, as_expr, operand
from chainer_lite.support.declarations import PACKAGE
from chainer_lite.tracing.proxy import ArrayProxy

CAPTURED = "it uses {} that is not one of its arguments. Pass it as one."


class Unsupported(Exception):
    """Something that no formula can do. The text gives the cause and then the remedy."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        if (trace := current_trace.get()) is not None:
            trace.refusal = self  # a function that catches it takes a path that arrays would not


class NumberHistory:
    """The numbers that a function has used in its traces, by their position in a trace.

    A number is a constant of the kernel for as long as it is the same in every trace. From then on
    it is a scalar, so that a changing number compiles nothing new.
    """

    def __init__(self) -> None:
        self._texts: dict[int, str | None] = {}  # None once it has changed

    def is_constant(self, position: int, value: float) -> bool:
        """Record a number, and tell whether its position has never had another."""
        if self._texts.setdefault(position, repr(value)) != repr(value):
            self._texts[position] = None
        return self._texts[position] is not None


class IntegerStep(NamedTuple):
    """A ufunc of integer arguments. It runs before the kernel, whose floats would lose digits."""

    ufunc: np.ufunc
    operands: tuple[Any, ...]  # numbers, and the names of arguments and of earlier steps


class Trace:
    """What a formula needs besides its arrays."""

    def __init__(self, history: NumberHistory) -> None:
        self.needs_float64 = False
        self.is_quiet = False  # whether NumPy must not warn of floating-point errors
        self.scalars: dict[str, float] = {}
        self.traced_numbers: dict[str, Any] = {}  # those that `compile` finds anew in each replay
        self.integer_steps: dict[str, IntegerStep] = {}
        self.overriding: list[object] = []  # the functions with a `derivative` that are running
        self.refusal: Unsupported | None = None
        self._history, self._count = history, 0

    def note_step(self, dtype: DType) -> None:
        """Note a step that NumPy would compute in this dtype, under its present errstate."""
        self.needs_float64 |= dtype.kind in "iu" or dtype.itemsize == 8
        modes = np.geterr().values()
        self.is_quiet |= "ignore" in modes
        if "raise" in modes:
            raise Unsupported("a kernel cannot raise for `np.errstate`. Test its result instead.")

    def number(self, value: Any, dtype: DType = FLOAT64) -> Expr:
        """A number, as a step in this dtype sees it."""
        position, self._count = self._count, self._count + 1
        if type(value) is ArrayProxy:
            self.traced_numbers[name := f"n{len(self.traced_numbers)}"] = value
            return rounding.explicit(operand(name), dtype)
        active_tracer().concretize(value, "its use as a constant of a formula")
        value = float(value)
        if self._history.is_constant(position, value):
            return rounding.implied(as_expr(value), dtype)
        name = f"s{len(self.scalars)}"
        self.scalars[name] = value if dtype.kind in "biu" else float(dtype.type(value))
        return operand(name)


current_trace: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


@contextlib.contextmanager
def tracing(trace: Trace, name: str) -> Iterator[None]:
    """Make a trace the current one, and give what it cannot do an error with the user's line."""
    token = current_trace.set(trace)
    try:
        # Under this mode any other is one that the function has set itself.
        with np.errstate(all="call", call=lambda kind, flag: None):
            yield
        if trace.refusal is not None:
            raise trace.refusal
    except Unsupported as error:
        raise _located(error, name, str(error)) from None
    except (TypeError, InvalidType) as error:
        if "Symbol" not in str(error):
            raise
        reason = f"a call cannot take an array of a formula ({error}). Use NumPy's ufuncs."
        raise _located(error, name, reason) from None
    finally:
        current_trace.reset(token)


def _located(error: Exception, name: str, reason: str) -> Exception:
    line, called = "", None
    for frame, number in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in (PACKAGE, "numpy", "scipy", "contextlib"):
            line, called = at_line(frame.f_code.co_filename, number), None
        elif line and package == PACKAGE:
            called = called or frame
    if called is not None and called.f_globals["__package__"] != __package__:
        reason = _blame(called)  # what it asked of the array is nothing that the user wrote
    return TypeError(f"{name}: {reason}{line}").with_traceback(error.__traceback__)


def _blame(called: FrameType) -> str:
    """The reason for a failure within a function of this package."""
    if any(issubclass(type(x), Variable) for x in called.f_locals.values()):
        return CAPTURED.format("a Variable")
    return "a formula cannot call `chainer_lite.functions` or links. Use NumPy's ufuncs."


def at_line(file: str, number: int) -> str:
    """The end of a message that points to a line of source."""
    text = linecache.getline(file, number).strip()
    return f"\n  {file}:{number}" + (text and f": {text}")
