"""One step of each recurrent cell, and its gradient, as formulas.

A step returns the new states and then what its gradient needs. A gradient formula is for
`Formula.update`: its first parameters only receive the results, so that one launch fills the
gradients of all gates in place.
"""

from __future__ import annotations

from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.elementwise.formula import formula


def _gate(x: Expr) -> Expr:
    # `m.sigmoid` with half the NumPy calls. The caller silences the harmless overflow.
    return 1 / (1 + m.exp(-x))


@formula
def lstm_step(c_prev: Expr, a: Expr, i: Expr, f: Expr, o: Expr) -> tuple[Expr, ...]:
    a, i, f, o = m.tanh(a), _gate(i), _gate(f), _gate(o)
    c = a * i + c_prev * f
    return m.tanh(c) * o, c, a, i, f, o, m.tanh(c)


@formula
def lstm_gradient(
    gc_prev: Expr,
    ga: Expr,
    gi: Expr,
    gf: Expr,
    go: Expr,
    gh: Expr,
    gc: Expr,
    c_prev: Expr,
    a: Expr,
    i: Expr,
    f: Expr,
    o: Expr,
    tanh_c: Expr,
) -> tuple[Expr, ...]:
    shown = gh * o
    total = gc + shown * (1 - tanh_c * tanh_c)
    kept, added = total * f, total * i
    return (
        kept,
        added * (1 - a * a),
        added * a * (1 - i),
        kept * c_prev * (1 - f),
        shown * tanh_c * (1 - o),
    )


@formula
def gru_step(
    h_prev: Expr, xr: Expr, xz: Expr, xn: Expr, hr: Expr, hz: Expr, hn: Expr
) -> tuple[Expr, ...]:
    r, z = _gate(xr + hr), _gate(xz + hz)
    n = m.tanh(xn + r * hn)
    return (1 - z) * n + z * h_prev, r, z, n


@formula
def gru_gradient(
    gh_prev: Expr,
    gxr: Expr,
    gxz: Expr,
    gxn: Expr,
    ghr: Expr,
    ghz: Expr,
    ghn: Expr,
    gh: Expr,
    h_prev: Expr,
    hn: Expr,
    r: Expr,
    z: Expr,
    n: Expr,
) -> tuple[Expr, ...]:
    kept = gh * z
    gn = gh * (1 - z) * (1 - n * n)
    gr, gz = gn * r * hn * (1 - r), kept * (1 - z) * (h_prev - n)
    return kept, gr, gz, gn, gr, gz, gn * r


@formula
def tanh_step(total: Expr) -> Expr:
    return m.tanh(total)


@formula
def tanh_gradient(gx: Expr, gh: Expr, h: Expr) -> Expr:
    return gh * (1 - h * h)


@formula
def relu_step(total: Expr) -> Expr:
    return m.maximum(total, 0)


@formula
def relu_gradient(gx: Expr, gh: Expr, h: Expr) -> Expr:
    return m.where(h > 0, gh, 0)
