"""Resizing images, and reading them between their pixels."""

from __future__ import annotations

from typing import Any

from chainer_lite.functions.sampling.interpolation import Interpolate
from chainer_lite.functions.sampling.resize import Resize
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts


@converts(Resize)
def _resize(graph: Graph, op: Resize, x: Tensor, v: Tensor, u: Tensor) -> Any:
    size = v.shape[2], u.shape[3]
    if not op.nearest:
        mode = "align_corners" if op.align_corners else "half_pixel"
        shape = [*x.shape[:2], *size]
        return graph.Resize(
            x, None, None, shape, mode="linear", coordinate_transformation_mode=mode
        )
    y = x
    for axis, new in enumerate(size, 2):  # Resize rounds its positions, and picks other pixels
        sources = graph.Div(graph.Mul(graph.Range(0, new, 1), x.shape[axis]), new)
        y = graph.Gather(y, sources, axis=axis)
    return y


@converts(Interpolate)
def _interpolate(graph: Graph, op: Interpolate, x: Tensor, v: Tensor, u: Tensor) -> Any:
    if any(op.slopes):
        raise Unsupported("its gradient has no counterpart in ONNX")
    batch, channels, height, width = x.shape
    points = graph.Shape(graph.Add(v, u), start=2)
    shape = graph.Concat([batch, 1], points, axis=0)

    def coordinates(at: Tensor, length: Any) -> Any:
        """The image's edges lie at -1 and 1, and all is zero from 2 on."""
        fraction = graph.Div(graph.Add(at, 0.5), graph.tensor(length, x.dtype))
        bounded = graph.Clip(graph.Sub(graph.Mul(fraction, 2.0), 1.0), -2.0, 2.0)
        return graph.Unsqueeze(graph.Flatten(graph.Expand(bounded, shape)), [2, 3])

    y = graph.GridSample(x, graph.Concat(coordinates(u, width), coordinates(v, height), axis=3))
    return graph.Reshape(y, graph.Concat([batch, channels], points, axis=0), allowzero=1)
