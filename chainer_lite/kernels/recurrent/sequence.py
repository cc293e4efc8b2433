"""Running a cell over packed sequences, forward or backward in time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.kernels.arrays.packed import step_rows, with_rest
from chainer_lite.kernels.cuda import cublas
from chainer_lite.kernels.linalg.matmul import product, product_with
from chainer_lite.kernels.recurrent.cells import Arrays, Cell
from chainer_lite.kernels.registry import PURE, kernel


def _projection(
    cell: Cell, sizes: Shape, x: Array, W: Array, b: Array
) -> Callable[[slice, Array], Array]:
    """A function from a step's rows and h to the cell's `lateral`."""
    if not isinstance(
        x, np.ndarray
    ):  # all but the product is done beforehand, so a step takes one launch
        starts = x + b if cell.sums_projections else array_module(x).broadcast_to(b, x.shape).copy()
        return lambda rows, h: cublas.multiply(h, W.T, starts[rows], adds=True)

    linear = product_with(W.T, b, sizes)

    def project(rows: slice, h: Array) -> Array:
        lateral = linear(h)
        if cell.sums_projections:
            lateral += x[rows]
        return lateral

    return project


@kernel(PURE, "numpy numba cupy", view="maybe")
def run(
    cell: Cell, sizes: Shape, reverse: bool, x: Array, W: Array, b: Array, states: Arrays
) -> tuple[Arrays, tuple[Arrays, ...]]:
    """Return every step's h, packed, followed by the final states; and what `run_back` needs.

    x is already projected. W and b project h.
    """
    order = -1 if reverse else 1
    hs, history, project = [], [], _projection(cell, sizes, x, W, b)
    for rows in step_rows(sizes)[::order]:
        active = tuple([state[: rows.stop - rows.start] for state in states])
        new, saved = cell.step(x[rows], project(rows, active[0]), active)
        hs.append(new[0])
        history.append((active[0], *saved))
        states = tuple(map(with_rest, new, states))
    return (array_module(x).concatenate(hs[::order]), *states), tuple(history[::order])


@kernel(PURE, "numpy numba cupy", view="maybe")
def run_back(
    cell: Cell,
    sizes: Shape,
    reverse: bool,
    W: Array,
    history: tuple[Arrays, ...],
    ghs: Array,
    gstates: Arrays,
) -> Arrays:
    """Return the gradients of x, W, b and the initial states."""
    xp = array_module(W)
    gx = xp.empty((len(ghs), len(W)), W.dtype)
    glateral = gx if cell.sums_projections else xp.empty_like(gx)
    steps = list(zip(step_rows(sizes), history, strict=True))
    project_back = product_with(W, None, sizes)
    for rows, saved in steps if reverse else reversed(steps):
        gh, *others = [gradient[: rows.stop - rows.start] for gradient in gstates]
        own = glateral[rows]
        direct, *others = cell.step_back(gx[rows], own, (gh + ghs[rows], *others), saved[1:])
        gh = project_back(own)
        if direct is not None:
            gh += direct
        gstates = tuple(map(with_rest, (gh, *others), gstates))
    previous_hs = xp.concatenate([saved[0] for saved in history])
    return gx, product(glateral.T, previous_hs), glateral.sum(0), *gstates
