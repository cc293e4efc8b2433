"""Running a row in a framework: this one, or real Chainer."""

import numpy as np

from tests.ops.table import as_tuple, holds_floats, weights_for


def variables_for(framework, sample, arrays):
    return [
        framework.Variable(array, requires_grad=sample.has_gradient(index, array))
        for index, array in enumerate(arrays)
    ]


def seeded_gradients(framework, outputs, inputs, seed, **options):
    """The inputs' gradients, for fixed gradients of the float outputs. None becomes zeros."""
    outputs = [y for y in outputs if holds_floats(y)]
    weights = [
        framework.Variable(y.device.send(np.asarray(weight, y.dtype)))
        for y, weight in zip(outputs, weights_for(outputs, seed), strict=True)
    ]
    gradients = framework.grad(outputs, inputs, weights, **options)
    return [
        framework.Variable(x.device.send(np.zeros(x.shape, x.dtype))) if gx is None else gx
        for x, gx in zip(inputs, gradients, strict=True)
    ]


def evaluate(framework, sample, arrays, order):
    """Lists of Variables: the outputs, then the derivatives of each order up to `order`."""
    variables = variables_for(framework, sample, arrays)
    inputs = [x for x in variables if x.requires_grad]
    results = [as_tuple(sample.call(framework.functions, *variables))]
    for level in range(1, order + 1 if inputs else 0):
        options = {"enable_double_backprop": level < order}
        results.append(seeded_gradients(framework, results[-1], inputs, level, **options))
    return results


def results_to_compare(framework, sample):
    """The outputs and first gradients in plain Python types, which any NumPy can unpickle."""
    order = 0 if sample.unlike_chainer_gradient else 1
    levels = evaluate(framework, sample, sample.arrays(sample.chainer_dtype), order)
    return [(y.dtype.name, y.shape, y.array.tolist()) for level in levels for y in level]
