"""Linear systems, log-determinants, and the eigenvalue, singular value and QR decompositions.

The sign of a vector is arbitrary, so the rows return what does not depend on it.
"""

import numpy as np
import scipy.linalg

from tests.ops.samples.linear_algebra import RANK_TWO, _inverse, _leibniz, regular
from tests.ops.table import Refusal, Sample, fixed, uniform


def row(name, case, call, reference, *inputs):
    return Sample(name, call, reference, inputs, case, unlike_chainer="is new")


def spaced(*shape):
    """With singular values well apart, and well conditioned leading columns."""
    diagonal = np.eye(*shape[-2:]) * (1 + np.arange(shape[-1])) * (-1) ** np.arange(shape[-1])
    return lambda rng: rng.uniform(-0.2, 0.2, shape) + diagonal


def transposed(a):
    return a.transpose(*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)


def each(decompose, a, *shapes):
    """Decompose the matrices one by one, into parts of the given shapes."""
    parts = [np.zeros(a.shape[:-2] + shape) for shape in shapes]
    for at in np.ndindex(a.shape[:-2]) if a.size else ():
        for part, value in zip(parts, decompose(a[at]), strict=True):
            part[at] = value
    return parts


def signed(columns):
    return columns * columns[..., :1, :]


def basis_parts(basis, count):
    """The first columns, and the projection on the space that any others span."""
    spare = basis[..., count:]
    return [signed(basis[..., :count])] + [spare @ transposed(spare)] * (spare.shape[-1] > 0)


def solve(case, a_shape, b_shape):
    inputs = regular(*a_shape), uniform(*b_shape)
    return row("solve", case, lambda F, a, b: F.solve(a, b), lambda a, b: _inverse(a) @ b, *inputs)


def slogdet(case, *shape):
    def reference(a):
        return np.sign(_leibniz(a)), np.log(abs(_leibniz(a)))

    return row("slogdet", case, lambda F, a: F.slogdet(a), reference, regular(*shape))


def eigh(case, shape, parts=(0, 1), UPLO="L"):
    size = shape[-1]
    unread = 9 * (np.triu if UPLO == "L" else np.tril)(np.ones((size, size))) * (1 - np.eye(size))

    def chosen(w, v):
        return [(w, signed(v))[part] for part in parts]

    def call(F, a):
        return chosen(
            *F.eigh((a + transposed(a)) / 2 + a.device.send(np.asarray(unread, a.dtype)), UPLO)
        )

    def reference(a):
        a = (a + transposed(a)) / 2
        return chosen(*each(lambda a: scipy.linalg.eigh(a, driver="ev"), a, (size,), (size, size)))

    return row("eigh", case, call, reference, spaced(*shape))


def svd(case, shape, parts=(0, 1, 2), full_matrices=True, hermitian=False):
    m, n = shape[-2:]
    k = min(m, n)
    shapes = [(m, m), (k,), (n, n)] if full_matrices else [(m, k), (k,), (k, n)]

    def prepared(a):
        return (a + transposed(a)) / 2 if hermitian else a

    def chosen(u, s, vh):
        options = basis_parts(u, k), [s], basis_parts(transposed(vh), k)
        polar = [u[..., :k] @ vh[..., :k, :]] if len(parts) == 3 else []
        return [y for part in parts for y in options[part]] + polar

    def decompose(a):
        return scipy.linalg.svd(a, full_matrices, lapack_driver="gesvd")

    return row(
        "svd",
        case,
        lambda F, a: chosen(*F.svd(prepared(a), full_matrices, hermitian=hermitian)),
        lambda a: chosen(*each(decompose, prepared(a), *shapes)),
        spaced(*shape),
    )


def singular_values(case, *shape):
    return row(
        "svd",
        f"values_{case}",
        lambda F, a: F.svd(a, compute_uv=False),
        lambda a: each(lambda a: [scipy.linalg.svdvals(a)], a, (min(shape[-2:]),)),
        spaced(*shape),
    )


def _gram_schmidt(a, columns):
    k = min(a.shape)
    q = a[:, :k] @ np.linalg.inv(scipy.linalg.cholesky(a[:, :k].T @ a[:, :k]))
    q = np.hstack([q, scipy.linalg.null_space(q.T)])[:, :columns]
    return q, q.T @ a


