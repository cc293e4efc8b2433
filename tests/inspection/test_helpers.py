import pathlib
import warnings

import pytest

import chainer_lite as ch
from chainer_lite import testing
from tests.helpers import f32, link_of


def test_experimental_warns_unless_the_flag_is_set(monkeypatch):
    with pytest.warns(FutureWarning, match="my.api is experimental") as caught:
        ch.utils.experimental("my.api")
    assert caught[0].filename == __file__
    monkeypatch.setattr(ch, "disable_experimental_feature_warning", True, raising=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        ch.utils.experimental("my.api")
    assert not caught


def test_the_mock_updater_counts_epochs_that_end_within_an_iteration(tmp_path):
    seen = []

    def note(trainer):
        updater = trainer.updater
        seen.append((updater.epoch, updater.epoch_detail, updater.is_new_epoch))

    trainer = testing.get_trainer_with_mock_updater((2, "epoch"), 2.5, [note])
    trainer.out = tmp_path
    trainer.run()
    assert seen == [(0, 0.4, False), (0, 0.8, False), (1, 1.2, True), (1, 1.6, False), (2, 2, True)]
    assert trainer.updater.previous_epoch_detail == 1.6
    assert trainer.updater.update_core.call_count == 5
    with pytest.raises(ValueError, match="iter_per_epoch"):
        testing.get_trainer_with_mock_updater(iter_per_epoch=0)


@pytest.mark.parametrize("save_and_load", [testing.save_and_load_npz, testing.save_and_load_hdf5])
def test_round_trips(save_and_load):
    target = link_of(W=f32(0, 0))
    save_and_load(link_of(W=f32(1, 2)), target)
    assert target.W.array.tolist() == [1, 2]


def test_the_folder_is_removed_after_an_error():
    paths = []

    def save(path, text):
        paths.append(pathlib.Path(path))
        paths[0].write_text(text)

    with pytest.raises(ZeroDivisionError):
        testing.save_and_load("text", None, "name", save, lambda *_: 1 / 0)
    assert paths[0].name == "name"
    assert not paths[0].parent.exists()
