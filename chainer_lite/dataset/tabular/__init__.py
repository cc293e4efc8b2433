"""Ways to make a `TabularDataset`."""

from chainer_lite.dataset.tabular.building import from_data
from chainer_lite.dataset.tabular.tabular_dataset import DelegateDataset

__all__ = ["DelegateDataset", "from_data"]
