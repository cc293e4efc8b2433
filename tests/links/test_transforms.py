"""Every row of cases/ under `vmap` and `jvp`, against loops and reverse mode on NumPy."""

import contextlib
import copy
import functools

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite.links.normalization.running_averages import RunningAverages
from tests.helpers import assert_close, host
from tests.links import running
from tests.links.running import flatten, using_dtype
from tests.links.test_cases import each_case, state_of, trained
from tests.ops.table import holds_floats, weights_for

EXAMPLES = 3


@pytest.fixture
def dtype(host_gpu):
    """The host GPU's kernels are compiled for float32 already."""
    with using_dtype(chainer_lite, "float32" if host_gpu else "float64") as dtype:
        yield dtype


def assert_all_near(actual, expected, dtype):
    tolerance = 1e-4 if dtype == np.float32 else 1e-9
    for got, want in zip(actual, map(host, expected), strict=True):
        assert_close(got, want, 0, tolerance * np.abs(want).max(initial=1))


def on_numpy():
    return chainer_lite.using_config("use_numba", "never")


def outputs_of(case, link, inputs, train):
    running.reset_states(link)
    with chainer_lite.using_config("train", train):
        return [chainer_lite.as_variable(y) for y in flatten(case.call(link, *inputs))]


def variables(arrays, device):
    return [Variable(device.send(x), requires_grad=holds_floats(x)) for x in arrays]


def with_gradients(case, link, train):
    """A function that gives the outputs, then the gradients of the inputs and the parameters."""

    def function(*inputs, _unused=None):
        outputs = outputs_of(case, link, inputs, train)
        leaves = [*filter(holds_floats, inputs), *link.params(include_uninit=False)]
        gradients = chainer_lite.grad([running.weighted_sum(chainer_lite, outputs)], leaves)
        pairs = zip(gradients, leaves, strict=True)
        return [*outputs, *[0 * x if gx is None else gx for gx, x in pairs]]

    return function


@each_case
def test_per_example_gradients_against_a_loop(case, device, dtype):
    with on_numpy():
        reference = trained(case, dtype)
    link = copy.deepcopy(reference).to_device(device)
    examples = [case.arrays(dtype, seed) for seed in range(EXAMPLES)]
    batch = list(map(np.stack, zip(*examples, strict=True)))
    for train in case.modes:
        mapped = functools.partial(  # a link may take no input to map over
            chainer_lite.vmap(with_gradients(case, link, train)), _unused=np.arange(EXAMPLES)
        )
        if train and any(isinstance(part, RunningAverages) for part in link.links()):
            with pytest.raises(RuntimeError, match="running averages cannot be updated"):
                mapped(*variables(batch, device))
            continue
        actual = mapped(*variables(batch, device))
        with on_numpy():
            function = with_gradients(case, reference, train)
            rows = [function(*variables(arrays, reference.device)) for arrays in examples]
        expected = [np.stack(list(map(host, column))) for column in zip(*rows, strict=True)]
        assert_all_near(actual, expected, dtype)
        assert all(device.is_array_supported(chainer_lite.as_array(y)) for y in actual)
    running.reset_states(link)
    np.testing.assert_equal(state_of(link), state_of(reference))


@each_case
def test_jvp_against_reverse_mode(case, device, dtype):
    """Tangents of the inputs and parameters change the loss as their gradients say."""
    with on_numpy():
        reference = trained(case, dtype)
    link, arrays = copy.deepcopy(reference).to_device(device), case.arrays(dtype)
    params = dict(link.namedparams(include_uninit=False))
    primals = {str(at): device.send(x) for at, x in enumerate(arrays) if holds_floats(x)}
    primals |= {path: param.array for path, param in params.items()}
    tangents = dict(zip(primals, weights_for(primals.values(), seed=2), strict=True))

    def loss(train, given):
        inputs = [given.get(str(at), x) for at, x in enumerate(variables(arrays, device))]
        stand_ins = {param: given[path] for path, param in params.items()}
        with contextlib.ExitStack() as stack:
            for part in link.links():
                own = {name: stand_ins[x] for name, x in part._own_params() if x in stand_ins}
                stack.callback(vars(part).update, dict(part._own_params()))
                vars(part).update(own)
            return running.weighted_sum(chainer_lite, outputs_of(case, link, inputs, train))

    for train in case.modes:
        actual = chainer_lite.jvp(functools.partial(loss, train), [primals], [tangents])
        with on_numpy():
            inputs, outputs = running.run(chainer_lite, case, reference, arrays, train)
            gradients = running.gradients(chainer_lite, reference, inputs, outputs)
            value = running.weighted_sum(chainer_lite, outputs)
        change = np.asarray(sum([(gradients[key] * t).sum() for key, t in tangents.items()]))
        assert_all_near(actual, [value, change], dtype)
        states = state_of(link)
        for key, expected in state_of(reference).items():  # running averages take one step
            if expected is not None:
                assert_all_near([states[key]], [expected], dtype)
