"""Derivatives of initial value problems, against closed forms and sensitivity equations."""

import math
import types

import numpy
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.links as L
import chainer_lite.numpy as np
from chainer_lite import Variable, grad, hessian, jacobian, jvp, value_and_grad, vjp
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.scipy import sparse
from chainer_lite.scipy.integrate import odeint, quad, solve_bvp, solve_ivp


def final(fun, y0, end=1.0, **options):
    return solve_ivp(fun, (0, end), y0, **options).y[:, -1]


def assert_slope(f, x, expected, rtol=1e-5):
    """In both modes."""
    assert_allclose([grad(f)(x), jvp(f, (x,), (1.0,))[1]], expected, rtol)


def sir(t, y, beta, gamma):
    s, i, _ = y
    return -beta * s * i, beta * s * i - gamma * i, gamma * i


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_the_result_is_scipys_and_the_derivative_the_odes(method):
    def solve(solver, k):
        return solver(lambda t, y: [-k * y[0] ** 2], (0, 2), [1.0], method)

    expected, results = solve(scipy.integrate.solve_ivp, 0.5), []

    def f(k):
        results.append(solve(solve_ivp, k))
        return results[0].y[0, -1]

    assert grad(f)(0.5) == pytest.approx(-0.5, 1e-4)
    assert type(results[0]) is type(expected)
    assert results[0].nfev == expected.nfev
    assert_array_equal(results[0].y.array, expected.y)


