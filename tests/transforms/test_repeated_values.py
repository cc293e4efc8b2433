"""Functions of `eigh` and `svd` where values repeat, nearly repeat or vanish."""

import numpy as np
import pytest
import scipy.linalg

import chainer_lite
from chainer_lite import FunctionNode, Variable, grad, hessian, jacobian, jvp, vmap
from chainer_lite import functions as F
from tests.helpers import assert_close, host

eigh, svd = np.linalg.eigh, np.linalg.svd
_random = np.random.default_rng(0)
G, B = _random.uniform(-1, 1, (2, 4, 4))
T, EYE = B + B.T, np.eye(4)
Q = np.linalg.qr(B)[0]


def turned(*values):
    return Q * values @ Q.T


def of_matrix(f):
    def function(a):
        w, v = eigh(a)
        return v * f(w) @ np.conj(v).T

    return function


def difference(f, a, t, step=1e-5):
    return (f(a + step * t) - f(a - step * t)) / (2 * step)


def weighed(f):
    return lambda a: np.sum(np.real(f(a)) * G[: len(a), : a.shape[1]])


def by_variables(f, a):
    x = Variable(a)
    weighed(f)(x).backward()
    return np.sum(x.grad * T)


def replayed(function, a):
    """It is traced where no values repeat."""
    compiled = chainer_lite.compile(function)
    for _ in range(3):
        compiled(turned(1, 2, 3, 4))
    compiled.ir()
    return compiled(a)


def along(f):
    return lambda a: jvp(weighed(f), (a,), (T,))[1]


# Each gives the derivative of `weighed(f)` at a, along T.
WAYS = {
    "grad": lambda f, a: np.sum(grad(weighed(f))(a) * T),
    "jvp": lambda f, a: along(f)(a),
    "jacobian": lambda f, a: np.tensordot(G, jacobian(f)(a)).ravel() @ T.ravel(),
    "vmap_of_grad": lambda f, a: np.sum(vmap(grad(weighed(f)))(np.stack([a + T @ T, a]))[1] * T),
    "grad_of_vmap": lambda f, a: np.sum(grad(lambda x: vmap(weighed(f))(x)[0])(a[None]) * T),
    "compiled_grad": lambda f, a: np.sum(replayed(grad(weighed(f)), a) * T),
    "compiled_jvp": lambda f, a: replayed(along(f), a),
    "variables": by_variables,
    "forget": lambda f, a: by_variables(lambda x: F.forget(f, x), a),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_logarithm_of_the_identity(way):
    assert_close(WAYS[way](of_matrix(np.log), EYE), np.sum(G * T), rtol=1e-12)


@pytest.mark.parametrize("way", ["grad", "jvp"])
@pytest.mark.parametrize("gap", [0, 1e-16, 1e-14, 1e-11, 1e-8, 1e-6])
@pytest.mark.parametrize(("tie", "others"), [(1, (-1, 2)), (0, (1, 2)), (0, (0, 0))])
def test_the_exponential_as_values_approach(tie, others, gap, way):
    a = turned(tie, tie + gap, *others)
    expected = np.sum(G * scipy.linalg.expm_frechet(a, T, compute_expm=False))
    # Where the limit gives way to the quotient, each of the 16 terms has half of its digits.
    assert_close(WAYS[way](of_matrix(np.exp), a), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [("e", 2e-2), ("f", 1e-4)])
def test_narrow_floats(dtype, tolerance, xp):
    def f(a):
        w, v = F.eigh((a + a.T) / 2)
        return F.sum(v * F.exp(w) @ v.T * xp.asarray(T, dtype))

    a = turned(1, 1, 0, 0)
    expected = scipy.linalg.expm_frechet(a, T, compute_expm=False)
    assert_close(host(grad(f)(xp.asarray(a, dtype))), expected, rtol=0, atol=tolerance)


def thresholded(a):
    u, s, vh = svd(a, full_matrices=False)
    return u * np.maximum(s - 0.5, 0) @ vh


def damped_inverse(a):
    u, s, vh = svd(a)
    return u[:, : len(s)] * (s / (s**2 + 1)) @ vh[: len(s)]


def through_qr(a):
    w, v = eigh(a)
    r = np.linalg.qr((v * np.sqrt(w)).T).R
    return r.T @ r


def top_pair(a):
    w, v = eigh(a)
    return w[-1] * np.outer(v[:, -1], v[:, -1])


def two_functions(a):
    root = of_matrix(lambda w: w**-0.5)(a)
    return of_matrix(np.log)(root @ turned(1, 2, 3, 4) @ root)


def forgotten_decomposition(a):
    w, v = F.forget(F.eigh, a)
    return v * F.log(w) @ v.T


SMOOTH = {
    "clipping": (of_matrix(lambda w: np.maximum(w, 0)), turned(-1, -1, 2, 2)),
    "scaled_by_the_trace": (of_matrix(lambda w: np.exp(w) / np.sum(w)), turned(1, 1, 1, 2)),
    "other_vectors": (top_pair, np.diag([0.0, 0, 0, 2])),
    "low_rank": (top_pair, turned(0, 0, 0, 2)),
    "two_functions": (two_functions, EYE),
    "through_qr": (through_qr, turned(1, 1, 2, 3)),
    "forgotten": (forgotten_decomposition, EYE),
    "complex": (lambda a: of_matrix(np.log)(a + 1j * (a - EYE)) * (1 + 2j), EYE),
    "thresholding": (thresholded, turned(2, 2, 0, 0)),
    "thresholding_tall": (lambda a: thresholded(a[:, :3]), np.diag([1.0, 1, 0, 0])),
    "zero_matrix": (damped_inverse, 0 * EYE),
    "wide": (lambda a: damped_inverse(a[:3]), np.diag([2.0, 2, 0, 0])),
    "complex_svd": (lambda a: damped_inverse(a[:, :3] + 1j * a[:, 1:] ** 2), 0 * EYE),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions(name):
    f, a = SMOOTH[name]

    def loss(a):
        y = np.real(f(a))
        return np.sum(y * G[: y.shape[0], : y.shape[1]])

    expected = difference(lambda a: float(loss(Variable(a)).array), a, T)
    assert_close(np.sum(grad(loss)(a) * T), expected, atol=1e-7)
    assert_close(jvp(loss, (a,), (T,))[1], expected, atol=1e-7)


def polar_factor(a):
    u, _, vh = svd(a)
    return u @ vh


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (polar_factor, Q),
        (lambda a: (v := eigh(a)[1][:, -1:]) @ v.T, turned(0, 0, 0, 2)),
        (lambda a: (v := eigh(a)[1][:, 2:]) @ v.T, np.diag([0.0, 0, 1, 1])),
    ],
    ids=["polar", "top_vector", "projection"],
)
def test_a_loss_of_the_vectors_alone_has_two_derivatives(f, a):
    expected = difference(grad(weighed(f)), a, T)
    assert_close(np.tensordot(hessian(weighed(f))(a), T), expected, atol=1e-6)


