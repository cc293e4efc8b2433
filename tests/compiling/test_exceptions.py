"""A replay that raises leaves what the eager call would."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.compiler.capture.shadow import Shadow
from tests.compiling.scenarios import (
    CALLS,
    agrees,
    labels,
    matrix,
    same,
    trainer_parts,
    vector,
)

pytestmark = pytest.mark.filterwarnings("ignore:compile:RuntimeWarning")


@pytest.mark.filterwarnings("ignore:All parameters are frozen")
def test_finally_runs_when_a_replay_raises():
    def scenario(wrap):
        optimizer = chainer_lite.optimizers.SGD().setup(model := L.Linear(3, 2))

        @contextlib.contextmanager
        def frozen():
            model.disable_update()
            try:
                yield
            finally:
                model.enable_update()

        @wrap
        def step(x, t):
            with frozen():
                optimizer.update(lambda: F.sum(model(x[None])))
                return x[t]

        for i in range(7):
            with contextlib.suppress(IndexError):
                step(vector(), np.array([9 if i == 5 else 1]))
            yield model.update_enabled

    same(scenario)


def test_a_write_before_an_op_that_raises_is_made():
    def scenario(wrap):
        state = SimpleNamespace(tries=0)

        @wrap
        def step(a):
            state.tries += 1
            return np.linalg.inv(a)

        for i in range(6):
            with contextlib.suppress(np.linalg.LinAlgError):
                step(np.eye(2) * (i != 4))
            yield state.tries

    same(scenario)


def test_a_check_by_cholesky_still_raises():
    step = chainer_lite.compile(lambda a: (np.linalg.cholesky(a), a * 2)[1])
    for _ in range(3):
        step(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        step(-np.eye(2))


def test_calls_that_raise_stop_being_traced():
    @chainer_lite.compile
    def step(x):
        raise StopIteration

    for _ in range(100):
        with contextlib.suppress(StopIteration):
            step(vector())
    assert "100 traced" not in step.explain()


def test_an_interrupt_leaves_no_global_type(monkeypatch):
    def interrupted(self, instruction):
        if self.restore is not None:
            raise KeyboardInterrupt

    monkeypatch.setattr(Shadow, "note_operands", interrupted)
    exec("def step(x): return type(x)", scope := {"__name__": "script"})
    with pytest.raises(KeyboardInterrupt):
        chainer_lite.compile(scope["step"])(vector())
    assert "type" not in scope


@agrees
def test_finally_restores_weights_when_an_op_raises(wrap):
    model, average = L.Linear(3, 2), matrix(0)[:2]

    @contextlib.contextmanager
    def averaged():
        trained, model.W.array = model.W.array, average
        try:
            yield
        finally:
            model.W.array = trained

    @wrap
    def evaluate(x, t):
        with averaged():
            return F.softmax_cross_entropy(model(x), t).array

    for i in CALLS:
        with contextlib.suppress(Exception):
            evaluate(matrix(i), labels(bad=i == 7))
    return model.W.array


@agrees
def test_finally_runs_when_a_hook_raises(wrap):
    state, seen = {}, []

    def hook(optimizer):
        if len(seen) == 7:
            raise ValueError

    _, update = trainer_parts(hook)

    @wrap
    def step(x):
        state["busy"] = True
        try:
            update(x)
        finally:
            state["busy"] = False

    for i in CALLS:
        with contextlib.suppress(ValueError):
            step(matrix(i))
        seen.append(state["busy"])
    return seen


@agrees
def test_writes_before_an_exception_are_kept(wrap):
    model, state = L.Linear(3, 2), {"tried": 0, "log": []}

    @wrap
    def f(x, t):
        state["tried"] += 1
        state["log"].append("start")
        return F.softmax_cross_entropy(model(x), t)

    for i in CALLS:
        with contextlib.suppress(Exception):
            f(matrix(i), labels(bad=i == 7))
    return state["tried"], len(state["log"])


def test_an_undo_never_loses_what_an_op_has_written():
    class Positives(chainer_lite.FunctionNode):
        def forward(self, inputs):
            logs[-1].append("op")
            return (inputs[0][inputs[0] > 0],)

    def step(x):
        logs[0].append("call")
        return F.sum(Positives().apply((x,))[0])

    logs, compiled = [[], []], chainer_lite.compile(step)
    assert [float(compiled(vector(shift))) for shift in (0, 0, 0, -2)] == [6, 6, 6, 1]
    assert logs == [["call"] * 4, ["op"] * 4]

    logs, compiled = [[]], chainer_lite.compile(step)
    [compiled(vector()) for _ in range(3)]
    with pytest.raises(RuntimeError, match="cannot start again eagerly"):
        compiled(vector(-2))
    assert logs == [["call", "op"] * 4]


def test_errstate_around_the_call_stops_a_nan_update():
    pytest.importorskip("numba")

    def scenario(wrap):
        m = L.Linear(3, 3)
        optimizer = chainer_lite.optimizers.SGD(0.01).setup(m)
        step = wrap(lambda x: optimizer.update(lambda: F.sum(m(F.log(x) * 2 + 1))))
        for i in range(7):
            try:
                with np.errstate(invalid="raise"):
                    step(chainer_lite.Variable(matrix(i) if i == 5 else abs(matrix(i))))
            except FloatingPointError:
                yield "skipped"
            yield bool(np.isfinite(m.W.array).all())

    same(scenario)


def test_errstate_around_the_call_keeps_an_unused_check():
    def f(x):
        np.log(x)
        return x + 1

    def scenario(wrap):
        g = wrap(f)
        for i in range(7):
            try:
                with np.errstate(invalid="raise"):
                    yield g(matrix(i) if i == 5 else abs(matrix(i)))
            except FloatingPointError:
                yield "raised"

    same(scenario)


def test_an_own_op_that_raises_into_a_handler_runs_once():
    def scenario(wrap):
        calls = []

        class Simulator(chainer_lite.FunctionNode):
            def forward(self, inputs):
                calls.append(1)
                if len(calls) == 5:
                    raise TimeoutError
                return (inputs[0] * 2,)

        @wrap
        def f(x):
            try:
                return Simulator().apply((x,))[0]
            except TimeoutError:
                return "timed out"

        for i in range(7):
            yield f(matrix(i)), len(calls)

    same(scenario)


def test_a_rerun_keeps_an_own_ops_write_to_a_computed_array():
    class Double(chainer_lite.FunctionNode):
        def forward(self, inputs):
            inputs[0][...] *= 2
            return (inputs[0].copy(),)

    def f(x, t):
        h = x + 1
        Double().apply((h,))
        try:
            return F.softmax_cross_entropy(h, t)
        except (ValueError, IndexError):
            return h

    def scenario(wrap):
        g = wrap(f)
        return [g(matrix(i), labels(i == 5)) for i in range(7)]

    same(scenario)
