"""Results that must be those of real Chainer, whose interpreter runs this file."""

import importlib
import json
import re
import sys

import numpy as np

from tests.inspection.runs import observations_of, scripted_trainer


def part(ch, name):
    return importlib.import_module(f"{ch.__name__}.{name}")


def drawing(ch, **options):
    """The nodes' attributes and the edges, apart from how the nodes are numbered."""

    class Twice(ch.FunctionNode):
        def forward(self, inputs):
            return inputs * 2

    x = ch.Variable(np.ones((1, 2), np.float32), name="x")
    a, b = Twice().apply((ch.functions.tanh(x),))
    outputs = [ch.functions.concat([a, a, b], 0), ch.functions.sum(x)]
    text = part(ch, "computational_graph").build_computational_graph(outputs, **options).dump()
    nodes = dict(re.findall(r"(\d+) \[(.*?)\];", text))
    edges = [f"{nodes[a]} -> {nodes[b]}" for a, b in re.findall(r"(\d+) -> (\d+);", text)]
    return sorted([*nodes.values(), *edges, *re.findall(r"rankdir=\w+", text)])


def progress(ch, folder):
    trainer = ch.testing.get_trainer_with_mock_updater((7, "iteration"), 3)
    trainer.out, states = folder, []
    names = ("iteration", "epoch", "epoch_detail", "previous_epoch_detail", "is_new_epoch")

    def note(trainer):
        states.append([getattr(trainer.updater, name) for name in names])

    note(trainer)
    trainer.extend(note)
    trainer.run()
    return states


def parameter_statistics(ch, folder):
    np.random.seed(0)
    link = ch.links.Linear(3, 2)

    def step(_):
        for param in (link.W, link.b):
            param.array, param.grad = np.random.randn(2, *param.shape).astype(np.float32)

    extension = ch.training.extensions.ParameterStatistics(link, prefix="p")
    last = observations_of(scripted_trainer(ch, folder, 4, step, extension))[-1]
    return {key: float(value) for key, value in last.items()}


def standardized(ch):
    np.random.seed(0)
    link = ch.links.Convolution2D(2, 3, 2, initialW=np.random.randn(3, 2, 2, 2))
    link.add_hook(part(ch, "link_hooks").WeightStandardization(eps=0.1))
    link.cleargrads()
    y = link(np.random.randn(1, 2, 3, 3).astype(np.float32))
    ch.functions.sum(y * y).backward()
    return {"y": y.array.tolist(), "gW": link.W.grad.tolist()}


def exact_results(ch, folder):
    plain = {"variable_style": None, "function_style": {"color": "red"}, "show_name": False}
    drawings = [drawing(ch), drawing(ch, **plain), drawing(ch, remove_variable=True, rankdir="LR")]
    return [*drawings, progress(ch, folder)]


def rounded_results(ch, folder):
    return {**parameter_statistics(ch, folder), **standardized(ch)}


if __name__ == "__main__":
    import chainer.testing

    print(
        json.dumps([results(chainer, sys.argv[1]) for results in (exact_results, rounded_results)])
    )
