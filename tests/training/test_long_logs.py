"""The cost of a log entry does not grow, and the file is always whole."""

import io
import json
import subprocess
import sys
import textwrap
from unittest import mock

import pytest

import chainer_lite as ch
from chainer_lite.training import extensions
from chainer_lite.training.extensions import figures, log_file
from tests.training.toy import report_series, toy_trainer, watch

EVERY_STEP = (1, "iteration")


def logging_trainer(out, stop):
    trainer = toy_trainer(ch, out, (stop, "iteration"))
    trainer.extend(report := extensions.LogReport(trigger=EVERY_STEP))
    return trainer, report


def test_the_file_is_the_whole_log_after_every_entry_at_a_linear_cost(tmp_path):
    trainer, report = logging_trainer(tmp_path, 100)
    texts = watch(trainer, lambda _: (tmp_path / "log").read_text())
    encoded, encode = [], log_file.as_json
    with mock.patch.object(
        log_file, "as_json", lambda x, **kw: encoded.extend(x) or encode(x, **kw)
    ):
        trainer.run()
    assert texts == [json.dumps(report.log[: n + 1], indent=4) for n in range(100)]
    assert len(encoded) <= 4 * 100


def test_edits_of_the_log_and_of_the_file_are_caught_up_with(tmp_path):
    def meddle(trainer):
        report.log[-1]["note"] = "naïve" * (3 - trainer.updater.iteration % 3)
        report.log[0]["last"] = trainer.updater.iteration
        if trainer.updater.iteration == 2:
            (tmp_path / "log").unlink()
        if trainer.updater.iteration == 4:
            (tmp_path / "log").write_text("other")

    trainer, report = logging_trainer(tmp_path, 8)
    counts = watch(trainer, lambda _: len(json.loads((tmp_path / "log").read_text())))
    trainer.extend(meddle)
    trainer.run()
    assert counts == [1, 2, 3, 4, 5, 6, 7, 8]
    assert json.loads((tmp_path / "log").read_text()) == report.log


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
@pytest.mark.parametrize(
    "ending",
    [
        "os.kill(os.getpid(), signal.SIGKILL)",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(out + '/log') + 20, -1))",
    ],
    ids=["kill", "full disk"],
)
def test_a_failure_leaves_the_earlier_entries(ending, tmp_path, pytestconfig):
    source = f"""
        import os, resource, signal, sys, chainer_lite as ch
        from tests.training.toy import toy_trainer
        trainer = toy_trainer(ch, out := sys.argv[1])
        trainer.extend(ch.training.extensions.LogReport(trigger=(1, "iteration")))
        trainer.extend(lambda _: {ending}, trigger=(5, "iteration"))
        trainer.run()
    """
    command = [sys.executable, "-c", textwrap.dedent(source), tmp_path]
    assert subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True).returncode
    log = json.loads((tmp_path / "log").read_text())
    assert [entry["iteration"] for entry in log] == [1, 2, 3, 4, 5]


def test_a_long_curve_is_drawn_ever_more_rarely_and_at_the_end(tmp_path):
    trainer, drawn = toy_trainer(ch, tmp_path, (2000, "iteration")), []
    report_series(ch, trainer, range(2000))
    with mock.patch.object(figures, "can_plot"), mock.patch.object(figures, "save_figure"):
        trainer.extend(plot := extensions.PlotReport("v", trigger=EVERY_STEP))
        plot._draw = lambda summary: drawn.append(trainer.updater.iteration)
        trainer.run()
    assert drawn[:1003] == [*range(1, 1001), 1010, 1021, 1032]
    assert (len(drawn) < 1075, drawn[-1]) == (True, 2000)


REPORTS = {
    "PrintReport": lambda keys: extensions.PrintReport(keys, out=io.StringIO()),
    "PlotReport": extensions.PlotReport,
    "LogReport": lambda keys: extensions.LogReport(keys, log_name=None),
}


def run_report(out, kind, keys):
    trainer = toy_trainer(ch, out, (1, "epoch"))
    trainer.extend(lambda _: ch.report({"main/loss": 1, "main/accuracy": 1}), priority=300)
    trainer.extend(extensions.LogReport())
    with mock.patch.object(figures, "can_plot", return_value=False):
        trainer.extend(REPORTS[kind](keys))
    trainer.run()


@pytest.mark.parametrize("kind", REPORTS)
@pytest.mark.parametrize(
    ("key", "meant"),
    [("main/los", "main/loss"), ("loss", "main/loss"), ("main/acc", "main/accuracy")],
)
def test_a_misspelt_key_is_reported(kind, key, meant, tmp_path):
    with pytest.warns(UserWarning, match=f"{kind}: '{key}' was never reported. Is '{meant}' meant"):
        run_report(tmp_path, kind, [key])


@pytest.mark.parametrize("kind", REPORTS)
def test_an_optional_key_is_not(kind, tmp_path, recwarn):
    run_report(tmp_path, kind, ["epoch", "main/loss", "main/loss2", "val/main/accuracy", "lr"])
    assert not recwarn
