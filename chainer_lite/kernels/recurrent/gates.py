"""One step of each recurrent cell, and its gradient, as formulas.

A step returns the new states and then what its gradient needs. A gradient formula is for
`Formula.update`: its first parameters only receive the results, so that one launch fills the
gradients of all gates in place.
"""

from __future__ import annotations

from chainer_lite.kernels.formulas import Term, formula, m


def _gate(x: Term) -> Term:
    # `m.sigmoid` with half the NumPy calls. The caller silences the harmless overflow.
    return 1 / (1 + m.exp(-x))


@formula
def lstm_step(c_prev: Term, a: Term, i: Term, f: Term, o: Term) -> tuple[Term, ...]:
    a, i, f, o = m.tanh(a), _gate(i), _gate(f), _gate(o)
    c = a * i + c_prev * f
    return m.tanh(c) * o, c, a, i, f, o, m.tanh(c)


@formula
def lstm_gradient(
    gc_prev: Term,
    ga: Term,
    gi: Term,
    gf: Term,
    go: Term,
    gh: Term,
    gc: Term,
    c_prev: Term,
    a: Term,
    i: Term,
    f: Term,
    o: Term,
    tanh_c: Term,
) -> tuple[Term, ...]:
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
    h_prev: Term, xr: Term, xz: Term, xn: Term, hr: Term, hz: Term, hn: Term
) -> tuple[Term, ...]:
    r, z = _gate(xr + hr), _gate(xz + hz)
    n = m.tanh(xn + r * hn)
    return (1 - z) * n + z * h_prev, r, z, n


@formula
def gru_gradient(
    gh_prev: Term,
    gxr: Term,
    gxz: Term,
    gxn: Term,
    ghr: Term,
    ghz: Term,
    ghn: Term,
    gh: Term,
    h_prev: Term,
    hn: Term,
    r: Term,
    z: Term,
    n: Term,
) -> tuple[Term, ...]:
    kept = gh * z
    gn = gh * (1 - z) * (1 - n * n)
    gr, gz = gn * r * hn * (1 - r), kept * (1 - z) * (h_prev - n)
    return kept, gr, gz, gn, gr, gz, gn * r


@formula
def tanh_step(total: Term) -> Term:
    return m.tanh(total)


@formula
def tanh_gradient(gx: Term, gh: Term, h: Term) -> Term:
    return gh * (1 - h * h)


@formula
def relu_step(total: Term) -> Term:
    return m.maximum(total, 0)


@formula
def relu_gradient(gx: Term, gh: Term, h: Term) -> Term:
    return m.where(h > 0, gh, 0)
