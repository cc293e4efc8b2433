"""What a function does to Variables, other than to apply ops, is replayed or stops the replay."""

import copy
import pickle

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, distributions, utils
from chainer_lite import functions as F
from chainer_lite.autograd.errors import InvalidType
from tests.compiling.twins import assert_same_as_eager, strictly

SEEDS = (0, 0, 0, 1, 2, 3)
SAMPLER = utils.WalkerAlias([0.2, 0.3, 0.5])


def with_gradient(x):
    h = Variable(x * 1)
    F.sum(h * h).backward()
    return h


def done(_, *results):
    return results


def retained(x):
    y = F.exp(x)
    return y.node.data + 1, y.creator.output_data[0] + 1


def copied_into(x):
    h = Variable(np.zeros(3))
    h.copydata(F.exp(x))
    return h.array + 1


def reads_what_it_copied(x, w):
    h = Variable(np.zeros(()))
    h.copydata(F.sum(x))
    return h.item()


def named(x, w):
    w.name = "new"
    return F.exp(x)


# Each takes an array, and a Parameter from outside that has a gradient.
REPLAYED = {
    "grad_var": lambda x, w: with_gradient(x).grad_var * 2,
    "addgrad": lambda x, w: done((h := with_gradient(x)).addgrad(with_gradient(-2 * x)), h.grad),
    "copy": lambda x, w: copy.copy(with_gradient(x)).grad + 1,
    "deepcopy": lambda x, w: [(h := copy.deepcopy(with_gradient(x))) * 2, h.grad],
    "retained": lambda x, w: retained(x),
    "copydata": lambda x, w: copied_into(x),
    "copydata_into_parameter": lambda x, w: w.copydata(F.exp(x)),
    "allocated": lambda x, w: done((h := Variable()).copydata(F.exp(x)), h.array + 1),
    "to_cpu": lambda x, w: done(w.to_cpu(), w * x),
    "name": named,
    "seeds": lambda x, w: chainer_lite.grad([h := Variable(x) * w], [h, w], [x * 2]),
    "backward": lambda x, w: chainer_lite.backward([w + 0], [x]),
    "coo": lambda x, w: utils.CooMatrix(x, x.argsort(), x.argsort(), (3, 3)).row + 1,
    "sampler": lambda x, w: SAMPLER.sample((3,)) * x,
    "copyto": lambda x, w: chainer_lite.backend.copyto(w.array, x),
}
REFUSED = {
    "grad_var": lambda x, w: setattr(w.grad_var, "array", x * 2),
    "addgrad": lambda x, w: w.addgrad(with_gradient(x)),
    "copy": lambda x, w: copy.deepcopy(w) * x,
    "pickle": lambda x, w: pickle.loads(pickle.dumps(F.exp(x))),
    "debug_print": lambda x, w: Variable(x, name="x").debug_print().count("1"),
    "item": reads_what_it_copied,
    "creator": lambda x, w: setattr(w, "creator", None),
    "node_data": lambda x, w: setattr(w.node, "data", x),
    "retain_data": lambda x, w: w.retain_data(),
    "copyto": lambda x, w: chainer_lite.backend.copyto(np.zeros(3), np.ones(3)),
    "order": lambda x, w: utils.CooMatrix(x, x.argsort(), x.argsort(), (3, 3)).order == "C",
}


def check(function, wrap):
    def scenario(wrap):
        w = chainer_lite.Parameter(np.zeros(3))
        run = wrap(lambda x: function(x, w))
        for seed in SEEDS:
            x, w.array, w.grad = np.random.default_rng(seed).normal(size=(3, 3)).copy()
            w.name = "old"
            yield run(x.copy()), w, w.grad, w.name == "new"

    assert_same_as_eager(scenario, wrap)


@pytest.mark.parametrize("name", REPLAYED)
def test_it_is_replayed(name):
    check(REPLAYED[name], strictly)


@pytest.mark.parametrize("name", REFUSED)
def test_it_runs_eagerly(name):
    with pytest.warns(RuntimeWarning, match="runs eagerly"):
        check(REFUSED[name], chainer_lite.compile)


def test_a_replay_checks_a_triangular_factor():
    run = strictly(
        lambda factor: distributions.MultivariateNormal(np.zeros(2), scale_tril=factor).entropy
    )
    for _ in range(4):
        run(np.eye(2))
    with pytest.raises(InvalidType, match="above its diagonal"):
        run(np.ones((2, 2)))