def qr(case, shape, mode="reduced", parts=(0, 1)):
    m, n = shape[-2:]
    k = min(m, n)
    columns = m if mode == "complete" else k

    def signed_rows(r):  # by the last column, which is below the diagonal only in rows of zeros
        return r * r[..., -1:]

    def chosen(q, r):
        return [y for part in parts for y in (basis_parts(q, k), [signed_rows(r)])[part]]

    def call(F, a):
        return signed_rows(F.qr(a, mode)) if mode == "r" else chosen(*F.qr(a, mode))

    def reference(a):
        return chosen(*each(lambda a: _gram_schmidt(a, columns), a, (m, columns), (columns, n)))

    return row("qr", case, call, reference, spaced(*shape))


def refused(message, name, *shapes, **keywords):
    inputs = tuple(uniform(*shape) for shape in shapes)
    return Refusal(message, lambda F, *xs: getattr(F, name)(*xs, **keywords), inputs)


ROWS = [
    solve("vector", (3, 3), (3,)),
    solve("columns", (3, 3), (3, 2)),
    solve("stack_and_vector", (3, 3, 3), (3,)),
    solve("broadcast", (2, 1, 3, 3), (2, 3, 2)),
    solve("empty", (0, 0), (0, 2)),
    solve("empty_stack", (0, 2, 2), (2,)),
    slogdet("negative", 3, 3),
    slogdet("stack", 2, 1, 4, 4),
    slogdet("empty", 0, 0),
    slogdet("empty_stack", 0, 2, 2),
    eigh("lower", (3, 3)),
    eigh("upper_stack", (2, 3, 3), UPLO="U"),
    eigh("values", (4, 4), parts=(0,)),
    eigh("vectors", (3, 3), parts=(1,)),
    eigh("one", (1, 1)),
    eigh("empty", (0, 0)),
    eigh("empty_stack", (0, 2, 2)),
    svd("square", (3, 3)),
    svd("tall", (2, 4, 2), full_matrices=False),
    svd("wide", (2, 4), full_matrices=False),
    svd("tall_full", (4, 2)),
    svd("wide_full", (2, 2, 4)),
    svd("left", (2, 3), parts=(0,)),
    svd("right", (2, 3), parts=(2,)),
    svd("hermitian", (2, 3, 3), hermitian=True),
    svd("empty", (2, 0), full_matrices=False),
    svd("empty_stack", (0, 3, 2)),
    singular_values("tall", 2, 4, 3),
    singular_values("wide", 2, 3),
    qr("square", (3, 3)),
    qr("tall", (2, 4, 2)),
    qr("wide", (2, 2, 4)),
    qr("complete", (4, 2), "complete"),
    qr("only_q", (2, 3), parts=(0,)),
    qr("only_r", (4, 3), "r", parts=(1,)),
    qr("empty", (0, 2)),
    qr("empty_stack", (0, 3, 2)),
    refused(r"solve: a must have shape \(..., n, n\)", "solve", (2, 3), (2,)),
    refused(r"solve: b must have shape \(n,\) or .* b: \(2, 3\)", "solve", (2, 3, 3), (2, 3)),
    refused(r"solve: b must have shape \(n,\) or .* b: \(\)", "solve", (1, 1), ()),
    refused("solve: the leading axes do not broadcast", "solve", (2, 1, 1), (3, 1, 1)),
    *(
        Refusal(
            rf"solve: a matrix is singular \(shape: \({len(a)}, 3",
            lambda F, a, b: F.solve(a, b),
            (fixed(a), uniform(3)),
            np.linalg.LinAlgError,
            only_on_cpu=True,
        )
        for a in (RANK_TWO, [np.eye(3), RANK_TWO])
    ),
    refused("slogdet: a must have shape", "slogdet", (3,)),
    refused("eigh: a must have shape", "eigh", (2, 3)),
    refused("eigh: UPLO must be 'L' or 'U'", "eigh", (2, 2), UPLO="both"),
    refused(r"svd: a must have shape \(..., m, n\)", "svd", (3,)),
    refused(r"svd: a must have shape \(..., n, n\)", "svd", (2, 3), hermitian=True),
    refused("qr: mode must be 'reduced' or 'complete' or 'r'", "qr", (2, 2), mode="raw"),
]
