"""What `compile` costs: where it can gain little or nothing, and in tracing.

The first table has the time of a compiled function after its warm-up, relative to the eager one's.
The second has the time of its first three calls, for a trace of two lengths.
"""

import sys
import time
import warnings

import numpy as np

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L

LIMIT = 1.15
TURNS = 15
WARM_UP_ROUNDS = 2
LENGTHS = (500, 5_000)


# Each of these takes `compile` or the identity, and returns a round of calls.


def growing_cache(wrap):
    step, xs = wrap(L.MultiHeadAttention(64, 4)), np.ones((64, 1, 1, 64), "f")

    @chainer_lite.no_backprop_mode()
    def generate():
        cache = {}
        for x in xs:
            step(x, is_causal=True, cache=cache)

    return generate


def _training(wrap, weigh=lambda loss: loss):
    model = chainer_lite.Sequential(L.Linear(32, 64), F.relu, L.Linear(64, 1))
    optimizer = chainer_lite.optimizers.SGD(1e-4).setup(model)
    return wrap(lambda x: optimizer.update(lambda: weigh(F.mean(F.square(model(x))))))


def _batches(step, lengths):
    rng, data = np.random.default_rng(0), np.ones((max(lengths), 32), "f")
    return lambda: [step(data[:length]) for length in rng.choice(lengths, 200)]


def many_lengths(wrap):
    return _batches(_training(wrap), range(8, 208))


def forty_lengths(wrap):
    return _batches(_training(wrap), range(8, 48))


def changing_weight(wrap):
    settings, x = {"weight": 0.0}, np.ones((32, 32), "f")
    step = _training(wrap, lambda loss: loss * settings["weight"])

    def anneal():
        for _ in range(200):
            settings["weight"] += 1e-6
            step(x)

    return anneal


def graph_break(wrap):
    return _batches(_training(wrap, lambda loss: loss if float(loss) >= 0 else -loss), [32])


def heat(wrap):
    def energy(k):
        u = np.sin(np.linspace(0, np.pi, 200))
        for _ in range(300):
            u = np.concatenate([u[:1], u[1:-1] + k * (u[2:] - 2 * u[1:-1] + u[:-2]), u[-1:]])
        return np.sum(u**2)

    gradient = wrap(chainer_lite.value_and_grad(energy))
    return lambda: [gradient(np.full(198, 0.2)) for _ in range(2)]


def forward_with_graph(wrap):
    layers = [x for _ in range(3) for x in (L.Linear(16, 16), F.relu)]
    model, x = wrap(chainer_lite.Sequential(*layers)), np.ones((4, 16), "f")
    return lambda: [model(x) for _ in range(200)]


def plain_numpy(wrap):
    def iterate(x):
        for _ in range(30):
            x = np.tanh(x @ x) + x.sum() / 100
        return x

    step, x = wrap(iterate), np.eye(8)
    return lambda: [step(x) for _ in range(100)]


# Each of these returns a function whose trace grows with the length.


def ops(length):
    def function(x):
        h = chainer_lite.Variable(x)
        for _ in range(length):
            h = F.tanh(h) + 0.1
        return chainer_lite.grad([F.sum(h)], [h])

    return function


def layers(length):
    return chainer_lite.Sequential(*[L.Linear(4, 4) for _ in range(length // 2)])


def state(length):
    weights, outputs = [0.5] * length, {}

    def function(x):
        hs = []
        for i in range(length):
            hs.append(F.tanh(hs[-1] if hs else x) * weights[i])
            outputs[i] = hs[-1].array

    return function


def own_ops(length):
    class Double(chainer_lite.FunctionNode):
        def forward(self, inputs):
            return (2 * inputs[0],)

    log = []

    def function(x):
        for _ in range(length):
            log.append(x := F.tanh(Double().apply((x,))[0]))

    return function


TRACES = (ops, layers, state, own_ops)


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def relative_time(case):
    compiled, eager = case(chainer_lite.compile), case(lambda function: function)
    for _ in range(WARM_UP_ROUNDS):
        compiled(), eager()
    return np.median([seconds(compiled) / seconds(eager) for _ in range(TURNS)])


def tracing_time(case, length):
    step, x = chainer_lite.compile(case(length), strict=True), np.ones((1, 4), "f")
    return seconds(lambda: [step(x) for _ in range(3)])


def main():
    warnings.filterwarnings("ignore", "compile: ")
    cases = growing_cache, many_lengths, forty_lengths, changing_weight, graph_break, heat
    ratios = {
        case.__name__: relative_time(case) for case in (*cases, forward_with_graph, plain_numpy)
    }
    print("| Function | Time |\n| --- | --- |")
    for name, ratio in ratios.items():
        print(f"| `{name}` | {ratio:.2f} |")
    print("\n| Trace | " + " | ".join(f"{n:,}, s" for n in LENGTHS) + " | Growth |")
    print("| --- | --- | --- | --- |")
    for case in TRACES:
        tracing_time(case, 100)  # which compiles its kernels
        short, long = [tracing_time(case, length) for length in LENGTHS]
        print(f"| `{case.__name__}` | {short:.2f} | {long:.2f} | {long / short:.0f} |")
    return int(max(ratios.values()) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
