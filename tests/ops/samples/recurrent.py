"""Recurrent cells and stacked recurrent networks."""

import dataclasses
import itertools

import numpy as np
from scipy.special import expit

from tests.ops.table import Refusal, Sample, uniform


def lstm_reference(c_prev, x):
    a, i, f, o = (x[:, gate::4] for gate in range(4))
    c = c_prev.copy()
    c[: len(x)] = np.tanh(a) * expit(i) + c_prev[: len(x)] * expit(f)
    return c, np.tanh(c[: len(x)]) * expit(o)


def lstm(case, c_shape, batch, outputs=slice(None)):
    return Sample(
        "lstm",
        lambda F, c, x: F.lstm(c, x)[outputs],
        lambda c, x: lstm_reference(c, x)[outputs],
        (uniform(*c_shape), uniform(batch, 4 * c_shape[1], *c_shape[2:], low=-2, high=2)),
        case,
    )


def slstm(case, batch, units, *rest):
    def reference(c1, c2, x1, x2):
        c = lstm_reference(c1, x1)[0] + lstm_reference(c2, x2)[0]
        return c, np.tanh(c) * expit((x1 + x2)[:, 3::4])

    inputs = (uniform(batch, units, *rest),) * 2 + (uniform(batch, 4 * units, *rest),) * 2
    return Sample("slstm", lambda F, *inputs: F.slstm(*inputs), reference, inputs, case)


def tree_lstm(case, children, batch, units, *rest, **options):
    def reference(*inputs):
        a, i, o, *fs = np.split(inputs[-1], 3 + children, axis=1)
        c = np.tanh(a) * expit(i) + (np.array(inputs[:-1]) * expit(fs)).sum(0)
        return c, np.tanh(c) * expit(o)

    x = uniform(batch, (3 + children) * units, *rest)
    inputs = (*[uniform(batch, units, *rest)] * children, x)
    return Sample(
        "tree_lstm", lambda F, *inputs: F.tree_lstm(*inputs), reference, inputs, case, **options
    )


def gru_step(x, h, state):
    r, z = expit(x[0] + h[0]), expit(x[1] + h[1])
    return [(1 - z) * np.tanh(x[2] + r * h[2]) + z * state[0]]


def lstm_step(x, h, state):
    i, f, a, o = np.add(x, h)
    c = expit(f) * state[1] + expit(i) * np.tanh(a)
    return [expit(o) * np.tanh(c), c]


# The number of gates, and a step from the projections of x and h and the states.
CELLS = {
    "tanh": (1, lambda x, h, state: [np.tanh(x[0] + h[0])]),
    "relu": (1, lambda x, h, state: [np.maximum(x[0] + h[0], 0)]),
    "gru": (3, gru_step),
    "lstm": (4, lstm_step),
}


def network_reference(cell, directions, states, ws, bs, xs):
    """Runs one sequence at a time, on vectors."""
    (gates, step), finals = CELLS[cell], np.array(states)
    ys = [np.zeros((len(x), directions * finals.shape[-1])) for x in xs]
    for example in range(finals.shape[2]):
        values = {t: x[example] for t, x in enumerate(xs) if example < len(x)}
        for first in range(0, len(ws), directions):
            hs = {t: [] for t in values}
            for at in range(first, first + directions):
                for t in sorted(values, reverse=at > first):
                    state = finals[:, at, example]
                    sources = [values[t]] * gates + [state[0]] * gates
                    terms = [W @ v + b for W, v, b in zip(ws[at], sources, bs[at], strict=True)]
                    state[...] = step(terms[:gates], terms[gates:], state)
                    hs[t].append(state[0].copy())
            values = {t: np.concatenate(h) for t, h in hs.items()}
        for t, y in values.items():
            ys[t][example] = y
    return (*finals, *ys)


