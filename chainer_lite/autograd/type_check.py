"""Checking the inputs of users' ops, with messages that quote the failed condition.

`check_type_forward` first runs on plain shapes and dtypes, which is fast. Only if `expect` fails
does it run again, on expressions that remember how they were written.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.configuration import config, using_config

__all__ = [
    "Constant",
    "Expr",
    "InvalidType",
    "TypeInfo",
    "TypeInfoTuple",
    "Variable",
    "eval",
    "expect",
    "expect_broadcast_shapes",
    "get_types",
    "make_variable",
    "prod",
    "same_types",
]

# Python's precedence, so that expressions print with the parentheses they need.
_COMPARE, _OR, _XOR, _AND, _SHIFT, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = range(10)


class TypeInfo:
    """The shape and dtype of one input."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape = shape
        self.dtype = dtype
        self.ndim = len(shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)


class TypeInfoTuple(tuple[Any, ...]):
    """The types of all inputs."""

    name: str | None = None

    def size(self) -> Any:
        """The number of inputs."""
        return len(self) if self.name is None else Variable(len(self), f"{self.name}.size")


def _binary(symbol: str, function: Callable[..., Any], priority: int) -> tuple[Any, Any]:
    """An operator's method, and its reflected one."""

    def method(first: Any, second: Any) -> Expr:
        left, right = _as_expr(first), _as_expr(second)
        tighter = (priority + 1, priority) if priority == _POWER else (priority, priority + 1)
        text = f"{left._within(tighter[0])} {symbol} {right._within(tighter[1])}"
        return _Derived(priority, lambda: text, lambda: function(left.eval(), right.eval()))

    return method, lambda self, other: method(other, self)


def _unary(symbol: str, function: Callable[[Any], Any]) -> Any:
    def method(self: Expr) -> Expr:
        return _Derived(
            _UNARY, lambda: symbol + self._within(_UNARY), lambda: function(self.eval())
        )

    return method


def _comparison(symbol: str, opposite: str, function: Callable[[Any, Any], Any]) -> Any:
    def method(self: Expr, other: Any) -> Expr:
        return _Comparison(self, _as_expr(other), symbol, opposite, function)

    return method


class Expr:
    """A value that also knows how it was written. Operators on it give further expressions."""

    def __init__(self, priority: int) -> None:
        self.priority = priority

    def eval(self) -> Any:
        """Return the value."""
        raise NotImplementedError

    def _within(self, priority: int) -> str:
        return f"({self})" if self.priority < priority else str(self)

    def __getattr__(self, name: str) -> Expr:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Derived(
            _ATOM, lambda: f"{self._within(_ATOM)}.{name}", lambda: getattr(self.eval(), name)
        )

    def __getitem__(self, key: Any) -> Expr:
        return _Derived(
            _ATOM,
            lambda: f"{self._within(_ATOM)}[{_key_text(key)}]",
            lambda: self.eval()[eval(key)],
        )

    def __call__(self, *args: Any) -> Expr:
        return _Derived(
            _ATOM,
            lambda: f"{self._within(_ATOM)}({', '.join(map(str, args))})",
            lambda: self.eval()(*map(eval, args)),
        )

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self.eval())))

    def __bool__(self) -> NoReturn:
        raise RuntimeError(f"`{self}` is an expression. Use type_check.eval(...) for its value.")

    __eq__ = _comparison("==", "!=", operator.eq)
    __ne__ = _comparison("!=", "==", operator.ne)
    __lt__ = _comparison("<", ">=", operator.lt)
    __le__ = _comparison("<=", ">", operator.le)
    __gt__ = _comparison(">", "<=", operator.gt)
    __ge__ = _comparison(">=", "<", operator.ge)

    __add__, __radd__ = _binary("+", operator.add, _SUM)
    __sub__, __rsub__ = _binary("-", operator.sub, _SUM)
    __mul__, __rmul__ = _binary("*", operator.mul, _PRODUCT)
    __truediv__, __rtruediv__ = _binary("/", operator.truediv, _PRODUCT)
    __floordiv__, __rfloordiv__ = _binary("//", operator.floordiv, _PRODUCT)
    __mod__, __rmod__ = _binary("%", operator.mod, _PRODUCT)
    __pow__, __rpow__ = _binary("**", operator.pow, _POWER)
    __lshift__, __rlshift__ = _binary("<<", operator.lshift, _SHIFT)
    __rshift__, __rrshift__ = _binary(">>", operator.rshift, _SHIFT)
    __and__, __rand__ = _binary("&", operator.and_, _AND)
    __xor__, __rxor__ = _binary("^", operator.xor, _XOR)
    __or__, __ror__ = _binary("|", operator.or_, _OR)

    __neg__ = _unary("-", operator.neg)
    __pos__ = _unary("+", operator.pos)
    __invert__ = _unary("~", operator.invert)


class _Derived(Expr):
    def __init__(self, priority: int, text: Callable[[], str], value: Callable[[], Any]) -> None:
        super().__init__(priority)
        self._text = text
        self._value = value

    def eval(self) -> Any:
        return self._value()

    def __str__(self) -> str:
        return self._text()


