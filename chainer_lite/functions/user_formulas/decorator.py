"""The decorator, and the function that it gives, which finds the plan for each call."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Hashable
from math import prod
from typing import Any, NamedTuple, Self, TypeVar, cast, overload

import numpy as np

from chainer_lite.autograd.checks import kind_of
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.devices import get_device
from chainer_lite.backends.dtypes import FLOAT64, is_float, working_dtype
from chainer_lite.backends.tracers import active_tracers, is_tracing
from chainer_lite.functions.user_formulas import guards
from chainer_lite.functions.user_formulas.definition import Definition, as_call
from chainer_lite.functions.user_formulas.plans import Plan, is_operand, make_plan
from chainer_lite.functions.user_formulas.symbols import Symbol, is_number
from chainer_lite.functions.user_formulas.tracing import NumberHistory, current_trace
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.cuda.modules import c_type
from chainer_lite.tracing.proxy import ArrayProxy, as_fill

_Derivative = TypeVar("_Derivative", bound=Callable[..., Any])

_MAX_PLANS = 256
_CUDA_HEADER = """\
// CUDA C++ for one element of `{name}`. The kernel calls `compute` for each element.
typedef {working} W;  // the type of the arithmetic
{inputs}
template <typename T, int count> struct Several {{ T items[count]; }};
"""


class _Identity(NamedTuple):
    """The key of an argument that may change while it stays the same object."""

    kind: type
    address: int


def _key_of(value: Any) -> Hashable:
    """Arguments with equal keys give the same formula, unless a key is an `_Identity`."""
    kind: Any = type(value)
    if kind in guards.IMMUTABLE:
        return kind, value or repr(value)  # 0.0 equals -0.0
    if issubclass(kind, Variable):
        return kind, value._node.dtype
    if kind is tuple and guards.IMMUTABLE.issuperset(map(type, value)):
        return kind, tuple(map(_key_of, value))
    if kind is not Symbol and kind is not ArrayProxy and is_array(value):
        return kind, value.dtype, value.ndim == 0
    return _Identity(kind, id(value))


def _code_of(function: Any) -> types.CodeType | None:
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    return getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None)


@functools.lru_cache(maxsize=1024)
def _history_of(code: types.CodeType | None) -> NumberHistory:
    """The one history of all closures and partials with this code, which so share their kernels."""
    return NumberHistory()


def _remember(table: dict[Any, Any], key: Hashable, value: Any) -> None:
    """Store an entry, and drop the oldest if there are too many."""
    table.pop(key, None)
    table[key] = value
    if len(table) > _MAX_PLANS:
        table.pop(next(iter(table)), None)


class ElementwiseFunction:
    """What `elementwise` returns. It takes the function's arguments, and gives a Variable."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"elementwise takes a function, but got {kind_of(function)}.")
        self._definition = Definition(function)
        self.__name__ = self.__qualname__ = self._definition.name
        functools.update_wrapper(self, function, updated=())
        self._plans: dict[Hashable, Plan] = {}
        self._guards: dict[int, guards.Guard] = {}  # the latest, by the id of a method's `self`
        self._history = _history_of(_code_of(function))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Variable:
        if len(args) == 1 and not kwargs and type(args[0]) is Variable:  # in half the time
            key: tuple[Hashable, ...] = (args[0]._node.dtype,)
        else:
            # A plan puts the largest array first, so the key says which that is.
            key, lead = (), 0
            largest: Any = None
            for x in (*args, *kwargs.values()) if kwargs else args:
                if (kind := type(x)) is Variable:
                    key += (x._node.dtype,)
                    shape: Any = x._node.shape
                else:
                    key += (_key_of(x),)
                    has_node = issubclass(kind, Variable)
                    shape = x._node.shape if has_node else x.shape if kind is np.ndarray else None
                if (
                    shape
                    and shape != largest
                    and (not largest or (prod(shape), len(shape)) > (prod(largest), len(largest)))
                ):
                    largest, lead = shape, len(key)
            key += (lead, *kwargs) if kwargs else (lead,)
        plan = self._plans.get(key)
        if plan is None or (active_tracers and is_tracing()) or not plan.guard(args):
            return self._call_slowly(key, args, kwargs)
        if plan.takes_args_as_given:
            return plan.op(*plan.scalars).apply(args)[0]
        return plan.run((*args, *kwargs.values()))

    def _call_slowly(
        self, key: tuple[Hashable, ...], args: tuple[Any, ...], kwargs: Any
    ) -> Variable:
        definition, values = self._definition, (*args, *kwargs.values())
        trace, has_arrays = current_trace.get(), any(map(is_operand, values))
        if trace is not None and any(type(x) is Symbol for x in values):
            return cast(Variable, definition.on_symbols(trace, args, kwargs))
        if not has_arrays:
            call = self._call_on_numbers if trace is None else definition.function
            return call(*args, **kwargs)
        # Guards cover no object but a method's `self`. `compile` sees for itself what is read.
        if is_tracing() or _Identity in map(type, key[1:]):
            return make_plan(definition, self._history, args, kwargs).run(values)
        guard = self._guard(args[0] if type(key[0]) is _Identity else None)
        plan = make_plan(definition, self._history, args, kwargs)
        plan.guard = guard  # from before the trace, in case the function changes what it reads
        _remember(self._plans, key, plan)
        return plan.run(values)

    def _call_on_numbers(self, /, *args: Any, **kwargs: Any) -> Variable:
        """Make the first float a 0-dimensional Variable, or else the first integer."""
        names, values = self._definition.names_of(args, kwargs), [*args, *kwargs.values()]
        numbers = [
            (isinstance(x, int | np.integer), at)
            for at, (name, x) in enumerate(zip(names, values, strict=True))
            if is_number(x)
            and not (isinstance(x, bool | np.bool_) or self._definition.is_keyword_only(name))
        ]
        if numbers:
            x = values[at := min(numbers)[1]]
            dtype = x.dtype if isinstance(x, np.generic) and is_float(x.dtype) else FLOAT64
            values[at] = as_variable(basic.full((), as_fill(x), dtype, get_device(-1)))
            args, kwargs = as_call(values, kwargs)
            return self(*args, **kwargs)
        got = ", ".join(f"{name} is {kind_of(x)}" for name, x in zip(names, values, strict=True))
        raise InvalidType(f"{self.__name__} needs a Variable or an array, but {got or 'got none'}.")

    def _guard(self, owner: Any) -> guards.Guard:
        guard = self._guards.get(id(owner))
        if guard is None or not (guard is guards.never or guard((owner,))):
            functions = [self._definition.function, self._definition.derivative]
            guard = guards.guard_of([x for x in functions if x is not None], owner, _PARTS)
            _remember(self._guards, id(owner), guard)
        return guard

    def derivative(self, rule: _Derivative) -> _Derivative:
        """Decorate a formula for the derivative, which then replaces the derived one.

        Its parameters are any of the function's, by name, and `result` for the function's value.
        It returns the slope `d result / d x`, or for several positional parameters a tuple with
        one for each, in which None stands for zero. Higher derivatives are derived from it.

        ```python
        @chainer_lite.elementwise
        def quantize(x):
            return np.rint(x)

        @quantize.derivative
        def straight_through():
            return 1

        assert chainer_lite.grad(quantize)(0.3) == 1
        ```
        """
        self._definition.set_derivative(rule)
        self._plans.clear()
        self._guards.clear()
        return rule

    def cuda_source(self, /, *args: Any, **kwargs: Any) -> str:
        """The CUDA function that computes one element. This needs neither CuPy nor a GPU.

        The arguments are those of a call. A required array that is left out is float32.
        """
        definition = self._definition
        bound = definition.signature.bind_partial(*args, **kwargs)
        for name, parameter in definition.signature.parameters.items():
            if parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL:
                bound.arguments.setdefault(name, np.zeros(1, np.float32))
        if not any(map(is_operand, (*bound.args, *bound.kwargs.values()))):
            raise TypeError(f"{definition.name}: give `cuda_source` the arrays of a call.")
        plan = make_plan(definition, NumberHistory(), bound.args, bound.kwargs)
        inputs = [
            f"typedef {c_type(plan.dtype)} A{number};  // in_{array} is an element of `{name}`"
            for number, (array, name) in enumerate(
                zip(plan.op._rule.formula.source.arrays, plan.op._input_names, strict=True)
            )
        ]
        header = _CUDA_HEADER.format(
            name=definition.name,
            working=c_type(working_dtype(plan.dtype)),
            inputs="\n".join(inputs),
        )
        return header + plan.op._rule.formula.emitted("cupy")

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Variable]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """In a class it is a method, as a function would be."""
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<elementwise {self._definition.name}{self._definition.signature}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as for a function, if its module has it under that name."""
        found: Any = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is self:
            return str(self.__qualname__)
        return _rebuilt, (self._definition.function, self._definition.derivative)


_PARTS: dict[type, tuple[str, ...]] = {
    ElementwiseFunction: ("_definition",),
    Definition: ("function", "derivative"),
}


def _rebuilt(function: Any, derivative: Any) -> ElementwiseFunction:
    result = ElementwiseFunction(function)
    if derivative is not None:
        result.derivative(derivative)
    return result


def elementwise(function: Callable[..., Any]) -> ElementwiseFunction:
    """Turn a function of NumPy's ufuncs, operators and `np.where` into one op with fused kernels.

    The result takes Variables, arrays and numbers, which broadcast together, and gives a Variable
    of their shape and float dtype. Keyword-only parameters are numbers, and have no gradient. It
    has derivatives of any order, and works in every transform and in `compile`. What no formula
    can do, such as `if x > 0` or `x.sum()`, raises a TypeError that names the line.

    ```python
    @chainer_lite.elementwise
    def softplus(x, *, beta=1.0):
        return np.logaddexp(beta * x, 0) / beta

    x = chainer_lite.Variable(np.zeros(1))
    softplus(x, beta=2.0).backward()
    assert x.grad == 0.5
    assert "log1p" in softplus.cuda_source()
    ```
    """
    return ElementwiseFunction(function)
