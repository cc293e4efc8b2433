"""Symbolic elementwise expressions, and their derivatives."""

from __future__ import annotations

import collections
import dataclasses
import functools
import re
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

Partial: TypeAlias = "Callable[..., Expr] | None"

_Change = TypeVar("_Change")

_CHEAP_CALLS = {"np.abs": 1, "np.maximum": 2, "np.minimum": 2, "np.sqrt": 2, "np.where": 4}
# A longer text gets a name. Parsers limit nesting, and a format may repeat an argument.
_MAX_TEXT = 500


@dataclasses.dataclass(frozen=True, eq=False)
class Primitive:
    """An operation that every back end can emit. Calling it on expressions makes an `Expr`.

    `numpy`, `cuda` and `numba` are format strings over the arguments. The last works on the SIMD
    vectors of `kernels/cpu/native`, and is None where those lack the function. There is a partial
    for each argument, called as `partial(t, y, *arguments)`: it gives the change of the result `y`
    when that argument changes by `t`, and is None where that is always zero.

    A preamble is source text that a format needs. Only kernels that use the primitive get it.
    """

    numpy: str
    cuda: str
    numba: str | None
    partials: tuple[Partial, ...]
    is_boolean: bool = False
    numpy_preamble: str = ""
    cuda_preamble: str = ""

    @functools.cached_property
    def cost(self) -> int:
        """NumPy's operators are several times faster than most of its functions."""
        calls = re.findall(r"([\w.]+)\(", self.numpy)
        return sum([_CHEAP_CALLS.get(name, 8) for name in calls]) or 1

    @property
    def is_operator(self) -> bool:
        return re.fullmatch(r"\(\{0\} [-+*/] \{1\}\)", self.numpy) is not None

    def __call__(self, *arguments: Expr | float) -> Expr:
        return _apply(self, tuple(map(as_expr, arguments)))


