"""Symbolic elementwise expressions, their derivatives, and their text for each back end."""

__capture__ = "trusted"

from chainer_lite.formulas import primitives as m
from chainer_lite.formulas import special
from chainer_lite.formulas.expressions import Expr

__all__ = ["Expr", "m", "special"]
