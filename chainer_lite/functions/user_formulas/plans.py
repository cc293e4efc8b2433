"""The op for one kind of call of a user's formula, and how the arguments become its inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import any_input, kind_of, not_float
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import on_arrays
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.traced.array import is_real_variable
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType, is_float, working_dtype
from chainer_lite.backends.promotion import widest_float
from chainer_lite.formulas.derivatives import spread_over
from chainer_lite.formulas.expressions import (
    Expr,
    in_order,
    operand,
    primitives_in,
    quiet,
    substitute,
)
from chainer_lite.formulas.gating import gated_derivative
from chainer_lite.formulas.kinks import across_kinks
from chainer_lite.formulas.primitives import where
from chainer_lite.formulas.rounding import resolved
from chainer_lite.formulas.source import Source
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.functions.user_formulas.definition import Definition, as_call
from chainer_lite.functions.user_formulas.guards import Guard, never
from chainer_lite.functions.user_formulas.kinked import KinkedFormula, Kinks
from chainer_lite.functions.user_formulas.symbols import as_float, input_symbol, is_number
from chainer_lite.functions.user_formulas.tracing import IntegerStep, NumberHistory, Trace, tracing
from chainer_lite.kernels.elementwise.differentiable import Differentiable


@dataclasses.dataclass(slots=True)
class Plan:
    """A traced function as an op, and the way from a call's arguments to the op's inputs.

    It serves calls with the same dtypes and numbers, for as long as its guard holds.
    """

    op: type[Elementwise]
    scalars: tuple[float, ...]
    positions: tuple[int, ...]  # of the arrays among the arguments
    integer_steps: dict[str, IntegerStep]
    integers: tuple[str, ...]  # the steps whose results are inputs after the arrays
    traced_numbers: tuple[Any, ...]  # the last inputs
    dtype: DType  # of the op's inputs
    result_dtype: DType
    needs_casts: bool
    takes_args_as_given: bool
    guard: Guard = never

    def run(self, values: Sequence[Any]) -> Variable:
        """Apply the op to a call's arguments, with the keywords' values last."""
        inputs = [values[position] for position in self.positions]
        if not self.needs_casts:
            return self.op(*self.scalars).apply(tuple(inputs))[0]
        inputs += self._integers(inputs)
        # `together` gives all the dtype and the device of this one.
        lead = max(
            range(len(inputs)), key=lambda at: (is_real_variable(inputs[at]), inputs[at].ndim)
        )
        inputs[lead] = cast(as_variable(inputs[lead]), self.dtype)
        y = self.op(*self.scalars).apply(tuple(together(*inputs, *self.traced_numbers)))[0]
        return cast(y, self.result_dtype)

    def _integers(self, arrays: list[Any]) -> list[Any]:
        known = {f"x{number}": x for number, x in enumerate(arrays)}
        for name, (ufunc, operands) in self.integer_steps.items():
            given = [as_variable(known[x]) if type(x) is str else x for x in operands]
            known[name] = on_arrays(ufunc, *given)
        return [known[name] for name in self.integers]


def is_operand(value: Any) -> bool:
    return not is_number(value) and (isinstance(value, Variable) or is_array(value))


def make_plan(
    definition: Definition,
    history: NumberHistory,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Plan:
    """Trace the function, with a symbol for each array. It gets all other arguments as they are."""
    name, names = definition.name, definition.names_of(args, kwargs)
    given = [*args, *kwargs.values()]
    dtypes = _dtypes_of_arrays(definition, names, given)
    # The first array's size decides whether the Numba loop runs.
    largest = max(dtypes, key=lambda at: (given[at].size, given[at].ndim))
    dtypes = {largest: dtypes[largest]} | dtypes

    trace, arrays = Trace(history), [f"x{number}" for number in range(len(dtypes))]
    with tracing(trace, name):
        values = given.copy()
        for array, (at, own) in zip(arrays, dtypes.items(), strict=True):
            values[at] = input_symbol(array, own)
        y = definition.on_symbols(trace, *as_call(values, kwargs))
        result = as_float(y)

    of_variables = [dtypes[at] for at in dtypes if is_real_variable(given[at])]
    result_dtype = widest_float(of_variables) or widest_float(dtypes.values()) or y.dtype
    if not is_float(result_dtype):
        raise not_float(name, names[min(dtypes)], dtypes[min(dtypes)])
    dtype = _input_dtype(trace, [result_dtype, *dtypes.values()])

    result = resolved(result, working_dtype(dtype))
    integers = [x.name for x in in_order([result]) if x.name and x.name in trace.integer_steps]
    others = [*integers, *trace.traced_numbers]
    result = spread_over(result, list(map(operand, arrays + others)))
    result = quiet(result) if trace.is_quiet else result
    source = Source(name, (*arrays, *others), tuple(trace.scalars), (result,))
    # A 0-dimensional array may have to go to the others' device.
    has_plain_scalar = any(type(x) is np.ndarray and not x.ndim for x in given)
    needs_casts = {result_dtype, *dtypes.values()} != {dtype} or has_plain_scalar or bool(others)
    return Plan(
        _op_class(source, (*[names[at] for at in dtypes], *others), working_dtype(dtype)),
        tuple(trace.scalars.values()),
        tuple(dtypes),
        trace.integer_steps,
        tuple(integers),
        tuple(trace.traced_numbers.values()),
        dtype,
        result_dtype,
        needs_casts,
        takes_args_as_given=not needs_casts and list(dtypes) == list(range(len(args))),
    )


def _input_dtype(trace: Trace, dtypes: list[DType]) -> DType:
    """The float dtype that holds every input, and in which no step is narrower than NumPy's."""
    if trace.needs_float64:
        return FLOAT64
    has_others = trace.traced_numbers or any(x.kind in "iu" for x in dtypes)
    return widest_float([*dtypes, FLOAT32] if has_others else dtypes) or FLOAT64


