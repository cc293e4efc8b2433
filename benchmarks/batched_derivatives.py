"""Jacobians, forward mode and per-example gradients, relative to JAX's `jit`, in float64."""

import statistics
import time

import numpy

import chainer_lite

TURNS = 9
BURST_SECONDS = 0.1


def jobs(np, grad, jacobian, hessian, jvp, vmap):
    """Each is a function and its argument."""
    rng = numpy.random.default_rng(0)
    times, examples = numpy.linspace(0, 5, 2000), rng.normal(size=(256, 64))
    readout = rng.normal(size=64)

    def decays(p):
        return np.sum(p[:5, None] * np.exp(-p[5:, None] * times), 0)

    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    def iterated(x):
        for _ in range(20):
            x = x - 0.1 * np.tanh(x) * np.exp(x)
        return x

    def loss(w, x):
        return np.sum(np.tanh(w @ x) * readout) ** 2

    return {
        "A 2,000 by 10 Jacobian": (jacobian(decays), rng.random(10)),
        "A 200 by 200 Hessian": (hessian(rosenbrock), rng.random(200)),
        "`jvp` of 100 ops on 10,000 numbers": (
            lambda x: jvp(iterated, (x,), (x,))[1],
            rng.random(10_000),
        ),
        "256 gradients of a 64 by 64 layer": (
            lambda w: vmap(grad(loss), (None, 0))(w, examples),
            rng.normal(size=(64, 64)) / 8,
        ),
    }


def our_jobs():
    ours = chainer_lite
    return jobs(numpy, ours.grad, ours.jacobian, ours.hessian, ours.jvp, ours.vmap)


def seconds_per_call(function, argument):
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < BURST_SECONDS:
        numpy.asarray(function(argument))
        calls += 1
    return elapsed / calls


def main():
    import jax

    jax.config.update("jax_enable_x64", True)
    theirs = jobs(jax.numpy, jax.grad, jax.jacfwd, jax.hessian, jax.jvp, jax.vmap)
    print("| Job | JAX, ms | Eager | Compiled |\n| --- | --- | --- | --- |")
    for name, (function, argument) in our_jobs().items():
        sides = jax.jit(theirs[name][0]), function, chainer_lite.compile(function, strict=True)
        for side in sides * 3:
            numpy.testing.assert_allclose(side(argument), sides[0](argument), 1e-9, 1e-9)
        turns = [[seconds_per_call(side, argument) for side in sides] for _ in range(TURNS)]
        peer = 1000 * statistics.median(turn[0] for turn in turns)
        eager, compiled = (statistics.median(turn[at] / turn[0] for turn in turns) for at in (1, 2))
        print(f"| {name} | {peer:.2f} | {eager:.1f} | {compiled:.1f} |")


if __name__ == "__main__":
    main()
