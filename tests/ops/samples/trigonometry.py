"""Trigonometric and hyperbolic functions, against their definitions in complex exponentials."""

import numpy as np

from tests.ops.pointwise import between, formula_rows, unsummed_in_chainer
from tests.ops.table import Refusal, nonzero, uniform

INSIDE_UNIT, WIDE = between(-0.8, 0.8), between(-4, 4)

ROWS = [
    *formula_rows("sin", lambda x: np.exp(1j * x).imag, WIDE),
    *formula_rows("cos", lambda x: np.exp(1j * x).real, WIDE),
    *formula_rows("tan", lambda x: np.sin(x) / np.cos(x)),
    *formula_rows("arcsin", lambda x: np.log(np.sqrt(1 - x * x) + 1j * x).imag, INSIDE_UNIT),
    *formula_rows("arccos", lambda x: np.log(x + 1j * np.sqrt(1 - x * x)).imag, INSIDE_UNIT),
    *formula_rows("arctan", lambda x: np.log(1 + 1j * x).imag, WIDE),
    *unsummed_in_chainer(
        formula_rows("arctan2", lambda y, x: np.log(x + 1j * y).imag, nonzero, nonzero)
    ),
    *formula_rows("sinh", lambda x: (np.exp(x) - np.exp(-x)) / 2),
    *formula_rows("cosh", lambda x: (np.exp(x) + np.exp(-x)) / 2),
    *formula_rows("arctanh", lambda x: np.log((1 + x) / (1 - x)) / 2, INSIDE_UNIT),
    Refusal(
        r"arctan2: the shapes do not broadcast together \(x1: \(2,\), x2: \(3,\)\)",
        lambda F, y, x: F.arctan2(y, x),
        (uniform(2), uniform(3)),
    ),
]
