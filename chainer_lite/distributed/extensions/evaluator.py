"""Evaluating on shards as if on the whole data set."""

from __future__ import annotations

import collections
from typing import Any, TypeVar

import numpy as np

from chainer_lite.autograd.variable import as_array
from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.backends.dtypes import is_float
from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.distributed.datasets import without_padding
from chainer_lite.reporting.summary import is_number
from chainer_lite.training.extensions.evaluator import Evaluator

_Evaluator = TypeVar("_Evaluator", bound=Evaluator)


def _example_count(evaluator: Evaluator) -> int:
    iterator = getattr(evaluator, "_iterators", {}).get("main")
    return len(getattr(iterator, "dataset", [None]))


def _numbers(value: Any) -> Array | None:
    """A number or an array of them as float64 on the host. Anything else gives None."""
    if is_number(value := as_array(value)):
        return np.array(float(value))
    if is_array(value) and (is_float(value.dtype) or value.dtype.kind in "biu"):
        return to_host(value).astype(np.float64)
    return None


def _joint_means(by_rank: list[dict[str, tuple[Array, float]]]) -> dict[str, Any]:
    values, weights = collections.defaultdict(list), collections.defaultdict(list)
    for means in by_rank:
        for key, (value, weight) in means.items():
            if weight:
                values[key].append(value)
                weights[key].append(weight)
    return {
        key: np.average(found, axis=0, weights=weights[key])
        for key, found in values.items()
        if len({value.shape for value in found}) == 1
    }


def create_multi_node_evaluator(
    actual_evaluator: _Evaluator, communicator: CommunicatorBase
) -> _Evaluator:
    """Make an evaluator give the means over all ranks' examples, each counted once, and return it.

    The results of an `evaluate` of your own are weighted by the sizes of the ranks' data sets.
    Those that are no numbers, or whose shapes differ between ranks, stay each rank's own.
    """
    comm = checked("create_multi_node_evaluator", communicator)
    evaluate_shard = actual_evaluator.evaluate

    def evaluate() -> dict[str, Any]:
        with without_padding():
            result, count = evaluate_shard(), _example_count(actual_evaluator)
        weights = getattr(actual_evaluator, "_weights", {})
        own = {
            key: (numbers, float(weights.get(key, count)))
            for key, value in result.items()
            if (numbers := _numbers(value)) is not None
        }
        return result | _joint_means(comm._from_all("an evaluation", own))

    vars(actual_evaluator)["evaluate"] = evaluate
    return actual_evaluator
