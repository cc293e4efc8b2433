import gc
import sys
import weakref
from unittest import mock

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import serializers, testing
from chainer_lite.training.extensions import PlotReport, VariableStatisticsPlot, figures
from tests.helpers import assert_close, f32, link_of
from tests.inspection.runs import scripted_trainer
from tests.test_package import run_python

pytest.importorskip("matplotlib")


@pytest.fixture
def drawn(monkeypatch):
    """What each figure shows, in place of its file: for each axes, the points by label."""
    pictures = []

    def note(figure, path):
        pictures.append(list(map(contents, figure.axes)))

    monkeypatch.setattr(figures, "save_figure", note)
    return pictures


def contents(axes):
    shown = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    for band in axes.collections:
        corners = {tuple(corner) for path in band.get_paths() for corner in path.vertices.tolist()}
        shown[band.get_label()] = sorted(map(list, corners))
    return shown


def squares(i):
    return {"a": ch.Variable(np.array(i * i, np.float32)), "x": -i} | ({"b": 7} if i == 4 else {})


@pytest.mark.parametrize(
    ("x_key", "xs"), [("iteration", (2, 4)), ("epoch", (1, 2)), ("x", (-1.5, -3.5))]
)
def test_points_are_means_over_the_intervals(x_key, xs, drawn, tmp_path):
    scripted_trainer(ch, tmp_path, 5, squares, PlotReport(["a", "b", "never"], x_key)).run()
    assert drawn == [
        [{"a": [[xs[0], 2.5]]}],
        [{"a": [[xs[0], 2.5], [xs[1], 12.5]], "b": [[xs[1], 7]]}],
    ]


def test_postprocess_and_the_options(tmp_path):
    seen = []

    def postprocess(figure, axes, summary):
        axes.axhline(1, label="goal")
        seen.append((axes, summary.compute_mean()))

    plot = PlotReport(
        "_a", postprocess=postprocess, marker="o", grid=False, file_name="{epoch}.svg"
    )
    scripted_trainer(ch, tmp_path, 2, lambda i: {"_a": i}, plot).run()
    ((axes, means),) = seen
    assert means == {"_a": 1.5}
    assert [text.get_text().strip() for text in axes.get_legend().texts] == ["_a", "goal"]
    assert (axes.get_xlabel(), axes.lines[0].get_marker()) == ("iteration", "o")
    assert not axes.get_xgridlines()[0].get_visible()
    assert "<svg" in (tmp_path / "1.svg").read_text()


def test_a_missing_x_key_is_named(tmp_path):
    with pytest.raises(KeyError, match="x_key 'epochs' was not reported"):
        scripted_trainer(ch, tmp_path, 2, squares, PlotReport("a", "epochs")).run()


def test_without_points_there_is_no_picture(tmp_path):
    scripted_trainer(ch, tmp_path, 2, squares, PlotReport(None), PlotReport("never")).run()
    assert not list(tmp_path.iterdir())


def test_a_plot_that_chainer_saved_goes_on(drawn, tmp_path):
    plot = PlotReport("a")
    serializers.NpzDeserializer({"_plot_plot.png": np.array('{"a": [[0, 0.5]]}')}).load(plot)
    scripted_trainer(ch, tmp_path, 2, squares, plot).run()
    assert drawn == [[{"a": [[0, 0.5], [2, 2.5]]}]]


@pytest.mark.parametrize("save_and_load", [testing.save_and_load_npz, testing.save_and_load_hdf5])
def test_both_plots_continue_exactly_from_the_middle_of_an_interval(save_and_load, drawn, tmp_path):
    def make(stop):
        x, every = ch.Variable(f32(0, 0)), (10, "iteration")

        def step(i):
            x.array = f32(i, i * i)
            return squares(i)

        plots = (
            PlotReport("a", trigger=every),
            VariableStatisticsPlot(x, 6, True, False, trigger=every),
        )
        return scripted_trainer(ch, tmp_path, stop, step, *plots)

    make(20).run()
    first, resumed = make(13), make(20)
    first.run()
    save_and_load(first, resumed)
    resumed.run()
    assert len(drawn) == 8
    assert drawn[4:] == drawn[:4]


def test_statistics_are_of_all_values_together(xp, drawn, tmp_path):
    link, x = link_of(W=xp.asarray(f32(0, 1, 2))), ch.Variable(xp.asarray(f32(3, 9)))
    x.grad = xp.asarray(f32(-1, 5))
    targets = [link, x, link.W, ch.links.Linear(None, 1, nobias=True)]
    plot = VariableStatisticsPlot(targets, percentile_sigmas=(75, 50, 0), trigger=(1, "iteration"))
    scripted_trainer(ch, tmp_path, 1, lambda _: None, plot).run()
    ((data, grad, data_ranks, grad_ranks),) = drawn
    assert data["mean"] == [[1, 3]]
    assert_close(np.array(data["± std"]), np.array([[1, 3 - 10**0.5], [1, 3 + 10**0.5]]))
    assert grad == {"mean": [[1, 2]], "± std": [[1, -1], [1, 5]]}
    assert data_ranks == {"50%": [[1, 2]], "0 to 75%": [[1, 0], [1, 3]]}
    assert grad_ranks == {"50%": [[1, 2]], "0 to 75%": [[1, -1], [1, 3.5]]}


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"report_data": False, "plot_mean": False, "percentile_sigmas": None}, [["std"]]),
        ({"report_grad": False, "plot_std": False, "percentile_sigmas": 5}, [["mean"], ["5%"]]),
        ({"plot_mean": False, "plot_std": False, "percentile_sigmas": (1, 9)}, [["1 to 9%"]] * 2),
    ],
)
def test_only_what_was_asked_for_is_drawn(options, labels, drawn, tmp_path):
    plot = VariableStatisticsPlot(link_of(W=f32(1, 2)), **options)
    scripted_trainer(ch, tmp_path, 2, lambda _: None, plot).run()
    assert list(map(list, drawn[0])) == labels


