"""What the rows of the array functions and the scores cannot express."""

import itertools

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host, i32
from tests.tape import recording

LINEAR_PADDINGS = [
    *((mode, {}) for mode in ("edge", "wrap", "reflect", "symmetric", "mean", "linear_ramp")),
    *((mode, {"reflect_type": "odd"}) for mode in ("reflect", "symmetric")),
]


@pytest.mark.parametrize(("mode", "keywords"), LINEAR_PADDINGS)
def test_margins_of_any_width_fold_back(mode, keywords):
    """The matrix of a linear padding is NumPy's padding of each unit array."""
    rng = np.random.RandomState(0)
    for _ in range(25):
        x, widths = rng.uniform(size=rng.randint(1, 5, 2)), rng.randint(0, 10, (2, 2))
        units = np.eye(x.size).reshape(-1, *x.shape)
        matrix = np.array([np.pad(unit, widths, mode, **keywords) for unit in units])
        gy = rng.uniform(size=matrix.shape[1:])
        variable = Variable(x)
        y = F.pad(variable, widths, mode, **keywords)
        assert_close(y, np.tensordot(x.ravel(), matrix, 1), atol=1e-12)
        (gx,) = chainer_lite.grad([y], [variable], [gy])
        assert_close(gx, np.tensordot(matrix, gy, 2).reshape(x.shape), atol=1e-12)


def test_tied_elements_share_the_gradient_of_a_margin():
    assert_close(gradient_of(lambda x: F.pad(x, 1, "maximum"), f32(2, 0, 2)), [2, 1, 2])
    assert_close(gradient_of(lambda x: F.pad(x, 1, "median"), f32(2, 0, 2)), [2, 1, 2])


def test_a_median_passes_nan_on():
    assert np.isnan(F.pad(f32(1, np.nan, 2), 1, "median").array[[0, -1]]).all()


def test_the_empty_mode_pads_with_zeros():
    assert_close(F.pad(f32(1), (1, 2), "empty"), [0, 1, 0, 0])


def test_integers_stay_integers(xp):
    ids = xp.asarray(i32(1, 2))
    results = {
        (2, 1, 2, 1): F.pad(ids, 1, "reflect"),
        (1, 2, -1): F.pad_sequence([ids], 3, -1)[0],
        (2,): F.select_item(ids[None], ids[:1]),
        (1, 5): F.scatter_add(ids, [1, 1], ids),
        (1, 1): F.where(ids > 1, ids[:1], ids),
    }
    for expected, y in results.items():
        np.testing.assert_array_equal(host(y), i32(*expected), strict=True)


def monomial_derivative(x, factors, indexes):
    """The derivative of the product of `x[factors]` by each of the indexes in turn."""
    if len(set(indexes)) < len(indexes) or not set(indexes) <= set(factors):
        return 0
    return np.prod([x[factor] for factor in factors if factor not in indexes])


@pytest.mark.parametrize("values", [(2, 0, 3, 5), (0, 2, 0, 3), (0, 0, 7, 0), (0, 0, 0, 0)])
@pytest.mark.parametrize(("function", "lengths"), [(F.prod, [4]), (F.cumprod, [1, 2, 3, 4])])
def test_products_at_zeros_to_third_order(function, lengths, values):
    x = Variable(f32(*values))
    for first, second in itertools.product(range(4), repeat=2):
        y, taken = F.sum(function(x)), []
        for index in (first, second, 0):
            (gx,) = chainer_lite.grad([y], [x], enable_double_backprop=True)
            expected = [
                sum(monomial_derivative(values, range(n), [*taken, last]) for n in lengths)
                for last in range(4)
            ]
            assert_close(gx, expected)
            y, taken = gx[index], [*taken, index]


def test_a_zero_factor_hides_an_overflow_among_the_others(device):
    x = device.send(f32(2, 0, 1e30, 1e30, 1e30))
    with np.errstate(over="ignore"):
        assert_close(F.prod(x[::-1]), 0)
        assert_close(gradient_of(F.prod, x), [0, np.inf, 0, 0, 0])
        assert_close(gradient_of(F.cumprod, x), [1, np.inf, 0, 0, 0])


@pytest.mark.parametrize("factor", [np.inf, np.nan])
def test_a_zero_factor_does_not_hide_one_that_is_not_finite(factor, device):
    x = device.send(f32(0, factor))
    assert np.isnan([F.prod(x).item(), F.cumprod(x)[1].item()]).all()


def test_float16_accumulates_in_float32(xp):
    ones = xp.ones(3000, "e")
    assert_close(F.cumsum(ones)[-1], 3000)
    assert_close(gradient_of(F.cumsum, ones * 0)[0], 3000)
    assert_close(F.prod(xp.asarray([512, 512, 1 / 512], "e")), 512)
    assert_close(gradient_of(lambda x: F.pad(x, (2999, 0), "edge"), ones[:1]), [3000])
    assert_close(gradient_of(lambda x: F.tile(x, 3000), ones[:2]), [3000, 3000])
    assert_close(F.scatter_add(ones[:1], [0] * 2999, ones[1:]), [3000])
    true = xp.asarray([-300, 300], "e")
    assert_close(F.r2_score(true / 2, true), 0.75)


