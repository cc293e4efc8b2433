"""Checks that a call changes nothing, and depends on nothing, but what it should."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.hooks import FunctionHook
from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.configuration import no_backprop_mode
from chainer_lite.gradient_check.op_checks.call import Call, Results, scale_of, units_of
from chainer_lite.gradient_check.op_checks.examples import require_change, variation
from chainer_lite.gradient_check.op_checks.judge import Judge
from chainer_lite.gradient_check.op_checks.outcomes import Failure
from chainer_lite.gradient_check.op_checks.tolerance import LAST_DIGITS, precision_of
from chainer_lite.gradient_check.op_checks.variations import require_gradients


def repeatable(call: Call, judge: Judge) -> None:
    """Measured noise would excuse any randomness, so only a gradient that is noise gets that."""
    output_scale = max((scale_of(call.results[f"output {i}"]) for i in call.weights), default=0)
    noise = LAST_DIGITS * precision_of(call.arrays) * output_scale
    noisy = {
        name
        for index, name in zip(call.sources, call.gradient_names, strict=True)
        if scale_of(call.results[name]) * units_of(call.arrays[index]).max() <= noise
    }

    def again(are_noisy: bool, call: Call) -> Results:
        return {name: x for name, x in call.evaluate().items() if (name in noisy) == are_noisy}

    for are_noisy in (False, True) if noisy else (False,):
        method = functools.partial(again, are_noisy)
        judge.compare(
            call, "in a second call", method, otherwise="at first", allows_noise=are_noisy
        )


def no_backprop(call: Call, judge: Judge) -> None:
    def without_graph(call: Call) -> Results:
        with no_backprop_mode():
            return call.named(call.func(call.variables()))

    judge.compare(call, "in no_backprop_mode", without_graph)


def independent_calls(call: Call, judge: Judge) -> None:
    """Make a second call between forward and backward, and read the results only at the end."""
    example = variation(call, 1, range(call.func.input_count))(call)
    other = example.reweighted(1)

    def interrupted(call: Call) -> Results:
        variables, count = call.variables(), call.func.input_count
        others = [*other.variables()[:count], *variables[count:]]
        with call.func.prepared(variables):
            outputs = call.func.apply(variables[:count])
            later_outputs = call.func.apply(others[:count])
        gradients = call.gradients(outputs, variables)
        other.gradients(later_outputs, others)
        return call.named(outputs, gradients)

    judge.compare(call, "after a call on other inputs", interrupted)
    require_change(call, [example], judge)


def backward_twice(call: Call, judge: Judge) -> None:
    def second_pass(call: Call) -> Results:
        variables = call.variables()
        outputs = call.func(variables)
        call.reweighted(1).gradients(outputs, variables)
        return call.named(gradients=call.gradients(outputs, variables))

    require_gradients(call)
    judge.compare(call, "in a second backward pass through one graph", second_pass)


class _Guard:
    """Remembers the bytes of some arrays, by their names in messages."""

    def __init__(self, arrays: Mapping[str, Array | None]) -> None:
        self._arrays = {name: x for name, x in arrays.items() if x is not None}
        self._bytes = {name: to_host(x).tobytes() for name, x in self._arrays.items()}

    def check(self, culprit: str) -> None:
        for name, array in self._arrays.items():
            if to_host(array).tobytes() != self._bytes[name]:
                raise Failure(f"{culprit} has changed {name}.")


def _numbered(noun: str, arrays: Iterable[Array | None]) -> dict[str, Array | None]:
    return {f"{noun} {index}": array for index, array in enumerate(arrays)}


class _Watch(FunctionHook):
    """Guards the arrays of each user's op, also of one whose arrays never leave the function."""

    name = "check_op"

    def __init__(self, watches_upstream: bool) -> None:
        self._watches_upstream = watches_upstream
        self._guards: dict[FunctionNode, _Guard] = {}

    def forward_preprocess(self, function: FunctionNode, in_data: tuple[Array, ...]) -> None:
        if not (function._is_built_in or self._watches_upstream):
            self._guards[function] = _Guard(_numbered("its input", in_data))

    def forward_postprocess(self, function: FunctionNode, in_data: tuple[Array, ...]) -> None:
        if guard := self._guards.pop(function, None):
            guard.check(f"{function.label}.forward")

    def backward_preprocess(
        self, function: FunctionNode, in_data: tuple[Array, ...], out_grad: tuple[Array | None, ...]
    ) -> None:
        if function._is_built_in:
            return
        retained = _numbered("its input", in_data)
        retained |= _numbered("its retained output", function._output_arrays)
        upstream = _numbered("the gradient of its output", out_grad)
        self._guards[function] = _Guard(upstream if self._watches_upstream else retained)

    def backward_postprocess(
        self, function: FunctionNode, in_data: tuple[Array, ...], out_grad: tuple[Array | None, ...]
    ) -> None:
        if guard := self._guards.pop(function, None):
            guard.check(f"{function.label}.backward")


def inputs_unchanged(call: Call, judge: Judge) -> None:
    variables = call.variables()
    pairs = zip(call.func.operands, variables, strict=True)
    guard = _Guard({operand.name: x.array for operand, x in pairs})
    with _Watch(watches_upstream=False):
        outputs = call.func(variables)
        guard.check("The forward pass")
        call.gradients(outputs, variables)
        guard.check("The backward pass")
    judge.has_evidence = True


def upstream_unchanged(call: Call, judge: Judge) -> None:
    require_gradients(call)
    variables = call.variables()
    outputs = call.func(variables)
    upstream = call.upstream(outputs)
    guard = _Guard({f"the gradient of output {index}": gy for index, gy in upstream.items()})
    with _Watch(watches_upstream=True):
        call.gradients(outputs, variables, upstream)
    guard.check("The backward pass")
    judge.has_evidence = True
