"""Checks of reverse mode: against finite differences, and for each use of an op in a graph."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.function import FunctionAdapter
from chainer_lite.autograd.variable import Variable
from chainer_lite.gradient_check.audit import Undecided
from chainer_lite.gradient_check.checks import check_backward, check_double_backward
from chainer_lite.gradient_check.op_checks.call import Call, Results, c_order
from chainer_lite.gradient_check.op_checks.judge import Judge
from chainer_lite.gradient_check.op_checks.outcomes import Failure, PassOver, one_line
from chainer_lite.gradient_check.op_checks.variations import (
    direction,
    names_of,
    proper_subsets,
    require_gradients,
    weightings,
)

_UNDECIDED = (
    "The op may be right, but finite differences cannot tell at this point. Choose other inputs, "
    "or other parameters: a bias of zero can put a ReLU on its kink."
)


def backward(call: Call, judge: Judge) -> None:
    require_gradients(call)
    _against_differences(call, check_backward)
    judge.has_evidence = True


def double_backward(call: Call, judge: Judge) -> None:
    require_gradients(call)
    for node in call.users_ops:
        if isinstance(node, FunctionAdapter):
            raise PassOver(f"{node.label} is an old-style Function, with only a first derivative")
    directions = [
        c_order(direction(call, index) if index in call.sources else array, device)
        for index, (array, device) in enumerate(zip(call.arrays, call.devices, strict=True))
    ]
    _against_differences(call, functools.partial(check_double_backward, x_grad_grad=directions))
    judge.has_evidence = True


def _against_differences(call: Call, check: Callable[..., Any]) -> None:
    def float_outputs(*variables: Variable) -> list[Variable]:
        outputs = call.func.unobserved(variables)
        return [outputs[index] for index in call.weights]

    variables = call.variables()
    arrays, no_grads = [x.array for x in variables], [not x.requires_grad for x in variables]
    outputs = call.func(call.variables())
    for weighted in weightings(call):
        upstream = list(weighted.upstream(outputs).values())
        try:
            check(float_outputs, arrays, upstream, no_grads=no_grads)
        except AssertionError as error:
            cause = _UNDECIDED if isinstance(error, Undecided) else ""
            raise Failure(_in_our_names(call, str(error)), cause) from None


def _in_our_names(call: Call, message: str) -> str:
    names = {
        "x_data": [operand.name for operand in call.func.operands],
        "y_grad": [f"the upstream gradient of output {index}" for index in call.weights],
    }
    return re.sub(
        r"(x_data|y_grad)\[(\d+)\]", lambda found: names[found[1]][int(found[2])], message
    )


def some_inputs(call: Call, judge: Judge) -> None:
    """`backward` gets only the indexes of the inputs that want a gradient."""

    def only(wanted: tuple[int, ...], call: Call) -> Results:
        return call.but(sources=wanted).results

    if len(call.sources) < 2:
        raise PassOver("fewer than two inputs have a gradient")
    for wanted in proper_subsets(call.sources):
        situation = f"when only {names_of(call, wanted)} must get a gradient"
        judge.compare(call, situation, functools.partial(only, wanted))


def some_outputs(call: Call, judge: Judge) -> None:
    """`backward` gets None for an output that was not used, which must act as zeros."""

    def with_none(used: tuple[int, ...], call: Call) -> Results:
        variables = call.variables()
        outputs = call.func(variables)
        upstream = {index: gy for index, gy in call.upstream(outputs).items() if index in used}
        return call.named(gradients=call.gradients(outputs, variables, upstream))

    require_gradients(call)
    if len(call.weights) < 2:
        raise PassOver("there is only one float output")
    for used in proper_subsets(list(call.weights)):
        judge.compare(
            call.but(weights={index: w * (index in used) for index, w in call.weights.items()}),
            f"when only the outputs {list(used)} have a gradient",
            functools.partial(with_none, used),
            otherwise="with zeros for the others",
        )


def accumulation(call: Call, judge: Judge) -> None:
    """An input that has another use already has a gradient, to which the op's must be added."""

    def added_to_itself(call: Call) -> Results:
        variables = call.variables()
        outputs = call.func(variables)
        upstream = call.upstream(outputs)
        for index, gx in zip(call.sources, call.gradients(outputs, variables), strict=True):
            upstream[len(outputs) + index] = gx.array.copy()
        variables = call.variables()
        sums = call.gradients([*call.func(variables), *variables], variables, upstream)
        return call.named(gradients=sums)

    def doubled(call: Call) -> Results:
        return {name: array + array for name, array in call.results.items()}

    require_gradients(call)
    situation = "when it is added to an equal one"
    judge.compare(call, situation, added_to_itself, doubled, otherwise="is expected")


def repeated_input(call: Call, judge: Judge) -> None:
    """One Variable in two places must give the sum of the gradients of two equal ones."""

    def kind(index: int) -> tuple[Any, ...]:
        return call.arrays[index].shape, call.arrays[index].dtype, call.devices[index]

    inputs = [index for index in call.sources if index < call.func.input_count]
    alike = (pair for pair in itertools.combinations(inputs, 2) if kind(pair[0]) == kind(pair[1]))
    if (pair := next(alike, None)) is None:
        raise PassOver("no two inputs with gradients have the same shape and dtype")
    first, second = pair

    def evaluate(as_second: Callable[[Variable], Variable], call: Call) -> Results:
        variables = call.variables()
        variables[second] = as_second(variables[first])
        outputs = call.func(variables)
        return call.named(outputs, call.gradients(outputs, variables))

    call = call.but(sources=tuple(index for index in call.sources if index != second))
    with_a_copy = functools.partial(evaluate, lambda x: x.copy())
    try:
        with_a_copy(call)
    except Exception as error:
        raise PassOver(f"func refuses equal {names_of(call, pair)} ({one_line(error)})") from None
    judge.compare(
        call,
        f"when {' and '.join(call.func.operands[index].name for index in pair)} are one Variable",
        functools.partial(evaluate, lambda x: x),
        with_a_copy,
        otherwise="when one is a copy",
    )
