"""Interpolants' options and edges, against SciPy and differences of its values."""

import copy
import pickle

import numpy as np
import pytest
import scipy.interpolate

import chainer_lite
from chainer_lite import grad, vjp, vmap
from chainer_lite.scipy import integrate, interpolate
from tests.scipy_rules.comparing import assert_like_scipy

X = np.array([0.0, 0.7, 1.1, 2.0, 3.2, 3.5, 4.4])
Y = np.array([0.3, 1.0, 4.0, -1.0, -1.5, 2.0, 2.1])
POINTS = np.array([[-0.6, 0.2, 0.95], [1.7, 3.9, 9.3]])
ALL = np.concatenate([X, Y, POINTS.ravel()])
KINDS = [
    "linear",
    "nearest",
    "nearest-up",
    "previous",
    "next",
    "zero",
    "slinear",
    "quadratic",
    3,
    5,
]


def parts(z, n=7):
    return z[:n], z[7 : 7 + n], z[14:].reshape(2, 3)


@pytest.mark.parametrize("n", [2, 3, 6])
@pytest.mark.parametrize(
    "ends", ["not-a-knot", "natural", "periodic", ("clamped", "not-a-knot"), ((2, 0.5), (1, 2j))]
)
def test_the_ends_of_a_cubic_spline(ends, n):
    def f(np, sp, z):
        x, y, points = parts(z, n)
        y = np.append(y[:-1], y[0]) if ends == "periodic" else y * (1 + 1j)
        return sp.interpolate.CubicSpline(x, y, bc_type=ends)(points)

    assert_like_scipy(f, ALL)


@pytest.mark.parametrize("extrapolate", [True, False, "periodic"])
def test_the_calculus_of_pieces(extrapolate):
    def f(np, sp, z):
        x, y, points = parts(z)
        curve = sp.interpolate.PchipInterpolator(x, np.stack([y, y**2]), 1, extrapolate)
        made = [curve.derivative(2), curve.derivative(4), curve.antiderivative(2)]
        values = [
            curve(points, 3),
            *[other(points) for other in made],
            curve(points[0, 1]),
            curve.c,
        ]
        areas = [curve.integrate(points[1, 1], points[0, 1]), curve.integrate(z[14], z[19])]
        return np.concatenate([np.ravel(y) for y in values + areas])

    assert_like_scipy(f, ALL)


@pytest.mark.parametrize("y", [[0, 1, 9.0], [0, 1, -9.0], [1, 2.0]])
def test_pchip_limits_the_slopes_at_its_ends(y):
    assert_like_scipy(
        lambda np, sp, y: np.stack(
            sp.interpolate.pchip_interpolate(X[: len(y)], y, POINTS, [0, 1])
        ),
        y,
    )


