"""A server under a light load: a small compiled inference is requested every 2 ms.

A step includes the wait for its request, so the figure to read is the cores that are kept busy.
"""

import time

import numpy as np

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L

INTERVAL_SECONDS = 0.002
BATCH, WIDTH = 16, 512


def build():
    np.random.seed(0)
    layers = L.Linear(WIDTH, WIDTH), F.relu, L.Linear(WIDTH, WIDTH), F.relu, L.Linear(WIDTH, 10)
    model, request = chainer_lite.Sequential(*layers), np.random.randn(BATCH, WIDTH).astype("f")

    def infer(x):
        with chainer_lite.no_backprop_mode():
            return model(x)

    answer = chainer_lite.compile(infer, strict=True)

    def step(_):
        time.sleep(-time.perf_counter() % INTERVAL_SECONDS)
        return answer(request).array

    return step, lambda scores: float(abs(scores).mean())
