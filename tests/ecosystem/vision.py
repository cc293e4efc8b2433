"""Runs a model of chainercv2. As a program, in real Chainer, it saves the weights and results."""

import sys

import numpy as np

from tests.ecosystem.old_numpy import restore_aliases


def build(name):
    import chainer
    from chainercv2.model_provider import get_model

    with chainer.using_config("dtype", np.float64):
        return get_model(name)


def results(model):
    """The outputs and every gradient, in training mode."""
    import chainer

    rng = np.random.RandomState(0)
    x = chainer.Variable(rng.standard_normal((2, 3, *model.in_size)))
    np.random.seed(0)
    outputs = model(x)
    outputs = outputs if isinstance(outputs, (tuple, list)) else (outputs,)
    model.cleargrads()
    sum(chainer.functions.sum(y * rng.standard_normal(y.shape)) for y in outputs).backward()
    arrays = {f"output {number}": y.array for number, y in enumerate(outputs)}
    gradients = {path: p.grad for path, p in model.namedparams() if p.grad is not None}
    return {"x": x.grad, **arrays, **gradients}


if __name__ == "__main__":
    import chainer

    restore_aliases()
    name, folder = sys.argv[1:]
    np.random.seed(0)
    model = build(name)
    chainer.serializers.save_npz(f"{folder}/weights", model, compression=False)
    np.savez(f"{folder}/results.npz", **results(model))
