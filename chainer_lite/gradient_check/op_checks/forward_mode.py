"""Checks of `jvp`, and of the batches of tangents and gradients that `jacobian` uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.graph import outputs_of
from chainer_lite.autograd.op import rule_of
from chainer_lite.autograd.transposing import NoForwardRule
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.op_checks.call import Call, Results, c_order, on_host
from chainer_lite.gradient_check.op_checks.judge import Judge, PassOver
from chainer_lite.gradient_check.op_checks.variations import (
    direction,
    names_of,
    proper_subsets,
    require_gradients,
    weightings,
)
from chainer_lite.transforms import jvp, vmap

_MAX_ENUMERATED = 256  # outputs of an op whose tangent costs a call of `backward` for each


def _push_forward(call: Call, tangents: Sequence[Any], keeps_graph: bool = True) -> list[Any]:
    """The tangents of the float outputs, given those of the call's sources."""
    constants = call.but(sources=()).variables()

    def of_sources(*sources: Variable) -> list[Variable]:
        given = dict(zip(call.sources, sources, strict=True))
        outputs = call.func([given.get(index, x) for index, x in enumerate(constants)])
        return [outputs[index] for index in call.weights]

    primals = [
        constants[index] if keeps_graph else constants[index].array for index in call.sources
    ]
    return list(jvp(of_sources, primals, tangents)[1])


def _tangents(call: Call, seed: int = 0) -> list[Array]:
    return [c_order(direction(call, index, seed), call.devices[index]) for index in call.sources]


def _dot(first: Sequence[Any], second: Sequence[Any]) -> Results:
    """A term whose second factor is zero counts for nothing, even if the first is not finite."""
    pairs = [(on_host(a).astype(float), on_host(b)) for a, b in zip(first, second, strict=True)]
    total = math.fsum(float(np.sum(a * b.astype(float), where=b != 0)) for a, b in pairs)
    return {"the derivative along a random direction": np.asarray(total)}


def forward_mode(call: Call, judge: Judge) -> None:
    """`gy . (J @ t)` must be `(J.T @ gy) . t`, for tangents of all the sources and of some."""

    def by_jvp(call: Call) -> Results:
        try:
            tangents = _push_forward(call, _tangents(call))
        except NoForwardRule:  # with a graph, it refuses to call `backward` for each element
            outputs = [y for node in call.users_ops for y in outputs_of(node) if y is not None]
            if sum(math.prod(y.shape or ()) for y in outputs) > _MAX_ENUMERATED:
                raise PassOver(
                    "a backward works on arrays, so jvp would call it for each element"
                ) from None
            tangents = _push_forward(call, _tangents(call), keeps_graph=False)
        return _dot(tangents, list(call.weights.values()))

    def by_backward(call: Call) -> Results:
        gradients = list(call.results.values())[-len(call.sources) :]
        return _dot(gradients, _tangents(call))

    require_gradients(call)
    for weighted in weightings(call):
        for sources in (call.sources, *proper_subsets(call.sources)):
            judge.compare(
                weighted.but(sources=sources),
                f"by jvp, with tangents for {names_of(call, sources)}",
                by_jvp,
                by_backward,
                otherwise="by backward",
            )


def jacobian(call: Call, judge: Judge) -> None:
    """One graph must take a batch of upstream gradients, or of tangents, as it takes each."""

    def batch_and_loop(
        situation: str, noun: str, linear_map: Callable[[Call], tuple[Any, list[Any]]]
    ) -> None:
        def named(arrays: Sequence[Any]) -> Results:
            return {f"{noun} {index}": on_host(array) for index, array in enumerate(arrays)}

        def in_a_batch(call: Call) -> Results:
            function, vectors = linear_map(call)
            columns = zip(*vectors, strict=True)
            return named(vmap(function)([as_variable(np.stack(column)) for column in columns]))

        def in_a_loop(call: Call) -> Results:
            function, vectors = linear_map(call)
            rows = [list(map(on_host, function(vector))) for vector in vectors]
            return named([np.stack(column) for column in zip(*rows, strict=True)])

        judge.compare(call, situation, in_a_batch, in_a_loop, otherwise="in a loop")

    def reverse(call: Call) -> tuple[Any, list[Any]]:
        variables = call.variables()
        outputs = call.func(variables)

        def pull_back(upstream: Sequence[Any]) -> list[Variable]:
            return call.gradients(
                outputs, variables, dict(zip(call.weights, upstream, strict=True))
            )

        return pull_back, [
            list(call.reweighted(seed).upstream(outputs).values()) for seed in (0, 1)
        ]

    def forward(call: Call) -> tuple[Any, list[Any]]:
        return functools.partial(_push_forward, call), [_tangents(call, seed) for seed in (0, 1)]

    require_gradients(call)
    batch_and_loop("for a batch of upstream gradients", "gradient", reverse)
    # Through an op that has no `jvp`, `jacobian` goes backward.
    if all(rule_of(node, "jvp") for node in call.users_ops) and not call.is_random:
        batch_and_loop("for a batch of tangents", "tangent", forward)
