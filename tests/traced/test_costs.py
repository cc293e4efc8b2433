"""Many small writes to a large array cost in proportion to their own sizes."""

import gc
import math

import numpy as np
import pytest

import chainer_lite.numpy as cnp
from chainer_lite import Variable, grad, jvp, vmap
from chainer_lite.autograd.graph import ancestors
from chainer_lite.backends.tracers import TraceHooks, tracing_with
from chainer_lite.support.pytree import leaves


def recurrence(x, n):
    u = cnp.zeros(16 * n)
    for i in range(1, n):
        u[i] = u[i - 1] * x + 1
    return u.sum()


def rows_of_a_history(x, n):
    u = cnp.ones((n, 16)) * x
    for t in range(1, n):
        u[t][1:-1] += x * (u[t - 1, 2:] - u.T[:-2, t - 1])
    return (u * u).sum()


def growing_sums(x, n):
    u = cnp.ones(16 * n)
    for i in range(1, n):
        u[i] = x * cnp.sin(u[max(i - 4, 0) : i].sum())
    return u.sum()


def parts(x, n):
    z = cnp.zeros(16 * n, complex)
    for i in range(1, n):
        z.real[i] = z.imag[i - 1] + x
        z[[i, i + 1]] += 1j * x
    return (abs(z.sum()) ** 2).real


class Work(TraceHooks):
    """Counts the elements that kernels make."""

    elements = 0

    def kernel(self, function, arguments):
        result = function(*arguments)
        self.elements += sum(y.size for y in leaves(result) if y.base is None)
        return result


TRANSFORMS = {
    "grad": grad,
    "jvp": lambda f: lambda x: jvp(f, (x,), (1.0,))[1],
    "second": lambda f: grad(grad(f)),
    "vmap": lambda f: lambda x: vmap(grad(f))(np.array([x, x]))[0],
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("f", [recurrence, rows_of_a_history, growing_sums, parts])
def test_the_work_is_linear(f, transform):
    def work(n):
        with tracing_with(Work()) as counter:
            transform(lambda x: f(x, n))(0.1)
        return counter.elements

    assert work(400) < 5 * work(100)


@pytest.mark.parametrize("f", [recurrence, rows_of_a_history, growing_sums, parts])
def test_logged_writes_give_numpys_values(f):
    slope = (f(0.1 + 1e-6, 100) - f(0.1 - 1e-6, 100)) / 2e-6
    assert grad(f)(0.1, 100) == pytest.approx(slope, rel=1e-7)


def test_assembly_by_index_arrays_makes_no_large_array():
    def f(x):
        stiffness = cnp.zeros((60, 60))
        for i in range(59):
            np.add.at(stiffness, np.ix_([i, i + 1], [i, i + 1]), x * np.eye(2))
            stiffness[[i, i + 1], [i + 1, i]] -= x
        return (stiffness**2).sum()

    value, large = f(0.5), []
    assert grad(lambda x: large.append(y := f(x)) or y)(0.5) == pytest.approx(4 * value)
    nodes = ancestors([large[0].node])
    assert len({x for node in nodes for x in node.inputs if math.prod(x.shape) >= 3600}) < 20


def test_forward_mode_lets_go_of_what_is_overwritten():
    def count_variables(steps):
        def f(x):
            u = cnp.zeros(1100)
            for _ in range(steps):
                u[:4] = x * u[:4] + 1
            counts.append(sum(type(thing) is Variable for thing in gc.get_objects()))
            return u[0]

        counts = []
        jvp(f, (0.5,), (1.0,))
        return counts[0]

    assert count_variables(1500) < count_variables(1) + 700
