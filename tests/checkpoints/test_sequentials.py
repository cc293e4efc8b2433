"""Files of Sequentials that record no order: Chainer's, and those of the first release."""

import pathlib
import subprocess

import numpy as np
import pytest

import chainer_lite as ch
from tests.checkpoints import sequentials
from tests.helpers import assert_close
from tests.serializers.formats import contents

HERE = pathlib.Path(__file__).parent
KINDS = {"chainer_7_8_1": ["npz", "hdf5"], "format_1": ["npz", "hdf5", "safetensors"]}
EDITED_ORDER = [0, 1, 3, 2]

each_writer = pytest.mark.parametrize("writer", KINDS)
each_file = pytest.mark.parametrize(("writer", "kind"), [(w, k) for w in KINDS for k in KINDS[w]])
each_model = pytest.mark.parametrize("build", sequentials.MODELS)


def load(writer, name, obj, **options):
    loader = getattr(ch.serializers, f"load_{name.partition('.')[2]}")
    loader(HERE / writer / "sequentials" / name, obj, **options)


def assert_output(writer, name, model):
    with np.load(HERE / writer / "sequentials" / "expected.npz") as expected:
        np.testing.assert_allclose(sequentials.output(model), expected[name], 1e-4, 1e-5)


def built(build):
    model = build(ch)
    if build is sequentials.edited:
        model.numbers_in_file = EDITED_ORDER
    return model


@each_file
@each_model
def test_a_model_opens(writer, kind, build):
    load(writer, f"{build.__name__}.{kind}", model := built(build))
    assert_output(writer, build.__name__, model)


@each_writer
@each_model
def test_a_snapshot_resumes(writer, build, tmp_path):
    trainer = sequentials.trainer(ch, model := built(build), tmp_path)
    load(writer, f"{build.__name__}_snapshot.npz", trainer)
    trainer.run()
    assert_output(writer, f"{build.__name__}_at_the_end", model)


@each_writer
@each_model
def test_an_optimizer_goes_on(writer, build, tmp_path):
    updater = sequentials.trainer(ch, model := built(build), tmp_path).updater
    load(writer, f"{build.__name__}.npz", model)
    load(writer, f"{build.__name__}_adam.npz", updater.get_optimizer("main"))
    for _ in range(2):
        updater.get_iterator("main").next()
    for _ in range(2, sequentials.ITERATIONS):
        updater.update()
    assert_output(writer, f"{build.__name__}_at_the_end", model)


@each_file
@pytest.mark.parametrize(("name", "order"), [("plain", [0, 3, 2, 1]), ("edited", EDITED_ORDER)])
def test_an_edited_model_asks_whether_the_file_was_edited_too(writer, kind, name, order):
    model = sequentials.edited(ch)
    before = contents(model)
    with pytest.raises(ValueError, match=r"\[0, 1, 3, 2\] or \[0, 3, 2, 1\].*numbers_in_file"):
        load(writer, f"{name}.{kind}", model)
    assert contents(model) == before
    model.numbers_in_file = order
    load(writer, f"{name}.{kind}", model)
    assert_output(writer, name, model)


@each_writer
def test_a_shorter_model_takes_the_first_links(writer):
    load(writer, "plain.npz", whole := sequentials.plain(ch))
    load(writer, "plain.npz", start := ch.Sequential(*sequentials.linears(ch, 3)), strict=False)
    assert_close([link.W.array for link in start], [link.W.array for link in whole][:3], rtol=0)


@each_writer
def test_a_longer_model_asks_where_the_links_go(writer):
    model = ch.Sequential(*sequentials.linears(ch, 5))
    with pytest.raises(ValueError, match=r"\[0, 4, 3, 2, 1\] or \[0, 3, 2, 1, 4\]"):
        load(writer, "plain.npz", model, strict=False)


@pytest.mark.chainer
def test_chainer_reads_our_sequentials(pytestconfig, tmp_path):
    expected = []
    for build in sequentials.MODELS:
        model = build(ch)
        for kind in ("npz", "hdf5"):
            getattr(ch.serializers, f"save_{kind}")(tmp_path / f"{build.__name__}.{kind}", model)
            expected.append(sequentials.output(model))
    script = """
import sys, chainer, numpy
from tests.checkpoints import sequentials
outputs = []
for build in sequentials.MODELS:
    for kind in ("npz", "hdf5"):
        load = getattr(chainer.serializers, f"load_{kind}")
        load(f"{sys.argv[1]}/{build.__name__}.{kind}", model := build(chainer))
        outputs.append(sequentials.output(model))
numpy.save(f"{sys.argv[1]}/outputs", outputs)
"""
    python = pathlib.Path(pytestconfig.getoption("chainer")).absolute()
    subprocess.run([python, "-c", script, tmp_path], cwd=pytestconfig.rootpath, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "outputs.npy"), expected, 1e-4, 1e-6)