@pytest.mark.parametrize(
    "second", [hessian, lambda f: lambda a: jvp(lambda a: jvp(f, (a,), (T,))[1], (a,), (T,))]
)
@pytest.mark.parametrize("f", [np.log, lambda w: (w - 1) ** 2])
def test_the_second_derivative_of_a_limit_is_refused(f, second):
    with pytest.raises(np.linalg.LinAlgError, match="eigh: "):
        second(weighed(of_matrix(f)))(EYE)


def by_eig(a):
    w, v = np.linalg.eig(a)
    return v * np.exp(w) @ np.linalg.inv(v)


@pytest.mark.parametrize(
    ("f", "reference"),
    [(of_matrix(np.exp), scipy.linalg.expm), (by_eig, scipy.linalg.expm)],
    ids=["eigh", "eig"],
)
def test_a_second_derivative_near_a_tie_is_right_or_refused(f, reference):
    refused = []
    for gap in 10.0 ** np.arange(-10, -2):
        a = turned(1, 1 + gap, 2, 0.5)
        expected = difference(lambda a: difference(weighed(reference), a, T, 1e-4), a, T, 1e-4)
        try:
            assert_close(np.sum(chainer_lite.hvp(weighed(f), (a,), (T,)) * T), expected, rtol=1e-4)
        except np.linalg.LinAlgError:
            refused.append(gap)
    assert max(refused) < 1e-4


def test_what_would_be_mostly_rounding_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="or nearly"):
        hessian(weighed(polar_factor))(np.diag([1, 1 + 1e-9, 2, 3]))
    with pytest.raises(np.linalg.LinAlgError, match="eigenvalue that repeats"):
        grad(weighed(by_eig))(turned(1, 1 + 1e-13, 2, 3))


@pytest.mark.parametrize("gap", [1e-13, 1e-11, 1e-9])
def test_a_projection_onto_small_values_that_are_near(gap):
    def f(a):
        return (v := eigh(a)[1][:, :2]) @ v.T

    a = turned(0, gap, 1, 2)
    assert_close(WAYS["grad"](f, a), difference(weighed(f), a, T), atol=1e-7)


def test_values_and_vectors_from_two_calls_are_refused():
    def f(a):
        v = eigh(a).eigenvectors
        return v * np.log(np.linalg.eigvalsh(a)) @ v.T

    with pytest.raises(np.linalg.LinAlgError, match="vectors of a value that repeats"):
        grad(weighed(f))(EYE)


def test_a_limit_through_a_users_op_is_refused():
    class Log(FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (np.log(inputs[0]),)

        def backward(self, _, gys):
            return (Variable(gys[0].array / self.get_retained_inputs()[0].array),)

    with pytest.raises(np.linalg.LinAlgError, match="only through built-in ops"):
        by_variables(of_matrix(lambda w: Log().apply((w,))[0]), EYE)


@pytest.mark.parametrize("vectors", [lambda z: eigh(z)[1], lambda z: svd(z)[0]])
def test_a_loss_of_the_phases_is_refused(vectors):
    def of_real(a):
        return vectors(a + 1j * G)

    with pytest.raises(np.linalg.LinAlgError, match="phases of complex vectors"):
        grad(weighed(of_real))(T)

    def misfit(a):
        d = of_real(a) - of_real(T)
        return np.sum(np.real(d * np.conj(d)))

    with pytest.raises(np.linalg.LinAlgError, match="phases of complex vectors"):
        hessian(misfit)(T)
