"""Inverses, determinants, the Cholesky factor and Fourier transforms."""

import itertools

import numpy as np
import scipy.linalg

from tests.ops.table import Refusal, Sample, fixed, uniform

SINGULAR = "has a gradient at singular matrices"


def regular(*shape):
    """Well conditioned, and in need of pivoting."""
    return lambda rng: rng.uniform(-0.5, 0.5, shape) + 2 * np.eye(shape[-1])[::-1]


def _inverse(a):
    inverses = [scipy.linalg.pinv(one) for one in a.reshape(-1, *a.shape[-2:])] if a.size else []
    return np.reshape(inverses, a.shape)


def _leibniz(a):
    total = np.zeros(a.shape[:-2])
    for order in itertools.permutations(range(a.shape[-1])):
        swaps = sum(i > j for i, j in itertools.combinations(order, 2))
        total = total + (-1) ** swaps * a[..., list(range(len(order))), list(order)].prod(-1)
    return total


def row(name, reference, a, case, **options):
    return Sample(name, lambda F, a: getattr(F, name)(a), reference, (a,), case, **options)


def cholesky(size):
    def dominant(rng):
        return rng.uniform(-0.5, 0.5, (size, size)) + 2 * np.eye(size)

    return Sample(
        "cholesky",
        lambda F, a: F.cholesky(a + a.T),
        lambda a: scipy.linalg.cholesky(a + a.T, lower=True) if size else a,
        (dominant,),
        f"size_{size}",
    )


def fourier(name, case, shape, parts=(0, 1)):
    def call(F, *pair):
        results = getattr(F, name)(pair)
        return [results[part] for part in parts]

    def reference(real, imag):
        size = shape[-1]
        angles = 2 * np.pi * np.outer(range(size), range(size)) / size
        waves = np.exp(-1j * angles) if name == "fft" else np.exp(1j * angles) / size
        y = (real + 1j * imag) @ waves
        return [(y.real, y.imag)[part] for part in parts]

    return Sample(name, call, reference, (uniform(*shape),) * 2, case)


RANK_TWO = [[1, 2, 0.5], [2, 4, 1], [1, 0, -1]]
RANK_ONE = [[1, 2, 0.5], [2, 4, 1], [-1, -2, -0.5]]

ROWS = [
    row("inv", _inverse, regular(3, 3), "plain"),
    row("inv", _inverse, regular(1, 1), "one"),
    row("inv", _inverse, regular(0, 0), "empty"),
    row("batch_inv", _inverse, regular(2, 4, 4), "plain"),
    row("batch_inv", _inverse, regular(0, 2, 2), "empty"),
    row("det", _leibniz, uniform(4, 4), "plain"),
    row("det", _leibniz, uniform(1, 1), "one"),
    row("det", _leibniz, uniform(0, 0), "empty"),
    row("det", _leibniz, fixed(RANK_TWO), "singular", unlike_chainer_gradient=SINGULAR),
    row("det", _leibniz, fixed([[0.0, 0], [0, 0]]), "zero", unlike_chainer_gradient=SINGULAR),
    row("batch_det", _leibniz, uniform(4, 3, 3), "plain"),
    row("batch_det", _leibniz, uniform(0, 3, 3), "empty"),
    row(
        "batch_det",
        _leibniz,
        fixed([RANK_TWO, RANK_ONE, np.zeros((3, 3)), np.eye(3)[::-1]]),
        "every_rank",
        unlike_chainer_gradient=SINGULAR,
    ),
    *map(cholesky, (0, 1, 4)),
    fourier("fft", "vector", (8,)),
    fourier("fft", "stack", (2, 2, 5)),
    fourier("fft", "real_part", (2, 3), parts=(0,)),
    fourier("fft", "empty", (0, 4)),
    fourier("ifft", "stack", (3, 6)),
    fourier("ifft", "imaginary_part", (5,), parts=(1,)),
    Refusal(r"inv: a must have shape \(n, n\)", lambda F, a: F.inv(a), (uniform(2, 3),)),
    Refusal(r"det: a must have shape \(n, n\)", lambda F, a: F.det(a), (uniform(1, 2, 2),)),
    Refusal(r"batch_det: a must have shape \(batch", lambda F, a: F.batch_det(a), (uniform(2, 2),)),
    Refusal("cholesky: a is int", lambda F, a: F.cholesky(a), (fixed([[1]]),)),
    Refusal(
        r"inv: a matrix is singular.*\(3, 3\)",
        lambda F, a: F.inv(a),
        (fixed(RANK_TWO),),
        ValueError,
        only_on_cpu=True,
    ),
    Refusal(
        r"inv: a matrix is singular.*\(2, 3, 3\)",
        lambda F, a: F.batch_inv(a),
        (fixed([np.eye(3), RANK_TWO]),),
        ValueError,
        only_on_cpu=True,
    ),
    Refusal(
        "cholesky: the matrix is not positive definite",
        lambda F, a: F.cholesky(a),
        (fixed([[1.0, 2], [2, 1]]),),
        np.linalg.LinAlgError,
        only_on_cpu=True,
    ),
    Refusal("fft: x must be a pair", lambda F, x: F.fft(x), (uniform(3),)),
    Refusal("ifft: both parts must have", lambda F, *x: F.ifft(x), (uniform(2, 3), uniform(3))),
    Refusal(
        "fft: real is float32 but imag is float64",
        lambda F, x: F.fft((x, F.cast(x, "d"))),
        (uniform(3),),
    ),
]
