import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import testing
from chainer_lite.computational_graph import ComputationalGraph, build_computational_graph
from chainer_lite.training import extensions
from chainer_lite.training.extensions import graph_dump
from tests.helpers import f32
from tests.inspection.runs import observations_of, scripted_trainer

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


class Labelled(ch.Function):
    def __init__(self, label):
        self._label = label

    @property
    def label(self):
        return self._label

    def forward(self, inputs):
        return inputs[:1]


def test_only_what_leads_to_the_outputs_and_each_edge_once():
    x = ch.Variable(f32(1))
    y, unrelated = x * x, F.exp(x)
    graph = build_computational_graph([y, y.node])
    assert graph.nodes == [y.node, y.creator, x.node]
    assert graph.edges == [(y.creator, y.node), (x.node, y.creator)]
    assert len(build_computational_graph([y, unrelated]).nodes) == 5
    function = y.creator
    y.unchain_backward()
    assert build_computational_graph(y).nodes == [y.node]
    assert build_computational_graph(function).nodes == [function]


def test_the_text():
    y = Labelled("f")(ch.Variable(f32(1, 2), name="x"))
    graph = build_computational_graph(y.creator, True, None, {"color": "red"}, "LR")
    assert graph.dump().splitlines() == [
        "digraph graphname{",
        "  rankdir=LR;",
        '  0 [label="f",shape="box",color="red"];',
        '  1 [label="x: (2), float32",shape="oval"];',
        "  1 -> 0;",
        "}",
    ]
    assert "x:" not in build_computational_graph(y, show_name=False).dump()
    assert ComputationalGraph([], [(y.creator, y)]).dump().count("label=") == 2


@pytest.mark.parametrize("remove_variable", [False, True])
def test_a_deep_graph_with_exponentially_many_paths(remove_variable):
    steps, y = 3 * sys.getrecursionlimit(), F.identity(ch.Variable(f32(0)))
    for _ in range(steps):
        y = y + F.identity(y)
    text = build_computational_graph(y, remove_variable=remove_variable).dump()
    assert text.count("->") == (steps * 3 if remove_variable else steps * 5 + 2)


@needs_graphviz
@pytest.mark.parametrize("style", ["default", None, {"shape": "Mrecord", "comment": 'a"b\\'}])
@pytest.mark.parametrize("text", ['"];}', "a|{b} <c>", "\\N \\l\\", "&amp; ü\nnext", '\\"'])
def test_graphviz_shows_any_label_as_it_is(text, style):
    y = Labelled(text)(ch.Variable(f32(1), name=text))
    source = build_computational_graph(y.creator, True, style, style).dump()
    svg = ElementTree.fromstring(subprocess.check_output(["dot", "-Tsvg"], input=source.encode()))
    shown = "\n".join(line.text for line in svg.findall(".//{*}text"))
    assert shown == f"{text}\n{text}: (1), float32"


def test_control_characters_are_spelled_out():
    assert r'"a\\x00: ' in build_computational_graph(ch.Variable(f32(1), name="a\0")).dump()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"outputs": f32(1)}, TypeError, "made of Variables"),
        ({"outputs": None}, TypeError, "NoneType"),
        ({"remove_split": False}, ValueError, "remove_split"),
        ({"rankdir": "up"}, ValueError, "rankdir"),
        ({"function_style": "box"}, ValueError, "function_style"),
        ({}, NotImplementedError, "'svg'"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        build_computational_graph(**{"outputs": [], **options}).dump("svg")


def report_a_loss(_):
    return {"loss": F.tanh(ch.Variable(f32(1), name='a "name"')), "number": 1.0}


@pytest.fixture
def _no_graphviz(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.mark.usefixtures("_no_graphviz")
def test_graphs_are_kept_until_the_last_dump(tmp_path):
    first = extensions.dump_graph("loss", function_style={"color": "red"})
    trainer = scripted_trainer(ch, tmp_path, 4, report_a_loss, first)
    trainer.extend(extensions.DumpGraph("loss", out_name="late.dot"), trigger=(1, "epoch"))
    has_graph = [seen["loss"].creator is not None for seen in observations_of(trainer)]
    assert has_graph == [True, True, False, False]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cg.dot", "late.dot"]
    assert '"Tanh",shape="box",color="red"' in (tmp_path / "cg.dot").read_text()
    assert '"Tanh",shape="record"' in (tmp_path / "late.dot").read_text()


@pytest.mark.usefixtures("_no_graphviz")
def test_the_users_own_setting_stays(tmp_path):
    with ch.using_config("keep_graph_on_report", True):
        scripted_trainer(ch, tmp_path, 1, report_a_loss, extensions.DumpGraph("loss")).run()
        assert ch.config.keep_graph_on_report


@pytest.mark.parametrize(
    ("step", "root", "error", "message"),
    [
        (report_a_loss, "lost", KeyError, "'lost' was not reported, only .'loss'"),
        (report_a_loss, "number", TypeError, "is a float"),
        (lambda _: 1 / 0, "loss", ZeroDivisionError, "zero"),
    ],
)
def test_a_failed_run_stops_keeping_graphs(step, root, error, message, tmp_path):
    with pytest.raises(error, match=message):
        scripted_trainer(ch, tmp_path, 1, step, extensions.DumpGraph(root)).run()
    assert not ch.config.keep_graph_on_report


@pytest.mark.usefixtures("_no_graphviz")
def test_a_resumed_run_does_not_dump_again(tmp_path):
    first = scripted_trainer(ch, tmp_path, 1, report_a_loss, extensions.DumpGraph("loss"))
    first.run()
    resumed = scripted_trainer(ch, tmp_path / "b", 2, report_a_loss, extensions.DumpGraph("loss"))
    testing.save_and_load_npz(first, resumed)
    assert observations_of(resumed)[0]["loss"].creator is None
    assert not list((tmp_path / "b").iterdir())


@needs_graphviz
@pytest.mark.parametrize(("name", "picture"), [("g.dot", "g.png"), ("g.png", "g.png.png")])
def test_a_picture_goes_beside_the_text(name, picture, tmp_path):
    scripted_trainer(ch, tmp_path, 1, report_a_loss, extensions.DumpGraph("loss", name)).run()
    assert (tmp_path / name).read_text().startswith("digraph")
    assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")


@needs_graphviz
@pytest.mark.parametrize(
    ("seconds", "style", "reason"), [(0, {}, "timed out"), (60, {"a;b": 1}, "syntax error")]
)
def test_training_goes_on_if_graphviz_fails(seconds, style, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_dump, "_RENDER_SECONDS", seconds)
    extension = extensions.DumpGraph("loss", variable_style=style)
    with pytest.warns(UserWarning, match=f"Graphviz could not draw .*{reason}"):
        assert (
            len(observations_of(scripted_trainer(ch, tmp_path, 2, report_a_loss, extension))) == 2
        )
    assert [path.name for path in tmp_path.iterdir()] == ["cg.dot"]