@pytest.mark.parametrize("count", [2, 60])
def test_an_epidemic_matches_differences(count):
    def loss(solver, x, **options):
        times = np.linspace(0, 8, count)
        y = solver(sir, (0, 8), [1 - x[2], x[2], 0], t_eval=times, args=x[:2], **options).y
        return np.sum(y[1] ** 2)

    def exact(x):
        return loss(scipy.integrate.solve_ivp, x, rtol=1e-11, atol=1e-13, method="DOP853")

    x = np.array([0.9, 0.3, 0.05])
    expected = [(exact(x + step) - exact(x - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    assert_allclose(grad(lambda x: loss(solve_ivp, x, rtol=1e-6))(x), expected, 2e-5)


def test_derivatives_to_the_third_order():
    def f(x):
        return final(lambda t, y: -x[0] * y**2, x[1:], rtol=1e-5)[0]

    def exact(x):
        return x[1] / (1 + x[0] * x[1])

    x = np.array([0.4, 0.7])
    assert_allclose(hessian(f)(x), hessian(exact)(x), 1e-4)
    third = [
        grad(lambda s, g=g: jvp(grad(lambda s: g(s * x)), (s,), (1.0,))[1]) for g in (f, exact)
    ]
    assert third[0](1.0) == pytest.approx(third[1](1.0), 1e-4)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_a_linear_system_from_zero(method):
    a = np.array([[-0.1, 6.0], [-6.0, -0.1]])
    actual = jacobian(lambda y0: final(lambda t, y: a @ y, y0, 2.0, method=method))(np.zeros(2))
    assert_allclose(actual, scipy.linalg.expm(2 * a), atol=2e-5)


def test_stiffness_that_the_state_does_not_show():
    def f(p):
        return final(lambda t, y: -1e7 * (y - p * math.cos(t)), [0.0])[0]

    assert_slope(f, 0.0, math.cos(1))


def test_a_fast_forcing_of_amplitude_zero():
    def f(p):
        return final(lambda t, y: [p * math.sin(30 * t)], [1.0])[0]

    assert_slope(f, 0.0, (1 - math.cos(30)) / 30, 1e-4)


@pytest.mark.parametrize("p", [0.0, 2.0])
def test_a_forcing_that_switches_on(p):
    def f(p):
        return final(lambda t, y: -y + p if t > 3 else -y, [0.0], 4.0)[0]

    assert_slope(f, p, 1 - math.exp(-1), 1e-3)


def test_a_pulse_that_scipy_has_seen_is_not_stepped_over():
    def f(p):
        def rate(y, t):
            return [p if 0.4 < t < 0.401 else 0.0]

        return odeint(rate, [0.0], [0, 0.4005, 1], tcrit=[0.4005])[-1, 0]

    assert_slope(f, 3.0, 1e-3)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_units_of_a_parameter_do_not_matter(unit):
    def f(p):
        return final(lambda t, y: -y + p * unit * math.cos(9 * t), [1.0])[0]

    assert_slope(f, 0.0, unit * (math.cos(9) + 9 * math.sin(9) - math.exp(-1)) / 82, 1e-4)


def test_a_tiny_atol_follows_a_decay():
    assert_slope(
        lambda y0: final(lambda t, y: -y, [y0], 30, atol=1e-20)[0], 1.0, math.exp(-30), 1e-4
    )


def test_a_state_below_atol_has_an_accurate_derivative():
    def f(k):
        return final(lambda t, y: [y[1], -k * k * y[0]], [1e-9, 0], 5.0)[0]

    assert_slope(f, 1.0, -5e-9 * math.sin(5), 1e-4)


@pytest.mark.parametrize("end", [1e6, 1e11])
def test_a_transient_that_is_far_shorter_than_the_span(end):
    def f(p):
        return final(lambda t, y: -1e4 * (y - p[0] - p[1]), [0.0], end, method="BDF")[0]

    assert_allclose(grad(f)(np.zeros(3)), [1, 1, 0], 1e-5)


def by_complex_steps(rate, y0, p, end):
    """The forward sensitivity equations, whose terms are exact to rounding."""

    def both(t, z):
        y, *columns = z.reshape(-1, len(y0))
        moved = zip(columns, numpy.diag(p), strict=True)
        slopes = [numpy.imag(rate(t, y + 1e-30j * s, p + 1e-30j * v)) * 1e30 for s, v in moved]
        return numpy.ravel([rate(t, y, p), *slopes])

    z0 = numpy.concatenate([y0, numpy.zeros(len(y0) * len(p))])
    z = scipy.integrate.solve_ivp(both, (0, end), z0, "LSODA", rtol=1e-10, atol=1e-14).y[:, -1]
    return z.reshape(-1, len(y0))[1:].T / p


def robertson(t, y, k):
    a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [c - a, a - b - c, b]


def van_der_pol(t, y, p):
    return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - p[1] * y[0]]


@pytest.mark.parametrize(
    ("rate", "y0", "p", "end"),
    [(robertson, [1.0, 0, 0], [0.04, 3e7, 1e4], 100.0), (van_der_pol, [2.0, 0], [300.0, 1], 100.0)],
)
def test_stiff_problems(rate, y0, p, end):
    def f(p):
        return final(rate, y0, end, args=(p,), method="Radau", rtol=1e-5, atol=1e-10)[0]

    p = np.array(p)
    expected = by_complex_steps(rate, y0, p, end)[0]
    assert_allclose(grad(f)(p), expected, 1e-4)
    assert_allclose(
        jvp(f, (p,), (p * [1, -2, 3][: len(p)],))[1], expected @ (p * [1, -2, 3][: len(p)]), 1e-4
    )


def test_a_second_derivative_of_a_stiff_problem():
    def f(k):
        return final(robertson, [1.0, 0, 0], 10.0, args=(k,), method="BDF")[0]

    k, v = np.array([0.04, 3e7, 1e4]), np.array([0.04, 0, 1e4])
    ahead, behind = [
        by_complex_steps(robertson, [1.0, 0, 0], k + h * v, 10.0)[0] for h in (1e-3, -1e-3)
    ]
    assert_allclose(chainer_lite.hvp(f, (k,), (v,)), (ahead - behind) / 2e-3, 1e-3)


def test_the_heat_equation_from_rest():
    n = 60
    a = (np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n)) * n**2

    def rate(t, u):
        du = np.empty(n)
        du[1:-1] = u[2:] - 2 * u[1:-1] + u[:-2]
        du[0], du[-1] = u[1] - 2 * u[0], u[-2] - 2 * u[-1]
        return du * n**2

    actual = grad(lambda u0: final(rate, u0, 0.1, method="BDF")[15])(np.zeros(n))
    assert_allclose(actual, scipy.linalg.expm(0.1 * a)[15], 1e-4)


def test_a_complex_state_backward_in_time():
    def f(w):
        return final(lambda t, y: 1j * w * y, [1 + 0j], -1.0)[0].imag

    assert_slope(f, 2.0, -math.cos(2))
    z = grad(lambda z: final(lambda t, y: z * y, [1 + 0j])[0].real)(np.array(0.3 + 1j))
    assert z == pytest.approx(numpy.exp(0.3 + 1j), 1e-5)


def test_vectorized_with_a_jacobian_and_numpys_own_zeros_like():
    def f(k):
        def rate(t, y):
            dy = numpy.zeros_like(y)
            dy[0, :] = -k * y[0, :]
            return dy

        return final(rate, [1.0], method="BDF", vectorized=True, jac=lambda t, y: [[-k]])[0]

    assert_slope(f, 1.0, -math.exp(-1))


def test_dense_output_and_times():
    def f(x):
        k, t0, t1, t = x
        result = solve_ivp(lambda t, y: k * t * y, (t0, t1), [1.0], dense_output=True, rtol=1e-5)
        return result.sol(t)[0] * result.y[0, -1] + result.t[-1] ** 2

    def exact(x):
        k, t0, t1, t = x
        return np.exp(k * (t**2 + t1**2 - 2 * t0**2) / 2) + t1**2

    x = np.array([0.5, 0.2, 0.6, 0.4])
    assert_allclose(grad(f)(x), grad(exact)(x), 1e-4)
    assert_allclose(chainer_lite.hvp(f, (x,), (x,)), hessian(exact)(x) @ x, 1e-4)


def test_odeint_by_its_times_with_its_options():
    def f(t):
        y, report = odeint(lambda t, y: -y, 1.0, t, tfirst=True, full_output=True)
        assert report["nst"][-1] > 0
        return y[-1, 0] + y[0, 0]

    assert_allclose(grad(f)(np.array([0.0, 0.5, 1.0])), np.array([1, 0, -1]) / math.e, 1e-6, 1e-9)


def test_a_terminal_event_moves_the_end():
    def ground(t, y):
        return y[0]

    ground.terminal = True

    def f(x):
        result = solve_ivp(lambda t, y: [y[1], -x[0]], (0, 9), [x[1], 0], events=ground)
        return result.t_events[0][0] + result.y[1, -1] * result.t[-1] + result.y_events[0][0, 1]

    def exact(x):
        return np.sqrt(2 * x[1] / x[0]) - 2 * x[1] - np.sqrt(2 * x[0] * x[1])

    x = np.array([9.8, 3.0])
    assert_allclose(grad(f)(x), grad(exact)(x), 1e-5)
    assert_allclose(jvp(grad(f), (x,), (x * x,))[1], hessian(exact)(x) @ (x * x), 1e-5)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, y, p: [-1.0 if y[0] > 0.5 else -2.0],
        lambda t, y, p: [-1.0 if t > p / 2 else 0.0],
        lambda t, y, p: np.sign(y - 0.5) - 2,
        lambda t, y, p: -1.0 - (y * 2) // 1,
        lambda t, y, p: [-3.0 - int(y[0] * 2)],
        lambda t, y, p: [np.arctan2(t - p / 2, -1.0)],
        lambda t, y, p: [np.log(-1 + 1j * (t - p / 2)).imag],
        lambda t, y, p: (y - 0.51) / abs(y - 0.51) - 2,
        lambda t, y, p: np.tanh((y - 0.5) * 1e13) - 2,
    ],
)
def test_a_jump_that_moves_with_a_traced_value_raises(rate):
    with pytest.raises(ArithmeticError, match=r"jumps.* moves with a traced value"):
        grad(lambda p: final(rate, [p], 0.6, args=(p,))[0])(0.9)


