"""Iterators that yield batches of a data set."""

from chainer_lite.iterators.multiprocess_iterator import MultiprocessIterator
from chainer_lite.iterators.multithread_iterator import MultithreadIterator
from chainer_lite.iterators.order_samplers import OrderSampler, ShuffleOrderSampler
from chainer_lite.iterators.serial_iterator import SerialIterator
from chainer_lite.iterators.stream_iterator import StreamIterator

__all__ = [
    "MultiprocessIterator",
    "MultithreadIterator",
    "OrderSampler",
    "SerialIterator",
    "ShuffleOrderSampler",
    "StreamIterator",
]
