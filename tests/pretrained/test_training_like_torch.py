"""Fine-tuning's optimizer against PyTorch's, and the Trainer on a real DataLoader."""

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import optimizers, training
from chainer_lite.training import extensions
from tests.helpers import assert_close

pytestmark = pytest.mark.pretrained

X = np.random.default_rng(0).normal(size=(22, 3))
T = (X[:, 0] > 0).astype(np.int64)


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def test_adamw_groups_a_schedule_accumulation_and_the_average(torch, tmp_path):
    data = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(T))
    theirs = torch.nn.Linear(3, 2).double()
    W, b = (param.detach().numpy().copy() for param in theirs.parameters())
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "lr": 0.01, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, 0.1, eps=1e-16, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
    swa = torch.optim.swa_utils
    averaged = swa.AveragedModel(theirs, multi_avg_fn=swa.get_ema_multi_avg_fn(0.8))
    averaged.update_parameters(theirs)
    for x, t in [*torch.utils.data.DataLoader(data, 8)] * 3:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(theirs(x), t).backward()
        optimizer.step(), schedule.step(), averaged.update_parameters(theirs)

    ours = L.Linear.from_params(W, b)
    optimizer = optimizers.AdamW(0.1, eps=1e-16, weight_decay=0.3).setup(L.Classifier(ours))
    optimizer.add_group(ours.b, alpha=0.01, weight_decay=0)
    average = optimizer.add_moving_average(0.8)
    loader = torch.utils.data.DataLoader(data, 4)
    updater = training.StandardUpdater(loader, optimizer, accumulation_steps=2)
    training.Trainer(updater, (3, "epoch"), tmp_path, [extensions.CosineShift("alpha", 12)]).run()
    assert_close(ours.W, theirs.weight.detach().numpy(), 1e-10)
    assert_close(ours.b, theirs.bias.detach().numpy(), 1e-10)
    with average.applied():
        assert_close(ours.W, averaged.module.weight.detach().numpy(), 1e-10)


@pytest.mark.parametrize(
    "example",
    [
        lambda x, t: (x, x + t),
        lambda x, t: {"x": x, "t": x + t},
        lambda x, t: (x, x + t, "a name"),
        lambda x, t: (x, (x + t, {"more": t})),
    ],
)
def test_an_evaluation_gets_the_loaders_arrays_and_weights_them(example, torch):
    def measure(x, t, names=None):
        t = t[0] if isinstance(t, list) else t
        assert type(x) is type(t) is np.ndarray
        ch.report({"t": (t - x).mean()})

    loader = torch.utils.data.DataLoader(list(map(example, X, T)), 8)
    evaluator = extensions.Evaluator(loader, ch.Link(), eval_func=measure)
    assert evaluator()["t"] == pytest.approx(T.mean())


@pytest.mark.parametrize("kind", ["shuffled", "generator", "workers", "iterable"])
def test_a_loader_resumes_exactly(kind, torch, tmp_path):
    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, index):
            return torch.tensor(X[index]).float() + torch.rand(3), T[index]

    class Streaming(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (Noisy()[index] for index in torch.randperm(len(X)))

    def make(seed):
        torch.manual_seed(seed), np.random.seed(seed)
        options = {
            "generator": torch.Generator().manual_seed(seed) if kind == "generator" else None,
            "num_workers": 2 * (kind == "workers"),
            "shuffle": kind != "iterable",
        }
        data = Streaming() if kind == "iterable" else Noisy()
        model = L.Classifier(ch.Sequential(L.Linear(3, 2), F.dropout))
        loader = torch.utils.data.DataLoader(data, 8, **options)
        updater = training.StandardUpdater(loader, optimizers.Adam(0.1).setup(model))
        trainer = training.Trainer(updater, (3, "epoch"), tmp_path / str(seed))
        trainer.extend(extensions.Evaluator(torch.utils.data.DataLoader(Noisy(), 8), model))
        trainer.extend(extensions.snapshot(), trigger=(1, "iteration"))
        return trainer, model.predictor[0].W

    whole, expected = make(0)
    whole.run()
    for start in range(1, 9):
        resumed, weight = make(start)
        ch.serializers.load_npz(tmp_path / "0" / f"snapshot_iter_{start}", resumed)
        resumed.run()
        assert weight.array.tolist() == expected.array.tolist(), start
