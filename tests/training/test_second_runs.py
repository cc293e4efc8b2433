"""A run destroys no file of another run in its folder."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import serializers
from chainer_lite.training import extensions
from chainer_lite.training.extensions import autoload
from tests.training.toy import optimizer_of, toy_trainer


def run(out, stop, rate=1.0, load=None, **options):
    """Return the weight, which falls by `rate` in each iteration."""
    trainer, every = toy_trainer(ch, out, (stop, "iteration")), {"trigger": (2, "iteration")}
    optimizer_of(trainer).lr, link = rate, optimizer_of(trainer).target
    trainer.extend(extensions.LogReport(**every))
    trainer.extend(extensions.snapshot_object(link, "best"), **every)
    trainer.extend(extensions.snapshot(filename="s{.updater.iteration}", **options), **every)
    if load:
        serializers.load_npz(load, trainer)
    trainer.run()
    return link.w.item()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_second_run_keeps_every_file_of_the_first(tmp_path, capsys):
    run(tmp_path, 6)
    first = contents(tmp_path)
    run(tmp_path, 4, rate=2, n_retains=1)
    now = contents(tmp_path)
    moved = {name: now[f"previous_1/{name}"] for name in ("best", "log", "s2", "s4")}
    assert moved | {"s6": now["s6"]} == first
    assert {name for name in now if "/" not in name} == {"best", "log", "s4", "s6"}
    assert (
        capsys.readouterr().err == f"Moving files of an earlier run to {tmp_path / 'previous_1'}.\n"
    )
    run(tmp_path, 2)
    assert contents(tmp_path)["previous_2/log"] == now["log"]


def test_n_retains_leaves_an_earlier_runs_snapshots(tmp_path):
    for stop, options in ((2, {}), (3, {"n_retains": 1})):
        trainer = toy_trainer(ch, tmp_path, (stop, "iteration"))
        trainer.extend(extensions.snapshot(**options), trigger=(stop, "iteration"))
        trainer.run()
    assert set(contents(tmp_path)) == {"snapshot_iter_2", "snapshot_iter_3"}


def test_n_retains_leaves_the_snapshots_of_another_extension(tmp_path):
    trainer = toy_trainer(ch, tmp_path)
    trainer.extend(extensions.snapshot(), trigger=(3, "iteration"))
    trainer.extend(extensions.snapshot(n_retains=1), trigger=(1, "iteration"))
    trainer.run()
    assert set(contents(tmp_path)) == {f"snapshot_iter_{n}" for n in (3, 6, 8)}


def test_a_resumed_run_owns_the_files_also_in_a_copy_of_the_folder(tmp_path, capsys):
    run(tmp_path / "a", 6)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    assert run(tmp_path / "b", 10, autoload=True, n_retains=2) == -10
    now = contents(tmp_path / "b")
    assert set(now) == {"best", "log", "s8", "s10"}
    assert [entry["iteration"] for entry in json.loads(now["log"])] == [2, 4, 6, 8, 10]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("save", ["save_npz", "save_hdf5", "save_safetensors"])
def test_autoload_resumes_the_latest_run_and_not_the_longest(save, tmp_path):
    savefun = getattr(serializers, save)
    run(tmp_path, 8, savefun=savefun)
    run(tmp_path, 2, rate=10, savefun=savefun)
    assert run(tmp_path, 4, rate=10, savefun=savefun, autoload=True, n_retains=1) == -40
    assert {"s4", "s6", "s8", "previous_1/s2", "previous_2/s4"} <= set(contents(tmp_path))
    assert not (tmp_path / "s2").exists()


def test_going_back_to_an_earlier_snapshot_keeps_what_came_after_it(tmp_path):
    run(tmp_path, 8)
    first = contents(tmp_path)
    run(tmp_path, 6, rate=2, load=tmp_path / "s4", n_retains=2)
    now = contents(tmp_path)
    assert all(now[f"previous_1/{name}"] == first[name] for name in ("best", "log", "s6"))
    assert {name for name in now if "/" not in name} == {"best", "log", "s4", "s6", "s8"}


def test_a_name_that_a_later_run_took_is_not_the_resumed_runs(tmp_path):
    run(tmp_path, 4)
    run(tmp_path, 2, rate=10)
    run(tmp_path, 6, load=tmp_path / "s4", n_retains=1)
    with np.load(tmp_path / "s2") as arrays:
        assert arrays["updater/model:main/w"] == -20
    assert not (tmp_path / "s4").exists()


def test_a_snapshot_from_another_folder_gives_no_claim_to_files(tmp_path):
    run(tmp_path / "a", 4), run(tmp_path / "b", 4)
    run(tmp_path / "b", 6, load=tmp_path / "a" / "s4", n_retains=1)
    assert {"s2", "s4", "s6"} <= set(contents(tmp_path / "b"))


@pytest.mark.parametrize("writer", ["SimpleWriter", "ThreadWriter", "ProcessQueueWriter"])
def test_a_run_at_the_same_time_keeps_its_files(writer, tmp_path):
    trainer, every = toy_trainer(ch, tmp_path), {"trigger": (2, "iteration")}
    writer, other = getattr(extensions.snapshot_writers, writer)(), {}

    def other_run(_):
        writer.finalize()
        run(tmp_path, 2, rate=10)
        other.update(contents(tmp_path))

    trainer.extend(extensions.LogReport(**every))
    link = optimizer_of(trainer).target
    trainer.extend(extensions.snapshot_object(link, "best", writer=writer), **every)
    trainer.extend(other_run, trigger=(5, "iteration"))
    trainer.run()
    kept = {name: data for name, data in contents(tmp_path).items() if "previous_2" in name}
    assert kept == {f"previous_2/{name}": other[name] for name in ("best", "log")}


def test_resuming_one_run_after_another_keeps_the_others_files(tmp_path):
    run(tmp_path, 4)
    (tmp_path / "s4").rename(tmp_path / "kept")
    run(tmp_path, 2, rate=10)
    shutil.rmtree(tmp_path / "previous_1")
    (tmp_path / "s2").unlink(), (tmp_path / "kept").rename(tmp_path / "s4")
    other = contents(tmp_path)
    assert run(tmp_path, 6, autoload=True) == -6
    assert all(contents(tmp_path)[f"previous_1/{n}"] == other[n] for n in ("best", "log"))


def test_autoload_of_an_object_takes_the_latest_runs(tmp_path):
    def weight(stop, rate, **options):
        trainer = toy_trainer(ch, tmp_path, (stop, "iteration"))
        optimizer_of(trainer).lr, link = rate, optimizer_of(trainer).target
        snapshot = extensions.snapshot_object(link, "w{.updater.iteration}", **options)
        trainer.extend(snapshot, trigger=(2, "iteration"))
        trainer.run()
        return link.w.item()

    weight(10, 1), weight(4, 100)
    assert weight(1, 0, autoload=True) == -400


def test_many_snapshots_are_neither_listed_nor_all_opened(tmp_path, monkeypatch):
    run(tmp_path, 60)
    with np.load(tmp_path / "s60") as arrays:
        assert set(json.loads(str(arrays["_run"]))["files"]) == {"best", "log"}
    opened, load = set(), autoload._load
    monkeypatch.setattr(autoload, "_load", lambda path, to: (opened.add(path), load(path, to)))
    assert run(tmp_path, 62, autoload=True) == -62
    assert opened == {tmp_path / "s60"}


def test_a_pickle_without_the_newer_attributes_runs(tmp_path):
    model = ch.links.Classifier(ch.links.Linear(2, 2))
    iterator = ch.iterators.SerialIterator([(np.ones(2, "f"), 0)], 1)
    updater = ch.training.StandardUpdater(iterator, ch.optimizers.SGD().setup(model))
    trainer = ch.training.Trainer(updater, (2, "epoch"), tmp_path)
    trainer.extend(log := extensions.LogReport(["main/loss"]))
    trainer.extend(extensions.snapshot())
    for name in ("_held_state", "_files", "_loaded_record", "_still_to_run"):
        del vars(trainer)[name]
    assert set(vars(log)) == {
        "_keys",
        "_trigger",
        "_postprocess",
        "_log_name",
        "_log",
        "_summary",
        "name",
    }
    pickle.loads(pickle.dumps(trainer)).run()
    assert set(os.listdir(tmp_path)) == {"log", "snapshot_iter_1", "snapshot_iter_2"}


def test_snapshots_without_a_record_resume_and_stay(tmp_path):
    def without_record(path, arrays):
        serializers.save_npz(path, {key: a for key, a in arrays.items() if key != "_run"})

    run(tmp_path, 10, savefun=without_record)
    assert run(tmp_path, 12, rate=2, autoload=True, n_retains=1) == -14
    assert {path.name for path in tmp_path.glob("s*")} == {"s2", "s4", "s6", "s8", "s12"}
