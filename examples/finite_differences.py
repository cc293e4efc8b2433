"""`value_and_grad` by SciPy's finite differences, to run the scientific examples without autodiff.

Import it from here, and NumPy and SciPy themselves in place of `chainer_lite.numpy` and
`chainer_lite.scipy`. It calls the function once more for each parameter.
"""

from scipy.optimize import approx_fprime


def value_and_grad(f):
    return lambda x, *args: (f(x, *args), approx_fprime(x, f, 1e-8, *args))
