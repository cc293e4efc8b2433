"""Recurrent layers, as one of ONNX's LSTM, GRU and RNN nodes for each layer and direction."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.modes import Arrays
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.functions.connection.linear import LinearFunction
from chainer_lite.functions.rnn.recurrence import (
    NStepGRU,
    NStepLSTM,
    NStepRNNReLU,
    NStepRNNTanh,
    Recurrence,
)
from chainer_lite.onnx.errors import Unsupported
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.registry import converts
from chainer_lite.onnx.varying import each, varies


class _Cell(NamedTuple):
    op_type: str
    gates: tuple[int, ...]  # ours, in ONNX's order
    attributes: dict[str, Any]


_CELLS: dict[type, _Cell] = {
    NStepLSTM: _Cell("LSTM", (0, 3, 1, 2), {}),
    NStepGRU: _Cell("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    NStepRNNTanh: _Cell("RNN", (0,), {"activations": ["Tanh"]}),
    NStepRNNReLU: _Cell("RNN", (0,), {"activations": ["Relu"]}),
}


def _has_node(op: Recurrence, inputs: Arrays, opset: int) -> bool:
    """A node's sequences all start at the first step, and ONNX Runtime's takes no float64."""
    x, shrinks = inputs[0], list(op.sizes) == sorted(op.sizes, reverse=True)
    return shrinks and x.dtype != FLOAT64 and x.size > 0


def _unprojected(graph: Graph, x: Tensor) -> Any:
    """The layer's input, with the W and b that made x of it. Failing that, x with the identity."""
    if x.call is not None and x.call.key is LinearFunction:
        return x.call.arguments[1:]
    largest, W = float(np.finfo(x.dtype).max), np.eye(x.shape[1], dtype=x.dtype)
    finite = Tensor(x.shape, same_as=graph.Clip(x, -largest, largest))  # as 0 * inf is NaN
    return finite, graph.tensor(W), graph.tensor(np.zeros(len(W), x.dtype))


def _parameters(graph: Graph, cell: _Cell, units: int, *given: Tensor) -> list[Any]:
    """The node's W, R and B, from the W and b for the input and those for h."""
    rows = np.arange(len(cell.gates) * units).reshape(1, -1, units)[:, cell.gates].reshape(1, -1)
    if all(isinstance(x.array, np.ndarray) for x in given):
        W_x, b_x, W_h, b_h = [x.array[rows] for x in given]
        return [W_x, W_h, np.hstack([b_x, b_h])]
    W_x, b_x, W_h, b_h = [graph.Gather(x, rows) for x in given]
    return [W_x, W_h, graph.Concat(b_x, b_h, axis=1)]


def _padded(graph: Graph, x: Tensor, sizes: Any) -> tuple[Any, Any, Any]:
    """Packed rows as (steps, batch, features), each sequence's length, and where each row went.

    The last two are None if all the sequences have one length.
    """
    if each(lambda sizes: len(set(sizes)), sizes) == 1:
        return graph.reshape(x, (each(len, sizes), each(max, sizes), x.shape[1])), None, None
    if varies(sizes):
        raise Unsupported("its sequences differ in length, and their number or length varies")
    is_filled = np.arange(sizes[0]) < np.array(sizes)[:, None]
    rows = is_filled.cumsum().reshape(is_filled.shape) - 1
    return graph.Gather(x, rows), is_filled.sum(0, np.int32), np.flatnonzero(is_filled)


@converts(*_CELLS, when=_has_node)
def _recurrence(
    graph: Graph, op: Recurrence, projected: Tensor, W_h: Tensor, b_h: Tensor, *states: Tensor
) -> Any:
    cell, (held, units), batch = _CELLS[type(op)], states[0].shape, each(max, op.sizes)
    x, W_x, b_x = _unprojected(graph, projected)
    steps, lengths, places = _padded(graph, x, op.sizes)
    active = states if held == batch else [graph.Slice(h, [0], [batch]) for h in states]
    hs, *finals = graph.node(
        cell.op_type,
        steps,
        *_parameters(graph, cell, units, W_x, b_x, W_h, b_h),
        lengths,
        *[graph.Unsqueeze(state, [0]) for state in active],
        outputs=1 + len(states),
        direction="reverse" if op.reverse else "forward",
        hidden_size=units,
        **cell.attributes,
    )
    hs, *finals = [graph.Reshape(y, [-1, units]) for y in (hs, *finals)]
    if held != batch:
        rests = [graph.Slice(state, [batch], [held]) for state in states]
        finals = [graph.Concat(*parts, axis=0) for parts in zip(finals, rests, strict=True)]
    return hs if places is None else graph.Gather(hs, places), *finals
