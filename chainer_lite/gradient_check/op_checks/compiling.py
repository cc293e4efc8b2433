"""The check that `compile` replays a call, on other inputs than it has traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.op_checks.call import Call, Results
from chainer_lite.gradient_check.op_checks.judge import Judge, PassOver
from chainer_lite.gradient_check.op_checks.variations import another_example

_MAX_CALLS = 6  # before one must replay
_GRAPH_BREAK = "cannot be replayed, because "


def compiling(call: Call, judge: Judge) -> None:
    """Replay a forward pass that is differentiated eagerly, and a step that has both passes."""
    func, count = call.func, call.func.input_count
    eager_outputs = func(call.variables())

    def step(inputs: list[Variable], upstream: dict[int, Array]) -> tuple[list[Any], list[Any]]:
        outputs, operands = func.apply(inputs), [*inputs, *func.captured]
        sources = [operands[index] for index in call.sources]
        return outputs, grad([outputs[i] for i in upstream], sources, list(upstream.values()))

    def forward_pass(compiled: Callable[..., Any], call: Call) -> Results:
        variables = call.variables()
        with func.prepared(variables):
            outputs = compiled(variables[:count])
        return call.named(outputs, call.gradients(outputs, variables))

    def whole_step(compiled: Callable[..., Any], call: Call) -> Results:
        variables = call.variables()
        with func.prepared(variables):
            outputs, gradients = compiled(variables[:count], call.upstream(eager_outputs))
        pairs = zip([variables[index] for index in call.sources], gradients, strict=True)
        return call.named(outputs, [zeros_like(x, x.device) if g is None else g for x, g in pairs])

    examples = call, another_example(call.reweighted(1), 1)
    _compare_replay(examples, judge, "forward pass", func.apply, forward_pass)
    if call.sources:
        _compare_replay(examples, judge, "forward and backward pass", step, whole_step)


def _compare_replay(
    examples: Sequence[Call],
    judge: Judge,
    noun: str,
    function: Callable[..., Any],
    evaluate: Callable[[Callable[..., Any], Call], Results],
) -> None:
    from chainer_lite.compiler import compile  # which takes long to load

    compiled, (traced, new) = compile(function, strict=True), examples
    try:
        for _ in range(_MAX_CALLS):
            judge.situation = f"in a compiled {noun}"
            evaluate(compiled, traced)
            if compiled._history.replays:
                break
        else:
            raise PassOver("compile runs func eagerly, as it does in debug mode and under hooks")
        judge.compare(
            new,
            f"in a replay of the {noun}",
            lambda call: evaluate(compiled, call),
            otherwise="eagerly",
        )
    except RuntimeError as error:
        _, is_graph_break, reason = str(error).partition(_GRAPH_BREAK)
        if not is_graph_break:
            raise
        raise PassOver(f"the {noun} runs eagerly, because {' '.join(reason.split())}") from None
