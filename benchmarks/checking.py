"""Time gradient checks at unit scale, against another checkout of chainer_lite.

git worktree add ../released aa7de28
python benchmarks/checking.py ../released
"""

import argparse
import pathlib
import sys
import warnings

import numpy as np
from turns import Contestant, compare

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import gradient_check
from chainer_lite import links as L

RNG = np.random.default_rng(0)


def draw(*shape, dtype=np.float32):
    return RNG.uniform(-1, 1, shape).astype(dtype)


def only_float32(x):
    if x.dtype != np.float32:
        raise TypeError("only float32")
    return F.tanh(x)


def first(func, x, params=(), fill=None):
    y = func(chainer_lite.Variable(x))
    gy = draw(*y.shape, dtype=y.dtype) if fill is None else np.full(y.shape, fill, y.dtype)
    return lambda: gradient_check.check_backward(func, x, gy, params)


def second(func, x, params=()):
    gy = draw(*func(x).shape, dtype=x.dtype)
    ggx, *ggs = [draw(*each.shape, dtype=x.dtype) for each in (x, *params)]
    return lambda: gradient_check.check_double_backward(func, x, gy, ggx, params, ggs)


def of_model(check, x, *layers):
    model = chainer_lite.Sequential(*layers)
    return check(model, x, tuple(model.params()))


def classifier(check):
    labels = RNG.integers(10, size=32)
    layers = L.Linear(100, 100), F.relu, L.Linear(100, 10)
    return of_model(check, draw(32, 100), *layers, lambda y: F.softmax_cross_entropy(y, labels))


def convolution_block(check, activation):
    layers = L.Convolution2D(3, 8, 3), L.BatchNormalization(8), activation
    return of_model(check, draw(4, 3, 12, 12), *layers)


CHECKS = {
    "tanh, 12 elements": lambda: first(F.tanh, draw(3, 4)),
    "tanh, float64": lambda: first(F.tanh, draw(3, 4, dtype=np.float64)),
    "tanh, y_grad of ones": lambda: first(F.tanh, draw(3, 4), fill=1),
    "tanh, 100,000 elements": lambda: first(F.tanh, draw(100, 1000)),
    "tanh, float32 only": lambda: first(only_float32, draw(10, 10)),
    "softmax": lambda: first(F.softmax, draw(32, 100)),
    "linear layer": lambda: of_model(first, draw(5, 4), L.Linear(4, 3)),
    "classifier": lambda: classifier(first),
    "convolution block": lambda: convolution_block(first, F.relu),
    "tanh, second": lambda: second(F.tanh, draw(3, 4)),
    "relu, second": lambda: second(F.relu, draw(10, 10)),
    "softmax, second": lambda: second(F.softmax, draw(32, 100)),
    "classifier, second": lambda: classifier(second),
    "convolution block, second": lambda: convolution_block(second, F.tanh),
}


def build(name):
    """Return `step(i)`, and `check(what a step returned) -> numbers`."""
    warnings.filterwarnings("ignore", ".*refuses float64")
    np.random.seed(0)
    run = CHECKS[name]()
    return lambda i: run(), lambda _: 0  # a check that fails raises


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=pathlib.Path, help="the root of the other checkout")
    parser.add_argument("--turns", type=int, default=7)
    args = parser.parse_args()
    if not (args.baseline / "chainer_lite").is_dir():
        sys.exit(f"{args.baseline} holds no chainer_lite.")

    roots = pathlib.Path(__file__).parents[1], args.baseline
    paths = [{"PYTHONPATH": str(root.resolve())} for root in roots]
    print(f"{'check':26} {'here':>12} {'baseline':>12}  ratio")
    for name in CHECKS:
        sides = [Contestant("checking", {"name": name}, environment=path) for path in paths]
        here, baseline = compare(sides, args.turns)
        times = [f"{result.milliseconds:9.2f} ms" for result in (here, baseline)]
        print(f"{name:26}", *times, f"{here.ratio:5.2f}x", flush=True)


if __name__ == "__main__":
    main()
