"""Derivatives of SciPy's solvers, which take a function and call it back.

SciPy solves the problem on plain arrays. Each derivative of the solution is then a problem of its
own, which is solved when it is asked for, with the function's derivatives.
"""