def network(name, case, layers, sizes, cell=None, batch=None, outputs=slice(None), **options):
    directions, features, units = 1 + ("_bi" in name), 3, 2
    cell = cell or name.removeprefix("n_step_").removeprefix("bi").replace("rnn", "tanh")
    gates, count = CELLS[cell][0], layers * directions
    widths = [features] * directions + [directions * units] * (count - directions)
    groups = [
        [uniform(count, batch or max(sizes), units)] * (1 + (cell == "lstm")),
        *([uniform(units, width)] * gates + [uniform(units, units)] * gates for width in widths),
        *[[uniform(units)] * 2 * gates] * count,
        [uniform(size, features) for size in sizes],
    ]

    def grouped(inputs):
        inputs = iter(inputs)
        states, *parameters, xs = [list(itertools.islice(inputs, len(group))) for group in groups]
        return states, parameters[:count], parameters[count:], xs

    def call(F, *inputs):
        states, ws, bs, xs = grouped(inputs)
        extra = {"activation": cell} if cell == "relu" else {}
        *finals, ys = getattr(F, name)(layers, 0.0, *states, ws, bs, xs, **extra)
        return (*finals, *ys)[outputs]

    def reference(*inputs):
        return network_reference(cell, directions, *grouped(inputs))[outputs]

    return Sample(name, call, reference, tuple(itertools.chain(*groups)), case, **options)


def without_biases(case, *has_bias):
    def biases(b, absent):
        return [[b if is_given else absent for is_given in has_bias]]

    def call(F, hx, W_x, W_h, b, x):
        hy, (y,) = F.n_step_rnn(1, 0.0, hx, [[W_x, W_h]], biases(b, None), [x])
        return hy, y

    def reference(hx, W_x, W_h, b, x):
        return network_reference("tanh", 1, [hx], [[W_x, W_h]], biases(b, 0), [x])

    inputs = (uniform(1, 4, 2), uniform(2, 3), uniform(2, 2), uniform(2), uniform(4, 3))
    return Sample("n_step_rnn", call, reference, inputs, case)


def with_further_axes(name):
    plain = network(name, "further_axes", 1, [2])

    def call(F, *inputs):
        return plain.call(F, *inputs[:-1], F.expand_dims(inputs[-1], 2))

    return dataclasses.replace(plain, call=call)


def refused_rnn(message, **changes):
    """A call of one layer with 2 units and 3 features, with some arguments replaced."""

    def call(F, hx, W_x, W_h, b, x):
        given = {"hx": hx, "ws": [[W_x, W_h]], "bs": [[b, b]], "xs": [x, x]}
        arguments = {"n_layers": 1, "dropout_ratio": 0, **given}
        for name, change in changes.items():
            arguments[name] = change(F, arguments[name]) if callable(change) else change
        return F.n_step_rnn(**arguments)

    inputs = (uniform(1, 4, 2), uniform(2, 3), uniform(2, 2), uniform(2), uniform(4, 3))
    return Refusal(f"n_step_rnn: {message}", call, inputs)


def refused_cell(name, message, *shapes):
    inputs = tuple(uniform(*shape) for shape in shapes)
    return Refusal(f"{name}: {message}", lambda F, *inputs: getattr(F, name)(*inputs), inputs)


