import os
import threading

import numpy as np
import pytest

import chainer_lite as ch
from chainer_lite import serializers
from chainer_lite.training import extensions
from chainer_lite.training.extensions import snapshot_writers as writers
from tests.training.toy import optimizer_of, toy_trainer, watch

BACKGROUND = [
    writers.ThreadWriter,
    writers.ProcessWriter,
    writers.ThreadQueueWriter,
    writers.ProcessQueueWriter,
]


def run(out, stop=8, **options):
    trainer = toy_trainer(ch, out, (stop, "iteration"))
    trainer.extend(extensions.snapshot(**options), trigger=(2, "iteration"))
    iterations = watch(trainer)
    trainer.run(show_loop_exception_msg=False)
    return iterations


def fail(path, arrays):
    with open(path, "w") as file:
        file.write("half")
    raise OSError("the disk is full")


def die(path, arrays):
    os._exit(9)


@pytest.mark.parametrize("writer", [writers.SimpleWriter, *BACKGROUND])
def test_each_writer_keeps_the_newest_and_only_its_own_files(writer, tmp_path):
    others = ["snapshot_iter_2.bak", "snapshot_iter_best"]
    for name in others:
        (tmp_path / name).touch()
    run(tmp_path, 12, writer=writer(), n_retains=2)
    assert sorted(os.listdir(tmp_path)) == ["snapshot_iter_10", "snapshot_iter_12", *others]
    with np.load(tmp_path / "snapshot_iter_10") as arrays:
        assert arrays["updater/model:main/w"] == -10


def test_a_slow_writer_saves_the_values_of_its_moment(tmp_path):
    trained = threading.Event()

    def save_late(path, arrays):
        assert trained.wait(60)
        serializers.save_npz(path, arrays)

    trainer = toy_trainer(ch, tmp_path, (3, "iteration"))
    writer, link = writers.ThreadWriter(save_late), optimizer_of(trainer).target
    trainer.extend(extensions.snapshot_object(link, "w", writer=writer), trigger=(2, "iteration"))
    trainer.extend(lambda trainer: trained.set(), trigger=(3, "iteration"))
    trainer.run()
    serializers.load_npz(tmp_path / "w", link)
    assert link.w.item() == -2


@pytest.mark.parametrize("writer", BACKGROUND)
@pytest.mark.parametrize("stop", [2, 20])
def test_a_failed_background_write_is_an_error(writer, stop, tmp_path):
    with pytest.raises(RuntimeError, match="could not be written"):
        run(tmp_path, stop, writer=writer(fail))
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("writer", [writers.ProcessWriter, writers.ProcessQueueWriter])
def test_a_dead_writer_is_an_error(writer, tmp_path):
    with pytest.raises(RuntimeError, match="ended with 9"):
        run(tmp_path, 20, writer=writer(die))


@pytest.mark.parametrize(
    "savefun", [serializers.save_npz, serializers.save_hdf5, serializers.save_safetensors]
)
def test_autoload_takes_the_newest_whole_snapshot(savefun, tmp_path):
    options = {"savefun": savefun, "filename": "run/{.updater.iteration:03}", "autoload": True}
    assert run(tmp_path, 6, **options) == [1, 2, 3, 4, 5, 6]
    assert run(tmp_path, 10, **options) == [7, 8, 9, 10]
    assert run(tmp_path, 10, **options) == []
    os.truncate(tmp_path / "run" / "010", 300)
    with pytest.warns(UserWarning, match="010, which is damaged.* snapshot before it"):
        assert run(tmp_path, 10, **options) == [9, 10]


def test_autoload_does_not_start_afresh_over_files_that_it_cannot_use(tmp_path):
    path, options = tmp_path / "only", {"autoload": True, "snapshot_on_error": True}
    path.write_bytes(b"rubbish")
    with pytest.raises(ValueError, match="No snapshot is whole"):
        run(tmp_path, filename="only", **options)
    assert path.read_bytes() == b"rubbish"
    serializers.save_npz(path, {"other": 1})
    with pytest.raises(KeyError, match="has no key"):
        run(tmp_path, filename="only", **options)


def test_condition_and_snapshot_on_error(tmp_path):
    trainer = toy_trainer(ch, tmp_path)
    trainer.extend(extensions.snapshot(condition=lambda: False, snapshot_on_error=True))
    trainer.extend(lambda trainer: 1 / 0, trigger=(4, "iteration"))
    with pytest.raises(ZeroDivisionError):
        trainer.run()
    assert os.listdir(tmp_path) == ["snapshot_iter_4"]


def test_options_that_conflict():
    with pytest.raises(TypeError, match="not both"):
        extensions.snapshot(serializers.save_npz, writer=writers.SimpleWriter())
    with pytest.raises(TypeError, match="format string"):
        extensions.snapshot(filename=lambda trainer: "name", autoload=True)


def test_file_times_do_not_decide_what_is_newest(tmp_path):
    run(tmp_path, 12)
    for age, path in enumerate(sorted(tmp_path.iterdir())):
        os.utime(path, (4e9 + age, 4e9 + age))  # in the future, with 8 the latest
    assert run(tmp_path, 14, autoload=True, n_retains=2) == [13, 14]
    assert sorted(os.listdir(tmp_path)) == ["snapshot_iter_12", "snapshot_iter_14"]


@pytest.mark.parametrize("spec", ["", ":<4", ":+d"])
def test_files_that_are_no_earlier_snapshots_stay(spec, tmp_path):
    others = {"m_0.95", "m_2024"}
    for name in others:
        (tmp_path / name).touch()
    run(tmp_path, filename=f"m_{{.updater.iteration{spec}}}", n_retains=1)
    assert set(os.listdir(tmp_path)) == {*others, f"m_{{{spec}}}".format(8)}


@pytest.mark.parametrize(("at", "name"), [(4, "snapshot_iter_4.on_error"), (5, "snapshot_iter_5")])
def test_a_snapshot_on_error_displaces_no_good_one(at, name, tmp_path):
    trainer = toy_trainer(ch, tmp_path)
    trainer.extend(
        extensions.snapshot(snapshot_on_error=True, n_retains=1), trigger=(2, "iteration")
    )
    trainer.extend(lambda trainer: 1 / 0, trigger=(at, "iteration"), priority=-200)
    with pytest.raises(ZeroDivisionError):
        trainer.run()
    assert set(os.listdir(tmp_path)) == {"snapshot_iter_4", name}


def test_the_trainer_is_saved_after_the_other_objects(tmp_path):
    trainer = toy_trainer(ch, tmp_path)
    trainer.extend(extensions.snapshot())
    trainer.extend(extensions.snapshot_object(optimizer_of(trainer), "best", fail))
    with pytest.raises(OSError, match="full"):
        trainer.run()
    assert not os.listdir(tmp_path)


def test_a_resumed_run_may_have_a_new_extension(tmp_path):
    run(tmp_path, 6)
    trainer = toy_trainer(ch, tmp_path, (12, "iteration"))
    trainer.extend(extensions.snapshot(autoload=True))
    watch(trainer)
    epochs = watch(trainer, trigger=(1, "epoch"))
    with pytest.warns(UserWarning, match="watch_1.* starts from the snapshot"):
        trainer.run()
    assert epochs == [8, 10]


def test_a_savefun_that_changes_the_name_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="adds a suffix"):
        run(tmp_path, savefun=lambda path, arrays: np.savez(path, **arrays))
