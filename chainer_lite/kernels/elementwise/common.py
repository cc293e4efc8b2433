"""Formulas that several kernels use, and that are thus compiled only once."""

from __future__ import annotations

from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.elementwise.formula import formula


@formula
def identity(x: Expr) -> Expr:
    return x


@formula
def plus(a: Expr, b: Expr) -> Expr:
    return a + b


@formula
def times(a: Expr, b: Expr) -> Expr:
    return a * b


@formula
def scaled(x: Expr, *, scale: Expr) -> Expr:
    return x * scale


@formula
def inverse_root(var: Expr, *, eps: Expr) -> Expr:
    return 1 / m.sqrt(var + eps)