class Expr:
    """A named operand, a constant, or a primitive applied to expressions.

    Equal expressions are one object, so a shared subexpression is computed once.
    """

    def __init__(
        self,
        primitive: Primitive | None = None,
        arguments: tuple[Expr, ...] = (),
        *,
        name: str | None = None,
        value: float | None = None,
    ) -> None:
        self.primitive = primitive
        self.arguments = arguments
        self.name = name
        self.value = value

    def __add__(self, other: Expr | float) -> Expr:
        return add(self, other)

    def __radd__(self, other: float) -> Expr:
        return add(other, self)

    def __sub__(self, other: Expr | float) -> Expr:
        return subtract(self, other)

    def __rsub__(self, other: float) -> Expr:
        return subtract(other, self)

    def __mul__(self, other: Expr | float) -> Expr:
        return multiply(self, other)

    def __rmul__(self, other: float) -> Expr:
        return multiply(other, self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return divide(self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return divide(other, self)

    def __neg__(self) -> Expr:
        return negative(self)

    def __lt__(self, other: Expr | float) -> Expr:
        return _less(self, other)

    def __gt__(self, other: Expr | float) -> Expr:
        return _less(other, self)

    def __le__(self, other: Expr | float) -> Expr:
        return _less_equal(self, other)

    def __ge__(self, other: Expr | float) -> Expr:
        return _less_equal(other, self)

    def __and__(self, other: Expr) -> Expr:
        return _and(self, other)

    def __or__(self, other: Expr) -> Expr:
        return _or(self, other)

    def __repr__(self) -> str:
        return as_text([self])

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch in Python. Use where(condition, a, b).")


@functools.cache
def operand(name: str) -> Expr:
    return Expr(name=name)


# An expression lives only as long as a formula uses it. The key of a constant is its text, since
# 0.0 == -0.0 and NaN != NaN.
_existing: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()


def as_expr(value: Expr | float) -> Expr:
    if isinstance(value, Expr):
        return value
    found = _existing.get(key := repr(value))
    return _existing.setdefault(key, Expr(value=value)) if found is None else found


def _apply(primitive: Primitive, arguments: tuple[Expr, ...]) -> Expr:
    found = _existing.get(key := (primitive, arguments))
    return _existing.setdefault(key, Expr(primitive, arguments)) if found is None else found


def operator(symbol: str, *partials: Partial) -> Primitive:
    infix = f"({{0}} {symbol} {{1}})"
    return Primitive(infix, infix, infix, partials or (None, None), not partials)


add = operator("+", lambda t, y, a, b: t, lambda t, y, a, b: t)
subtract = operator("-", lambda t, y, a, b: t, lambda t, y, a, b: -t)
multiply = operator("*", lambda t, y, a, b: t * b, lambda t, y, a, b: t * a)
divide = operator("/", lambda t, y, a, b: t / b, lambda t, y, a, b: -(t / b) * y)
negative = Primitive("(-{0})", "(-{0})", "negative({0})", (lambda t, y, x: -t,))
# Its argument. NumPy reports no floating-point error in a formula that has this anywhere.
quiet = Primitive("{0}", "{0}", "{0}", (lambda t, y, x: t,))
_less = operator("<")
_less_equal = operator("<=")
_and = Primitive("np.logical_and({0}, {1})", "({0} && {1})", "({0} & {1})", (None, None), True)
_or = Primitive("np.logical_or({0}, {1})", "({0} || {1})", "({0} | {1})", (None, None), True)


def in_order(results: Iterable[Expr]) -> list[Expr]:
    """Every subexpression that the results depend on, each after its arguments."""
    ordered: dict[Expr, None] = {}
    pending = list(results)[::-1]  # a formula may be deeper than Python's stack
    while pending:
        missing = [argument for argument in pending[-1].arguments if argument not in ordered]
        if missing:
            pending.append(missing[0])
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def primitives_in(results: Iterable[Expr]) -> list[Primitive]:
    return [expr.primitive for expr in in_order(results) if expr.primitive is not None]


def substitute(result: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    rebuilt = dict(replacements)
    for expr in in_order([result]):
        if expr not in rebuilt and expr.primitive is not None:
            rebuilt[expr] = expr.primitive(*(rebuilt.get(a, a) for a in expr.arguments))
    return rebuilt.get(result, result)


def propagate(
    exprs: Iterable[Expr], changes: dict[Expr, _Change], step: Callable[[Expr, list[int]], _Change]
) -> None:
    """Carry changes forward through expressions that are `in_order`, and add them to `changes`.

    `step(expr, moving)` gives the change of one, from the positions of its arguments that move it.
    """
    for expr in exprs:
        partials = () if expr.primitive is None else expr.primitive.partials
        if moving := [at for at, x in enumerate(expr.arguments) if partials[at] and x in changes]:
            changes[expr] = step(expr, moving)


def change_through(expr: Expr, index: int, t: Expr) -> Expr:
    """The change of an expression when its argument at `index` changes by `t`."""
    partial = expr.primitive and expr.primitive.partials[index]
    assert partial is not None
    return partial(t, expr, *expr.arguments)


def derivative(result: Expr, source: Expr, seed: Expr) -> Expr | None:
    """Return `seed * d result / d source`, or None if that is zero.

    This works forward from the source. Then `where` selects among finished derivatives, and a NaN
    in the branch not taken never reaches the answer.
    """
    changes = {source: seed}

    def step(expr: Expr, moving: list[int]) -> Expr:
        parts = [change_through(expr, at, changes[expr.arguments[at]]) for at in moving]
        return functools.reduce(add, parts)

    propagate(in_order([result]), changes, step)
    return changes.get(result)


def emit(
    results: Iterable[Expr],
    emit_one: Callable[[Expr, list[str]], str],
    assignment: str,
) -> tuple[list[str], list[str]]:
    """Write results as source code: statements for the shared subexpressions, and a text for each.

    `emit_one(expr, arguments)` writes one expression, given the text of its arguments.
    """
    results = list(results)
    exprs = in_order(results)
    uses = collections.Counter([*results, *(each for expr in exprs for each in expr.arguments)])
    statements: list[str] = []
    texts: dict[Expr, Any] = {}
    for expr in exprs:
        texts[expr] = emit_one(expr, [texts[argument] for argument in expr.arguments])
        if expr.primitive is not None and (uses[expr] > 1 or len(texts[expr]) > _MAX_TEXT):
            temporary = f"shared{len(statements)}"
            statements.append(assignment.format(temporary, texts[expr]))
            texts[expr] = temporary
    return statements, [texts[result] for result in results]


def _emit_for_people(expr: Expr, arguments: list[str]) -> str:
    if (primitive := expr.primitive) is None:
        return repr(expr.value) if expr.name is None else expr.name
    # NumPy builds some primitives from several calls, where the vector math has one name.
    in_numpy = re.sub(r"\b(np|scipy\.special)\.", "", primitive.numpy)
    return min(in_numpy, primitive.numba or in_numpy, key=len).format(*arguments)


def as_text(results: Iterable[Expr]) -> str:
    """Expressions on one line. Shared subexpressions are named, so the text grows only linearly."""
    statements, texts = emit(results, _emit_for_people, "{} = {}")
    return ", ".join(texts) + (" where " + "; ".join(statements) if statements else "")
