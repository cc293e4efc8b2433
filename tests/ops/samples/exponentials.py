"""Exponentials, logarithms and powers."""

import numpy as np

from tests.ops.table import elementwise, positive

ROWS = [
    *elementwise("exp", np.exp),
    *elementwise("log", np.log, positive),
    *elementwise("sqrt", np.sqrt, positive),
    *elementwise("square", np.square),
]
