"""Exporting models to ONNX. It needs the extra `onnx`."""

__capture__ = "trusted"

from chainer_lite.onnx.errors import ExportError
from chainer_lite.onnx.exporting import export
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import register

__all__ = ["ExportError", "Graph", "Tensor", "export", "register"]
