"""Activations for which ONNX has a node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.functions.activation.pointwise import HardSigmoid
from chainer_lite.functions.activation.rectifiers import ELU, SELU, ClippedReLU, LeakyReLU, PReLU
from chainer_lite.functions.activation.self_gated import FLAT, ApproximateGelu, Gelu
from chainer_lite.functions.activation.softmax import LogSoftmax, Softmax
from chainer_lite.onnx.converters.elementwise import formula
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts


def _gelu(approximate: str) -> Callable[..., Any]:
    """The node alone gives NaN for -inf."""
    return lambda graph, x: graph.Gelu(graph.Max(x, float(-FLAT)), approximate=approximate)


# Each takes the graph, the op's inputs and its scalars.
_NODES: dict[type, Callable[..., Any]] = {
    ApproximateGelu: _gelu("tanh"),
    ClippedReLU: lambda graph, x, z: graph.Clip(x, 0.0, z),
    ELU: lambda graph, x, alpha: graph.Elu(x, alpha=alpha),
    Gelu: _gelu("none"),
    HardSigmoid: lambda graph, x: graph.HardSigmoid(x),
    LeakyReLU: lambda graph, x, slope: graph.LeakyRelu(x, alpha=slope),
    PReLU: lambda graph, x, W: graph.PRelu(x, W),
    SELU: lambda graph, x, alpha, scale: graph.Selu(x, alpha=alpha, gamma=scale),
}


@converts(*_NODES)
def _activation(graph: Graph, op: Elementwise, *xs: Tensor) -> Any:
    """Attributes are float32, and ONNX Runtime has few of these nodes in float64."""
    first_opset = 20 if isinstance(op, Gelu | ApproximateGelu) else 18
    if graph.opset < first_opset or xs[0].dtype == FLOAT64 or xs[0].shape != graph.result.shape:
        return formula(graph, op._rule.formula.source, xs, op.scalars)
    return _NODES[type(op)](graph, *xs, *op.scalars)


@converts(Softmax, LogSoftmax)
def _softmax(graph: Graph, op: Softmax | LogSoftmax, x: Tensor) -> Any:
    """The nodes alone give NaN where the largest logit is infinite, as in a row that is masked."""
    axes = list(op.axis) if isinstance(op.axis, tuple) else [op.axis]
    top = graph.ReduceMax(x, axes, noop_with_empty_axes=1)
    gaps = graph.Where(graph.Equal(x, top), 0.0, graph.Sub(x, top))
    if len(axes) == 1:
        return graph.node("LogSoftmax" if op.is_log else "Softmax", gaps, axis=axes[0])
    total = graph.ReduceSum(shares := graph.Exp(gaps), axes, noop_with_empty_axes=1)
    return graph.Sub(gaps, graph.Log(total)) if op.is_log else graph.Div(shares, total)
