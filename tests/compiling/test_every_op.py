"""The tables of ops, links and NumPy's functions, replayed on inputs that no trace has seen."""

import re
import warnings

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.compiling.audit import auditing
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
# These give Python's numbers, or shapes that depend on the numbers.
READS = re.compile(r"emath|^int\(|allclose|array_equ|share.?_memory|nonzero\(|argwhere")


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
        run = wrap(lambda *xs: evaluate(chainer_lite, sample, xs, order=2))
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


def arrays_of(value):
    if type(value) in (tuple, list):
        return type(value)(map(arrays_of, value))
    return chainer_lite.as_array(value)


class OnArrays:
    """`functions`, but each takes the arrays of the Variables that it is given."""

    __name__ = F.__name__

    def __getattr__(self, name):
        function = getattr(F, name)
        return lambda *args, **options: function(
            *arrays_of(args), **{key: arrays_of(value) for key, value in options.items()}
        )


def on_plain_arrays(sample, arrays):
    """A few rows need Variables themselves, for their `device` or their way of indexing."""
    needs_variables = ("eigh", "negative_sampling", "copy", "get_item", "MultivariateNormal")
    if sample.name in needs_variables or "MultivariateNormal" in sample.id:
        return as_tuple(sample.call(OnArrays(), *map(chainer_lite.as_variable, arrays)))
    return as_tuple(sample.call(F, *arrays))


@each_sample
def test_on_plain_arrays(sample, xp):
    def scenario(wrap):
        run = wrap(lambda *xs: on_plain_arrays(sample, xs))
        for seed in SEEDS:
            yield run(*map(xp.asarray, sample.arrays("float32", seed)))

    assert_same_as_eager(scenario, way_to_compile(sample))


@each_sample
def test_only_kernels_touch_traced_numbers(sample):
    for arrays_are in ("plain", "in Variables"):
        with auditing() as audit:
            xs = list(map(audit.proxy, sample.arrays("float32")))
            is_plain = arrays_are == "plain"
            ys = on_plain_arrays(sample, xs) if is_plain else evaluate(chainer_lite, sample, xs, 2)
        audit.check(ys)


each_link = pytest.mark.parametrize("case", links.collect(links.Case), ids=lambda case: case.id)
each_way = pytest.mark.parametrize(
    "given", [lambda x: x, chainer_lite.as_variable], ids=["arrays", "Variables"]
)


@each_link
def test_no_proxy_stays_in_a_links_graph(case):
    link = case.make(L)
    with auditing() as audit:
        ys = running.flatten(case.call(link, *map(audit.proxy, case.arrays("f", 0))))
    audit.check([y for y in ys if isinstance(y, chainer_lite.Variable)])


@each_way
@each_link
def test_training_each_link(case, given, xp):
    def scenario(wrap):
        link = case.make(L).to_device(-1 if xp is np else 0)
        optimizer = chainer_lite.optimizers.SGD(1e-3).setup(link)

        def step(*xs):
            running.reset_states(link)
            xs = map(given, xs)
            with chainer_lite.using_config("train", case.modes[0]):
                outputs = list(map(chainer_lite.as_variable, running.flatten(case.call(link, *xs))))
            optimizer.update(running.weighted_sum, chainer_lite, outputs)
            return outputs

        run = wrap(step)
        for seed in SEEDS:
            yield run(*map(xp.asarray, case.arrays("f", seed))), link

    counts_or_sorts = "finetuning" in case.id or case.name == "AdaptiveSoftmax"
    assert_same_as_eager(scenario, leniently if counts_or_sorts else strictly, 1e-4)


@each_way
@pytest.mark.parametrize("call", [*calls.DIFFERENTIABLE, *calls.WITHOUT_GRADIENT])
def test_numpys_functions(call, given):
    inputs = test_like_numpy.inputs_of(call)
    function = test_like_numpy.evaluate(f"lambda {', '.join(inputs)}: ({call})", {})

    def scenario(wrap):
        run = wrap(lambda arrays: function(**{name: given(x) for name, x in arrays.items()}))
        for factor in (1, 1, 1, 0.6):
            yield run({k: np.asarray(x if k == "knots" else x * factor) for k, x in inputs.items()})

    assert_same_as_eager(scenario, leniently if READS.search(call) else strictly, 1e-11)
