"""A small model's update is repeated as one call, until anything about it changes."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest

import chainer_lite
from chainer_lite import optimizer_hooks, optimizers
from tests.helpers import assert_close, link_of

pytest.importorskip("numba")


def rule(optimizer):
    return optimizer.target.b.update_rule


def add_parameter(optimizer):
    optimizer.target.add_param("c", 2, initializer=1)
    optimizer.target.c.update_rule = optimizer.create_update_rule()


CHANGES = {
    "rate": lambda o: setattr(o, "alpha", 0.5),
    "one rate": lambda o: setattr(rule(o).hyperparam, "alpha", 0.5),
    "formula": lambda o: setattr(o, "adabound", True),
    "count": lambda o: setattr(rule(o), "t", 50),
    "state": lambda o: rule(o).state.update(m=np.ones(3, "f")),
    "array": lambda o: setattr(o.target.b, "array", np.ones(6, "f")[::2]),
    "rule": lambda o: setattr(o.target.b, "update_rule", optimizers.SGD().create_update_rule()),
    "frozen": lambda o: setattr(rule(o), "enabled", False),
    "parameter": add_parameter,
    "hook": lambda o: o.add_hook(optimizer_hooks.WeightDecay(1)),
    "hook of a rule": lambda o: rule(o).add_hook(optimizer_hooks.WeightDecay(1)),
    "override": lambda o: setattr(o, "is_safe_to_update", mock.Mock(return_value=False)),
    "copy": copy.deepcopy,
    "pickle": lambda o: pickle.loads(pickle.dumps(o)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_takes_numpys_steps(change):
    def trained(use_numba):
        optimizer = optimizers.Adam(0.1).setup(link_of(a=np.ones((40, 40), "f"), b=np.ones(3, "f")))
        with chainer_lite.using_config("use_numba", use_numba):
            for step in range(12):
                if step == 4:
                    assert (optimizer._routine is None) == (use_numba == "never")
                    optimizer = CHANGES[change](optimizer) or optimizer
                link = optimizer.target
                link.cleargrads()
                loss = (link.a.T**2).sum() + (step != 2) * (link.b**3).sum()
                loss.backward(loss_scale=8 if step == 9 else None)
                optimizer.update()
        return [np.array(optimizer.t), *(param.array for param in link.params())]

    for got, want in zip(trained("auto"), trained("never"), strict=True):
        assert_close(got, want, atol=1e-6)