class Variable(Expr):
    """A value that prints as `name`."""

    def __init__(self, value: Any, name: str) -> None:
        super().__init__(_ATOM)
        self.value = value
        self.name = name

    def eval(self) -> Any:
        return self.value

    def __str__(self) -> str:
        return self.name


class Constant(Variable):
    """A value that prints as itself."""

    def __init__(self, value: Any) -> None:
        super().__init__(value, str(value))


class _Comparison(Expr):
    def __init__(
        self, left: Expr, right: Expr, symbol: str, opposite: str, test: Callable[[Any, Any], Any]
    ) -> None:
        super().__init__(_COMPARE)
        self._left, self._right = left, right
        self._symbol, self._opposite, self._test = symbol, opposite, test

    def eval(self) -> Any:
        return self._test(self._left.eval(), self._right.eval())

    def __str__(self) -> str:
        return f"{self._left._within(_OR)} {self._symbol} {self._right._within(_OR)}"

    def failure(self) -> str:
        return f"{self._left.eval()} {self._opposite} {self._right.eval()}"


def _as_expr(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple | list) and any(isinstance(item, Expr) for item in value):
        return Variable(eval(value), f"({', '.join(map(str, value))})")
    return Constant(value)


def _key_text(key: Any) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(_key_text, key))
    if isinstance(key, slice):
        parts = ["" if part is None else str(part) for part in (key.start, key.stop, key.step)]
        return ":".join(parts if parts[2] else parts[:2])
    return "..." if key is Ellipsis else str(key)


def eval(exp: Any) -> Any:
    """Return the value of an expression. A plain value is returned as it is."""
    if isinstance(exp, slice):
        return slice(eval(exp.start), eval(exp.stop), eval(exp.step))
    if type(exp) in (tuple, list):
        return type(exp)(map(eval, exp))
    return exp.eval() if isinstance(exp, Expr) else exp


def expect(*bool_exprs: Any) -> None:
    """Raise InvalidType unless every condition holds."""
    for condition in bool_exprs:
        if not eval(condition):
            if isinstance(condition, _Comparison):
                raise InvalidType(str(condition), condition.failure())
            text = str(condition) if isinstance(condition, Expr) else "every condition holds"
            raise InvalidType(text, "False")


def expect_broadcast_shapes(*shape_types: Any) -> None:
    """Raise InvalidType unless the shapes broadcast together."""
    shapes = list(map(eval, shape_types))
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidType("shapes that broadcast", ", ".join(map(str, shapes))) from None


def make_variable(value: Any, name: str) -> Any:
    """Give a value a name for messages."""
    return value if config._checks_plain_types else Variable(value, name)


def prod(xs: Any) -> Any:
    """The product of a shape's entries."""
    return Variable(math.prod, "prod")(xs) if isinstance(xs, Expr) else math.prod(xs)


def same_types(*arrays: Array) -> bool:
    """Tell whether the arrays are all NumPy's or all CuPy's."""
    return len(set(map(array_module, arrays))) <= 1


def _plain_types(arrays: Iterable[Array]) -> TypeInfoTuple:
    return TypeInfoTuple(
        TypeInfo((), None) if array is None else TypeInfo(array.shape, array.dtype)
        for array in arrays
    )


def get_types(data: Sequence[Array], name: str, accept_none: bool) -> TypeInfoTuple:
    """Describe arrays as expressions called `name[0]`, `name[1]` and so on."""
    if not accept_none and any(array is None for array in data):
        raise InvalidType(f"{name} holds only arrays", "one is None")
    infos = enumerate(_plain_types(data))
    types = TypeInfoTuple(Variable(info, f"{name}[{index}]") for index, info in infos)
    types.name = name
    return types


def _argname(in_types: TypeInfoTuple, names: Sequence[str]) -> None:
    """Expect one input for each name, and use the names in messages."""
    if len(in_types) != len(names):
        raise InvalidType(f"{len(names)} inputs ({', '.join(names)})", f"{len(in_types)} inputs")
    for info, name in zip(in_types, names, strict=True):
        if isinstance(info, Variable):
            info.name = name


def run_check(label: str, check: Callable[[TypeInfoTuple], None], inputs: Sequence[Array]) -> None:
    """Run an op's `check_type_forward` on its inputs."""
    try:
        with using_config("_checks_plain_types", True):
            check(_plain_types(inputs))
        return
    except InvalidType as error:
        failure = error
    try:
        check(get_types(inputs, "in_types", accept_none=True))
    except InvalidType as error:
        failure = error
    except (RuntimeError, TypeError):
        pass  # the check branches on its values, so the plainer message has to do
    described = ", ".join("None" if x is None else f"{x.dtype}{list(x.shape)}" for x in inputs)
    context = f"Invalid operation is performed in: {label} (Forward), with inputs {described}"
    raise InvalidType(failure.expect, failure.actual, context) from None
