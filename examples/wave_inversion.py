"""Find the speed of sound along a rod from what two microphones hear of one pulse."""

import chainer_lite.numpy as np
from chainer_lite import value_and_grad
from chainer_lite.scipy import optimize

POINTS, STEPS, SOURCE, MICROPHONES = 61, 240, 3, [5, 55]
DX, DT = 1 / (POINTS - 1), 0.5 / (POINTS - 1)
TRUE_SPEEDS = np.array([1.0, 1.15, 1.3, 1.1, 0.9, 1.0])  # at evenly spaced knots


def pulse(t):
    """A Ricker wavelet."""
    phase = (np.pi * 3 * (t - 0.35)) ** 2
    return (1 - 2 * phase) * np.exp(-phase)


def record(speeds):
    """Solve u_tt = c^2 u_xx by leapfrog steps, with ends that let the waves out."""
    c = np.interp(np.linspace(0, 1, POINTS), np.linspace(0, 1, len(speeds)), speeds)
    courant = c * DT / DX
    inner, ends = courant[1:-1] ** 2, courant[[0, -1]]
    old, u = np.zeros(POINTS), np.zeros(POINTS)
    heard = np.empty((STEPS, len(MICROPHONES)))
    for step in range(STEPS):
        old[1:-1] = 2 * u[1:-1] - old[1:-1] + inner * (u[2:] - 2 * u[1:-1] + u[:-2])
        old[[0, -1]] = u[[0, -1]] + ends * (u[[1, -2]] - u[[0, -1]])
        old[SOURCE] += pulse(step * DT)
        old, u = u, old
        heard[step] = u[MICROPHONES]
    return heard


def misfit(speeds, observed):
    return np.mean((record(speeds) - observed) ** 2)


def main(iterations=40):
    noise = np.random.default_rng(0).normal(0, 0.02, (STEPS, len(MICROPHONES)))
    observed = record(TRUE_SPEEDS) + noise
    result = optimize.minimize(
        value_and_grad(misfit),
        np.full(len(TRUE_SPEEDS), 1.05),
        args=(observed,),
        jac=True,
        bounds=[(0.5, 1.8)] * len(TRUE_SPEEDS),  # faster waves would make the steps unstable
        options={"maxiter": iterations},
    )
    print(f"misfit {result.fun:.2g} after {result.nit} iterations")
    print("found", result.x.round(3), "\ntruly", TRUE_SPEEDS)
    return result


if __name__ == "__main__":
    main()
