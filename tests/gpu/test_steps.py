"""What a whole training step asks of the device."""

import numpy as np
import pytest
import side_chainer
import workloads

import chainer_lite
from chainer_lite import cuda, iterators, optimizers, training
from chainer_lite import links as L
from chainer_lite.dataset import ConcatWithAsyncTransfer, concat_examples
from tests.helpers import assert_close

pytestmark = pytest.mark.gpu

MOST_LAUNCHES = {"mlp": 24, "mlp_small": 24, "gpt": 220, "resnet": 300}


def step_of(name, device):
    make, optimizer = workloads.WORKLOADS[name]
    rng = np.random.default_rng(0)
    arrays = make(rng, 1)[0]
    batches = [workloads.first_examples(name, make(rng, 1)[1], 2) for _ in range(3)]
    return side_chainer.build("chainer_lite", name, arrays, batches, optimizer, device)[0]


def waits(log):
    return log.unpinned_downloads + log.synchronizations + log.unpinned_uploads


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_a_steady_step_neither_waits_nor_compiles(name, log):
    step = step_of(name, "cuda")
    losses = [step(0), step(1)]
    log.reset()
    losses.append(step(2))
    assert (waits(log), log.copies_to_host, log.compilations) == (0, 0, 0)
    assert 0 < len(log.launches) <= MOST_LAUNCHES.get(name, np.inf)
    with chainer_lite.using_config("use_numba", "never"):
        expected = list(map(step_of(name, "cpu"), range(3)))
    assert_close(cuda.cupy.stack(losses), np.stack(expected), rtol=2e-3)


def test_the_log_notices_a_compilation_and_each_kind_of_wait(log):
    x = cuda.cupy.zeros(3, "f")
    cuda.elementwise("T x", "T y", "y = x", "compiled_only_here")(x).get()
    x.set(np.ones(3, "f"))
    assert log.launches == ["memset", "compiled_only_here"]
    assert (log.compilations, log.copies_to_host, log.unpinned_uploads) == (1, 1, 1)
    assert log.synchronizations > 0


@pytest.mark.parametrize("make_converter", [lambda: concat_examples, ConcatWithAsyncTransfer])
def test_a_trainer_waits_only_to_log(make_converter, log, tmp_path):
    examples = [(np.full(4, i, "f"), np.int32(i % 3)) for i in range(12)]
    model = L.Classifier(L.Linear(4, 3)).to_gpu()
    batches, optimizer = iterators.SerialIterator(examples, 2), optimizers.Adam().setup(model)
    updater = training.StandardUpdater(batches, optimizer, make_converter(), device=0)
    trainer = training.Trainer(updater, (6, "iteration"), out=tmp_path)
    trainer.extend(report := training.extensions.LogReport(trigger=(6, "iteration")))
    seen = []
    trainer.extend(lambda _: seen.append(waits(log)), name="watch")
    trainer.run()
    assert seen[:5] == [0] * 5
    assert seen[5] > 0
    assert {"main/loss", "main/accuracy"} <= set(report.log[0])


def test_a_reported_value_costs_one_launch(log):
    summary, values = chainer_lite.reporter.Summary(), cuda.to_gpu(np.array([1, 2, 6], "e"))
    summary.add(values[0])
    log.reset()
    summary.add(values[1], 2)
    summary.add(values[2])
    assert (len(log.launches), waits(log)) == (2, 0)
    assert_close(cuda.cupy.stack(summary.make_statistics()), [2.75, np.std([1, 2, 2, 6])])


@pytest.mark.parametrize("link", [L.NStepLSTM, L.NStepGRU, L.NStepRNNTanh])
def test_a_recurrent_step_is_one_product_and_one_kernel(link, log):
    def launches(steps):
        states = [None] * (2 if link is L.NStepLSTM else 1)
        x = cuda.cupy.ones((steps, 3), "f")
        log.reset()
        network(*states, [x])
        return len(log.launches)

    network = link(1, 3, 3, 0).to_gpu()
    assert launches(30) - launches(20) == 2 * 10
