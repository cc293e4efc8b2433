import pytest

from tests.test_examples import FOLDER, example


@pytest.fixture
def resnet(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return example("resnet")


@pytest.fixture
def gpt2(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return example("gpt2")


@pytest.fixture
def smollm(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return example("smollm")


@pytest.fixture
def minilm(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return example("minilm")
