"""The examples run, and learn."""

import pathlib
import re
import runpy
import types

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import datasets
from tests.distributed.jobs import on_ranks
from tests.helpers import assert_close

TOPICS = "abcdefghijklmnopqrst"
FOLDER = pathlib.Path(__file__).parents[1] / "examples"


def example(name):
    return types.SimpleNamespace(**runpy.run_path(str(FOLDER / f"{name}.py")))


def logged(trainer, key):
    return [entry[key] for entry in trainer.get_extension("LogReport").log]


def test_the_demo_reads_held_out_digits():
    pytest.importorskip("sklearn")
    assert example("digits").main() >= 0.97


def test_custom_op_proves_a_formula_and_an_op(xp, capsys):
    example("custom_op").main(["--device", "-1" if xp is np else "0"])
    assert capsys.readouterr().out.count(" is right on ") == 2


def bars(count):
    """Images with a bright row, whose place is the label."""
    rng = np.random.default_rng(count)
    labels = rng.integers(8, size=count)
    images = rng.uniform(0, 0.4, (count, 8, 8)) + 0.6 * np.eye(8)[labels, :, None]
    return images.astype(np.float32), labels


def get_bars(withlabel=True, ndim=None):
    parts = [(images if ndim == 2 else images[:, None], t) for images, t in map(bars, (600, 50))]
    return [datasets.TupleDataset(*part) if withlabel else part[0] for part in parts]


@pytest.fixture
def bars_for_fashion_mnist(monkeypatch):
    monkeypatch.setattr(datasets, "get_fashion_mnist", get_bars)


@pytest.fixture
def text(tmp_path, monkeypatch):
    """Stretches about twenty topics in turn, each with its own five words in a fixed order."""
    monkeypatch.syspath_prepend(FOLDER)
    topics = np.random.default_rng(0).choice(list(TOPICS), 1500)
    path = tmp_path / "text"
    path.write_text(" ".join(topic + letter for topic in topics for letter in "vwxyz" * 4))
    return str(path)


def test_mnist_model_gives_the_same_losses_on_every_path(device):
    images, labels = bars(8)

    def losses(device):
        np.random.seed(0)
        model = chainer_lite.links.Classifier(example("mnist").CNN())
        model(images[:, None], labels)  # sizes the parameters, from NumPy's random numbers
        optimizer = chainer_lite.optimizers.Adam().setup(model.to_device(device))
        for _ in range(4):
            optimizer.update(model, *model.device.send((images[:, None], labels)))
            yield float(model.loss)

    with chainer_lite.using_config("use_numba", "never"):
        expected = list(losses("@numpy"))
    assert expected[-1] < expected[0] / 2
    assert_close(list(losses(device)), expected, rtol=1e-3)


@pytest.mark.usefixtures("bars_for_fashion_mnist")
def test_mnist_learns_and_resumes(tmp_path):
    def run(out, epochs):
        arguments = ["--out", str(tmp_path / out), "--epochs", str(epochs), "--batch-size", "20"]
        return example("mnist").main(arguments)

    whole, first_half, resumed = run("whole", 2), run("parts", 1), run("parts", 2)
    assert logged(whole, "validation/main/accuracy")[-1] == 1
    assert logged(resumed, "main/loss") == logged(whole, "main/loss")
    assert logged(resumed, "elapsed_time")[0] == logged(first_half, "elapsed_time")[0]


@on_ranks(None, 2)
def test_distributed_mnist_learns(folder):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(datasets, "get_fashion_mnist", get_bars)
        monkeypatch.syspath_prepend(FOLDER)
        arguments = ["--out", str(folder), "--epochs", "2", "--batch-size", "10"]
        trainer = example("distributed_mnist").main(arguments)
    assert trainer.observation["validation/main/accuracy"] == 1


@pytest.mark.usefixtures("bars_for_fashion_mnist")
def test_vae_learns_and_draws(tmp_path):
    trainer = example("vae").main(["--out", str(tmp_path), "--epochs", "20"])
    mean = bars(50)[0].mean(0)
    without_a_code = np.sum(special.entr(mean) + special.entr(1 - mean))  # the least loss then
    assert logged(trainer, "validation/main/loss")[-1] < without_a_code
    assert {"loss.png", "samples.png"} < {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("loss", ["negative", "hierarchical"])
def test_word2vec_finds_the_words_of_a_topic(loss, text, tmp_path, capsys):
    arguments = ["--text", text, "--out", str(tmp_path), "--loss", loss, "--words"]
    example("word2vec").main([*arguments, *(f"{topic}x" for topic in TOPICS)])
    lines = capsys.readouterr().out.splitlines()[-len(TOPICS) :]
    hits = [word[0] == nearest[0] for word, nearest, *_ in map(str.split, lines)]
    assert sum(hits) >= 15  # chance gives one of the twenty


def test_the_language_model_learns_the_order_of_words(text, tmp_path):
    trainer = example("language_model").main(["--text", text, "--out", str(tmp_path)])
    assert logged(trainer, "perplexity")[-1] < 3  # of 100 words


def test_the_pendulums_parameters_are_recovered():
    result = example("fit_pendulum").main()
    assert (result.success, result.nhev > 0) == (True, True)
    assert_close(result.x, [4, 0.3, 1.2], rtol=0.03)


@pytest.fixture(params=["as written", "on NumPy and SciPy"])
def scientific(request, monkeypatch):
    """Loads an example, perhaps with nothing changed but its imports."""

    def load(name):
        source = (FOLDER / f"{name}.py").read_text()
        if request.param != "as written":
            source = re.sub(r"(?m)^(from|import) chainer_lite\.", r"\1 ", source)
            source = re.sub(r"(?m)^from chainer_lite ", "from finite_differences ", source)
            assert "chainer_lite" not in source
        exec(source, scope := {"__name__": name})
        return types.SimpleNamespace(**scope)

    monkeypatch.syspath_prepend(FOLDER)
    return load


def test_wave_inversion_finds_the_speeds(scientific):
    program = scientific("wave_inversion")
    np.testing.assert_allclose(program.main().x, program.TRUE_SPEEDS, atol=0.02)


def test_gaussian_process_finds_the_noise_and_the_inputs_that_matter(scientific):
    logs, error = scientific("gaussian_process").main()
    _, noise, first, second, third = np.exp(logs)
    assert noise == pytest.approx(0.1, rel=0.2)
    assert first < second < third / 5
    assert error < 0.08


def test_phase_retrieval_recovers_the_image(scientific):
    assert scientific("phase_retrieval").main() < 1e-3
