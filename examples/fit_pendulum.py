"""Fit a simulation in plain NumPy to noisy data, with SciPy and exact derivatives."""

import numpy as np
from scipy import optimize

from chainer_lite import hvp, value_and_grad

STEP, STEPS = 0.05, 100
TRUTH = {"gravity / length": 4.0, "friction": 0.3, "first angle": 1.2}


def simulate(parameters):
    """The angles of a damped pendulum that starts at rest."""
    stiffness, friction, angle = parameters
    speed, angles = 0.0, []
    for _ in range(STEPS):
        speed = speed - STEP * (stiffness * np.sin(angle) + friction * speed)
        angle = angle + STEP * speed
        angles.append(angle)
    return np.stack(angles)


def main():
    observed = simulate(TRUTH.values()) + np.random.default_rng(0).normal(0, 0.02, STEPS)

    def misfit(parameters):
        return np.mean((simulate(parameters) - observed) ** 2)

    result = optimize.minimize(
        value_and_grad(misfit),
        x0=[3.0, 0.1, 1.0],
        method="trust-ncg",
        jac=True,
        hessp=lambda parameters, direction: hvp(misfit, (parameters,), (direction,)),
    )
    print(f"{result.nit} steps, {result.nhev} Hessian-vector products")
    for (name, truth), found in zip(TRUTH.items(), result.x, strict=True):
        print(f"{name}: {found:.3f} (truly {truth})")
    return result


if __name__ == "__main__":
    main()
