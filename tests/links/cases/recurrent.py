"""Recurrent links: single steps, trees and whole sequences."""

import numpy as np

from tests.links.cases.dense import affine
from tests.links.table import Case
from tests.ops.table import uniform

UNITS = 3
X, STATE = uniform(2, 4), uniform(2, UNITS)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# A step takes the saved state, x, and the link's states, which are None at first. h comes last.


def lstm_step(state, x, c=None, h=None):
    def peep(gate, c):
        return affine(state, c, f"peep_{gate}/") if f"peep_{gate}/W" in state else 0

    gates = affine(state, x, "upward/") + (0 if h is None else affine(state, h, "lateral/"))
    a, i, f, o = (gates[:, gate::4] for gate in range(4))
    c = np.zeros_like(a) if c is None else c
    c = np.tanh(a) * sigmoid(i + peep("i", c)) + c * sigmoid(f + peep("f", c))
    return c, np.tanh(c) * sigmoid(o + peep("o", c))


def gru_step(state, x, h=None):
    if h is None:
        return (sigmoid(affine(state, x, "W_z/")) * np.tanh(affine(state, x, "W/")),)
    r, z = (sigmoid(affine(state, x, f"W_{g}/") + affine(state, h, f"U_{g}/")) for g in "rz")
    return ((1 - z) * h + z * np.tanh(affine(state, x, "W/") + affine(state, r * h, "U/")),)


def mgu_step(state, x, h=None):
    h = np.zeros((len(x), UNITS)) if h is None else h
    f = sigmoid(affine(state, np.hstack([h, x]), "W_f/"))
    return ((1 - f) * h + f * np.tanh(affine(state, np.hstack([f * h, x]), "W_h/")),)


def stateful(name, step, arguments, case="", given=0, x=X, **options):
    """Three steps, after `set_state` with the first `given` inputs."""

    def call(link, *inputs):
        if given:
            link.set_state(*inputs[:given])
        return [link(x) for x in inputs[given:]], getattr(link, "c", None), link.h

    def reference(state, *inputs):
        states, ys = inputs[:given], []
        for x in inputs[given:]:
            states = step(state, x, *states)
            ys.append(states[-1])
        return ys, states

    inputs = (STATE,) * given + (x,) * 3
    return Case(name, maker(name, *arguments), reference, inputs, case, call, **options)


def stateless(name, step, arguments, case="", given=1):
    def reference(state, *inputs):
        return step(state, inputs[-1], *inputs[:-1])

    return Case(name, maker(name, *arguments), reference, (*(STATE,) * given, X), case)


def maker(name, *arguments, **options):
    return lambda L: getattr(L, name)(*arguments, **options)


def from_none(name, step, count, **options):
    return Case(
        name,
        maker(name, 4, UNITS),
        step,
        (X,),
        "from-none",
        lambda link, x: link(*[None] * count, x),
        **options,
    )


def shrinking_lstm(state, *xs):
    c, h, ys = np.zeros((3, UNITS)), np.zeros((3, UNITS)), []
    for x in xs:
        c[: len(x)], h[: len(x)] = lstm_step(state, x, c[: len(x)], h[: len(x)])
        ys.append(h[: len(x)].copy())
    return ys, c, h


def child_sum_gates(state, from_x, hs):
    aio = from_x[:, : 3 * UNITS] + sum(affine(state, h, "W_h_aio/") for h in hs)
    return np.hstack([aio, *(from_x[:, 3 * UNITS :] + affine(state, h, "W_h_f/") for h in hs)])


def nary_gates(state, from_x, hs):
    return from_x + sum(affine(state, h, f"W_h{number}/") for number, h in enumerate(hs, 1))


def tree(name, arguments, pattern, case):
    """`pattern` has a letter for each input of the link, or a dot for None."""
    children = len(pattern) // 2

    def spread(inputs, missing):
        given = iter(inputs)
        return [missing if letter == "." else next(given) for letter in pattern]

    def reference(state, *inputs):
        *states, x = spread(inputs, np.zeros((2, UNITS)))
        from_x = affine(state, np.zeros((2, 4)) if pattern[-1] == "." else x, "W_x/")
        combine = nary_gates if name == "NaryTreeLSTM" else child_sum_gates
        a, i, o, *fs = np.split(combine(state, from_x, states[children:]), 3 + children, 1)
        c = np.tanh(a) * sigmoid(i) + sum(sigmoid(f) * states[k] for k, f in enumerate(fs))
        return c, np.tanh(c) * sigmoid(o)

    inputs = tuple(X if letter == "x" else STATE for letter in pattern if letter != ".")
    make = maker(name, *arguments)
    return Case(name, make, reference, inputs, case, lambda link, *xs: link(*spread(xs, None)))


def stacked_lstm(x, h, states):
    i, f, a, o = x + h
    c = sigmoid(f) * states[1] + sigmoid(i) * np.tanh(a)
    return sigmoid(o) * np.tanh(c), c


def stacked_gru(x, h, states):
    r, z = sigmoid(x[:2] + h[:2])
    return ((1 - z) * np.tanh(x[2] + r * h[2]) + z * states[0],)


# The number of gates, and a step of one sequence from the gates' projections of x and of h.
STACKED_CELLS = {
    "LSTM": (4, stacked_lstm),
    "GRU": (3, stacked_gru),
    "RNNTanh": (1, lambda x, h, states: np.tanh(x + h)),
    "RNNReLU": (1, lambda x, h, states: np.maximum(x + h, 0)),
}


