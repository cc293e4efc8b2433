"""Checks of `jvp`, and of the batches of tangents and gradients that `jacobian` uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
        return _dot([call.results[name] for name in call.gradient_names], _tangents(call))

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


class _LinearMap(NamedTuple):
    """A function from a list of arrays to a list of results, and some lists to give it."""

    function: Callable[[Sequence[Any]], Sequence[Any]]
    vectors: list[list[Array]]
    result_names: list[str]

    def in_a_batch(self) -> Results:
        batch = [as_variable(np.stack(column)) for column in zip(*self.vectors, strict=True)]
        results = map(on_host, vmap(self.function)(batch))
        return dict(zip(self.result_names, results, strict=True))

    def in_a_loop(self) -> Results:
        rows = [list(map(on_host, self.function(vector))) for vector in self.vectors]
        return dict(zip(self.result_names, map(np.stack, zip(*rows, strict=True)), strict=True))


def _reverse_map(call: Call) -> _LinearMap:
    variables = call.variables()
    outputs = call.func(variables)

    def pull_back(upstream: Sequence[Any]) -> list[Variable]:
        return call.gradients(outputs, variables, dict(zip(call.weights, upstream, strict=True)))

    vectors = [list(call.reweighted(seed).upstream(outputs).values()) for seed in (0, 1)]
    return _LinearMap(pull_back, vectors, call.gradient_names)


def _forward_map(call: Call) -> _LinearMap:
    vectors = [_tangents(call, seed) for seed in (0, 1)]
    names = [f"the tangent of output {index}" for index in call.weights]
    return _LinearMap(functools.partial(_push_forward, call), vectors, names)


def jacobian(call: Call, judge: Judge) -> None:
    """One graph must take a batch of upstream gradients, or of tangents, as it takes each."""

    def compare(noun: str, linear_map: Callable[[Call], _LinearMap]) -> None:
        judge.compare(
            call,
            f"for a batch of {noun}",
            lambda call: linear_map(call).in_a_batch(),
            lambda call: linear_map(call).in_a_loop(),
            otherwise="in a loop",
        )

    require_gradients(call)
    compare("upstream gradients", _reverse_map)
    # Through an op that has no `jvp`, `jacobian` goes backward.
    if all(rule_of(node, "jvp") for node in call.users_ops) and not call.is_random:
        compare("tangents", _forward_map)
