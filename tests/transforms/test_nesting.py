"""Every stack of up to three transforms, against finite differences and Python's loops."""

import itertools

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from tests.helpers import assert_close, host
from tests.transforms import users_ops

# Each transform makes another function from vectors of 3 to vectors of 3.
V, SHIFTS = np.array([0.5, -0.25, 1.0]), np.array([[0.1, 0.2, 0.0], [0.3, 0.0, 0.4]])
X = np.array([0.6, 1.1, 0.9])


def jacobian_by_differences(f, x, step=5e-3):
    def along(e):
        near, far = (f(x + k * step * e) - f(x - k * step * e) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    return np.stack([along(e) for e in np.eye(3)], -1)


def tall(f):
    return lambda x: np.concatenate([f(x), 2 * f(x)])


def transforms(v, shifts):
    """Each has our version, and one that uses no transform. Most close over x, to be confused."""
    differences = jacobian_by_differences
    return {
        "jvp": (
            lambda f: lambda x: ch.jvp(f, (x,), (v * x,))[1],
            lambda f: lambda x: differences(f, x) @ (v * x),
        ),
        "grad": (
            lambda f: lambda x: ch.grad(lambda z: np.sum(f(z) * x))(x),
            lambda f: lambda x: x @ differences(f, x),
        ),
        "vmap": (
            lambda f: lambda x: np.sum(ch.vmap(lambda s: f(x + s) * x)(shifts), 0),
            lambda f: lambda x: sum(f(x + s) * x for s in shifts),
        ),
        "rows": (
            lambda f: lambda x: ch.jacobian(f)(x) @ v,
            lambda f: lambda x: differences(f, x) @ v,
        ),
        "columns": (
            lambda f: lambda x: v @ ch.jacobian(tall(f))(x)[3:],
            lambda f: lambda x: 2 * v @ differences(f, x),
        ),
    }


def check(names, f, reference, xp):
    ours, theirs = transforms(xp.asarray(V), xp.asarray(SHIFTS)), transforms(V, SHIFTS)
    for name in names:
        f, reference = ours[name][0](f), theirs[name][1](reference)
    assert_close(host(f(xp.asarray(X))), reference(X), 2e-5)


def stacks(*depths):
    every = [s for depth in depths for s in itertools.product(transforms(V, SHIFTS), repeat=depth)]
    return pytest.mark.parametrize("names", every, ids="-".join)


def smooth(x):
    return np.sin(x * x[::-1]) + np.sum(x**2) * x[[1, 1, 0]]


def with_fused_ops(x):
    x = ch.as_variable(x)
    y = F.layer_normalization(F.stack([x, x * x]), x, x[::-1], eps=0.5)
    return y[0] * np.linalg.eigvalsh(x[:, None] * x + x.xp.diag(x.xp.arange(3.0)))


@stacks(1, 2, 3)
def test_numpy_code(names):
    check(names, smooth, smooth, np)


@pytest.mark.gpu
@stacks(2)
def test_on_a_gpu(names):
    check(names, smooth, smooth, ch.cuda.cupy)


@stacks(1, 2)
def test_ops_that_decompose_or_wait_for_their_use(names):
    check(names, with_fused_ops, lambda x: with_fused_ops(x).array, np)


def around(op):
    return lambda x: op(x, x[::-1] + 1) + op(x, x) + x


@stacks(2, 3)
@pytest.mark.parametrize("kind", users_ops.TWICE_DIFFERENTIABLE)
def test_users_ops(names, kind):
    check(names, around(users_ops.function_of(kind)), around(users_ops.reference), np)


@pytest.mark.parametrize("kind", users_ops.ALL)
@pytest.mark.parametrize("derivative", ["jvp", "grad", "rows", "columns"])
@pytest.mark.parametrize("names", ["{}", "{} vmap", "vmap {}"])
def test_users_ops_with_one_derivative(kind, derivative, names, xp):
    names = names.format(derivative).split()
    check(names, around(users_ops.function_of(kind)), around(users_ops.reference), xp)


@stacks(1, 2)
def test_under_hooks_and_debug_mode(names):
    with ch.function_hooks.TimerHook() as hook, ch.using_config("debug", True):
        check(
            names,
            around(users_ops.function_of(users_ops.OnVariables)),
            around(users_ops.reference),
            np,
        )
    assert "OnVariables" in hook.summary()


@stacks(1, 2)
@pytest.mark.parametrize("inside", [False, True])
def test_with_compile(names, inside):
    f = ch.compile(smooth) if inside else smooth
    expected = smooth
    for name in names:
        f, expected = [transforms(V, SHIFTS)[name][0](each) for each in (f, expected)]
    f = f if inside else ch.compile(f, strict=True)
    for scale in (1, 1.1, 1.2, 1.3):
        assert_close(f(X * scale), expected(X * scale), 1e-12)


@stacks(1)
def test_with_forget(names):
    check(names, lambda x: F.forget(smooth, x), smooth, np)
    f = transforms(V, SHIFTS)[names[0]][0](smooth)
    assert_close(ch.jacobian(lambda x: F.forget(f, x))(X), ch.jacobian(f)(X), 1e-12)


@pytest.mark.parametrize("name", ["jvp", "grad", "rows", "columns"])
@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(
    "inner", [F.identity, lambda x: F.einsum("i->i", x), ch.grad(lambda x: F.sum(x**2) / 2)]
)
def test_no_backprop_mode_stops_every_derivative(name, is_mapped, inner):
    def stopped(x):
        with ch.no_backprop_mode():
            constant = inner(x)
        return x + constant * constant

    derivative = transforms(V, SHIFTS)[name][0]
    f = (lambda x: ch.vmap(stopped)(x[None])[0]) if is_mapped else stopped
    assert_close(derivative(f)(X), derivative(lambda x: x + 0)(X))


@pytest.mark.parametrize("transform", [ch.vmap, lambda f: lambda x: ch.jvp(f, (x,), (x,))])
@pytest.mark.parametrize(
    "cut",
    [
        lambda y: y.unchain(),
        lambda y: y.node.unchain(),
        lambda y: setattr(y, "creator", None),
        lambda y: y.set_creator_node(None),
    ],
)
def test_every_way_to_cut_the_graph_raises(transform, cut):
    with pytest.raises(RuntimeError, match="cannot be unchained"):
        transform(lambda x: cut(F.exp(x)))(X)
