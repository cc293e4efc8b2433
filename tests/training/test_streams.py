"""Training and evaluating on any iterable of batches."""

import collections
import io
import itertools

import numpy as np
import pytest

import chainer_lite
import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import iterators, optimizers, training
from chainer_lite.dataset import concat_examples
from chainer_lite.training import extensions
from tests.helpers import copy_state, host, link_of

X, T = np.arange(6.0).reshape(3, 2), np.arange(3)
Pair = collections.namedtuple("Pair", "x t")


class Shuffled:
    """Has no length, shuffles with its own generator, and fills one array again and again."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def __iter__(self):
        batch = np.zeros(1)
        for batch[0] in self.rng.permutation(4):
            yield batch


class Sized(Shuffled):
    def __len__(self):
        return 4


class Seeded:
    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(np.random.default_rng(self.epoch).random((4, 1)))


class Stateful:
    def __init__(self):
        self.state, self.reads = {"place": (0, 0), 7: b"\xff"}, 0

    def __iter__(self):
        epoch, start = self.state["place"]
        for position in range(start, 4):
            self.state["place"], self.reads = (epoch, position + 1), self.reads + 1
            yield np.array([10.0 * epoch + position])
        self.state["place"] = epoch + 1, 0

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        assert type(state["place"]) is tuple
        assert state[7] == b"\xff"
        self.state = state


class SizedStateful(Stateful):
    __len__ = Sized.__len__


class Serializable(Stateful):
    def serialize(self, serializer):
        self.state["place"] = serializer("place", self.state["place"])


def noise():
    return (np.random.rand(1) for _ in range(4))


def trainer_of(batches, out, stop=(3, "epoch")):
    link, seen = link_of(w=np.zeros(1)), []

    def loss(x):
        seen.append((x.item(), updater.epoch, updater.epoch_detail, updater.is_new_epoch))
        return F.sum(link.w * x.copy())

    updater = training.StandardUpdater(batches, optimizers.SGD().setup(link), loss_func=loss)
    return training.Trainer(updater, stop, out), seen


@pytest.mark.parametrize(
    "batch",
    [
        (X, T),
        [X, T],
        Pair(X, T),
        {"x": X, "t": T},
        {"x": X.tolist(), "t": T.tolist()},
        collections.UserDict(x=X, t=T),
        list(zip(X, T, strict=True)),
        [{"x": x, "t": t} for x, t in zip(X, T, strict=True)],
    ],
)
def test_each_form_of_batch_gives_the_same_arguments(batch, xp):
    def check(x, t):
        assert isinstance(x, xp.ndarray)
        assert (host(x).tolist(), host(t).tolist()) == (X.tolist(), T.tolist())
        ch.report({"size": len(x)})
        return F.sum(link.w)

    device, link = -1 if xp is np else 0, link_of(w=xp.zeros(1))
    optimizer = optimizers.SGD().setup(link)
    training.StandardUpdater([batch], optimizer, device=device, loss_func=check).update()
    evaluator = extensions.Evaluator([batch], link, device=device, eval_func=check)
    assert evaluator() == {"size": 3}
    assert evaluator._weights == {"size": 3}


@pytest.mark.parametrize("batch", [[X, X], [X], [("a", "b"), ("c", "d")], [[1, 2], [3, 4]]])
def test_a_list_that_may_be_either_is_refused_but_a_converter_may_know(batch):
    streamed = next(iterators.StreamIterator([batch]))
    with pytest.raises(TypeError, match="may be examples, or the parts"):
        concat_examples(streamed)
    np.testing.assert_equal(list(streamed), batch)
    assert next(iterators.StreamIterator([Pair(X, T)])).t.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("make", "first_epoch"),
    [
        (Sized, [0.25, 0.5, 0.75, 1]),
        (Shuffled, [0, 0, 0, 1]),
        (lambda: iterators.StreamIterator(Shuffled(), 4), [0.25, 0.5, 0.75, 1]),
    ],
)
def test_a_pass_is_an_epoch(make, first_epoch, tmp_path):
    trainer, seen = trainer_of(make(), tmp_path, (2, "epoch"))
    trainer.extend(extensions.ProgressBar(update_interval=1, out=(out := io.StringIO())))
    trainer.run()
    values, _, details, are_new = map(list, zip(*seen, strict=True))
    rng = np.random.default_rng(0)
    assert values == [*rng.permutation(4), *rng.permutation(4)]
    assert details == [*first_epoch, 1.25, 1.5, 1.75, 2]
    assert are_new == [False, False, False, True] * 2
    assert "100%" in out.getvalue()


@pytest.mark.parametrize(("length", "epochs"), [(2, [0, 0, 0, 1, 1]), (9, [0, 0, 0, 0, 1])])
def test_a_wrong_length_loses_no_batch(length, epochs):
    iterator = iterators.StreamIterator(range(4), length)
    assert [(next(iterator), iterator.epoch) for _ in epochs] == [
        *zip([0, 1, 2, 3, 0], epochs, strict=True)
    ]


def test_a_generator_serves_once(tmp_path):
    trainer, seen = trainer_of(noise(), tmp_path, (1, "epoch"))
    trainer.run()
    assert len(seen) == 4
    with pytest.raises(RuntimeError, match="read only once"):
        trainer_of(noise(), tmp_path)[0].run(show_loop_exception_msg=False)
    link, count = link_of(), lambda x: ch.report({"one": 1})
    evaluator = extensions.Evaluator(noise(), link, eval_func=count)
    assert evaluator() == {"one": 1}
    with pytest.raises(RuntimeError, match="read only once"):
        evaluator()
    evaluator = extensions.Evaluator(noise, link, eval_func=count, progress_bar=True)
    assert evaluator() == evaluator() == {"one": 1}


def endless():
    return (np.array([float(n)]) for n in itertools.count())


@pytest.mark.parametrize(
    "make", [Shuffled, Sized, Seeded, Stateful, SizedStateful, Serializable, endless, lambda: noise]
)
def test_resuming_from_every_iteration(make, tmp_path):
    def prepared(out):
        trainer, seen = trainer_of(make(), out, (12, "iteration"))
        trainer.extend(extensions.snapshot(), trigger=(1, "iteration"))
        return trainer, seen

    whole, expected = prepared(tmp_path)
    whole.run()
    for start in range(1, 12):
        resumed, seen = prepared(tmp_path / str(start))
        ch.serializers.load_npz(tmp_path / f"snapshot_iter_{start}", resumed)
        resumed.run()
        assert seen == expected[start:], start


def test_a_state_spares_reading_again_also_after_the_run():
    source, target = (iterators.StreamIterator(SizedStateful()) for _ in range(2))
    next(source), next(source)
    source.finalize()
    copy_state(source, target)
    assert (next(target).item(), target._source.reads) == (2, 1)


@pytest.mark.parametrize("taken", [2, 4])
def test_other_batches_after_a_load_give_a_warning(taken):
    def unseeded():
        return iter(np.random.default_rng().random((4, 1)))

    source, target = (iterators.StreamIterator(unseeded) for _ in range(2))
    list(itertools.islice(source, taken))
    copy_state(source, target)
    with pytest.warns(UserWarning, match="may differ from an unbroken one"):
        next(target)
    next(source)
    assert target.epoch_detail == source.epoch_detail


def test_slips(tmp_path):
    optimizer = optimizers.SGD().setup(link := link_of(w=np.zeros(1)))
    with pytest.raises(TypeError, match="not an array"):
        training.StandardUpdater(X, optimizer)
    with pytest.raises(TypeError, match="needs iterators"):
        training.updaters.ParallelUpdater([(X, T)], optimizer, devices={"main": -1})
    with pytest.raises(TypeError, match="needs iterators"):
        training.updaters.MultiprocessParallelUpdater([[(X, T)]], optimizer, devices=[-1])
    with pytest.raises(TypeError, match="never ends"):
        extensions.Evaluator(iterators.StreamIterator(noise), link)
    with pytest.warns(UserWarning, match="length is not known"):
        trainer_of(noise, tmp_path, (0.5, "epoch"))[0].run()
    with pytest.warns(UserWarning, match="no length in common"):
        extensions.Evaluator([(X, X.T)], link, eval_func=lambda *_: ch.report({"one": 1}))()


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_examples_that_a_converter_stacks_along_time_count_as_examples(steps):
    batches = [[np.full((steps + 4 * at, 1), 6.0 * at)] * count for at, count in enumerate([2, 1])]

    def loss(x):
        chainer_lite.report({"mean": x.mean()})

    evaluator = extensions.Evaluator(
        batches, chainer_lite.Link(), lambda batch, device: np.stack(batch, 1), eval_func=loss
    )
    assert evaluator() == {"mean": 2}


def test_an_extra_generator_is_not_read_ahead():
    def iterations():
        while True:
            yield updater.iteration

    class Own(training.StandardUpdater):
        def update_core(self):
            seen.append(next(self.get_iterator("noise")))

    seen, optimizer = [], optimizers.SGD().setup(chainer_lite.Link())
    updater = Own({"main": [(np.ones((1, 1)),)], "noise": iterations()}, optimizer)
    for _ in range(3):
        updater.update()
    assert seen == [0, 1, 2]


@pytest.mark.parametrize(
    "convert", [lambda x, y: (x, y, x > 0), lambda x, y: x, lambda x, y: (x[:, None], y)]
)
def test_parts_that_a_converter_changes_are_not_counted_as_examples(convert):
    batches = [[np.zeros((8, 3))] * 2, [np.full((1, 3), 9.0)] * 2]
    evaluator = extensions.Evaluator(
        batches,
        chainer_lite.Link(),
        lambda batch, device: convert(*batch),
        eval_func=lambda x, *_: chainer_lite.report({"mean": x.mean()}),
    )
    assert evaluator() == {"mean": 1}
