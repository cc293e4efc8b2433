import pickle
import weakref

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.helpers import assert_close, f32, i32

X, T = np.log(f32([0.2, 0.8], [0.6, 0.4])), i32(1, 1)


def observed(model, *args, **kwargs):
    reporter = chainer_lite.Reporter()
    reporter.add_observer("main", model)
    with reporter:
        model(*args, **kwargs)
    return reporter.observation


def test_reports_and_keeps_the_loss_and_accuracy():
    model = L.Classifier(F.identity)
    observation = observed(model, X, T)
    assert observation == {"main/loss": model.loss, "main/accuracy": model.accuracy}
    assert_close(model.loss, -np.log(0.8 * 0.4) / 2)
    assert_close(model.accuracy, 0.5)
    assert_close(model.y, X)


def test_the_accuracy_can_be_left_out():
    model = L.Classifier(F.identity)
    model(X, T)
    model.compute_accuracy = False
    assert (list(observed(model, X, T)), model.accuracy) == (["main/loss"], None)
    assert list(observed(L.Classifier(F.identity, accfun=None), X, T)) == ["main/loss"]


@pytest.mark.parametrize(
    ("key", "args", "kwargs"),
    [(0, "tab", {}), (-2, "atb", {}), (-1, "at", {"second": "b"}), ("key", "ab", {"key": "t"})],
)
def test_label_key(key, args, kwargs):
    model = L.Classifier(lambda first, second: first + second, lambda y, t: y + t, None, key)
    assert model(*args, **kwargs) == "abt"


@pytest.mark.parametrize("key", [2, -3, "t"])
def test_missing_labels(key):
    with pytest.raises(ValueError, match=f"label_key is {key!r}"):
        L.Classifier(F.identity, label_key=key)(X, T)


def test_label_key_of_another_type():
    with pytest.raises(TypeError, match="an int or a str"):
        L.Classifier(F.identity, label_key=None)


def test_the_last_graph_is_freed_before_the_next_is_built():
    outputs = []

    def predictor(x):
        assert [output() for output in outputs] == [None] * len(outputs)
        y = F.identity(x)
        outputs.append(weakref.ref(y))
        return y

    model = L.Classifier(predictor)
    model(X, T)
    model(X, T)
    assert len(outputs) == 2


def test_a_move_to_the_same_device_keeps_the_graph():
    model = L.Classifier(L.Linear(2))
    loss = model(X, T)
    assert model.to_device(-1).loss is loss


def test_per_example_gradients_report_means_and_leave_the_model_usable(device, tmp_path):
    def gradient(x, t):
        return chainer_lite.grad([model(x[None], t[None])], [model.predictor.b])[0], model.loss

    model = L.Classifier(L.Linear(2, 2, initialW=np.eye(2))).to_device(device)
    x, t = device.send([X, T])
    reporter = chainer_lite.Reporter()
    reporter.add_observer("main", model)
    with reporter:
        gb, losses = chainer_lite.vmap(gradient)(x, t)
    assert_close(gb, np.exp(X) - [0, 1])
    assert_close(losses, -X[:, 1])
    assert_close(reporter.observation["main/loss"], -X[:, 1].mean())
    assert_close(reporter.observation["main/accuracy"], 0.5)

    chainer_lite.serializers.save_npz(tmp_path / "model.npz", model)
    twins = [model.copy(mode) for mode in ("share", "copy")] + [pickle.loads(pickle.dumps(model))]
    for link in (*twins, model.to_device(device)):
        assert (link.y, link.loss, link.accuracy) == (None, None, None)
        assert_close(link(x, t), -X[:, 1].mean())
    chainer_lite.vmap(gradient)(x, t)
    assert_close(model(x, t), -X[:, 1].mean())
    chainer_lite.vmap(gradient)(x, t)
    assert_close(model.to_cpu()(X, T), -X[:, 1].mean())
