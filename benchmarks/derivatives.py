"""Jacobians, Hessians, forward mode and gradients through loops, in float64.

A side is chainer_lite, chainer_lite+compile, or jax, which gets `jit` and has its loops as `scan`.
"""

import functools

import numpy

# Each job takes a side's NumPy and its transforms, and returns a function and its argument.


def tall_jacobian(np, transforms, rng):
    """The 2,000 by 10 Jacobian of the residuals of a fit of five decays."""
    times, measured = numpy.linspace(0, 5, 2000), rng.normal(size=2000)

    def residuals(p):
        sizes, rates = p[:5, None], p[5:, None]
        return np.sum(sizes * np.exp(-rates * times), 0) - measured

    return transforms.jacobian(residuals), rng.random(10)


def per_example(np, transforms, rng):
    """The Jacobian of 1,000 logistic losses in 20 weights."""
    examples, labels = rng.normal(size=(1000, 20)), rng.integers(2, size=1000).astype(float)

    def losses(w):
        logits = np.dot(examples, w)
        return np.logaddexp(0, logits) - labels * logits

    return transforms.jacobian(losses), rng.normal(size=20)


def hessian(np, transforms, rng):
    """The 200 by 200 Hessian of Rosenbrock's function."""

    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return transforms.hessian(rosenbrock), rng.random(200)


def heat(np, transforms, _):
    """The gradient through 300 steps of a heat equation on 200 points."""
    start = numpy.sin(numpy.linspace(0, numpy.pi, 200))

    def energy(conductivity):
        def diffuse(u):
            inside = u[1:-1] + conductivity * (u[2:] - 2 * u[1:-1] + u[:-2])
            return np.concatenate([u[:1], inside, u[-1:]])

        return np.sum(transforms.repeat(diffuse, start, 300) ** 2)

    return transforms.grad(energy), numpy.full(198, 0.2)


def runge_kutta(np, transforms, _):
    """The gradient through 100 Runge-Kutta steps of the two Lotka-Volterra equations."""
    dt = 0.05

    def final_size(p):
        def slope(z):
            return np.stack([p[0] * z[0] - p[1] * z[0] * z[1], p[2] * z[0] * z[1] - p[3] * z[1]])

        def advance(z):
            k1 = slope(z)
            k2 = slope(z + dt / 2 * k1)
            k3 = slope(z + dt / 2 * k2)
            k4 = slope(z + dt * k3)
            return z + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        return np.sum(transforms.repeat(advance, numpy.ones(2), 100) ** 2)

    return transforms.grad(final_size), numpy.array([1.5, 1, 1, 3])


def jvp(np, transforms, rng):
    """Forward mode through 100 ops on 10,000 numbers."""

    def iterated(x):
        for _ in range(20):
            x = x - 0.1 * np.tanh(x) * np.exp(x)
        return x

    return lambda x: transforms.jvp(iterated, (x,), (x,))[1], rng.random(10_000)


def vmap_grad(np, transforms, rng):
    """The gradients of a 64 by 64 layer for each of 256 examples."""
    examples, readout = rng.normal(size=(256, 64)), rng.normal(size=64)

    def loss(w, x):
        return np.sum(np.tanh(w @ x) * readout) ** 2

    gradients = transforms.vmap(transforms.grad(loss), (None, 0))
    return lambda w: gradients(w, examples), rng.normal(size=(64, 64)) / 8


JOBS = {
    job.__name__: job
    for job in (tall_jacobian, per_example, hessian, heat, runge_kutta, jvp, vmap_grad)
}


class _Ours:
    def __init__(self, compiled):
        import chainer_lite as ours

        self.np, self.grad, self.jvp, self.vmap = numpy, ours.grad, ours.jvp, ours.vmap
        self.jacobian, self.hessian = ours.jacobian, ours.hessian
        self.prepare = functools.partial(ours.compile, strict=True) if compiled else lambda f: f

    def repeat(self, function, state, count):
        for _ in range(count):
            state = function(state)
        return state


class _Jax:
    def __init__(self):
        import jax

        jax.config.update("jax_enable_x64", True)
        self.np, self.grad, self.jvp, self.vmap = jax.numpy, jax.grad, jax.jvp, jax.vmap
        self.jacobian, self.hessian = jax.jacfwd, jax.hessian
        self.prepare, self._scan = jax.jit, jax.lax.scan

    def repeat(self, function, state, count):
        return self._scan(lambda state, _: (function(state), None), state, length=count)[0]


def build(side, name):
    transforms = _Jax() if side == "jax" else _Ours(compiled=side.endswith("+compile"))
    function, argument = JOBS[name](transforms.np, transforms, numpy.random.default_rng(0))
    function = transforms.prepare(function)
    arguments = [argument * scale for scale in (1, 1.01, 1.02, 1.03)]

    def step(i):
        return numpy.asarray(function(arguments[i % len(arguments)]))  # which waits for JAX

    return step, lambda derivative: float(abs(derivative).sum())
