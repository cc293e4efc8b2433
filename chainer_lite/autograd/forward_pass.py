"""Pushing tangents through nodes of the graph, from the inputs toward the outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from chainer_lite.autograd.batched import newest_level
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.graph import between, outputs_of
from chainer_lite.autograd.history import clock
from chainer_lite.autograd.op import Op, Tangents, as_outputs, rule_of
from chainer_lite.autograd.rewinding import rewound
from chainer_lite.autograd.transposing import transposed_backward
from chainer_lite.autograd.variable import Variable, gradient_mismatch
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.dtypes import is_inexact


def push_forward(
    inputs: Sequence[VariableNode],
    tangents: Sequence[Variable | None],
    outputs: Sequence[Variable | None],
) -> list[Variable | None]:
    """The tangents of the outputs of a graph, given those of its inputs. None stands for zero.

    The inputs count as independent, even if one was computed from another.
    """
    known = {x: t for x, t in zip(inputs, tangents, strict=True) if t is not None}
    sinks = [y._node for y in outputs if y is not None]
    functions, _ = between(known, sinks, set(inputs))
    last_users = {x: f for f in functions for x in f.inputs} | dict.fromkeys(sinks)
    for function in functions:
        given = tuple(map(known.get, function.inputs))
        if any(t is not None for t in given):
            pairs = zip(outputs_of(function), jvp_of(function, given), strict=True)
            known.update({y: t for y, t in pairs if y in last_users and y and t is not None})
        for x in function.inputs:
            if last_users[x] is function:
                known.pop(x, None)
    return [None if y is None else known.get(y._node) for y in outputs]


def jvp_of(function: FunctionNode, tangents: Tangents) -> Sequence[Variable | None]:
    """The tangent of each output of one node: by its rule, or else from its `backward`."""
    outputs = outputs_of(function)
    is_constant = function._is_built_in and type(function).vjp is Op.vjp  # type: ignore[attr-defined]
    if is_constant or not any(y and y.dtype is not None and is_inexact(y.dtype) for y in outputs):
        return [None] * len(outputs)
    rule = rule_of(function, "jvp")
    level = newest_level(tangents)
    if rule is not None and level is not None and level.must_loop_over(function):
        return level.loop_over(function, tangents, lambda *each: jvp_of(function, each))
    with contextlib.nullcontext() if function._era is clock.now else rewound(function):
        if rule is None:
            with device_context(function.label, tangents):
                return transposed_backward(function, tangents)
        retained = *function.get_retained_inputs(), *function.get_retained_outputs()
        results = rule(function, tangents, *retained)
    if results is None:
        return [None] * len(outputs)
    return _checked(function, outputs, as_outputs(results))


def _checked(
    function: FunctionNode, outputs: list[VariableNode | None], tangents: Tangents
) -> Tangents:
    if len(tangents) != len(outputs):
        raise InvalidType(
            f"{function.label}: jvp returned {len(tangents)} tangents for {len(outputs)} outputs."
        )
    for index, (y, t) in enumerate(zip(outputs, tangents, strict=True)):
        if y is None or t is None:
            continue
        if not isinstance(t, Variable):
            problem = f"is a {type(t).__name__}, but should be a Variable or None"
        else:
            problem = gradient_mismatch(t._array, y.shape, y.dtype, None)
        if problem:
            raise InvalidType(
                f"{function.label}: the tangent that jvp returned for output {index} {problem}."
            )
    return tangents
