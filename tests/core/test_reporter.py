import numpy as np
import pytest

import chainer_lite
from chainer_lite import DictSummary, Reporter, Summary, Variable, report
from tests.helpers import assert_close, copy_state, f32


def test_reports_go_to_the_innermost_scope():
    reporter, observer, inner = Reporter(), chainer_lite.Link(), {}
    reporter.add_observers("main", [("/layer", observer)])
    report({"lost": 0})
    with reporter:
        report({"a": 1}, observer)
        with chainer_lite.report_scope(inner):
            report({"b": 2})
        with pytest.raises(KeyError, match="not an observer"):
            report({"c": 3}, object())
    assert (reporter.observation, inner) == ({"main/layer/a": 1}, {"b": 2})
    with pytest.raises(IndexError, match="No Reporter"):
        chainer_lite.get_current_reporter()


@pytest.mark.parametrize("keep", [False, True])
def test_a_reported_variable_loses_its_graph(keep):
    reporter, y = Reporter(), Variable(f32(1)) * 2
    with chainer_lite.using_config("keep_graph_on_report", keep):
        reporter.report({"y": y})
    assert (reporter.observation["y"].creator is y.creator) == keep


def test_summary_matches_numpy_even_for_float16(xp):
    values, weights, summary = [60000, 50000, 40000], [1, 2, 3], Summary()
    for value, weight in zip(values, weights, strict=True):
        summary.add(xp.array(value, "e"), weight)
    repeated = np.repeat(np.array(values, "e").astype("d"), weights)
    assert_close(
        [float(value) for value in summary.make_statistics()], [repeated.mean(), repeated.std()]
    )


def test_dict_summary():
    summary, loaded = DictSummary(), DictSummary()
    summary.add({"a": 1, "b": (Variable(np.array(2.0)), 3), "vector": f32(1, 2), "text": "x"})
    summary.add({"a": 3})
    loaded.add({"stale": 1})
    assert copy_state(summary, loaded)[:2] == ["_names", "_summaries/0/_n"]
    assert loaded.make_statistics() == {"a": 2, "a.std": 1, "b": 2, "b.std": 0}
    with pytest.raises(ValueError, match="weight"):
        summary.add({"a": (1, f32(1, 2))})


def test_a_tuple_that_is_no_pair_is_skipped():
    summary = chainer_lite.DictSummary()
    summary.add({"shape": (2, 3, 4), "nothing": (), "loss": (5, 2)})
    assert summary.compute_mean() == {"loss": 5}


@pytest.mark.parametrize("keeps_graph", [False, True])
def test_a_batched_value_is_reported_as_its_mean_over_the_examples(keeps_graph):
    def example(x, count):
        chainer_lite.report({"x": x, "count": count, "shared": 7, "pair": (x[0], count)})
        reporter.report({"list": [x[1], 2]})
        return x

    x, counts = np.random.rand(2, 3, 4), np.arange(6).reshape(2, 3)
    inputs = chainer_lite.Variable(x)
    with chainer_lite.Reporter() as reporter:  # noqa: SIM117
        with chainer_lite.using_config("keep_graph_on_report", keeps_graph):
            chainer_lite.vmap(chainer_lite.vmap(example))(inputs, counts)
    observation, summary = reporter.observation, chainer_lite.DictSummary()
    np.testing.assert_allclose(observation["x"].array, x.mean((0, 1)))
    np.testing.assert_allclose(observation["list"][0].array, x[..., 1].mean())
    summary.add(observation)
    pair = np.average(x[..., 0], weights=counts)
    assert summary.compute_mean() == pytest.approx({"count": 2.5, "shared": 7, "pair": pair})
    assert observation["x"].requires_grad == keeps_graph
    if keeps_graph:
        observation["x"][0].backward()
        np.testing.assert_allclose(inputs.grad[..., 0], 1 / 6)
