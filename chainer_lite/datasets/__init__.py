"""Ready-made data sets, and ways to combine and split them."""

from chainer_lite.datasets.combining import (
    ConcatenatedDataset,
    DictDataset,
    TransformDataset,
    TupleDataset,
)

__all__ = ["ConcatenatedDataset", "DictDataset", "TransformDataset", "TupleDataset"]
