import statistics

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import testing
from chainer_lite.training.extensions import ParameterStatistics
from tests.helpers import f32, link_of
from tests.inspection.runs import observations_of, scripted_trainer

MAXIMUM = {"max": lambda x: x.max()}


@pytest.fixture
def report_of(tmp_path):
    def run(extension):
        last = observations_of(scripted_trainer(ch, tmp_path, 2, lambda _: None, extension))[-1]
        return {key: float(value) for key, value in last.items()}

    return run


def test_the_default_statistics(report_of):
    values = [0.0, 0.0, 1.0, 4.0, -3.0, 10.0]
    link = link_of(W=f32(*values).reshape(2, 3))
    link.name = "net"
    ranks = statistics.quantiles(values, n=10000, method="inclusive")
    expected = {"mean": 2, "std": statistics.pstdev(values), "min": -3, "max": 10, "zeros": 2}
    for index, rank in enumerate((13, 228, 1587, 5000, 8413, 9772, 9987)):
        expected[f"percentile/{index}"] = ranks[rank - 1]
    expected = {f"run/net/W/data/{name}": value for name, value in expected.items()}
    assert report_of(ParameterStatistics(link, prefix="run")) == pytest.approx(expected)


def test_an_interval_is_averaged_across_a_resume(xp, tmp_path):
    def make(stop):
        link = link_of(W=xp.zeros(1))
        extension = ParameterStatistics(link, MAXIMUM, trigger=(3, "iteration"))
        return scripted_trainer(ch, tmp_path, stop, lambda i: link.W.array.fill(i), extension)

    first, resumed = make(4), make(6)
    first.run()
    testing.save_and_load_npz(first, resumed)
    assert observations_of(resumed) == [{}, {"None/W/data/max": 5}]


def test_gradients_are_unscaled_and_what_has_no_values_is_left_out(xp, report_of):
    link = link_of(W=xp.ones(2), unused=xp.ones(1), empty=xp.ones(0))
    F.sum(3 * link.W).backward(loss_scale=8)
    extension = ParameterStatistics([link, ch.links.Linear(2)], MAXIMUM, report_params=False)
    assert report_of(extension) == {"None/W/grad/max": 3}
    assert link.W.grad.tolist() == [24, 24]


def test_float16_does_not_overflow(report_of):
    link = link_of(W=np.array([-60000, 60000], np.float16))
    assert report_of(ParameterStatistics(link))["None/W/data/std"] == pytest.approx(60000)


def test_unnamed_links_are_kept_apart(report_of):
    links = [link_of(W=f32(1)), link_of(W=f32(2)), link_of(V=f32(3))]
    expected = {"None/W/data/max": 1, "None_1/W/data/max": 2, "None/V/data/max": 3}
    assert report_of(ParameterStatistics(links, MAXIMUM)) == expected


@pytest.mark.parametrize(("skip", "expected"), [(False, 2), (True, np.nan)])
def test_a_registered_statistic_and_nan(skip, expected, report_of):
    link = link_of(W=f32(np.nan, 1), b=f32(1))
    link.b.grad = f32(1)
    extension = ParameterStatistics(link, None, report_grads=False, skip_nan_params=skip)
    extension.register_statistics("len", len)
    np.testing.assert_equal(
        report_of(extension), {"None/W/data/len": expected, "None/b/data/len": 1}
    )


def test_registering_changes_no_other_extension():
    ParameterStatistics(ch.Link()).register_statistics("len", len)
    assert "len" not in ParameterStatistics.default_statistics


def test_bad_arguments(report_of):
    with pytest.raises(TypeError, match="takes links, not a Variable"):
        ParameterStatistics(ch.Variable(f32(1)))
    with pytest.raises(ValueError, match="not 'mean'"):
        ParameterStatistics(ch.Link(), "mean")
    with pytest.raises(TypeError, match="'None/W/data/text' must be real numbers"):
        report_of(ParameterStatistics(link_of(W=f32(1)), {"text": str}))