@pytest.mark.parametrize("kink", [lambda y: np.maximum(y, 1), lambda y: [max(y[0], 1)]])
def test_a_kink_has_a_first_derivative_and_refuses_the_second(kink):
    def f(y0):
        return final(lambda t, y: kink(y), [y0])[0]

    assert_slope(f, 0.5, math.exp(0.5), 1e-3)
    with pytest.raises(ArithmeticError, match="not smooth enough for order 2"):
        grad(grad(f))(0.5)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (lambda t, y, p: -1 - 0.5 * np.clip((y - p) * 1e4, -1, 1), 2 / 3),
        (lambda t, y, p: -1 - np.arctan((y - p) * 1e7) / np.pi, 2 / 3),
        (lambda t, y, p: [np.clip((t - p) * 1e5, -1, 1)], -2),
    ],
)
def test_a_steep_switch_is_not_stepped_over(rate, expected):
    """The references are the limits for a jump."""
    assert_slope(lambda p: final(rate, [1.3], args=(p,))[0], 0.7, expected, 1e-3)


def lotka_volterra(t, y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]


def test_a_gradient_is_refused_where_scipys_values_are_far_off():
    def f(p, **options):
        y = solve_ivp(lotka_volterra, (0, 15), [10.0, 5], t_eval=times, args=(p,), **options).y
        return np.sum(y**2)

    p, times = np.array([1.5, 1, 1, 3]), np.linspace(0, 15, 100)
    tight = {"rtol": 1e-12, "atol": 1e-14, "method": "DOP853"}
    expected = [(f(p + h, **tight) - f(p - h, **tight)) / 2e-6 for h in 1e-6 * np.eye(4)]
    assert_allclose(grad(f)(p, rtol=1e-8, atol=1e-10), expected, 1e-4)
    with pytest.raises(ArithmeticError, match="too far from the true one"):
        grad(f)(p)