ROWS = [
    without_biases("no_input_bias", False, True),
    without_biases("no_state_bias", True, False),
    with_further_axes("n_step_gru"),
    with_further_axes("n_step_lstm"),
    lstm("plain", (3, 2), 3),
    lstm("spatial", (2, 3, 2), 2),
    lstm("shrinking", (3, 2), 2),
    lstm("only_c", (3, 2), 3, slice(1)),
    lstm("only_h", (3, 2), 2, slice(1, 2)),
    lstm("one_unit", (1, 1), 1),
    lstm("empty", (2, 3), 0),
    slstm("plain", 3, 2),
    slstm("spatial", 2, 2, 3),
    slstm("empty", 0, 2),
    tree_lstm("one_child", 1, 3, 2),
    tree_lstm("three_children", 3, 3, 2),
    tree_lstm("spatial", 2, 2, 2, 3, unlike_chainer="takes further axes after the units"),
    tree_lstm("empty", 2, 0, 2),
    network("n_step_rnn", "ragged", 2, (3, 2, 2, 1)),
    network("n_step_rnn", "relu", 1, (2, 2, 2), "relu"),
    network("n_step_rnn", "growing", 1, (1, 2), batch=3),
    network("n_step_birnn", "ragged", 2, (3, 2, 1)),
    network("n_step_birnn", "relu", 1, (2, 1), "relu"),
    network("n_step_gru", "ragged", 2, (3, 2, 1)),
    network("n_step_gru", "only_hy", 1, (2, 2), outputs=slice(1)),
    network("n_step_bigru", "ragged", 2, (3, 3, 1)),
    network("n_step_lstm", "ragged", 2, (3, 2, 1)),
    network("n_step_lstm", "only_last_y", 1, (2, 2, 2), outputs=slice(-1, None)),
    network("n_step_lstm", "empty", 1, (0, 0)),
    network("n_step_bilstm", "ragged", 2, (3, 1, 1)),
    network("n_step_bilstm", "one_step", 1, (1,)),
    refused_cell("lstm", r"c_prev must be .* x \(batch, 4 \* units", (2, 3), (2, 9)),
    refused_cell("lstm", r".* \(c_prev: \(3,\), x: \(12,\)\)", (3,), (12,)),
    refused_cell("lstm", "x has a batch of 3, but c_prev has one of 2", (2, 1), (3, 4)),
    refused_cell("slstm", "x2 has a batch of 1", (2, 1), (2, 1), (2, 4), (1, 4)),
    refused_cell("slstm", "c_prev2 must be", (2, 1), (2, 2), (2, 4), (2, 8)),
    refused_cell("tree_lstm", r"c1 must be .* x \(batch, 5 \* units", (2, 1), (2, 1), (2, 4)),
    refused_cell("tree_lstm", "it takes at least one cell", (2, 3)),
    Refusal(
        "lstm: x is float64 but c_prev is float32",
        lambda F, c, x: F.lstm(c, F.cast(x, "d")),
        (uniform(2, 1), uniform(2, 4)),
    ),
    refused_rnn("n_layers must be at least 1", n_layers=0),
    refused_rnn("dropout_ratio must be at least 0 and below 1", dropout_ratio=1),
    refused_rnn("activation must be 'tanh' or 'relu'", activation="sigmoid"),
    refused_rnn("ws and bs must each hold 2 lists", n_layers=2),
    refused_rnn(r"ws\[0\] must hold 2 arrays, but holds 4", ws=lambda F, ws: [ws[0] * 2]),
    refused_rnn(r"ws\[0\]\[0\] must have shape \(2, 3\)", ws=lambda F, ws: [ws[0][::-1]]),
    refused_rnn(r"ws\[0\]\[1\] is None", ws=lambda F, ws: [[ws[0][0], None]]),
    refused_rnn("hx must .* a batch of at least 4", hx=lambda F, hx: hx[:, :3]),
    refused_rnn("xs is float32 but hx is float64", hx=lambda F, hx: F.cast(hx, "d")),
    refused_rnn("xs must be a list .* but is empty", xs=[]),
    refused_rnn("xs must be a list .* but is a NoneType", xs=None),
    refused_rnn(r"xs must be a list .* one array of shape \(4, 3\)", xs=lambda F, xs: xs[0]),
    refused_rnn(r"xs must .* xs\[1\] has shape \(3,\)", xs=lambda F, xs: [xs[0], xs[1][0]]),
    refused_rnn("the steps of xs may differ only", xs=lambda F, xs: [xs[0], xs[1][:, :2]]),
    refused_rnn(r"xs\[1\] is float64", xs=lambda F, xs: [xs[0], F.cast(xs[1], "d")]),
    Refusal(
        "n_step_lstm: cx must have the shape of hx",
        lambda F, hx, cx, x: F.n_step_lstm(1, 0, hx, cx, [[]], [[]], [x]),
        (uniform(1, 2, 2), uniform(1, 3, 2), uniform(2, 3)),
    ),
]
