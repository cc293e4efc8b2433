"""The check that `compile` replays a call, on other inputs than it has traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from chainer_lite.autograd.backprop import grad
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.op_checks.call import Call, Results
from chainer_lite.gradient_check.op_checks.examples import require_change, variation
from chainer_lite.gradient_check.op_checks.judge import Judge
from chainer_lite.gradient_check.op_checks.outcomes import PassOver

_MAX_CALLS = 6  # before one must replay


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

    other = variation(call, 1, range(len(call.arrays)))(call)
    examples = call, other.reweighted(1)
    _compare_replay(examples, judge, "forward pass", func.apply, forward_pass)
    if call.sources:
        _compare_replay(examples, judge, "forward and backward pass", step, whole_step)
    require_change(call, [other], judge)


def _compare_replay(
    examples: Sequence[Call],
    judge: Judge,
    noun: str,
    function: Callable[..., Any],
    evaluate: Callable[[Callable[..., Any], Call], Results],
) -> None:
    from chainer_lite.compiler import compile  # which takes long to load

    compiled, (traced, new) = compile(function, strict=True), examples

    def run(call: Call) -> tuple[Results, bool]:
        """The results, and whether a replay gave them."""
        replays = compiled._history.replays
        try:
            return evaluate(compiled, call), compiled._history.replays > replays
        except RuntimeError:
            problems = [compiled._problem, *(entry.problem for entry in compiled._entries.values())]
            if (graph_break := next(filter(None, problems), None)) is None:
                raise
            reason = " ".join(str(graph_break).split())
            raise PassOver(f"the {noun} runs eagerly, because {reason}") from None

    def replay(call: Call) -> Results:
        results, is_replayed = run(call)
        if not is_replayed:
            raise PassOver(f"the {noun} is traced again for other values")
        return results

    judge.situation = f"in a compiled {noun}"
    if not any(run(traced)[1] for _ in range(_MAX_CALLS)):
        raise PassOver("compile runs func eagerly, as it does in debug mode and under hooks")
    judge.compare(new, f"in a replay of the {noun}", replay, otherwise="eagerly")