def test_a_jacobian_of_many_outputs_traces_the_function_seldom():
    times, traced_calls = np.linspace(0, 5, 100), []

    class Decay:
        def __call__(self, y, t, p):
            traced_calls.extend([t] * isinstance(p, Variable))
            return -p[0] * y + p[1] * np.exp(-p[0] * t)

    def exact(p):
        return (1 + p[1] * times) * np.exp(-p[0] * times)

    p = np.array([0.8, 2.0])
    actual = jacobian(lambda p: odeint(Decay(), 1.0, times, (p,))[:, 0])(p)
    assert_allclose(actual, jacobian(exact)(p), 1e-6, 1e-9)
    assert 0 < len(traced_calls) < 100  # the two tangents take over a thousand rates


def test_a_function_that_catches_errors_gets_a_plain_time():
    def rate(t, y, k):
        try:
            return -k * y * math.exp(t)
        except Exception:
            return 0 * y

    expected = (1 - math.e) * math.exp(1 - math.e)
    assert_slope(lambda k: final(rate, [1.0], args=(k,))[0], 1.0, expected)


def test_a_failed_integration_has_values_but_no_derivative():
    value, pull_back = vjp(lambda y0: final(lambda t, y: y**2, [y0], 2.0)[0], 1.0)
    assert value > 1e6
    with pytest.raises(ArithmeticError, match="has failed"):
        pull_back(1.0)


def test_the_closure_counts_as_it_was_at_the_call():
    def f(ks):
        total, scale = 0, np.ones(1)
        for k in ks:
            total = total + final(lambda t, y: -k * scale * y, [1.0])[0]  # noqa: B023
            scale *= 2
        return total

    assert_allclose(grad(f)(np.ones(2)), [-math.exp(-1), -2 * math.exp(-2)], 1e-5)


def test_an_object_is_differentiated_and_keeps_what_its_method_stores():
    class Model:
        def __call__(self, t, y):
            self.calls += 1
            return -self.rates["k"] * y

    def f(k):
        model = Model()
        model.rates, model.calls = {"k": k}, 0
        result = solve_ivp(model, (0, 1), [1.0])
        assert model.calls == result.nfev
        return result.y[0, -1]

    assert_slope(f, 1.0, -math.exp(-1))


def test_a_buffer_of_the_closure_shows_what_was_written():
    def f(k):
        dy = np.zeros(2)

        def rate(y, t):
            dy[:] = -k * y[0], 7
            return dy

        y = odeint(rate, [1, 0], [0, 1])
        assert dy[1] == 7
        return y[-1, 0]

    assert_slope(f, 1.0, -math.exp(-1))


def test_growth_from_a_tiny_start():
    def f(k, **options):
        return final(lambda t, y: k * y, [1e-12], 25, **options)[0]

    assert_slope(lambda k: f(k, atol=1e-15), 1.0, 25e-12 * math.exp(25), 1e-4)
    with pytest.raises(ArithmeticError, match="too far from the true one"):
        grad(f)(1.0)  # under the default `atol`, SciPy's value is 7% of the true one


def test_state_that_is_out_of_reach_raises():
    settings = types.ModuleType("settings")

    def f(k):
        settings.k = k
        return final(lambda t, y: -settings.k * y, [1.0])[0]

    def g(y0):
        settings.k = 1.0
        y = final(lambda t, y: -settings.k * y, [y0])[0]
        settings.k = 2.0
        return y

    with pytest.raises(LostDerivative, match="Pass that value in `args`"):
        grad(f)(1.0)
    with pytest.raises(ArithmeticError, match="has changed since"):
        grad(g)(1.0)


def test_a_change_to_a_class_raises_though_no_rate_shows_it():
    class Model:
        rates = numpy.ones(1)

        def rate(self, t, y):
            return -self.slope() * y

        def slope(self):
            return self.rates[0]

    def f(y0):
        y = final(Model().rate, [y0])[0]
        Model.rates[0] += 1
        return y

    with pytest.raises(ArithmeticError, match="reads `rates` through a class or a module"):
        grad(f)(0.0)


def test_a_class_may_count_the_calls():
    class Model:
        calls = 0

        def __call__(self, t, y):
            type(self).calls += 1
            return -y

    assert_slope(lambda y0: final(Model(), final(Model(), [y0]))[0], 1.0, math.exp(-2))


