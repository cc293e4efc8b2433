"""Extensions of a Trainer that all ranks run together."""

from chainer_lite.distributed.extensions.averages import AllreducePersistent, ObservationAggregator
from chainer_lite.distributed.extensions.checkpointer import create_multi_node_checkpointer
from chainer_lite.distributed.extensions.evaluator import create_multi_node_evaluator

__all__ = [
    "AllreducePersistent",
    "ObservationAggregator",
    "create_multi_node_checkpointer",
    "create_multi_node_evaluator",
]