def test_an_element_not_chosen_blocks_an_infinite_gradient(xp):
    x = xp.asarray(f32(-1, 4))
    with np.errstate(divide="ignore"):
        gradient = gradient_of(lambda v: F.sqrt(F.where(x > 0, v, xp.zeros_like(x))), x)
    assert_close(gradient, [0, 0.25])


def test_repetitions_are_new_writable_arrays():
    x = f32(1)
    for y in (F.tile(x, 1), F.tile(x, 2), F.repeat(x, 2)):
        assert y.array.flags.writeable
        assert not np.shares_memory(y.array, x)


def test_nothing_to_take_apart():
    assert F.transpose_sequence([]) == F.transpose_sequence([f32()]) == ()


def test_strided_views_follow_the_memory(xp):
    memory = xp.arange(6, dtype="f")

    def first_three(x):
        return F.as_strided(x, (3,), (1,), 0)

    for x, gradient in [
        (memory.reshape(2, 3).T, [[1, 0], [1, 0], [1, 0]]),
        (memory[::-2], [0, 0, 1]),
        (memory[4:], [0, 0]),
        (xp.broadcast_to(memory[1:4], (2, 3)), [[0.5, 0.5, 0]] * 2),
        (F.as_strided(memory, (2, 2), (1, 1), 1).array, [[1, 0.5], [0.5, 0]]),
    ]:
        assert_close(first_three(x), [0, 1, 2])
        assert_close(gradient_of(first_three, x), gradient)
    view = first_three(memory)
    memory[0] = 9
    assert_close(view, [9, 1, 2])


def test_a_replayed_view_refuses_an_input_that_lies_otherwise():
    memory = np.arange(6, dtype="f")
    x = memory[:3]
    with recording([x]) as tape:
        y = F.as_strided(x, (2,), (2,))
    assert_close(tape.replay([memory[3:]], [y.array])[0], [3, 5])
    with pytest.raises(ValueError, match="lies otherwise"):
        tape.replay([memory[::2]], [y.array])


def test_a_field_of_packed_records_has_no_strided_view():
    with pytest.raises(ValueError, match="whole elements apart"):
        F.as_strided(np.zeros(3, "f4,i1")["f0"], (2,), (1,))


@pytest.mark.gpu
def test_a_copy_sends_gradients_back_to_second_order():
    x = Variable(f32(2))
    on_gpu = F.copy(x, 0)
    y = F.copy(on_gpu * on_gpu, -1) * x
    (gx,) = chainer_lite.grad([y], [x], enable_double_backprop=True)
    gx.backward()
    assert [str(v.device) for v in (on_gpu, y, gx)] == ["@cupy:0", "@numpy", "@numpy"]
    assert_close([y.array, gx.array, x.grad], [[8], [12], [12]])


@pytest.mark.gpu
@pytest.mark.parametrize("index", [-2, 3, 2**30])
def test_a_bad_index_gives_nan_on_a_gpu(index):
    x, t = chainer_lite.cuda.to_gpu((np.ones((3, 3), "f"), i32(0, index, 2)))
    for y in (F.select_item(x, t), F.permutate(x[0], t), F.permutate(x[0], t, inv=True)):
        assert np.isnan(host(y)).tolist() == [False, True, False]
    assert_close(gradient_of(lambda x: F.select_item(x, t), x), np.diag([1, 0, 1]))
    assert np.isnan(host(F.recall(x, t, 3)[0])).all()


def test_scores_of_classes_that_are_missed_or_absent(xp):
    y, t = xp.eye(4, dtype="f")[[1, 0, 0]], xp.asarray(i32(0, 1, 2))
    results = [host(result) for result in F.classification_summary(y, t, 4)]
    expected = [[0, 0, np.nan, np.nan], [0, 0, 0, np.nan], [0, 0, 0, np.nan], [1, 1, 1, 0]]
    for actual, values in zip(results, expected, strict=True):
        np.testing.assert_array_equal(actual, np.array(values), strict=True)


def test_a_guess_beyond_the_largest_label_is_a_miss(xp):
    y, t = xp.eye(3, dtype="f")[[0, 2]], xp.asarray(i32(0, 0))
    assert_close([host(result) for result in F.recall(y, t)], [[0.5], [2]])
    assert F.recall(y[:0], t[:0])[0].shape == (0,)


def test_a_constant_target_scores_zero(xp):
    true = xp.full(7, 0.1, "f")
    assert_close(F.r2_score(true + 1, true), 0)
    assert_close(F.r2_score(true[:0], true[:0]), 0)
