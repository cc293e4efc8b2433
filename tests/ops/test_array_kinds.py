"""Every function on masked arrays, on other subclasses of ndarray, and on swapped bytes."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.array_kinds import ARRAY_KINDS, with_first_masked
from tests.ops.running import evaluate
from tests.ops.table import Sample, as_tuple, collect

SAMPLES = [row for row in collect(Sample) if row.inputs]
for_each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.id)


class WithOneArrayReplaced:
    """Stands for `functions`, and gives each function a plain array, changed, for one Variable."""

    def __init__(self, variable, change):
        self.__name__ = F.__name__
        self.variable, self.change, self.was_used = variable, change, False

    def replaced(self, value):
        if type(value) in (list, tuple):
            return type(value)(map(self.replaced, value))
        if value is not self.variable and value is not self.variable.array:
            return value
        self.was_used = True
        return self.change(self.variable.array.copy())

    def __getattr__(self, name):
        def function(*args, **kwargs):
            kwargs = {key: self.replaced(value) for key, value in kwargs.items()}
            return getattr(F, name)(*self.replaced(args), **kwargs)

        return function


def outputs_with(sample, index, change):
    """None if the row does not hand this input straight to a function."""
    np.random.seed(0)
    inputs = [Variable(x, requires_grad=False) for x in sample.arrays("float32")]
    functions = WithOneArrayReplaced(inputs[index], change)
    outputs = as_tuple(sample.call(functions, *inputs))
    return outputs if functions.was_used else None


def assert_identical(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert type(got.array) is np.ndarray
        np.testing.assert_array_equal(got.array, want.array, strict=True)


@for_each_sample
def test_other_kinds_of_array_behave_as_plain_ones(sample):
    for index in range(len(sample.inputs)):
        if (expected := outputs_with(sample, index, np.asarray)) is not None:
            for change in ARRAY_KINDS.values():
                assert_identical(outputs_with(sample, index, change), expected)


@for_each_sample
def test_gradients_of_variables_made_from_other_kinds_of_array(sample):
    expected = evaluate(chainer_lite, sample, sample.arrays("float32"), order=1)
    for change in ARRAY_KINDS.values():
        arrays = list(map(change, sample.arrays("float32")))
        for got, want in zip(evaluate(chainer_lite, sample, arrays, 1), expected, strict=True):
            assert_identical(got, want)


@for_each_sample
def test_a_masked_element_is_refused(sample):
    for index, array in enumerate(sample.arrays("float32")):
        if array.size and outputs_with(sample, index, np.asarray) is not None:
            with pytest.raises(TypeError, match="masked elements"):
                outputs_with(sample, index, with_first_masked)
