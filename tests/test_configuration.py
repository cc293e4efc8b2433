import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chainer_lite
from chainer_lite import config, using_config
from chainer_lite.configuration import GlobalConfig, LocalConfig
from tests.helpers import assert_close, f32, gradient_of


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_setting_is_restored_after_an_error():
    with pytest.raises(KeyError), using_config("train", False), using_config("new_key", 1):
        raise KeyError
    assert config.train
    assert not hasattr(config, "new_key")


def test_no_backprop_mode_is_per_thread():
    with chainer_lite.no_backprop_mode():
        assert_close(in_another_thread(lambda: gradient_of(lambda x: x * x, f32(3))), [6])
        assert (chainer_lite.Variable(f32(1)) * 2).creator is None
        with chainer_lite.force_backprop_mode():
            assert (chainer_lite.Variable(f32(1)) * 2).creator is not None


def test_global_defaults_show_through_until_overridden():
    defaults = GlobalConfig()
    local = LocalConfig(defaults)
    defaults.size, defaults.callback = 1, lambda: "called"
    with using_config("size", 2, local):
        defaults.size = 3
        assert (local.size, in_another_thread(lambda: local.size)) == (2, 3)
    assert (local.size, local.callback()) == (3, "called")
    del defaults.callback
    local.other, out = "x", io.StringIO()
    local.show(out)
    defaults.show(out)
    assert out.getvalue() == "other x\nsize  3\nsize 3\n"
    assert not hasattr(config, "size")


def test_using_config_decorates():
    assert using_config("train", False)(lambda: config.train)() is False


def test_get_dtype():
    assert chainer_lite.get_dtype() == np.float32
    with using_config("dtype", pickle.loads(pickle.dumps(chainer_lite.mixed16))):
        assert chainer_lite.get_dtype() == np.float16
        assert chainer_lite.get_dtype(map_mixed16="f") == np.float32
        assert chainer_lite.get_dtype("d", map_mixed16="f") == np.float64
