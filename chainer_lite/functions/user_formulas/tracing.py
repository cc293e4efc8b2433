"""One run of a user's function on symbols: the numbers that it brings in, and its errors."""

from __future__ import annotations

import contextlib
import contextvars
import linecache
import traceback
from collections.abc import Iterator
from typing import Any

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.backends.dtypes import DType
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.formulas.expressions import Expr, as_expr, operand
from chainer_lite.support.declarations import PACKAGE
from chainer_lite.tracing.proxy import ArrayProxy


class Unsupported(Exception):
    """Something that no formula can do. The text gives the cause and then the remedy."""


class Trace:
    """What a formula needs besides its arrays.

    The nth number that the function uses is a constant of the kernel for as long as it is the same
    in every trace. From then on it is a scalar, so that a changing number compiles nothing new.
    `history` has the text of each, or None once it has changed, and outlives the trace.
    """

    def __init__(self, dtype: DType, history: dict[int, str | None]) -> None:
        self.result_dtype = dtype
        self.dtype = dtype  # in which the formula must be computed
        self.scalars: dict[str, float] = {}
        self.traced_numbers: dict[str, Any] = {}  # those that `compile` finds anew in each replay
        self.overriding: list[object] = []  # the functions with a `derivative` that are running
        self._history, self._count = history, 0

    def widen(self, dtype: DType) -> None:
        self.dtype = common_dtype(self.dtype, dtype)

    def number(self, value: Any) -> Expr:
        position, self._count = self._count, self._count + 1
        if type(value) is ArrayProxy:
            self.traced_numbers[name := f"n{len(self.traced_numbers)}"] = value
            return operand(name)
        active_tracer().concretize(value, "its use as a constant of a formula")
        value = float(value)
        if self._history.setdefault(position, repr(value)) == repr(value):
            return as_expr(value)
        self._history[position] = None
        self.scalars[name := f"s{len(self.scalars)}"] = value
        return operand(name)


current_trace: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


@contextlib.contextmanager
def tracing(trace: Trace, name: str) -> Iterator[None]:
    """Make a trace the current one, and give what it cannot do an error with the user's line."""
    token = current_trace.set(trace)
    try:
        yield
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
    line = ""
    for frame, number in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in (PACKAGE, "numpy", "scipy", "contextlib"):
            line = at_line(frame.f_code.co_filename, number)
    return TypeError(f"{name}: {reason}{line}").with_traceback(error.__traceback__)


def at_line(file: str, number: int) -> str:
    """The end of a message that points to a line of source."""
    text = linecache.getline(file, number).strip()
    return f"\n  {file}:{number}" + (text and f": {text}")
