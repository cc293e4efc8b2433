import io
import json

import pytest

import chainer_lite as ch
from chainer_lite.training import extensions
from tests.training.toy import report_series, toy_trainer


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_log_and_its_table(tmp_path):
    trainer, out = toy_trainer(ch, tmp_path, (2, "epoch")), io.StringIO()
    report_series(ch, trainer, [1, 2, 3, 1 / 3, 1])
    trainer.extend(extensions.observe_lr())
    trainer.extend(extensions.MicroAverage("v", "v", "ratio"))
    trainer.extend(
        extensions.LogReport(postprocess=lambda entry: entry.pop("elapsed_time"), filename="log")
    )
    trainer.extend(extensions.PrintReport(["iteration", "absent", "v"], out=out))
    trainer.run()
    assert json.loads((tmp_path / "log").read_text()) == [
        {"v": 2, "lr": 1, "ratio": 1, "epoch": 1, "iteration": 3},
        {"v": pytest.approx(2 / 3), "lr": 1, "ratio": 1, "epoch": 2, "iteration": 5},
    ]
    assert out.getvalue().splitlines() == [
        "iteration   absent      v",
        "3                       2",
        "5                       0.66667",
    ]


def test_a_log_of_chosen_keys_with_no_file(tmp_path):
    trainer = toy_trainer(ch, tmp_path, (1, "epoch"))
    report_series(ch, trainer, [1, 2, 3])
    trainer.extend(extensions.observe_lr())
    log = extensions.LogReport(["v"], log_name=None)
    trainer.extend(extensions.PrintReport(["v"], log, io.StringIO()))
    trainer.run()
    assert set(log.log[0]) == {"v", "epoch", "iteration", "elapsed_time"}
    assert not list(tmp_path.iterdir())


def test_micro_average_is_a_ratio_of_sums(tmp_path):
    trainer = toy_trainer(ch, tmp_path, (1, "epoch"))
    report_series(ch, trainer, [1, 0, 2])
    every_step = {"trigger": (1, "iteration")}
    trainer.extend(extensions.observe_value("n", lambda t: t.updater.iteration**2), **every_step)
    trainer.extend(extensions.MicroAverage("v", "n", "ratio"))
    trainer.run()
    assert trainer.observation["ratio"] == 3 / 14


@pytest.mark.parametrize("out", [io.StringIO, Terminal])
def test_progress_is_a_bar_in_a_terminal_and_a_few_lines_in_a_file(out, tmp_path):
    trainer, out = toy_trainer(ch, tmp_path, (80, "epoch")), out()
    trainer.extend(extensions.ProgressBar(update_interval=1, bar_length=7, out=out))
    trainer.run()
    text = out.getvalue()
    assert "training 100%" in text.splitlines()[-1]
    assert "epoch 80.00, iter 200" in text.splitlines()[-1]
    if out.isatty():
        assert (text.count("\n"), len(text.split("|")[-2])) == (1, 7)
    else:
        assert (text.count("\n"), "\r" in text) == (11, False)


def test_progress_of_a_run_of_unknown_length(tmp_path):
    trainer, out = toy_trainer(ch, tmp_path, lambda t: t.updater.iteration == 3), Terminal()
    trainer.extend(extensions.ProgressBar(out=out))
    trainer.run()
    assert "iter 3" in out.getvalue()
    assert "%" not in out.getvalue()
