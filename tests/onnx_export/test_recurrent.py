"""Recurrent layers become ONNX's own nodes. `test_links` has sequences of unequal lengths."""

import numpy as np
import pytest

from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.onnx import ExportError, export
from tests.onnx_export.running import assert_same, check, floats, node_types

NODES = {"LSTM": "LSTM", "GRU": "GRU", "RNNTanh": "RNN", "RNNReLU": "RNN"}


def stacked(name, dtype="f"):
    link = getattr(L, f"NStep{name}")(2, 3, 2, 0.5)
    for param in link.params():
        param.array = floats(*param.shape).astype(dtype)
    return link


def on_steps(link, h, xs):
    return link.rnn(2, 0.5, *[h, h * 0.5][: link.n_cells], link.ws, link.bs, xs)


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize("cell", NODES)
def test_sequences_that_share_a_varying_length(cell, opset):
    link = stacked(f"Bi{cell}")

    def model(h, a, b):
        return link(*[h, None][: link.n_cells], [a, b])

    shapes = (4, 2, 2), ("T", 3), ("T", 3)
    exported = check(model, *shapes, example=2, others=[1, 37], opset_version=opset)
    assert node_types(exported).count(NODES[cell]) == 4
    assert "Gemm" not in node_types(exported)


def test_one_sequence_is_projected_only_by_the_node():
    link = stacked("LSTM")
    exported = check(lambda x: link(None, None, [x]), ("T", 3), example=1, others=[50])
    assert "Gemm" not in node_types(exported)


@pytest.mark.parametrize("cell", NODES)
@pytest.mark.parametrize("as_list", [False, True])
def test_a_varying_batch(cell, as_list):
    link = stacked(f"Bi{cell}")

    def model(h, xs):
        return on_steps(link, h, F.separate(xs) if as_list else xs)

    exported = check(model, (4, "N", 2), (3, "N", 3), example=3, others=[1, 17])
    assert node_types(exported).count(NODES[cell]) == 4


def test_a_state_for_more_sequences():
    link = stacked("LSTM")

    def model(h, xs):
        return on_steps(link, h, xs)

    check(model, (2, "M", 2), (3, "N", 3), example=(9, 2), others=[(1, 1), (30, 17)])


@pytest.mark.parametrize("sizes", [(3, 2, 2, 0), (1, 3, 2)], ids=["shrinking", "growing"])
@pytest.mark.parametrize("dtype", ["f", "d"])
def test_steps_of_unequal_batches(sizes, dtype):
    link = stacked("BiGRU", dtype)

    def model(h, *xs):
        return on_steps(link, h, xs)

    inputs = [x.astype(dtype) for x in (floats(4, 4, 2), *[floats(size, 3) for size in sizes])]
    assert_same(export(model, inputs), model, *inputs)


def test_constant_steps_and_weights_that_are_inputs():
    link, xs = stacked("GRU"), floats(3, 2, 3)
    xs[1, 0, 0] = np.inf

    def model(h, W):
        ws = [link.ws[0], [W, *link.ws[1][1:]]]
        return F.n_step_gru(2, 0, h, ws, link.bs, xs)

    inputs = floats(2, 2, 2), floats(2, 2)
    assert_same(export(model, inputs), model, *inputs)


def test_a_link_of_ones_own_still_gets_steps():
    class Reversed(L.NStepGRU):
        def rnn(self, *args):
            hy, ys = F.n_step_gru(*args[:-1], args[-1][::-1])
            return hy, ys[::-1]

    link, plain, xs = Reversed(1, 3, 2, 0), L.NStepGRU(1, 3, 2, 0), floats(2, 4, 3)
    plain.copyparams(link)
    np.testing.assert_allclose(
        link(None, xs)[1][1].array, plain(None, xs[:, ::-1])[1][1].array[::-1]
    )


@pytest.mark.parametrize("shapes", [[("T", 3), ("S", 3)], [("T", 3), (4, 3)]])
def test_sequences_whose_lengths_vary_apart_are_refused(shapes):
    link = stacked("GRU")
    with pytest.raises(ExportError, match="other work"):
        export(lambda *xs: link(None, xs), (floats(4, 3), floats(4, 3)), input_shapes=shapes)