def _dtypes_of_arrays(
    definition: Definition, names: list[str], values: list[Any]
) -> dict[int, DType]:
    """The dtype of each argument that is a Variable or an array, by its position."""
    op, dtypes = definition.name, {}
    for at, (name, value) in enumerate(zip(names, values, strict=True)):
        if not is_operand(value):
            continue
        if definition.is_keyword_only(name):
            raise InvalidType(
                f"{op}: {name} is keyword-only, so it must be a number, but is {kind_of(value)}. "
                "Put it before the `*` to give it an array or a gradient."
            )
        dtypes[at] = any_input(op, name, value).dtype
        if not (is_float(dtypes[at]) or dtypes[at].kind in "biu"):
            raise not_float(op, name, dtypes[at])
    return dtypes


def _derivative(working: DType, result: Expr, source: Expr, seed: Expr) -> Expr | None:
    value = result.arguments[0] if result.primitive is quiet else result
    if (change := across_kinks(gated_derivative, value, source, seed)) is None:
        return None
    # A slope that the user wrote brings roundings of its own.
    change = substitute(resolved(change, working), {value: result})
    used = primitives_in([change])
    return quiet(change) if used and (value is not result or where in used) else change


@functools.lru_cache(maxsize=512)
def _op_class(source: Source, input_names: tuple[str, ...], working: DType) -> type[Elementwise]:
    members: dict[str, Any] = {"__module__": __name__, "_input_names": input_names}
    if not source.scalars:
        members["__init__"] = object.__init__  # this saves a Python call for each application
    kinks, derive = Kinks(source), functools.partial(_derivative, working)
    if is_kinked := bool(kinks.lengths):
        members["kinks"] = kinks
    base = KinkedFormula if is_kinked else Elementwise
    op: type[Elementwise] = type(source.name, (base,), members)
    op._take_rule(Differentiable(source, derive=derive, retains_inputs=is_kinked))
    return op
