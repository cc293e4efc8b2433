"""The tables of ops, links and NumPy's functions, replayed on inputs that no trace has seen."""

import warnings

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.twins import assert_same_as_eager, strictly
from tests.links import running
from tests.links import table as links
from tests.numpy_dispatch import calls, test_like_numpy
from tests.ops.running import evaluate, seeded_gradients, variables_for
from tests.ops.table import Sample, as_tuple, collect

SAMPLES = collect(Sample)
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.id)
# The same inputs twice hide nothing that depends on them.
SEEDS = (0, 0, 0, 1, 2)


@pytest.fixture(autouse=True)
def _on_numpy():
    with chainer_lite.using_config("use_numba", "never"):  # each row would wait for the compiler
        yield


def leniently(function):
    """It may give up, and only has to be right."""
    compiled = chainer_lite.compile(function)

    def call(*args):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "compile: ")
            return compiled(*args)

    return call


def way_to_compile(sample):
    has_closure_over_inputs = sample.name in ("forget", "negative_sampling")
    return leniently if sample.reads_data or has_closure_over_inputs else strictly


@each_sample
def test_with_derivatives_inside(sample):
    def scenario(wrap):
        run = wrap(lambda *xs: evaluate(chainer_lite, sample, [x.array for x in xs], order=2))
        for seed in SEEDS:
            yield run(*sample.arrays("float32", seed))

    assert_same_as_eager(scenario, way_to_compile(sample))


@each_sample
def test_with_derivatives_outside(sample):
    def scenario(wrap):
        run = wrap(lambda *xs: as_tuple(sample.call(F, *xs)))
        for seed in SEEDS:
            variables = variables_for(chainer_lite, sample, sample.arrays("float32", seed))
            yield (ys := run(*variables))
            if inputs := [x for x in variables if x.requires_grad]:
                gxs = seeded_gradients(chainer_lite, ys, inputs, 1, enable_double_backprop=True)
                yield gxs, seeded_gradients(chainer_lite, gxs, inputs, 2)

    assert_same_as_eager(scenario, way_to_compile(sample))


@pytest.mark.parametrize("case", links.collect(links.Case), ids=lambda case: case.id)
def test_training_each_link(case, xp):
    def scenario(wrap):
        link = case.make(L).to_device(-1 if xp is np else 0)
        optimizer = chainer_lite.optimizers.SGD(1e-3).setup(link)

        def step(*xs):
            running.reset_states(link)
            with chainer_lite.using_config("train", case.modes[0]):
                outputs = list(map(chainer_lite.as_variable, running.flatten(case.call(link, *xs))))
            optimizer.update(running.weighted_sum, chainer_lite, outputs)
            return outputs

        run = wrap(step)
        for seed in SEEDS:
            yield run(*map(xp.asarray, case.arrays("f", seed))), link

    counts_or_sorts = "finetuning" in case.id or case.name == "AdaptiveSoftmax"
    assert_same_as_eager(scenario, leniently if counts_or_sorts else strictly, 1e-4)


@pytest.mark.parametrize("call", [*calls.DIFFERENTIABLE, *calls.WITHOUT_GRADIENT])
def test_numpys_functions(call):
    def scenario(wrap):
        run, inputs = wrap(test_like_numpy.evaluate), test_like_numpy.inputs_of(call)
        for factor in (1, 1, 1, 0.6):
            yield run(
                call, {k: np.asarray(x if k == "knots" else x * factor) for k, x in inputs.items()}
            )

    assert_same_as_eager(scenario, leniently if call in calls.WITHOUT_GRADIENT else strictly, 1e-11)
