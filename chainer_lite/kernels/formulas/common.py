"""Formulas that several kernels use, and that are thus compiled only once."""

from __future__ import annotations

from chainer_lite.kernels.formulas import primitives as m
from chainer_lite.kernels.formulas.formula import formula
from chainer_lite.kernels.formulas.terms import Term


@formula
def plus(a: Term, b: Term) -> Term:
    return a + b


@formula
def times(a: Term, b: Term) -> Term:
    return a * b


@formula
def inverse_root(var: Term, *, eps: Term) -> Term:
    return 1 / m.sqrt(var + eps)
