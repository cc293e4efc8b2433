"""Variances, standard deviations and norms."""

import numpy as np

from tests.ops.table import Refusal, Sample, distinct, fixed, uniform


def row(name, reference, case, x, **keywords):
    return Sample(
        name,
        lambda F, x: getattr(F, name)(x, **keywords),
        lambda x: reference(x, **keywords),
        (x,),
        case,
        unlike_chainer="is new",
    )


ROWS = [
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