def test_flat_data_gives_pchip_a_finite_gradient():
    gradient = grad(lambda y: interpolate.PchipInterpolator(X, y)(0.35))(np.ones(7))
    np.testing.assert_allclose(gradient, [0.5, 0.5, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("fill", ["extrapolate", np.nan])
@pytest.mark.parametrize("kind", KINDS)
def test_the_kinds_of_interp1d(kind, fill):
    def f(np, sp, z):
        x, y, points = parts(z)
        options = {"kind": kind, "bounds_error": False, "fill_value": fill}
        traced = sp.interpolate.interp1d(np.roll(x, 2), np.roll(y, 2), **options)
        plain = sp.interpolate.interp1d(X, Y[None, :, None] * [[[1, 1j]]], axis=1, **options)
        return np.append(traced(points), plain(points))

    assert_like_scipy(f, ALL)


@pytest.mark.parametrize("kind", KINDS[:6])
def test_interp1d_at_knots_and_midpoints(kind):
    x, y, points = [0, 1, 2, 3, 5], [1, np.nan, 3, 4, 9], np.arange(0, 5.1, 0.5)
    actual = vjp(interpolate.interp1d(x, y, kind), points)[0]
    np.testing.assert_array_equal(actual, scipy.interpolate.interp1d(x, y, kind)(points))


@pytest.mark.parametrize("k", [0, 1, 2, 3])
def test_the_derivatives_of_a_b_spline(k):
    def f(np, sp, z):
        x, y, points = parts(z)
        made = sp.interpolate.make_interp_spline(x, y, k)
        plain = sp.interpolate.make_interp_spline(X, Y, k).antiderivative()
        built = sp.interpolate.BSpline(made.t, made.c, k, False)
        return np.stack([made(points, 1), plain(points, 2), built(points)])

    assert_like_scipy(f, ALL)


def test_a_falling_grid_with_a_fill_value():
    def f(np, sp, z):
        x, y, points = parts(z)
        values = y[:, None, None] ** np.arange(6).reshape(3, 2)
        grid = sp.interpolate.RegularGridInterpolator((x, [4, 2, 0]), values, "linear", False, z[0])
        return grid(points.reshape(3, 2))

    assert_like_scipy(f, ALL)


def test_later_writes_show_just_where_scipy_shares_memory():
    def f(np, sp, y):
        y, constant = np.array(y), np.array(Y)
        made = [sp.interpolate.CubicSpline(X, y), sp.interpolate.interp1d(X, y)]
        made += [sp.interpolate.make_interp_spline(X, z, 1) for z in (y, constant)]
        made += [sp.interpolate.RegularGridInterpolator((X[::-1],), z) for z in (y, constant)]
        made += [sp.interpolate.PPoly(y[None, 1:], X), copy.copy(made[0])]
        y *= y
        constant *= 2
        made[0].c *= 3
        return np.concatenate([table([1.5]) for table in made])

    assert_like_scipy(f, Y)


TABLES = {
    "CubicSpline": lambda m: m.CubicSpline(X, Y),
    "Akima1DInterpolator": lambda m: m.Akima1DInterpolator(X, Y),
    "interp1d": lambda m: m.interp1d(X, Y),
    "BSpline": lambda m: m.make_interp_spline(X, Y),
    "RegularGridInterpolator": lambda m: m.RegularGridInterpolator((X,), Y),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_plain_table_is_scipys_and_takes_traced_points(name):
    table, reference = TABLES[name](interpolate), TABLES[name](scipy.interpolate)
    assert isinstance(table, getattr(scipy.interpolate, name))
    assert isinstance(reference, getattr(interpolate, name))
    table, points = pickle.loads(pickle.dumps(table)), np.array([[0.3], [1.5], [2.4], [4.0]])
    np.testing.assert_array_equal(table(points), reference(points), strict=True)
    slopes = np.ravel(reference(points + 1e-6) - reference(points - 1e-6)) / 2e-6
    slope = grad(lambda t: table(t).sum())
    np.testing.assert_allclose(vmap(slope)(points).ravel(), slopes, 1e-7)
    compiled = chainer_lite.compile(slope, strict=True)
    with chainer_lite.using_config("use_numba", "never"):
        np.testing.assert_allclose(np.ravel([compiled(t) for t in points]), slopes, 1e-7)


def test_tables_in_the_right_hand_side_of_an_ode():
    decay = interpolate.interp1d([0, 9], [0, 9])

    def final(p):
        rate = interpolate.CubicSpline([0, 0.1], p[1:])
        ode = integrate.solve_ivp(lambda t, y: -rate(t) * decay(y), (0, 0.1), p[:1], rtol=1e-6)
        return ode.y[0, -1]

    expected = np.exp(-0.15) * np.array([1, -0.1, -0.1])
    np.testing.assert_allclose(grad(final)(np.array([2.0, 1, 2])), expected, 1e-5)


def test_constants_made_in_a_transform_keep_every_method():
    def f(s):
        x = chainer_lite.numpy.linspace(0, 3, 4)
        return s * interpolate.CubicSpline(x, x - 1.5).roots(extrapolate=False)[0]

    assert grad(f)(1.0) == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("CubicSpline(X, y).roots()", TypeError, "CubicSpline.roots"),
        ("CubicSpline(X, Y).solve(y[0])", TypeError, "CubicSpline.solve"),
        ("CubicSpline(X, y).extend(np.ones((4, 1)), [9])", TypeError, "extend"),
        ("setattr(CubicSpline(X, y), 'c', 0)", TypeError, "setting `c`"),
        ("Akima1DInterpolator(X, y)", TypeError, "Akima1DInterpolator"),
        ("make_interp_spline(X, y, bc_type='natural')", TypeError, "bc_type"),
        ("make_interp_spline(X, y).integrate(0, 1)", TypeError, "BSpline.integrate"),
        ("RegularGridInterpolator((X,), y)([1], 'cubic')", TypeError, "RegularGridInterpolator"),
        ("UnivariateSpline(X, y)", TypeError, "scipy.interpolate"),
        ("PPoly(np.ones((2, 1)), [1, 0])(y)", ValueError, "must increase"),
        ("CubicSpline(y, X)", ValueError, "strictly increasing"),
        ("CubicSpline(X, y + np.inf)", ValueError, "finite"),
        ("CubicSpline(X, y, bc_type='periodic')", ValueError, "first and last"),
        ("CubicSpline(X, y, bc_type=('periodic', 'natural'))", ValueError, "an end of"),
        ("interp1d(X, Y)(y)", ValueError, "below the interpolation range"),
        ("RegularGridInterpolator((X,), Y)(y)", ValueError, "out of bounds"),
    ],
)
def test_refusals(call, error, message):
    names = {**globals(), **{name: getattr(interpolate, name) for name in interpolate.__all__}}
    with pytest.raises(error, match=message):
        vjp(lambda y: eval(call, {**names, "y": y}), Y)
