"""Evaluating on shards as if on the whole data set."""

from __future__ import annotations

from typing import Any, TypeVar

from chainer_lite.core.summary import DictSummary, is_number
from chainer_lite.core.variable import as_array
from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.distributed.datasets import without_padding
from chainer_lite.training.extensions.evaluator import Evaluator

_Evaluator = TypeVar("_Evaluator", bound=Evaluator)


def _example_count(evaluator: Evaluator) -> int:
    iterator = getattr(evaluator, "_iterators", {}).get("main")
    return len(getattr(iterator, "dataset", [None]))


def create_multi_node_evaluator(
    actual_evaluator: _Evaluator, communicator: CommunicatorBase
) -> _Evaluator:
    """Make an evaluator give the means over all ranks' examples, each counted once, and return it.

    The results of an `evaluate` of your own are weighted by the sizes of the ranks' data sets.
    """
    comm = checked("create_multi_node_evaluator", communicator)
    evaluate_shard = actual_evaluator.evaluate

    def evaluate() -> dict[str, Any]:
        with without_padding():
            result, count = evaluate_shard(), _example_count(actual_evaluator)
        weights = getattr(actual_evaluator, "_weights", {})
        own = {
            key: (float(as_array(value)), float(weights.get(key, count)))
            for key, value in result.items()
            if is_number(as_array(value))
        }
        summary = DictSummary()
        for means in comm._from_all("an evaluation", own):
            summary.add({key: pair for key, pair in means.items() if pair[1]})
        return result | summary.compute_mean()

    vars(actual_evaluator)["evaluate"] = evaluate
    return actual_evaluator
