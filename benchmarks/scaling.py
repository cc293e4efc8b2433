"""Jobs whose time should grow in proportion to their size. Each returns the call to time."""

import gc
import tempfile
import time

import numpy as np

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
from chainer_lite import iterators, optimizers, training

SIZES = (1_000, 10_000)


def _optimizer(size):
    model = chainer_lite.ChainList(*[L.Linear(4, 4) for _ in range(size)])
    model.zerograds()
    return optimizers.Adam().setup(model)


def first_update(size):
    return _optimizer(size).update


def rebound_updates(size):
    optimizer = _optimizer(size)

    def run():
        for _ in range(4):
            for param in optimizer.target.params():
                param.array = param.array.copy()
            optimizer.update()

    optimizer.update()
    return run


def rows(size, enable_double_backprop=False):
    x = chainer_lite.Variable(np.ones((size, 256), np.float32))
    loss = F.sum(F.stack([x[i] for i in range(size)]))
    return lambda: loss.backward(enable_double_backprop=enable_double_backprop)


def log(size):
    class Reporting(training.StandardUpdater):
        def update_core(self):
            chainer_lite.report({"loss": 0.5})

    def run():
        with tempfile.TemporaryDirectory() as folder:
            updater = Reporting(iterators.SerialIterator([0], 1), _optimizer(1))
            trainer = training.Trainer(updater, (size, "iteration"), folder)
            trainer.extend(training.extensions.LogReport(trigger=(1, "iteration")))
            trainer.run()

    return run


def building(container, size):
    links = [L.Linear(None, 1) for _ in range(size)]

    def run():
        model = container(*links[: size // 2])
        for link in links[size // 2 :]:
            model.append(link)
        return list(model.namedlinks())

    return run


JOBS = {
    "The first `update` of so many links": first_update,
    "Four updates, with new arrays before each": rebound_updates,
    "Backward through `x[i]` for so many rows": rows,
    "The same under double backprop": lambda size: rows(size, True),
    "A run with so many `LogReport` entries": log,
    "Building a `ChainList`": lambda size: building(chainer_lite.ChainList, size),
    "Building a `Sequential`": lambda size: building(chainer_lite.Sequential, size),
}


def milliseconds(name, sizes=SIZES, repeats=5):
    """The least time at each size. The sizes take turns."""
    times = [[_time(JOBS[name](size)) for size in sizes] for _ in range(repeats)]
    return np.min(times, axis=0).tolist()


def _time(job):
    """Without the cycle collector, as in `timeit`: its full passes follow the whole heap's size."""
    gc.collect()
    gc.disable()
    try:
        start = time.perf_counter()
        job()
        return 1000 * (time.perf_counter() - start)
    finally:
        gc.enable()
