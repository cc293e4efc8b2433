"""The log for TensorBoard, as its own reader sees it."""

import os
import subprocess
import sys

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite.training import extensions
from tests.training.toy import optimizer_of, report_series, toy_trainer

reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def read(folder):
    """All events in the files, without the reader's own dropping of steps."""
    return reader.EventAccumulator(
        str(folder), {"histograms": 0}, purge_orphaned_data=False
    ).Reload()


def series(folder, tag="v"):
    return [(event.step, event.value) for event in read(folder).Scalars(tag)]


def trainer_of(out, stop, scale=1, **options):
    trainer = toy_trainer(ch, out, (stop, "iteration"))
    report_series(ch, trainer, scale * np.arange(1.0, 20))
    trainer.extend(extensions.TensorBoardReport(trigger=(2, "iteration"), **options))
    trainer.extend(extensions.snapshot(autoload=scale != 1 or stop > 8), trigger=(5, "iteration"))
    return trainer


def test_means_and_histograms(tmp_path):
    trainer = trainer_of(tmp_path, 4, histograms=True)
    with (link := optimizer_of(trainer).target).init_scope():
        link.other = ch.Parameter(np.array([0, 0, 3, np.nan]))
    trainer.run()
    assert series(tmp_path / "tensorboard") == [(2, 1.5), (4, 3.5)]
    events = read(tmp_path / "tensorboard")
    assert [(x.step, x.histogram_value.max) for x in events.Histograms("main/w")] == [
        (2, -2),
        (4, -4),
    ]
    other = events.Histograms("main/other")[0].histogram_value
    assert (other.num, other.sum_squares, other.bucket[0], other.bucket[-1]) == (3, 9, 2, 1)


def test_a_resumed_run_replaces_the_steps_after_its_snapshot(tmp_path):
    trainer_of(tmp_path, 8).run()
    trainer_of(tmp_path, 10, scale=10).run()
    assert series(tmp_path / "tensorboard") == [(2, 1.5), (4, 3.5), (6, 32.5), (8, 75), (10, 95)]
    assert series(tmp_path / "previous_1/tensorboard")[-1] == (8, 7.5)
    trainer_of(tmp_path, 12).run()
    assert [step for step, _ in series(tmp_path / "tensorboard")] == [2, 4, 6, 8, 10, 12]


def test_a_fresh_run_moves_an_earlier_log_aside(tmp_path):
    trainer_of(tmp_path, 4, log_dir="events").run()
    trainer_of(tmp_path, 2, log_dir="events").run()
    assert series(tmp_path / "events") == [(2, 1.5)]
    assert series(tmp_path / "previous_1/events") == [(2, 1.5), (4, 3.5)]


def test_slips(tmp_path, monkeypatch):
    trainer = trainer_of(tmp_path, 2, keys=["main/los"])
    trainer.extend(lambda _: ch.report({"main/loss": 1}), name="loss", priority=300)
    with pytest.warns(UserWarning, match="Is 'main/loss' meant"):
        trainer.run()
    assert read(tmp_path / "tensorboard").Tags()["scalars"] == []
    trainer = trainer_of(tmp_path, 2)
    trainer.extend(extensions.TensorBoardReport(log_dir="tensorboard"))
    with pytest.raises(ValueError, match="Two TensorBoardReports"):
        trainer.run(show_loop_exception_msg=False)
    monkeypatch.setitem(sys.modules, "tensorboard.summary.writer.record_writer", None)
    with pytest.raises(ImportError, match=r"\[tensorboard\]"):
        extensions.TensorBoardReport()


def test_an_installed_tensorflow_is_not_imported(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('imported')")
    code = f"""
import chainer_lite as ch
from tests.training.toy import toy_trainer
trainer = toy_trainer(ch, {str(tmp_path)!r})
trainer.extend(ch.training.extensions.TensorBoardReport(histograms=True))
trainer.run()
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert read(tmp_path / "tensorboard").Tags()["histograms"] == ["main/w"]
