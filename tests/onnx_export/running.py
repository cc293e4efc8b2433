"""Exporting a function, and comparing ONNX Runtime's results with its own."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite.support.pytree import leaves
from tests.helpers import host

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def run(exported, *arrays):
    """`exported` is a model or its path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = exported.SerializeToString() if hasattr(exported, "graph") else str(exported)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, map(host, arrays), strict=True)))


def eagerly(model, *arrays):
    """As the export calls it: in evaluation mode, with a Variable for each float array."""
    inputs = [chainer_lite.as_variable(x) if x.dtype.kind == "f" else x for x in arrays]
    with chainer_lite.using_config("train", False), chainer_lite.no_backprop_mode():
        return [np.asarray(host(y)) for y in leaves(model(*inputs))]


def assert_same(exported, model, *arrays, tolerance=1e-5):
    for actual, expected in zip(run(exported, *arrays), eagerly(model, *arrays), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def floats(*shape):
    return np.random.uniform(-1, 1, shape).astype("f")


def check(model, *shapes, example, others, make=None, **options):
    """Export with the sizes `example` for the named axes, and compare at those and the `others`.

    `make(*shapes)` gives the inputs, which by default are floats.
    """
    names = list(dict.fromkeys([n for shape in shapes for n in shape if isinstance(n, str)]))

    def inputs(sizes):
        known = dict(zip(names, np.atleast_1d(sizes).tolist(), strict=True))
        concrete = [[known.get(n, n) for n in shape] for shape in shapes]
        return make(*concrete) if make else tuple([floats(*shape) for shape in concrete])

    exported = chainer_lite.onnx.export(model, inputs(example), input_shapes=shapes, **options)
    for sizes in (example, *others):
        assert_same(exported, model, *inputs(sizes))
    return exported


def node_types(exported):
    return [node.op_type for node in exported.graph.node]


def assert_exact(model, *arrays, exported=None):
    """Without the rounding of integers that a comparison with a tolerance has."""
    actual = run(exported or chainer_lite.onnx.export(model, arrays), *arrays)
    for at, pair in enumerate(zip(actual, eagerly(model, *arrays), strict=True)):
        np.testing.assert_array_equal(*pair, err_msg=f"output {at}", strict=True)
