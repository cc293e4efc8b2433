"""SciPy's special functions and distributions, and the derivatives that SciPy lacks."""
