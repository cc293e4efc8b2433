"""A user's function and its derivative, and the expression that they give on symbols."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from chainer_lite.formulas.derivatives import spread_over, with_slopes
from chainer_lite.formulas.expressions import Expr, in_order, operand, substitute
from chainer_lite.functions.user_formulas.symbols import (
    Symbol,
    as_argument,
    as_float,
    result_dtype,
    twin_of,
)
from chainer_lite.functions.user_formulas.tracing import Trace, Unsupported, at_line

Call = tuple[tuple[Any, ...], dict[str, Any]]

RESULT = "result"  # the parameter of a derivative that gets the function's value


def _definition_line(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return "" if code is None else at_line(code.co_filename, code.co_firstlineno)


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _signature_of(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # as for a ufunc before NumPy 2.4
        return inspect.Signature([inspect.Parameter("x", inspect.Parameter.VAR_POSITIONAL)])


def _var_keyword(signature: inspect.Signature) -> str | None:
    """The name after `**`."""
    return next((x.name for x in signature.parameters.values() if x.kind is x.VAR_KEYWORD), None)


def _returned(function: Any, value: Any) -> Expr:
    """What a function has returned, as a float. An error points to its definition."""
    try:
        if isinstance(value, tuple | list):
            raise Unsupported("a formula has one result. Write a function for each.")
        if value is None:
            raise Unsupported("it returns None, and not an array.")
        return as_float(value)
    except Unsupported as error:
        raise Unsupported(f"{error}{_definition_line(function)}") from None


def _result(function: Any, value: Any) -> Symbol:
    expr = _returned(function, value)
    return twin_of(value) if type(value) is Symbol else Symbol(expr, result_dtype(value))


class Definition:
    """The function under `elementwise`, and the one under `derivative` if there is one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, _name_of(function)
        self.signature = _signature_of(function)
        self.derivative: Callable[..., Any] | None = None

    def set_derivative(self, derivative: Callable[..., Any]) -> None:
        known = [*self.signature.parameters, RESULT]
        takes_any_keyword = _var_keyword(self.signature) is not None
        for name, parameter in inspect.signature(derivative).parameters.items():
            is_optional = parameter.default is not parameter.empty
            if not (name in known or is_optional or takes_any_keyword):
                raise TypeError(
                    f"{self.name}: the derivative's parameter `{name}` must be one of "
                    f"({', '.join(known)}). It returns the slope, which is then multiplied by the "
                    f"gradient.{_definition_line(derivative)}"
                )
        self.derivative = derivative

    def names_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
        """A name for each argument of a call, which must fit the signature."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}.") from None
        return [name for name, _ in self._positional(bound)][: len(args)] + list(kwargs)

    def _positional(self, bound: inspect.BoundArguments) -> Iterator[tuple[str, Any]]:
        for name, value in bound.arguments.items():
            kind = self.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                yield from [(f"{name}[{index}]", item) for index, item in enumerate(value)]
            elif kind < inspect.Parameter.VAR_POSITIONAL:
                yield name, value

    def is_keyword_only(self, name: str) -> bool:
        parameter = self.signature.parameters.get(name)
        return parameter is not None and parameter.kind is parameter.KEYWORD_ONLY

    def on_symbols(self, trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Symbol:
        """The function's result, for arguments of which some are symbols."""
        if self.derivative is not None:
            return self._overridden(trace, args, kwargs)
        args, kwargs = _replaced(args, kwargs, as_argument)
        return _result(self.function, self.function(*args, **kwargs))

    def _overridden(self, trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Symbol:
        """Trace the value and the slopes on placeholders, which the primitive fills in later."""
        if self in trace.overriding:
            raise Unsupported(
                f"`{self.name}` is called by itself or its derivative. For its value, give the "
                f"derivative the parameter `{RESULT}`."
            )
        prefix = f"placeholder{len(trace.overriding)}_"
        actual: dict[Expr, Expr] = {}
        symbols: list[Symbol] = []

        def placeholder(x: Symbol) -> Symbol:
            actual[expr := operand(f"{prefix}{len(actual)}")] = as_float(x)
            symbols.append(as_argument(x, expr))
            return symbols[-1]

        args, kwargs = _replaced(args, kwargs, placeholder)
        y = operand(prefix + RESULT)
        trace.overriding.append(self)
        value = _result(self.function, self.function(*args, **kwargs))
        bound, expr = self.signature.bind(*args, **kwargs), as_float(value)
        slopes = self._slopes(bound, as_argument(value, y), symbols)
        trace.overriding.pop()

        used = in_order([expr, *[slope for slope in slopes if slope is not None]])
        integers = [each for each in used if each.name in trace.integer_steps]
        known = {*actual, *integers, y, *map(operand, [*trace.scalars, *trace.traced_numbers])}
        for each in used:
            if each.name is not None and each not in known:
                raise Unsupported(
                    f"`{self.name}` has a derivative, so it must get all its arrays as arguments."
                    + _definition_line(self.function)
                )
        expr = substitute(spread_over(expr, [*actual, *integers]), actual)
        expr = with_slopes(slopes, y, *actual)(expr, *actual.values())
        return Symbol(expr, value.dtype, is_long=value.is_long)

    def _slopes(
        self, bound: inspect.BoundArguments, y: Symbol, symbols: list[Symbol]
    ) -> tuple[Expr | None, ...]:
        """What the derivative gives for each of the symbols."""
        assert self.derivative is not None
        bound.apply_defaults()
        returned = self._call_derivative(bound, y)
        inputs = dict(self._positional(bound))
        if (first := next(iter(inputs), "")) in ("self", "cls") and type(
            inputs[first]
        ) is not Symbol:
            del inputs[first]
        given = returned if isinstance(returned, tuple | list) else [returned]
        if len(given) != len(inputs) or returned is None:
            raise Unsupported(
                f"the derivative must return one slope for each of ({', '.join(inputs)})."
                + _definition_line(self.derivative)
            )
        slopes = dict(zip(map(id, inputs.values()), given, strict=True))
        if any(id(x) not in slopes for x in symbols):
            raise Unsupported(f"`{self.name}` has a derivative, so its keywords must be numbers.")
        return tuple(
            None if (slope := slopes[id(x)]) is None else _returned(self.derivative, slope)
            for x in symbols
        )

    def _call_derivative(self, bound: inspect.BoundArguments, y: Symbol) -> Any:
        assert self.derivative is not None
        signature = inspect.signature(self.derivative)
        keywords = bound.arguments.get(_var_keyword(self.signature) or "", {})
        known = {**keywords, RESULT: y, **bound.arguments}
        call = signature.bind_partial()
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                call.arguments[name] = {
                    k: x for k, x in keywords.items() if k not in call.arguments
                }
            elif name in known:
                call.arguments[name] = known[name]
            elif parameter.default is parameter.empty:
                raise Unsupported(
                    f"the derivative's parameter `{name}` is no argument of this call."
                    + _definition_line(self.derivative)
                )
        return self.derivative(*call.args, **call.kwargs)


def _replaced(
    args: Sequence[Any], kwargs: Mapping[str, Any], replace: Callable[[Symbol], Symbol]
) -> Call:
    """The arguments of a call, with another symbol for each."""
    values = [replace(x) if type(x) is Symbol else x for x in (*args, *kwargs.values())]
    return as_call(values, kwargs)


def as_call(values: Sequence[Any], keywords: Collection[str]) -> Call:
    """Arguments that are in one list, with the keywords' values last."""
    count = len(values) - len(keywords)
    return tuple(values[:count]), dict(zip(keywords, values[count:], strict=True))
