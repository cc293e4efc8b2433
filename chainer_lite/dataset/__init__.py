"""The interfaces of data sets and iterators, batching, and the download cache."""

from chainer_lite.dataset.convert import Converter, concat_examples, converter, to_device
from chainer_lite.dataset.dataset_mixin import DatasetMixin
from chainer_lite.dataset.iterator import Iterator

__all__ = ["Converter", "DatasetMixin", "Iterator", "concat_examples", "converter", "to_device"]
