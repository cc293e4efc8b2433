"""The check of `vmap` against a loop over the examples."""

from __future__ import annotations

import functools
import itertools
import traceback
from collections.abc import Callable, Sequence

import numpy as np

from chainer_lite.autograd.batched import BatchedValueError
from chainer_lite.autograd.variable import Variable
from chainer_lite.configuration import no_backprop_mode
from chainer_lite.gradient_check.op_checks.call import Call, Results
from chainer_lite.gradient_check.op_checks.examples import Variation, require_change, variation
from chainer_lite.gradient_check.op_checks.judge import Judge
from chainer_lite.gradient_check.op_checks.outcomes import PassOver, one_line
from chainer_lite.gradient_check.op_checks.variations import (
    names_of,
    proper_subsets,
)
from chainer_lite.gradient_check.parts import in_double
from chainer_lite.support.declarations import PACKAGE
from chainer_lite.transforms import vmap

_DISTINCT = 3  # examples. A larger batch repeats them.
_MAX_SIZE = 16  # of a batch that is as long as an axis, which would otherwise cost its square
_BUILT_INS = tuple(
    f"{PACKAGE}.{name}." for name in ("functions", "links", "link_hooks", "autograd.ops")
)


class _Batch:
    """`size` examples that differ in the `mapped` inputs, and share all other operands."""

    def __init__(
        self, call: Call, variations: Sequence[Variation], mapped: Sequence[int], size: int
    ) -> None:
        distinct = [call, *(vary(call) for vary in variations)]
        self._call, self._mapped = call, mapped
        self._examples = list(itertools.islice(itertools.cycle(distinct), size))
        self._axes = [0 if index in mapped else None for index in range(len(call.arrays))]
        self._stacked = call.but(
            arrays=[
                np.stack([x.arrays[index] for x in self._examples]) if index in mapped else array
                for index, array in enumerate(call.arrays)
            ],
            weights={index: np.stack([w] * size) for index, w in call.weights.items()},
        )

    def in_a_loop(self) -> Results:
        call, rows = self._call, [example.results for example in self._examples]
        stacked = {name: np.stack([row[name] for row in rows]) for name in call.results}
        gradients = [stacked[name] for name in call.gradient_names]
        totals = [
            gx if index in self._mapped else np.asarray(in_double(gx).sum(0), gx.dtype)
            for index, gx in zip(call.sources, gradients, strict=True)
        ]
        return stacked | _of_the_batch(call.named(gradients=totals))

    def with_gradients(self) -> Results:
        """The outputs, each example's gradients, and the gradients through the whole `vmap`."""
        call, variables = self._call, self._stacked.variables()

        def example(*variables: Variable) -> tuple[list[Variable], list[Variable]]:
            outputs = call.func(variables)
            return outputs, call.gradients(outputs, variables)

        outputs, gradients = vmap(example, self._axes)(*variables)
        results = call.named(outputs, gradients)
        return results | _of_the_batch(
            call.named(gradients=self._stacked.gradients(outputs, variables))
        )

    def without_graph(self) -> Results:
        """Only here does a user's `batch` get shared inputs as they are, and not broadcast."""
        mapped = vmap(lambda *variables: self._call.func(variables), self._axes)
        with no_backprop_mode():
            return self._call.named(mapped(*self._stacked.variables()))


def _of_the_batch(gradients: Results) -> Results:
    return {f"{name} through the whole batch": array for name, array in gradients.items()}


def batching(call: Call, judge: Judge) -> None:
    inputs = tuple(range(call.func.input_count))
    if not inputs:
        raise PassOver("there is no input to map over")
    if call.is_random:
        raise PassOver("func is random, and vmap draws other numbers than a loop")
    lengths = {length for x in (*call.arrays, *call.results.values()) for length in x.shape}
    size = next(size for size in itertools.count(2) if size not in lengths)
    # A wrong axis raises for a size that no axis has. For one that some axis has, it may not.
    ambiguous = sorted(length for length in lengths if 1 < length <= _MAX_SIZE)[:1]
    sources = tuple(index for index in inputs if index in call.sources)
    plans = [
        *((inputs, length) for length in (size, *ambiguous)),
        *((mapped, size) for mapped in (sources, *proper_subsets(inputs)) if mapped),
    ]
    compared: list[Call] = []
    for mapped, size in dict.fromkeys(plans):
        variations = [variation(call, seed, mapped) for seed in range(1, min(size, _DISTINCT))]
        try:
            _compare_with_a_loop(call, judge, variations, mapped, size)
            compared += [vary(call) for vary in variations]
        except BatchedValueError:
            if not sources or set(mapped) <= set(sources):
                raise
            judge.caveats.append("func takes the array of a constant, so examples must share it")
        except (TypeError, RuntimeError) as error:
            if not _is_stated_limit(error):
                raise
            judge.caveats.append(f"a built-in refuses it ({one_line(error)})")
    if compared:
        require_change(call, compared, judge)


def _compare_with_a_loop(
    call: Call, judge: Judge, variations: Sequence[Variation], mapped: Sequence[int], size: int
) -> None:
    batch = functools.cache(lambda call: _Batch(call, variations, mapped, size))

    def compare(situation: str, method: Callable[[_Batch], Results]) -> None:
        judge.compare(
            call,
            situation,
            lambda call: method(batch(call)),
            lambda call: batch(call).in_a_loop(),
            otherwise="in a loop",
        )

    situation = f"under vmap over {size} examples of {names_of(call, mapped)}"
    compare(situation, _Batch.with_gradients)
    compare(f"{situation} with no graph", _Batch.without_graph)


def _is_stated_limit(error: Exception) -> bool:
    """Tell whether a built-in function or link has said that `vmap` does not suit it."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return "vmap" in str(error) and frame.f_globals.get("__name__", "").startswith(_BUILT_INS)
