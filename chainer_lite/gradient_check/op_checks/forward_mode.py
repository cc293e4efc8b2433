"""Checks of `jvp`, and of the batches of tangents and gradients that `jacobian` uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.graph import outputs_of
from chainer_lite.autograd.op import rule_of
from chainer_lite.autograd.transposing import NoForwardRule
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.gradient_check.allclose import format_index
from chainer_lite.gradient_check.op_checks.call import (
    Call,
    Results,
    c_order,
    on_host,
    scale_of,
)
from chainer_lite.gradient_check.op_checks.judge import Judge
from chainer_lite.gradient_check.op_checks.outcomes import Failure, PassOver
from chainer_lite.gradient_check.op_checks.tolerance import gaps_between, precision_of
from chainer_lite.gradient_check.op_checks.variations import (
    direction,
    names_of,
    proper_subsets,
    require_gradients,
)
from chainer_lite.gradient_check.parts import (
    PART_NAMES,
    flat_gradients,
    flat_size,
    from_pairs,
    in_double,
)
from chainer_lite.transforms import jvp, vmap

_MAX_ENUMERATED = 256  # outputs of an op whose tangent costs a call of `backward` for each
_BITS_IN_AN_ORDER = 6  # of magnitude
_MAX_PARTS = 6  # of a sum, each of which costs a call
_COMPLEX_JVP = (
    "The op's `jvp` disagrees with its `backward`. It must return `df/dz * t + df/dconj(z) * "
    "conj(t)`, of which only a holomorphic f lacks the second term."
)


def _push_forward(call: Call, tangents: Sequence[Any], keeps_graph: bool = True) -> list[Any]:
    """The tangents of the float outputs, given those of the call's sources."""
    constants = call.but(sources=()).variables()

    def of_sources(*sources: Variable) -> list[Variable]:
        # As traced arrays they would follow NumPy's rules, and func could be another function.
        given = dict(zip(call.sources, map(as_variable, sources), strict=True))
        outputs = call.func([given.get(index, x) for index, x in enumerate(constants)])
        return [outputs[index] for index in call.weights]

    primals = [
        constants[index] if keeps_graph else constants[index].array for index in call.sources
    ]
    return list(jvp(of_sources, primals, tangents)[1])


def _tangents(call: Call, seed: int = 0) -> list[Array]:
    return [c_order(direction(call, index, seed), call.devices[index]) for index in call.sources]


def _tangents_of_outputs(call: Call, tangents: Sequence[Array]) -> list[Array]:
    """From the host to the host, also through an op whose `backward` works on arrays."""
    sent = [c_order(t, call.devices[i]) for i, t in zip(call.sources, tangents, strict=True)]
    try:
        found = _push_forward(call, sent)
    except NoForwardRule:  # with a graph, it refuses to call `backward` for each element
        outputs = [y for node in call.users_ops for y in outputs_of(node) if y is not None]
        if sum(math.prod(y.shape or ()) for y in outputs) > _MAX_ENUMERATED:
            raise PassOver(
                "a backward works on arrays, so jvp would call it for each element"
            ) from None
        found = _push_forward(call, sent, keeps_graph=False)
    return list(map(on_host, found))


def _products(first: Iterable[Array], second: Iterable[Array]) -> list[Array]:
    """The real parts of the products. That with a zero is zero, whatever the first factor is."""
    pairs = zip(map(in_double, first), map(in_double, second), strict=True)
    return [np.where(b != 0, (a * b).real, 0) for a, b in pairs]


def _dot(first: Iterable[Array], second: Iterable[Array]) -> float:
    return sum(float(terms.sum()) for terms in _products(first, second))


def _small_parts(terms: Sequence[Array]) -> list[list[Array]]:
    """For each order of magnitude below that of the largest term, masks of the terms in it."""
    largest = max(map(scale_of, terms))
    if not largest:
        return []
    orders = [np.floor((np.log2(largest) - np.log2(abs(x))) / _BITS_IN_AN_ORDER) for x in terms]
    found = np.unique(np.concatenate([order[order > 0] for order in orders]))  # zeros: infinity
    groups = np.array_split(found, min(found.size, _MAX_PARTS)) if found.size else []
    return [[np.isin(order, group) for order in orders] for group in groups]


def _masked(arrays: Iterable[Array], masks: Sequence[Array]) -> list[Array]:
    return [np.where(mask, x, np.zeros_like(x)) for x, mask in zip(arrays, masks, strict=True)]


def _gradients(call: Call) -> list[Array]:
    return [call.results[name] for name in call.gradient_names]


