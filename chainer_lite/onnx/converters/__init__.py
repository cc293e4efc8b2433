"""The converters of our ops and kernels, and of NumPy's routines. Each module registers some."""

from chainer_lite.onnx.converters import (
    elementwise,
    indexing,
    numpy_creation,
    numpy_elementwise,
    products,
    shapes,
)
