"""A run destroys no file of another run in its folder."""

import json
import shutil

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import serializers
from chainer_lite.training import extensions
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


def test_snapshots_without_a_record_resume_and_stay(tmp_path):
    def without_record(path, arrays):
        serializers.save_npz(path, {key: a for key, a in arrays.items() if key != "_run"})

    run(tmp_path, 10, savefun=without_record)
    assert run(tmp_path, 12, rate=2, autoload=True, n_retains=1) == -14
    assert {path.name for path in tmp_path.glob("s*")} == {"s2", "s4", "s6", "s8", "s12"}
