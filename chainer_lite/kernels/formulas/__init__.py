"""Elementwise kernels, generated for each backend from one symbolic formula."""

from chainer_lite.kernels.formulas import primitives as m
from chainer_lite.kernels.formulas import special
from chainer_lite.kernels.formulas.formula import Formula, formula
from chainer_lite.kernels.formulas.terms import Term

__all__ = ["Formula", "Term", "formula", "m", "special"]
