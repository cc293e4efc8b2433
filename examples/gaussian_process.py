"""Fit a Gaussian process by its marginal likelihood, with a length scale for each input."""

import chainer_lite.numpy as np
from chainer_lite import value_and_grad
from chainer_lite.scipy import linalg, optimize, stats
from chainer_lite.scipy.spatial.distance import cdist

NOISE = 0.1


def truth(x):
    """It varies quickly along the first input, slowly along the second, and ignores the third."""
    return np.sin(4 * x[:, 0]) + x[:, 1] ** 2


def matern(a, b, amplitude, lengths):
    r = np.sqrt(5) * cdist(a / lengths, b / lengths)
    return amplitude**2 * (1 + r + r**2 / 3) * np.exp(-r)


def factorized(logs, x):
    amplitude, noise, *lengths = np.exp(logs)
    covariance = matern(x, x, amplitude, np.array(lengths))
    covariance[np.diag_indices_from(covariance)] += noise**2
    return linalg.cho_factor(covariance, lower=True)


def negative_log_posterior(logs, x, y):
    factor = factorized(logs, x)
    evidence = -0.5 * y @ linalg.cho_solve(factor, y) - np.log(np.diag(factor[0])).sum()
    return -evidence - stats.norm.logpdf(logs, scale=3).sum()


def predict(logs, x, y, new):
    weights = linalg.cho_solve(factorized(logs, x), y)
    return matern(new, x, np.exp(logs[0]), np.exp(logs[2:])) @ weights


def main():
    random = np.random.default_rng(0)
    x, new = random.uniform(-1, 1, (2, 120, 3))
    y = truth(x) + random.normal(0, NOISE, len(x))
    result = optimize.minimize(
        value_and_grad(negative_log_posterior), np.zeros(5), (x, y), "L-BFGS-B", jac=True
    )
    error = np.sqrt(np.mean((predict(result.x, x, y, new) - truth(new)) ** 2))
    print(
        f"noise {np.exp(result.x[1]):.3f} (truly {NOISE}), lengths {np.exp(result.x[2:]).round(1)}"
    )
    print(f"error {error:.3f} on new points")
    return result.x, error


if __name__ == "__main__":
    main()
