"""What a replay leaves out, joins and reuses."""

import numpy as np
import pytest
import side_chainer
import workloads

import chainer_lite
from chainer_lite import functions as F
from tests.compiling.twins import CALLS, assert_same_as_eager, strictly
from tests.gpu.test_steps import waits
from tests.helpers import assert_close


def program_of(function, *arrays):
    compiled = strictly(function)
    for _ in range(3):
        assert_close(compiled(*arrays), function(*arrays))
    (entry,) = compiled._entries.values()
    return entry.programs[0]


def test_a_chain_is_one_kernel_and_dead_work_is_none(device):
    def chain(x, y):
        F.matmul(x, F.softmax(y))
        return F.tanh(F.exp(x) * y + 1) * F.sigmoid(x)

    program = program_of(chain, *device.send(list(np.random.rand(2, 3, 3))))
    assert [x.function.__name__ for x in program.optimized.instructions if x.is_kernel] == [
        "evaluate_any"
    ]


def test_buffers_are_reused():
    pytest.importorskip("numba")

    @chainer_lite.no_backprop_mode()  # a graph would keep each result
    def layers(x):
        for _ in range(10):
            x = F.matmul(x, W)
        return x

    W = np.random.rand(4, 4)
    compiled = strictly(layers)
    for _ in range(3):
        x = np.random.rand(100, 4)
        assert_close(compiled(x), layers(x))
    assert compiled._arena.memory.size == 2 * x.nbytes


def test_a_formula_does_not_wait_past_a_write_to_what_it_reads(device):
    def scenario(wrap):
        mean, var = device.send([np.zeros(3), np.ones(3)])

        @wrap
        def run(x):
            before = F.exp(x) * mean
            F.batch_normalization(x, x[0], x[1], running_mean=mean, running_var=var)
            return before + 1

        for _ in range(CALLS):
            yield run(device.send(np.random.rand(4, 3)))

    assert_same_as_eager(scenario)


@pytest.mark.parametrize("label_dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize(
    "options",
    [{}, {"reduce": "no"}, {"normalize": False}, {"ignore_label": 1}, {"cache_score": False}],
)
def test_the_loss_with_labels_that_are_ignored_only_later(options, label_dtype, device):
    def scenario(wrap):
        @wrap
        def run(x, t):
            loss = F.softmax_cross_entropy(x := chainer_lite.Variable(x), t, **options)
            return loss.array, chainer_lite.grad([F.sum(loss * loss)], [x])[0].array

        for last in (0, 2, 0, 2, options.get("ignore_label", -1), 0):
            yield run(*device.send([np.random.rand(3, 4), np.array([3, 2, last], label_dtype)]))

    assert_same_as_eager(scenario, tolerance=1e-12)


def losses_of(name, device, compiled, between=lambda: None):
    make, optimizer = workloads.WORKLOADS[name]
    rng = np.random.default_rng(0)
    arrays = make(rng, 1)[0]
    batches = [workloads.first_examples(name, make(rng, 1)[1], 2) for _ in range(4)]
    step, _ = side_chainer.build("chainer_lite", name, arrays, batches, optimizer, device, compiled)
    return [(between(), step(i))[1] for i in range(4)]


REPLAYABLE = [name for name in workloads.WORKLOADS if name != "tree"]


@pytest.mark.parametrize("name", REPLAYABLE)
def test_the_benchmark_models(name):
    with chainer_lite.using_config("use_numba", "never"):
        assert_close(
            np.stack(losses_of(name, "cpu", True)), np.stack(losses_of(name, "cpu", False)), 1e-4
        )


@pytest.mark.gpu
@pytest.mark.parametrize("name", REPLAYABLE)
def test_a_replay_on_a_gpu_launches_less_and_never_waits(name, host_gpu):
    log = host_gpu or pytest.skip("only the host GPU counts launches")
    expected, eager_launches = losses_of(name, "cuda", False, log.reset), len(log.launches)
    losses = losses_of(name, "cuda", True, log.reset)
    assert (waits(log), log.copies_to_host, log.compilations) == (0, 0, 0)
    assert len(log.launches) < eager_launches
    assert_close(F.stack(losses), F.stack(expected), 1e-3)


def test_an_unused_kernel_stays_only_if_it_draws_or_may_raise():
    def unused(x):
        F.cumsum(F.sort(x), 0)
        F.dropout(x)
        F.inv(x)
        return F.tanh(x)

    program = program_of(unused, np.random.rand(3, 3))
    names = [x.function.__name__ for x in program.optimized.instructions if x.is_kernel]
    assert names == ["dropout", "inverse", "evaluate_any"]
