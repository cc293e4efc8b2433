"""Sequentials whose links all have the same shapes, so that only their order tells them apart.

`python -m tests.checkpoints.sequentials FRAMEWORK FOLDER` wrote their files, once with Chainer
7.8.1 and once with the release of format 1. Every builder takes the top-level module as `ch`.
"""

import importlib
import pathlib
import sys
import tempfile

import numpy as np

from tests.checkpoints.models import data

ITERATIONS = 4


def linears(ch, count=4):
    return [ch.links.Linear(2, 2) for _ in range(count)]


def plain(ch):
    return ch.Sequential(*linears(ch))


def led_by_a_function(ch):
    return ch.Sequential(ch.functions.tanh, *linears(ch))


def nested(ch):
    return ch.Sequential(plain(ch), ch.functions.tanh, led_by_a_function(ch), *linears(ch, 2))


def edited(ch):
    model = plain(ch)
    model[1] = ch.links.Linear(2, 2)
    return model


def edited_unevenly(ch):
    """Here the shapes do tell."""
    model = ch.Sequential(*(ch.links.Linear(m, n) for m, n in [(2, 3), (3, 4), (4, 5), (5, 2)]))
    model[1] = ch.links.Linear(3, 4)
    return model


MODELS = [plain, led_by_a_function, nested, edited, edited_unevenly]


def trainer(ch, model, out, iterations=ITERATIONS):
    examples = ch.datasets.TupleDataset(data(6, 2), np.arange(6, dtype=np.int32) % 2)
    iterator = ch.iterators.SerialIterator(examples, 2, shuffle=False)
    optimizer = ch.optimizers.Adam(0.05).setup(ch.links.Classifier(model))
    updater = ch.training.updaters.StandardUpdater(iterator, optimizer)
    return ch.training.Trainer(updater, (iterations, "iteration"), out=str(out))


def output(model):
    return model(data(3, 2, seed=1)).array


def main(framework, folder):
    ch, folder, expected = importlib.import_module(framework), pathlib.Path(folder), {}
    kinds = ["npz", "hdf5"] + ["safetensors"] * (framework != "chainer")
    for build in MODELS:
        np.random.seed(0)
        model, name = build(ch), build.__name__
        with tempfile.TemporaryDirectory() as out:
            run = trainer(ch, model, out, 2)
            run.run()
            for kind in kinds:
                getattr(ch.serializers, f"save_{kind}")(str(folder / f"{name}.{kind}"), model)
            optimizer = run.updater.get_optimizer("main")
            ch.serializers.save_npz(str(folder / f"{name}_adam.npz"), optimizer)
            ch.serializers.save_npz(str(folder / f"{name}_snapshot.npz"), run)
            expected[name] = output(model)
            for _ in range(2, ITERATIONS):
                run.updater.update()
            expected[f"{name}_at_the_end"] = output(model)
    np.savez(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main(*sys.argv[1:])
