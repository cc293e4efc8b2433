"""Sums of products."""

import itertools

import numpy as np

from tests.ops.table import Refusal, Sample, uniform


def inputs(*shapes):
    return tuple(uniform(*shape) for shape in shapes)


def einsum(case, subscripts, *shapes):
    return Sample(
        "einsum",
        lambda F, *xs: F.einsum(subscripts, *xs),
        lambda *xs: np.einsum(subscripts, *xs),
        inputs(*shapes),
        case,
    )


def einsum_of_lists(case, sublists, *shapes):
    def call(module, *xs):
        interleaved = itertools.chain(*zip(xs, sublists, strict=False))
        return module.einsum(*interleaved, *sublists[len(xs) :])

    return Sample("einsum", call, lambda *xs: call(np, *xs), inputs(*shapes), case)


def bad_einsum(message, subscripts, *shapes):
    return Refusal(f"einsum: {message}", lambda F, *xs: F.einsum(subscripts, *xs), inputs(*shapes))


def tensordot(case, a, b, *axes, **options):
    return Sample(
        "tensordot",
        lambda F, a, b: F.tensordot(a, b, *axes),
        lambda a, b: np.tensordot(a, b, *axes),
        inputs(a, b),
        case,
        **options,
    )


def bad_tensordot(message, axes):
    return Refusal(
        f"tensordot: {message}", lambda F, a, b: F.tensordot(a, b, axes), inputs((2, 3), (4, 2))
    )


def batch_matmul(case, subscripts, a, b, **options):
    return Sample(
        "batch_matmul",
        lambda F, a, b: F.batch_matmul(a, b, **options),
        lambda a, b: np.einsum(subscripts, np.atleast_3d(a), np.atleast_3d(b)),
        inputs(a, b),
        case,
        chainer_dtype="float32",
    )


ROWS = [
    einsum("product", "ij,jk->ik", (2, 3), (3, 4)),
    einsum("implicit_order", "bA, Ba", (2, 3), (2, 2)),
    einsum("attention", "bqhd,bkhd->bhqk", (2, 3, 2, 4), (2, 2, 2, 4)),
    einsum("elementwise", "ij,ji->ij", (2, 3), (3, 2)),
    einsum("unchanged", "ij", (2, 3)),
    einsum("trace", "ii", (3, 3)),
    einsum("diagonals", "ijiji,jk->ki", (2, 3, 2, 3, 2), (3, 2)),
    einsum("lone_sums", "ijk,jl->i", (2, 3, 2), (3, 4)),
    einsum("three", "ij,ik,jkl->il", (2, 3), (2, 4), (3, 4, 2)),
    einsum("shared_by_three", "i,i,i", (3,), (3,), (3,)),
    einsum("ellipsis", "...j,k...,jk", (2, 2, 3), (4, 2, 2), (3, 4)),
    einsum("inner_ellipsis", "i...j->j...", (2, 3, 4)),
    einsum("scalar", ",i->i", (), (3,)),
    einsum("empty_sum", "ij,jk", (2, 0), (0, 3)),
    einsum("empty_diagonal", "ii->i", (0, 0)),
    einsum_of_lists("lists", ([0, 1], [1, 30], [30, 0]), (2, 3), (3, 4)),
    einsum_of_lists("implicit_lists", ([..., 26, 1], [1, 0]), (2, 2, 3), (3, 4)),
    bad_einsum("'j' has the lengths 1 and 3", "ij,jk", (2, 1), (3, 4)),
    bad_einsum("'i' has the lengths 2 and 3", "ii", (2, 3)),
    bad_einsum("'...' has the lengths 2 and 3", "...,...", (2,), (3,)),
    bad_einsum("'...' must stand for the same axes", "...,...", (2, 2), (2,)),
    bad_einsum("'ij' does not fit an operand of 3 axes", "ij", (2, 2, 2)),
    bad_einsum("'ij...' does not fit an operand of 1 axes", "ij...", (2,)),
    bad_einsum("'i1' may hold only letters", "i1", (2, 2)),
    bad_einsum("there are subscripts for 2 operands, not 1", "i,j", (2,)),
    bad_einsum("the result has 'j', but no operand does", "i->j", (2,)),
    bad_einsum("the result has 'i' twice", "i->ii", (2,)),
    bad_einsum("the result must keep", "...i->i", (2, 2)),
    bad_einsum("it needs subscripts and at least one operand", "i"),
    Refusal("einsum: a list of subscripts", lambda F, x: F.einsum(x, [-1]), inputs((2,))),
    tensordot("default", (4, 3, 2), (3, 2, 2)),
    tensordot("outer", (2, 3), (2,), 0),
    tensordot("everything", (2, 3), (2, 3), 2),
    tensordot("pairs", (2, 3, 4), (4, 5, 2), ([0, 2], [2, 0])),
    tensordot(
        "negative",
        (2, 3, 4),
        (4, 5, 2),
        ([0, -1], [2, 0]),
        unlike_chainer_gradient="has a gradient with negative axes",
    ),
    tensordot("one_pair", (2, 3), (4, 2), (0, 1)),
    tensordot("scalars", (), (), 0),
    tensordot("empty", (2, 0), (0, 3), 1),
    bad_tensordot(r"axes \(1,\) of a must have the lengths of axes \(0,\) of b", 1),
    bad_tensordot("there are not 3 axes", 3),
    bad_tensordot("axes must be an integer or a pair", 1.0),
    bad_tensordot("axis 2 is out of range", (2, 0)),
    batch_matmul("plain", "bij,bjk->bik", (2, 3, 4), (2, 4, 2)),
    batch_matmul("vector", "bji,bjk->bik", (2, 4, 3), (2, 4), transa=True),
    batch_matmul("outer", "bij,bkj->bik", (2, 3), (2, 4), transb=True),
    batch_matmul("empty", "bij,bjk->bik", (0, 3, 4), (0, 4, 2)),
    Refusal("batch_matmul: a and b must have", lambda F, a: F.batch_matmul(a, a), inputs((2,))),
]