def test_the_sample_is_uniform_and_leaves_numpys_generator_alone(drawn, tmp_path):
    def make(size, stop):
        x = ch.Variable(f32(1))
        plot = VariableStatisticsPlot(x, size, True, False, True, False, None, (stop, "iteration"))
        return scripted_trainer(ch, tmp_path, stop, lambda _: None, plot)

    first, smaller = make(200, 1000), make(20, 1001)
    first.run()
    assert np.random.rand() == np.random.RandomState(0).rand()
    iterations = [iteration for iteration, _ in drawn[0][0]["mean"]]
    assert iterations == sorted(set(iterations))
    counts, _ = np.histogram(iterations, 5, (1, 1000))
    assert sum(counts) == 200
    assert np.abs(counts - 40).max() < 3 * 5.1  # the hypergeometric standard deviation
    testing.save_and_load_npz(first, smaller)
    smaller.run()
    assert len(drawn[1][0]["mean"]) == 20


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"targets": f32(1)}, TypeError, "Variable or a Link"),
        ({"max_sample_size": 0}, ValueError, "max_sample_size"),
        ({"percentile_sigmas": (1, 101)}, ValueError, "0 to 100"),
        ({"report_data": False, "report_grad": False}, ValueError, "nothing to plot"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        VariableStatisticsPlot(**{"targets": ch.Link(), **options})


def test_files_of_a_diverged_run_and_no_figure_outlives_them(tmp_path):
    references = []
    plots = (
        PlotReport("a", postprocess=lambda figure, *_: references.append(weakref.ref(figure))),
        VariableStatisticsPlot(ch.Variable(f32(np.inf, 1)), filename="values"),
    )
    trainer = scripted_trainer(ch, tmp_path, 2, lambda _: {"a": np.nan}, *plots)
    trainer.run()
    starts = {path.name: path.read_bytes()[:4] for path in tmp_path.iterdir()}
    assert starts == {"plot.png": b"\x89PNG", "values.png": b"\x89PNG"}
    gc.collect()
    assert [reference() for reference in references] == [None]


def test_pyplot_and_its_backend_are_not_touched(tmp_path):
    result = run_python(
        f"""
import sys, chainer_lite as ch
from chainer_lite.training import extensions as E
print("matplotlib" in sys.modules)
plots = E.PlotReport("epoch"), E.VariableStatisticsPlot(ch.links.Linear(2, 2))
trainer = ch.testing.get_trainer_with_mock_updater(extensions=plots)
trainer.out = {str(tmp_path)!r}
trainer.run()
print("matplotlib.pyplot" in sys.modules, sys.modules["matplotlib"].rcParams["backend"])
""",
        MPLBACKEND="TkAgg",
    )
    assert result.stdout.split() == ["False", "False", "TkAgg"], result.stderr
    assert len(list(tmp_path.iterdir())) == 2


def test_an_override_gets_pyplot_and_its_figure_is_closed(tmp_path, monkeypatch):
    pyplot = mock.Mock(wraps=figures.DetachedPyplot)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", pyplot)

    class Renamed(VariableStatisticsPlot):
        def save_plot_using_module(self, file_path, plt):
            super().save_plot_using_module(file_path + ".svg", plt)

    plot = Renamed(ch.Variable(f32(1)), figsize=(7, 4))
    scripted_trainer(ch, tmp_path, 2, lambda _: None, plot).run()
    assert [path.name for path in tmp_path.iterdir()] == ["statistics.png.svg"]
    (closed,) = pyplot.close.call_args.args
    assert closed.get_size_inches().tolist() == [7, 4]


def test_without_matplotlib_training_goes_on_and_the_points_are_kept(drawn, tmp_path):
    with mock.patch.dict(sys.modules, {"matplotlib.figure": None}):
        with pytest.warns(UserWarning, match=r"pip install '\.\[plot\]'"):
            plots = PlotReport("a"), VariableStatisticsPlot(ch.Link())
        with pytest.warns(UserWarning, match="no plots"):
            assert not any(plot.available() for plot in plots)
        scripted_trainer(ch, tmp_path, 2, squares, *plots).run()
    assert not drawn
    assert PlotReport.available()
    assert serializers.npz.flatten(plots[0])["_plot_plot.png"] == '{"a": [[2, 2.5]]}'
