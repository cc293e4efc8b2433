"""Variances, standard deviations and norms."""

import numpy as np

from tests.ops.table import Refusal, Sample, distinct, fixed, nonzero, uniform


def row(name, reference, case, x, differentiable=True, **keywords):
    return Sample(
        name,
        lambda F, x: getattr(F, name)(x, **keywords),
        lambda x: reference(x, **keywords),
        (x,),
        case,
        differentiable=differentiable,
        unlike_chainer="is new",
    )


def norm(case, x, **keywords):
    return row("norm", np.linalg.norm, case, x, **keywords)


def refused_norm(message, x, *arguments):
    return Refusal(message, lambda F, x: F.norm(x, *arguments), (x,))


def _graded(rng):
    """(3, 2, 4), where no sums along the first or last axis tie."""
    sizes = np.array([1, 2, 4])[:, None, None] * np.array([1, 2, 4, 8]) / 16
    return sizes * rng.uniform(0.9, 1.1, (3, 2, 4)) * rng.choice([-1, 1], (3, 2, 4))


ROWS = [
    norm("all", uniform(2, 3, 2)),
    norm("all_kept", uniform(2, 3), keepdims=True),
    norm("scalar", nonzero()),
    norm("vector", nonzero(4), ord=3),
    norm("matrix", uniform(3, 2), ord="nuc", keepdims=True),
    *(
        norm(f"vectors_{order}", distinct(3, 4), ord=order, axis=0, keepdims=order == 1)
        for order in (None, 1, 2, 4, 2.5, np.inf, -np.inf)
    ),
    *(norm(f"vectors_{order}", nonzero(2, 3), ord=order, axis=-1) for order in (0.5, -1, -2)),
    norm("count", fixed([[0.0, 2, -1], [0, 0, 0]]), ord=0, axis=1, differentiable=False),
    *(
        norm(f"matrices_{order}", _graded, ord=order, axis=(2, 0))
        for order in (None, "fro", 1, -1, 2, np.inf, -np.inf)
    ),
    norm("matrices_-2", fixed([[[2.0, 1, 0], [0.5, -1, 1]]]), ord=-2, axis=(1, 2)),
    *(norm(f"empty_{order}", uniform(2, 0), ord=order, axis=1) for order in (None, 3)),
    norm("empty_stack", uniform(0, 2, 2), ord=2, axis=(1, 2)),
    refused_norm("norm: ord of a vector must be a number, but is 'fro'", uniform(3), "fro"),
    refused_norm("norm: ord of a matrix must be None or 'fro'", uniform(2, 2), 3),
    refused_norm("norm: a norm is over one or two axes, not 3", uniform(2, 2, 2), 2),
    refused_norm("norm: axis .* names an axis twice", uniform(2, 2), None, (0, -2)),
    refused_norm("norm: ord=-inf needs elements", uniform(0), -np.inf),
    *(
        row(name, getattr(np, name), case, x, **keywords)
        for name in ("var", "std")
        for case, x, keywords in [
            ("all", uniform(3, 4), {}),
            ("unbiased", distinct(3, 4), {"axis": 0, "ddof": 1}),
            ("axes", uniform(2, 3, 4), {"axis": (-1, 0), "ddof": 0.5, "keepdims": True}),
            ("no_axes", uniform(3), {"axis": ()}),
            ("scalar", uniform(), {}),
            ("empty", uniform(0, 3), {"axis": 1}),
        ]
    ),
    Refusal("var: there must be more than ddof=1", lambda F, x: F.var(x, ddof=1), (uniform(1),)),
    Refusal("std: there must be more than ddof=0", lambda F, x: F.std(x), (uniform(0, 2),)),
    Refusal("std: x is int", lambda F, x: F.std(x), (fixed([1, 2]),)),
]
