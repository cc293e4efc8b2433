"""`elementwise`, which turns a user's function of NumPy calls into a formula and an op."""

from chainer_lite.functions.user_formulas.decorator import ElementwiseFunction, elementwise

__all__ = ["ElementwiseFunction", "elementwise"]
