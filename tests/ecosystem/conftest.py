import pytest

from tests.ecosystem.old_numpy import restore_aliases


@pytest.fixture(autouse=True)
def _old_numpy_under_the_alias():
    import chainer

    import chainer_lite

    assert chainer.Variable is chainer_lite.Variable
    restore_aliases()
