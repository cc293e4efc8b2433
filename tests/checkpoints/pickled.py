"""What format_1/objects.pickle holds. Release 0.1.0 wrote it, by running this as a module."""

import importlib
import pathlib
import pickle

import numpy as np

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from tests.links.table import Case, collect

PATH = pathlib.Path(__file__).parent / "format_1" / "objects.pickle"
PACKAGES = "functions optimizers optimizer_hooks links link_hooks function_hooks backends utils"
X = np.array([[1, -2], [3, 4]], np.float32)


def public_objects():
    """Every function and class that the manual lists. A pickle holds each by its module's name."""
    paths = ["chainer_lite", *(f"chainer_lite.{name}" for name in PACKAGES.split())]
    objects = {("chainer_lite", "compile"): chainer_lite.compile}
    for path in paths:
        module = importlib.import_module(path)
        objects |= {(path, name): getattr(module, name) for name in module.__all__}
    return {key: thing for key, thing in objects.items() if callable(thing)}


def step(optimizer):
    optimizer.update(lambda: F.sum(optimizer.target(X) ** 2))
    return [param.array.copy() for param in optimizer.target.params()]


def trained_optimizers():
    for name in chainer_lite.optimizers.__all__:
        kind = getattr(chainer_lite.optimizers, name)
        is_method = isinstance(kind, type) and issubclass(kind, chainer_lite.GradientMethod)
        if is_method and kind is not chainer_lite.GradientMethod:
            optimizer = kind().setup(chainer_lite.Sequential(L.Linear(2, 2), F.tanh, F.sum))
            optimizer.add_hook(chainer_lite.optimizer_hooks.WeightDecay(0.1))
            for _ in range(4):
                step(optimizer)
            yield name, optimizer


def used_links():
    for case in {case.name: case for case in collect(Case)}.values():
        link = case.make(L)
        case.call(link, *map(chainer_lite.Variable, case.arrays("float32")))
        yield case.id, link


def other_objects():
    summary = chainer_lite.DictSummary()
    summary.add({"loss": 2.0})
    square = chainer_lite.Variable(X)
    return {
        "summary": summary,
        "reporter": chainer_lite.Reporter(),
        "sampler": chainer_lite.utils.WalkerAlias([0, 1]),
        "sparse": chainer_lite.utils.to_coo(X),
        "variable": chainer_lite.Variable(X, grad=2 * X),
        "normal": chainer_lite.distributions.Normal(X, abs(X)),
        "compiled": chainer_lite.compile(F.tanh),
        "results": [getattr(np.linalg, name)(square) for name in ("eigh", "qr", "svd", "slogdet")],
        "hooks": [chainer_lite.function_hooks.TimerHook(), chainer_lite.link_hooks.TimerHook()],
        "table": chainer_lite.dataset.tabular.from_data({"x": X}).slice[1:].asdict(),
        "error": chainer_lite.utils.type_check.InvalidType("a message"),
    }


if __name__ == "__main__":
    saved = {
        "public": public_objects(),
        "links": dict(used_links()),
        "optimizers": {name: (pickle.dumps(x), step(x)) for name, x in trained_optimizers()},
        **other_objects(),
    }
    PATH.write_bytes(pickle.dumps(saved))
