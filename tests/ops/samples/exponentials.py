"""Exponentials, logarithms and powers."""

import numpy as np

from tests.ops.pointwise import formula_rows
from tests.ops.table import elementwise, positive

ROWS = [
    *elementwise("exp", np.exp),
    *formula_rows("expm1", lambda x: np.exp(x) - 1),
    *elementwise("log", np.log, positive),
    *formula_rows("log1p", lambda x: np.log(1 + x), positive),
    *formula_rows("log2", lambda x: np.log(x) / np.log(2), positive),
    *formula_rows("log10", lambda x: np.log(x) / np.log(10), positive),
    *elementwise("sqrt", np.sqrt, positive),
    *formula_rows("rsqrt", lambda x: x**-0.5, positive),
    *elementwise("square", np.square),
]
