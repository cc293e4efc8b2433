"""`check_op` passes every row of the sample tables, and passes over only what a row rules out."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.gradient_check import OpCheckError, check_op
from tests.ops.running import evaluate, variables_for
from tests.ops.table import holds_floats
from tests.ops.test_samples import SAMPLES, for_each

OF_GRADIENTS = {"backward_twice", "accumulation", "jvp", "jacobian", "some_inputs", "some_outputs"}
OF_BACKWARD = {"backward", "double_backward", "upstream_unchanged"}
# Each call of these rows makes a new sampler, which a replay cannot guard.
GRAPH_BREAKS = {"negative_sampling"}
# No small change or permutation of the inputs changes the results of these rows.
CONSTANT = {
    "accuracy-spatial",
    "binary_accuracy-scalar",
    "binary_accuracy-zero_is_positive",
    "clip-equal-bounds",
    "det-empty",
    "prod-of_nothing",
    "slogdet-empty",
}


def is_telling(y):
    return np.any(np.isfinite(y.array) & (y.array != 0)) if holds_floats(y) else y.size > 0


def may_be_passed_over(sample, inputs, outputs, gradients):
    names = {"gpu", "float64"}  # one is skipped, and the other is what the dtypes are compared with
    names.add("repeated_input")  # equal inputs often give zeros, as in a difference
    if sum(x.requires_grad and x.size > 0 for x in inputs) < 2:
        names.add("some_inputs")
    if sum(holds_floats(y) and y.size > 0 for y in outputs) < 2:
        names.add("some_outputs")
    if not any(gx.size for gx in gradients):
        names |= OF_BACKWARD
    if not any(map(is_telling, gradients)):
        names |= OF_GRADIENTS
    if not any(map(is_telling, outputs)):
        names.add("no_backprop")
    if not any(map(holds_floats, inputs)):
        names |= {"float32", "float16", "bfloat16"}
    if len(sample.shared) == len(inputs):
        names.add("vmap")
    if sample.name in GRAPH_BREAKS:
        names.add("compile")
    if sample.id in CONSTANT:
        names |= {"independent_calls", "vmap", "compile"}
    return names


@for_each(SAMPLES)
def test_check_op(sample):
    pytest.importorskip("ml_dtypes")
    inputs = variables_for(chainer_lite, sample, sample.arrays("float64"))
    outputs, gradients, *_ = *evaluate(chainer_lite, sample, sample.arrays("float64"), 1), []

    def check():
        with chainer_lite.using_config("use_numba", "never"):
            return check_op(lambda *xs: sample.call(F, *xs), *inputs, skip="gpu")

    if any(map(is_telling, (*outputs, *gradients))):
        excused = may_be_passed_over(sample, inputs, outputs, gradients)
        assert {k: why for k, why in check().passed_over.items() if k not in excused} == {}
    else:  # it is empty, or all zeros
        with pytest.raises(OpCheckError, match="checked nothing"):
            check()
