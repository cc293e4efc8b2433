"""The interfaces of data sets and iterators, batching, and the download cache."""

from chainer_lite.dataset import convert, download, tabular
from chainer_lite.dataset.async_transfer import ConcatWithAsyncTransfer
from chainer_lite.dataset.convert import Converter, concat_examples, converter, to_device
from chainer_lite.dataset.dataset_mixin import DatasetMixin
from chainer_lite.dataset.download import (
    cache_or_load_file,
    cached_download,
    get_dataset_root,
    set_dataset_root,
)
from chainer_lite.dataset.iterator import Iterator
from chainer_lite.dataset.tabular.tabular_dataset import TabularDataset

__all__ = [
    "ConcatWithAsyncTransfer",
    "Converter",
    "DatasetMixin",
    "Iterator",
    "TabularDataset",
    "cache_or_load_file",
    "cached_download",
    "concat_examples",
    "convert",
    "converter",
    "download",
    "get_dataset_root",
    "set_dataset_root",
    "tabular",
    "to_device",
]
