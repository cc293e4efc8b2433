"""A link's parameters or gradients as one array."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import links as L
from chainer_lite.training.updaters.flat_arrays import (
    gather_grads,
    gather_params,
    scatter_grads,
    scatter_params,
)
from tests.helpers import f32, host, link_of


@pytest.fixture
def device(xp):
    return chainer_lite.backend.get_device_from_array(xp.ones(1))


def test_chainers_layout(device):
    """It sorts the paths as text, and widens float16."""
    model = chainer_lite.ChainList(*[link_of(w=np.float16([i])) for i in range(11)])
    with model[0].init_scope():
        model[0].matrix = chainer_lite.Parameter(f32(20, 22, 21, 23).reshape(2, 2).T)
    flat = gather_params(model.to_device(device))
    assert (type(flat), flat.dtype) == (device.xp.ndarray, np.float32)
    assert host(flat).tolist() == [20, 21, 22, 23, 0, 1, 10, 2, 3, 4, 5, 6, 7, 8, 9]

    before = model[10].w.array
    scatter_params(model, flat * 2)
    scatter_grads(model, flat)
    flat[...] = 0
    assert model[10].w.array is before
    assert (model[10].w.item(), model[10].w.grad.item(), model[10].w.grad.dtype) == (20, 10, "e")
    assert host(model[0].matrix.grad).tolist() == [[20, 21], [22, 23]]
    assert np.array_equal(host(gather_grads(model)) * 2, host(gather_params(model)))


def test_cleared_frozen_and_wide_parameters(device):
    link = link_of(a=np.array(1 + 1e-12), cleared=f32(1), frozen=f32(1)).to_device(device)
    link.frozen.requires_grad = False
    (link.a * 3).backward(loss_scale=2.0)
    assert host(gather_params(link)).tolist() == [1 + 1e-12, 1, 1]
    assert host(gather_grads(link)).tolist() == [6, 0, 0]
    scatter_grads(link, f32(2, 4, 8))
    assert link.frozen.grad is None
    chainer_lite.optimizers.SGD(1).setup(link).update()
    assert host(gather_params(link)).tolist() == pytest.approx([0, -1, 1], abs=1e-11)


def test_what_does_not_fit_changes_nothing():
    link = link_of(a=f32(1), b=f32(2))
    for scatter in (scatter_params, scatter_grads):
        with pytest.raises(ValueError, match=r"shape \(2,\), not \(3,\)"):
            scatter(link, f32(7, 8, 9))
    assert (gather_params(link).tolist(), link.a.grad) == ([1, 2], None)
    with pytest.raises(ValueError, match="/W is not initialized"):
        gather_params(L.Linear(2))