def forward_mode(call: Call, judge: Judge) -> None:
    """`gy . (J @ t)` must be `(J.T @ gy) . t`, for tangents of all the sources and of some."""
    require_gradients(call)
    _compare_modes(call, judge, splits_tangents=True)
    for sources in proper_subsets(call.sources):
        _compare_modes(call.but(sources=sources), judge, splits_tangents=False)


def _compare_modes(call: Call, judge: Judge, splits_tangents: bool) -> None:
    """Compare the whole sum, and the parts of it that its large terms would drown."""

    @functools.cache
    def tangents(seed: int) -> list[Array]:
        return [direction(call, index, seed) for index in call.sources]

    @functools.cache
    def pushed(call: Call) -> list[Array]:
        return _tangents_of_outputs(call, tangents(call.seed))

    judge.situation = situation = f"by jvp, with tangents for {names_of(call, call.sources)}"
    of_outputs = _products(pushed(call), call.weights.values())
    of_inputs = _products(_gradients(call), tangents(call.seed))
    # An infinite slope times the zeros of a part would be NaN.
    is_finite = all(np.isfinite(terms).all() for terms in (*of_outputs, *of_inputs))
    output_parts = _small_parts(of_outputs) if is_finite else []
    input_parts = _small_parts(of_inputs) if is_finite and splits_tangents else []

    def by_jvp(call: Call) -> Results:
        weights, whole = call.weights.values(), tangents(call.seed)
        return _sums(
            [_dot(pushed(call), weights)]
            + [_dot(pushed(call), _masked(weights, masks)) for masks in output_parts]
            + [_dot(_tangents_of_outputs(call, _masked(whole, m)), weights) for m in input_parts]
        )

    def by_backward(call: Call) -> Results:
        whole = tangents(call.seed)
        weights = [_masked(call.weights.values(), masks) for masks in output_parts]
        parts = [call.but(weights=dict(zip(call.weights, w, strict=True))) for w in weights]
        return _sums(
            [_dot(_gradients(part), whole) for part in (call, *parts)]
            + [_dot(_gradients(call), _masked(whole, masks)) for masks in input_parts]
        )

    for _, failure in judge.mismatches(
        call, situation, by_jvp, by_backward, otherwise="by backward"
    ):
        worst = _worst_tangent(call, tangents(call.seed), pushed(call))
        raise Failure(f"{failure}\n{worst}".rstrip(), _complex_cause(call))


def _worst_tangent(call: Call, tangents: Sequence[Array], pushed: Sequence[Array]) -> str:
    """Follow the disagreement, by halving the upstream gradient, to one element of one output."""
    weights = list(call.weights.values())
    flat, ends = flat_gradients(weights), np.cumsum([flat_size(w) for w in weights])

    def by_both_modes(indexes: Array) -> Array:
        kept = np.zeros_like(flat)
        kept[indexes] = flat[indexes]
        parts = [
            (from_pairs(part.reshape(-1, 2)) if is_complex(w.dtype) else part).reshape(w.shape)
            for part, w in zip(np.split(kept, ends[:-1]), weights, strict=True)
        ]
        weighted = call.but(weights=dict(zip(call.weights, parts, strict=True)))
        return np.array([_dot(pushed, parts), _dot(_gradients(weighted), tangents)])

    def gap(indexes: Array) -> float:
        return float(gaps_between(*by_both_modes(indexes)))

    suspects = np.flatnonzero(flat)
    while suspects.size > 1:
        suspects = max(np.array_split(suspects, 2), key=gap)
    got, want = by_both_modes(suspects) / flat[suspects]
    if np.isclose(got, want, precision_of(pushed) ** 0.5, 0, equal_nan=True):
        return ""  # the rounding of large elements has drawn the search away from a small one
    number = int(np.searchsorted(ends, suspects[0], "right"))
    weight = weights[number]
    index, noun = int(suspects[0] - ends[number] + flat_size(weight)), "Element"
    if is_complex(weight.dtype):
        index, part = divmod(index, 2)
        noun, sign = f"The {PART_NAMES[part]} part of element", (-1) ** part
        got, want = got * sign, want * sign
    return (
        f"{noun} {format_index(index, weight.shape)} of the tangent of output "
        f"{list(call.weights)[number]} is {got + 0:.7g} by jvp, but {want + 0:.7g} by backward."
    )


def _complex_cause(call: Call) -> str:
    arrays = [*call.weights.values(), *(call.arrays[index] for index in call.sources)]
    return _COMPLEX_JVP if any(is_complex(x.dtype) for x in arrays) else ""


def _sums(sums: Sequence[float]) -> Results:
    name = "the derivative along a random direction"
    return {name + ", in parts of falling size" * (len(sums) > 1): np.squeeze(sums)}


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
