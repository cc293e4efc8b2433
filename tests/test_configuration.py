import asyncio
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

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


def modes():
    return config.train, config.enable_backprop


def test_a_decorated_generator_has_its_modes_and_its_caller_keeps_its_own():
    @using_config("train", False)
    @chainer_lite.no_backprop_mode()
    def stream():
        yield modes()
        yield modes()

    assert [(inner, modes()) for inner in stream()] == [((False, False), (True, True))] * 2


def test_a_decorated_generator_keeps_its_blocks_to_itself_and_sees_its_callers():
    @using_config("train", False)
    def stream():
        with chainer_lite.no_backprop_mode():
            yield config.debug
            yield config.debug, modes()
        yield modes()

    items = stream()
    assert (next(items), modes()) == (False, (True, True))
    with using_config("debug", True):
        assert next(items) == (True, (False, False))
    assert (next(items), config.debug) == ((False, True), False)


def test_a_decorated_generator_takes_send_throw_and_close():
    seen = []

    @using_config("train", False)
    def echo():
        try:
            seen.append((yield))
            yield
        except KeyError:
            return config.train
        finally:
            seen.append(config.train)

    items = echo()
    next(items), items.send("sent")
    with pytest.raises(StopIteration) as stop:
        items.throw(KeyError())
    closed = echo()
    next(closed), closed.close()
    assert (stop.value.value, seen, config.train) == (False, ["sent", False, False], True)


def test_overlapping_tasks_keep_their_modes():
    async def in_block(train, turns):
        with using_config("train", train):
            for _ in range(turns):
                await asyncio.sleep(0)
            return config.train

    @using_config("train", False)
    async def decorated():
        await asyncio.sleep(0)
        return config.train

    @using_config("train", False)
    async def stream():
        await asyncio.sleep(0)
        yield config.train

    async def streamed():
        return [(inner, config.train) async for inner in stream()]

    async def serve():
        tasks = in_block(False, 1), in_block(True, 2), in_block(False, 3), decorated(), streamed()
        return await asyncio.gather(*tasks)

    assert asyncio.run(serve()) == [False, True, False, False, [(False, True)]]
    assert config.train


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("training", "train"),
        ("trian", "train"),
        ("Train", "train"),
        ("enable_back_prop", "enable_backprop"),
        ("no_grad", "enable_backprop"),
    ],
)
def test_a_key_that_is_almost_right_is_reported(key, meant):
    with pytest.warns(UserWarning, match=f"mean '{meant}'") as caught, using_config(key, False):
        assert getattr(config, key) is False
    assert caught[0].filename == __file__
    for owner in (config, chainer_lite.global_config):
        with pytest.warns(UserWarning, match=f"mean '{meant}'"):
            setattr(owner, key, False)
        delattr(owner, key)


def test_mock_patches_a_setting():
    with mock.patch.object(config, "train", False):
        assert not config.train
    assert config.train


def test_a_generator_or_coroutine_that_a_decorated_function_returns_has_the_mode():
    async def later():
        return config.train

    evaluating = using_config("train", False)
    assert list(evaluating(lambda: (config.train for _ in range(2)))()) == [False, False]
    assert asyncio.run(evaluating(lambda: later())()) is False