def test_a_function_that_remembers_its_calls_raises():
    def f(k):
        state = {"is_on": False}

        def rate(t, y):
            state["is_on"] |= bool(t > 0.5)
            return -k * y * (1 + state["is_on"])

        return final(rate, [1.0], max_step=0.05)[0]

    with pytest.raises(ArithmeticError, match="remembers its calls"):
        grad(f)(1.0)


def test_scipys_objects_count_as_they_were_at_the_call():
    def f(y0):
        a = scipy.sparse.csr_array([[-1.0]])
        spline = scipy.interpolate.CubicSpline([0, 1], [0, 2])
        one = numpy.poly1d([1.0])
        y = final(lambda t, y: one(t) * spline(t) * (a @ y), [y0])[0]
        one.coeffs[0] = 7
        a.data *= 3
        spline.c *= 5
        return y

    assert_slope(f, 0.0, math.exp(-1))


def test_a_log_of_the_closure_holds_only_scipys_calls():
    def f(k):
        log = []
        result = solve_ivp(lambda t, y: log.append(t) or -k * y, (0, 1), [1.0])
        logs.append((log, result.nfev))
        return result.y[0, -1]

    logs = []
    grad(f)(1.0)
    assert len(logs[0][0]) == logs[0][1]


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_traced_sparse_matrix_serves_as_the_jacobian(is_constant):
    def f(k):
        a = sparse.diags_array([np.array([-k, -1.0])], offsets=[0], format="csc")
        jac = a if is_constant else lambda t, y: a
        return final(lambda t, y: a @ y, [1.0, 1.0], method="BDF", jac=jac)[0]

    assert_slope(f, 1.0, -math.exp(-1))


def test_a_neural_ode_gives_gradients_to_its_link():
    w = numpy.array([[-0.5, 1.0], [-1.0, 0.2]], numpy.float32)
    link = L.Linear(2, 2, nobias=True, initialW=w)
    y = final(lambda t, y: link(y[None].astype(numpy.float32))[0], [1.0, 0.0])
    assert type(y) is Variable
    F.sum(y).backward()
    expected = scipy.linalg.expm_frechet(w.T.astype(float), [[1, 0], [1, 0]], compute_expm=False)
    assert_allclose(link.W.grad, expected, 1e-4)


def test_constants_pass_through_a_transform():
    def f(x):
        rates = np.ones(1)
        return x * final(lambda t, y: np.array([-rates[0] * y[0]]), np.ones(1), rtol=1e-8)[0]

    assert grad(f)(2.0) == pytest.approx(math.exp(-1), 1e-5)


def test_quad_over_an_infinite_range_and_with_a_singular_end():
    def gaussian(a):
        return quad(lambda x: np.exp(-a * x * x), -np.inf, np.inf)[0]

    assert_slope(gaussian, 2.0, -math.sqrt(math.pi / 8) / 2, 1e-7)
    assert_slope(lambda a: quad(lambda x: x**a, 1, 0, epsrel=1e-5)[0], 0.5, 1 / 1.5**2)
    assert_slope(
        lambda p: quad(lambda x: p * math.sin(40 * x), 0, 1)[0], 0.0, (1 - math.cos(40)) / 40
    )


def test_quad_refuses_a_moving_jump_and_a_weight():
    with pytest.raises(ArithmeticError, match=r"jumps at 0\.3"):
        grad(lambda a: quad(lambda x: 1.0 if x < a else 0.0, 0, 1)[0])(0.3)
    with pytest.raises(ArithmeticError, match=r"jumps at 0\.3"):
        grad(lambda a: quad(lambda x: np.arctan2(x - a, -1.0), 0, 1)[0])(0.3)
    with pytest.raises(TypeError, match="`weight`"):
        grad(lambda a: quad(lambda x: a, 0, 1, weight="cos", wvar=1)[0])(0.3)


def test_solve_bvp_takes_constants_and_names_itself_for_a_traced_value():
    def slope(k):
        def rate(x, y):
            return np.vstack([y[1], -k * y[0]])

        def ends(a, b):
            return np.array([a[0], b[0] - 1])

        return solve_bvp(rate, ends, np.linspace(0, 1, 5), np.zeros((2, 5))).y[1, 0]

    assert value_and_grad(lambda x: x * slope(1.0))(1.0)[1] == pytest.approx(1 / math.sin(1), 1e-3)
    with pytest.raises(TypeError, match="solve_bvp"):
        grad(slope)(1.0)
