"""./compat brings what Chainer brought, since other packages import that without declaring it."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REQUIRES = "import importlib.metadata as m, json; print(json.dumps(m.requires('chainer')))"


def names(lines):
    return {canonicalize_name(each.name) for each in map(Requirement, lines) if not each.marker}


@pytest.mark.chainer
def test_it_requires_what_chainer_does(from_chainer, pytestconfig):
    settings = tomllib.loads((pytestconfig.rootpath / "compat/pyproject.toml").read_text("utf-8"))
    assert names(settings["project"]["dependencies"]) == names(from_chainer("-c", REQUIRES))
