import copy
import pickle

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import Parameter, Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, host


def test_attributes_describe_the_array(xp):
    array = xp.ones((2, 3), "f")
    x = Variable(array, name="x")
    assert x.array is x.data is array
    assert (x.shape, x.ndim, x.size, len(x), x.dtype, x.xp) == ((2, 3), 2, 6, 2, np.float32, xp)
    assert (x.label, x.summary(), x.rank, (x * 2).rank) == ("(2, 3), float32", "<variable x>", 0, 1)
    x.array = xp.ones(4)
    assert (x.node.shape, x.node.dtype) == ((4,), np.float64)


def test_printing():
    x = Variable(f32([1, 2], [3, 4]), name="x", grad=f32([1, 1], [1, 1]))
    assert repr(x) == "variable x([[1., 2.],\n            [3., 4.]])"
    assert (str(Variable(f32(1, 2))), str(Variable())) == ("variable([1. 2.])", "variable(None)")
    assert f"{F.sum(x):.1f}" == "10.0"
    assert "statistics: mean=2.50000000" in x.debug_print()


def test_only_arrays_are_wrapped():
    with pytest.raises(TypeError, match="not a list"):
        Variable([1])
    with pytest.raises(AttributeError, match="has no array yet"):
        _ = Variable().shape
    assert type(Variable(np.float32(1)).array) is np.ndarray
    assert not chainer_lite.as_variable(f32(1)).requires_grad


@pytest.mark.parametrize(
    ("gradient", "message"), [(f32(1, 2), r"has shape \(2,\)"), (np.ones(1), "is float64")]
)
def test_a_gradient_must_fit(gradient, message):
    with pytest.raises(InvalidType, match=message):
        Variable(f32(1)).grad = gradient


def test_plain_operands_take_the_variables_dtype(xp):
    x, wide = Variable(xp.ones(2, "f")), xp.full(2, 3.0)
    for y in (x + wide, wide - x, wide @ x, x * np.float64(2), np.float64(2) / x, x ** np.array(2)):
        assert isinstance(y, Variable)
        assert y.dtype == np.float32


def test_adding_to_an_array_in_place_rebinds_the_name():
    total = original = f32(1)
    total += Variable(f32(2))
    assert isinstance(total, Variable)
    assert_close(original, [1])


def test_comparisons_give_boolean_arrays(xp):
    x = Variable(xp.arange(3.0))
    results = [x < 1, x <= 1, x > 1, x >= 1, x == Variable(xp.ones(3)), x != 1]
    expected = [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 0, 1]]
    assert [host(result).tolist() for result in results] == expected
    assert x[1]
    assert not x[0]


def test_a_gradient_is_not_dropped_by_conversion():
    with pytest.raises(TypeError, match=r"\.array"):
        np.asarray(Variable(f32(1, 2)))
    assert np.asarray(Variable(f32(1, 2), requires_grad=False)).dtype == np.float32
    assert float(Variable(f32(3))) == 3


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_a_leaf(duplicate):
    y = Variable(f32(1)) * 2
    y.name, y.grad, y.note = "y", f32(5), "kept"
    twin = duplicate(y)
    assert (twin.creator, twin.name, twin.note) == (None, "y", "kept")
    assert (twin.array is y.array) == (duplicate is copy.copy)
    assert_close(twin.grad, [5])
    (twin * 3).backward()
    assert_close(y.grad, [5])


def test_copydata_addgrad_and_to_device(xp):
    source = Variable(f32(1, 2), grad=f32(3, 4))
    target = Parameter()
    target.to_device(chainer_lite.backends.get_device_from_array(xp.ones(1)))
    target.copydata(source)
    target.addgrad(source)
    target.addgrad(source)
    assert isinstance(target.grad, xp.ndarray)
    target.to_cpu()
    assert_close([target.array, target.grad, source.grad], [[1, 2], [6, 8], [3, 4]])
    with pytest.raises(InvalidType, match="cannot copy shape"):
        target.copydata(Variable(f32(1)))


@pytest.mark.parametrize("size", [1, 3])
def test_a_search_finds_the_same_parameter_and_not_an_equal_one(size):
    first, second = params = [Parameter(0, size), Parameter(0, size)]
    assert second not in [first]
    assert (params.index(second), tuple(params).count(second)) == (1, 1)
    params.remove(second)
    assert params[0] is first
    assert (first == second).tolist() == [True] * size
    assert len({first, second}) == 2


def test_float16_gradients_of_many_passes_are_summed_in_float32(xp):
    p = Parameter(xp.ones(2, "e"), name="p")
    p.grad = xp.full(2, 2048, "e")  # from here on, float16 cannot add 1
    for _ in range(10):
        F.sum(p).backward()
    assert host(p.grad).tolist() == [2058, 2058]
    p.grad[0] = 0
    for _ in range(2):
        F.sum(p).backward()
    assert (p.grad.dtype, host(p.grad).tolist()) == (np.float16, [2, 2060])


def test_lazy_parameter():
    p = Parameter(chainer_lite.initializers.One("d"))
    assert (p.is_initialized, p.array, p.grad) == (False, None, None)
    with pytest.raises(InvalidType, match="no array yet"):
        F.tanh(p)
    p.zerograd()
    p.initialize(2)
    assert p.dtype == np.float64
    assert_close([p.array, p.grad], [[1, 1], [0, 0]])


@pytest.mark.parametrize(
    "look", [lambda p: None, lambda p: p.grad, lambda p: p.grad_var, copy.deepcopy]
)
def test_a_new_gradient_counts_as_cleared(look, xp):
    p = Parameter(xp.ones(2, "f"))
    look(p)
    F.sum(p * 2).backward()
    assert_close(p.grad, [2, 2])


def test_a_new_gradient_reads_as_nan_and_can_be_written():
    assert Parameter(f32(1, 1)).grad is None
    p = Parameter(1, 2)
    assert np.isnan(p.grad).all()
    p.grad[...] = 5
    F.sum(p * 2).backward()
    assert_close(p.grad, [7, 7])