def stacked(cell, directions, case="", lengths=(2, 4, 1, 3), batch=0, build=None, **options):
    """Two layers. With `batch`, initial states for that many sequences are given."""
    name = f"NStep{'Bi' * (directions - 1)}{cell}"
    (gates, step), count = STACKED_CELLS[cell], 1 + (cell == "LSTM")
    given, rows = count if batch else 0, 2 * directions

    def project(state, row, first, x):
        keys = range(first, first + gates)
        return np.array([state[f"{row}/w{k}"] @ x + state[f"{row}/b{k}"] for k in keys])

    def run_one(state, row, x, states):
        y = np.zeros((len(x), UNITS))
        for t in range(len(x))[:: -1 if row % directions else 1]:
            from_x, from_h = (
                project(state, row, 0, x[t]),
                project(state, row, gates, states[0, row]),
            )
            states[:, row] = step(from_x, from_h, states[:, row])
            y[t] = states[0, row]
        return y

    def reference(state, *inputs):
        states = np.array(inputs[:given]) if given else np.zeros((count, rows, len(lengths), UNITS))
        ys = []
        for member, x in enumerate(inputs[given:]):
            for first in (0, directions):
                own = states[:, :, member]
                x = np.hstack([run_one(state, first + d, x, own) for d in range(directions)])
            ys.append(x)
        return list(states[:, :, : len(lengths)]), ys

    def call(link, *inputs):
        return link(*(inputs[:given] or [None] * count), list(inputs[given:]))

    arguments = {"n_layers": 2, "in_size": 4, "out_size": UNITS, "dropout": 0.0} | (build or {})
    inputs = (uniform(rows, batch, UNITS),) * given + tuple(uniform(n, 4) for n in lengths)
    return Case(name, maker(name, **arguments), reference, inputs, case, call, **options)


SIZES, LAZY = (4, UNITS), (None, UNITS)
BLOCK = np.arange(UNITS * UNITS).reshape(UNITS, UNITS) / 16

ROWS = [
    stateful("LSTM", lstm_step, SIZES),
    stateful("LSTM", lstm_step, (UNITS,), "lazy", x=uniform(2, 2, 2)),
    stateful("LSTM", lstm_step, (*SIZES, BLOCK, 0.25, -0.5, 2), "set-state", given=2),
    Case(
        "LSTM",
        maker("LSTM", *SIZES),
        shrinking_lstm,
        tuple(uniform(batch, 4) for batch in (3, 2, 2, 1)),
        "shrinking",
        lambda link, *xs: ([link(x) for x in xs], link.c, link.h),
    ),
    stateless("StatelessLSTM", lstm_step, SIZES, given=2),
    stateless("StatelessLSTM", lstm_step, LAZY, "lazy", given=2),
    from_none("StatelessLSTM", lstm_step, 2),
    stateful("StatefulPeepholeLSTM", lstm_step, SIZES),
    stateful("StatefulPeepholeLSTM", lstm_step, LAZY, "lazy"),
    stateful("StatefulZoneoutLSTM", lstm_step, SIZES, trains_at_random=True),
    stateful("StatefulZoneoutLSTM", lstm_step, (*LAZY, 0, 0), "set-state", given=2),
    stateful("GRU", gru_step, SIZES),
    stateful("StatefulGRU", gru_step, LAZY, "lazy"),
    stateful("StatefulGRU", gru_step, (*SIZES, 0.25, BLOCK, -0.5), "set-state", given=1),
    stateless("StatelessGRU", gru_step, SIZES),
    stateless("StatelessGRU", gru_step, LAZY, "lazy"),
    from_none("StatelessGRU", gru_step, 1, in_chainer=False),
    stateful("StatefulMGU", mgu_step, SIZES),
    stateful("StatefulMGU", mgu_step, SIZES, "set-state", given=1),
    stateful("StatefulMGU", mgu_step, LAZY, "lazy", in_chainer=False),
    stateless("StatelessMGU", mgu_step, SIZES),
    from_none("StatelessMGU", mgu_step, 1, in_chainer=False),
    tree("ChildSumTreeLSTM", SIZES, "ccchhhx", "three"),
    tree("ChildSumTreeLSTM", LAZY, "x", "leaf"),
    tree("ChildSumTreeLSTM", SIZES, "c..h.", "gaps"),
    tree("NaryTreeLSTM", (*SIZES, 3), "ccchhhx", "three"),
    tree("NaryTreeLSTM", LAZY, "....x", "leaf"),
    tree("NaryTreeLSTM", SIZES, "c..h.", "gaps"),
    *(stacked(cell, 1) for cell in STACKED_CELLS),
    *(stacked(cell, 2, batch=4) for cell in STACKED_CELLS),
    stacked("LSTM", 1, "initializers", (2, 3), 2, {"initialW": 0.25, "initial_bias": BLOCK[1]}),
    stacked("LSTM", 1, "short-batch", (2, 3), 3, in_chainer=False),
    stacked("GRU", 1, "dropout", (2, 2), build={"dropout": 0.5}, trains_at_random=True),
    stacked("LSTM", 2, "lazy-and-empty", (0, 2, 0, 3), 4, {"in_size": None}, in_chainer=False),
]
