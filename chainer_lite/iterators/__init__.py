"""Iterators that yield batches of a data set."""

from chainer_lite.iterators.order_samplers import OrderSampler, ShuffleOrderSampler
from chainer_lite.iterators.serial_iterator import SerialIterator

__all__ = ["OrderSampler", "SerialIterator", "ShuffleOrderSampler"]
