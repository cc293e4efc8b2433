"""Training on many processes and machines, with the data-parallel API of ChainerMN."""

from chainer_lite.distributed import (
    communicators,
    datasets,
    extensions,
    functions,
    global_except_hook,
    iterators,
    links,
    optimizers,
)
from chainer_lite.distributed.communicators import CommunicatorBase, create_communicator
from chainer_lite.distributed.datasets import create_empty_dataset, scatter_dataset, scatter_index
from chainer_lite.distributed.extensions import (
    create_multi_node_checkpointer,
    create_multi_node_evaluator,
)
from chainer_lite.distributed.iterators import create_multi_node_iterator
from chainer_lite.distributed.optimizers import create_multi_node_optimizer

__all__ = [
    "CommunicatorBase",
    "communicators",
    "create_communicator",
    "create_empty_dataset",
    "create_multi_node_checkpointer",
    "create_multi_node_evaluator",
    "create_multi_node_iterator",
    "create_multi_node_optimizer",
    "datasets",
    "extensions",
    "functions",
    "global_except_hook",
    "iterators",
    "links",
    "optimizers",
    "scatter_dataset",
    "scatter_index",
]
