"""Every row of the tables of calls gives our results in ONNX Runtime, or is refused."""

import contextlib
import fnmatch
import pathlib
import re

import numpy as np
import pytest
import scipy.special

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.onnx import ExportError, export
from tests.numpy_dispatch.calls import CONSTANTS, DIFFERENTIABLE, INPUTS, WITHOUT_GRADIENT
from tests.onnx_export.running import assert_same, eagerly
from tests.ops.elementwise.test_values import EDGES, FORMULAS, UFUNCS, calling
from tests.ops.table import Sample, collect

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SAMPLES = collect(Sample)
# What the refusal names, and the functions that it is for, or patterns of `function-case`.
# `[!e]` leaves out an empty input, for which there is no work, and `[!k]` a divergence.
NOT_EXPORTED = {
    "Inv": "inv batch_inv",
    "Solve": "solve MultivariateNormal- MultivariateNormal-broadcast MultivariateNormal-kl",
    "Slogdet": "slogdet",
    "Cholesky": "cholesky",
    "Qr": "qr",
    "Svd|SingularValues|Mirror": "svd eigh norm-matrix norm-matrices_*2 norm-empty_stack",
    "InverseRoot": "decorrelated_batch_normalization-[!e]*",
    "gammaln|digamma": """lgamma digamma Beta Chisquare Dirichlet Gamma Gumbel-kl Poisson-
        Poisson-[!k]*""",
    "polygamma|zeta": "polygamma zeta",
    "erfc?inv|ndtri": "erfinv erfcinv ndtri Normal- Normal-[!k]*",
    "MemoryAround": "as_strided-[!e]*",
    "Cumprod": "cumprod",
    "block_entries": "sparse_matmul",
    "FFT": "fft ifft",
    "odd reflection|OrderStatistic": "pad-*-odd pad-median-*",
    "checked_regions|split_indexed_boxes": """roi_pooling_2d roi_max_pooling_2d
        roi_average_pooling_2d roi_max_align_2d roi_average_align_2d""",
    "ROIMaximum": "spatial_pyramid_pooling_2d-small spatial_pyramid_pooling_2d-empty",
    "gumbel_like|draw_samples": "gumbel_softmax negative_sampling",
    "lattice": "connectionist_temporal_classification",
    "path_places|best_path": "crf1d argmax_crf1d",
    "sampled_entries": "black_out",
    "instance_masks": "discriminative_margin_based_clustering_loss",
    "scaled_sum": "batch_renormalization-[!e]*",
    "ClassificationSummary": "classification_summary precision recall f1_score",
    "R2Score": "r2_score",
}
PATTERNS = {word: reason for reason, words in NOT_EXPORTED.items() for word in words.split()}
OTHER_SIZES = 1, 11, 70


def is_meant(pattern, sample):
    function = sample.name.partition("(")[0]
    return pattern == function or fnmatch.fnmatchcase(f"{function}-{sample.case}", pattern)


def reason_for(sample):
    return next((reason for word, reason in PATTERNS.items() if is_meant(word, sample)), None)


EXPORTED = [sample for sample in SAMPLES if not reason_for(sample)]


def for_each(samples):
    return pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.id)


def model_of(sample):
    return lambda *xs: sample.call(F, *map(chainer_lite.as_variable, xs))


def check_values(model, sample, **options):
    """The second set of inputs shows any numbers of the first that have become constants."""
    exported = export(model, tuple(sample.arrays("f")), **options)
    for seed in (0, 1):
        assert_same(exported, model, *sample.arrays("f", seed))


def check_other_sizes(model, example, others, is_named):
    """Export with the name N for each axis at which `is_named(x, axis)`, and resize `others`."""
    shapes = [["N" if is_named(x, at) else n for at, n in enumerate(x.shape)] for x in example]
    exported = export(model, tuple(example), input_shapes=shapes)
    for size in OTHER_SIZES:
        arrays = [resized(x, shape, size) for x, shape in zip(others, shapes, strict=True)]
        try:
            eagerly(model, *arrays)
        except Exception:
            continue
        assert_same(exported, model, *arrays, tolerance=1e-4)


def resized(x, shape, size):
    """Elements repeat, so that labels stay valid."""
    for axis, n in enumerate(shape):
        x = x.take(np.arange(size) % x.shape[axis], axis) if n == "N" else x
    return x


@contextlib.contextmanager
def may_be_refused():
    """Nodes that ONNX does not accept are no refusal, but a converter's mistake."""
    try:
        yield
    except ExportError as error:
        if "cannot be exported" not in str(error) and "cannot vary" not in str(error):
            raise


@pytest.mark.parametrize("opset", [18, 23])
@for_each(EXPORTED)
def test_sample(sample, opset):
    check_values(model_of(sample), sample, opset_version=opset)


@for_each(list(filter(reason_for, SAMPLES)))
def test_what_does_not_export(sample):
    with pytest.raises(ExportError, match=reason_for(sample)):
        export(model_of(sample), tuple(sample.arrays("f")))


def test_the_docs_list_what_does_not_export():
    page = (pathlib.Path(__file__).parents[2] / "docs/onnx.md").read_text()
    section = page.partition("## What does not export\n")[2].partition("\n## ")[0]
    table = "".join([line for line in section.splitlines() if line.startswith("|")])
    assert set(re.findall(r"`(\w+)`", table)) == {word.partition("-")[0] for word in PATTERNS}
    assert all(any(is_meant(word, sample) for sample in SAMPLES) for word in PATTERNS)


@for_each([sample for sample in SAMPLES if sample.name.startswith("Normal(") and not sample.case])
def test_all_of_normal_but_its_quantiles(sample):
    model, refused = model_of(sample), []
    for at in range(len(eagerly(model, *sample.arrays("f")))):
        try:
            check_values(lambda *xs, at=at: model(*xs)[at], sample)
        except ExportError as error:
            refused.append("ndtri" in str(error))
    assert refused == [True]


@for_each([sample for sample in EXPORTED if any(sample.arrays("f")[0].shape[:1])])
def test_sample_with_a_named_axis(sample):
    """The first input's first axis varies: with those of the same length, and then alone."""
    model, example, others = model_of(sample), sample.arrays("f"), sample.arrays("f", 1)
    first = example[0]
    with may_be_refused():
        check_other_sizes(model, example, others, lambda x, at: not at and len(x) == len(first))
    if any(x.shape[:1] == first.shape[:1] for x in example[1:]):
        with may_be_refused():
            check_other_sizes(model, example, others, lambda x, at: not at and x is first)


def call_as_model(call, names, on_arrays):
    def model(*xs):
        given = dict(zip(names, [x.array for x in xs] if on_arrays else xs, strict=True))
        modules = {"__name__": __name__, "np": np, "special": scipy.special}
        return eval(call, modules | CONSTANTS | given)

    return model


@pytest.mark.parametrize("on_arrays", [False, True], ids=["variables", "arrays"])
@pytest.mark.parametrize("call", DIFFERENTIABLE + WITHOUT_GRADIENT)
def test_numpy_call(call, on_arrays):
    names = [name for name in compile(call, "call", "eval").co_names if name in INPUTS]
    model, example = call_as_model(call, names, on_arrays), [INPUTS[x].astype("f") for x in names]
    others = [np.asarray(x * np.float32(0.9)) for x in example]
    with may_be_refused():
        assert_same(export(model, tuple(example)), model, *others, tolerance=1e-4)
        check_other_sizes(model, example, others, lambda x, at: x.shape[at] == 2)


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc_in_a_users_formula(name):
    model = chainer_lite.elementwise(calling(UFUNCS[name]))
    edges = np.meshgrid(*[EDGES.astype("f")] * UFUNCS[name].nin)
    if re.fullmatch(r"scipy\.(erfc?inv|ndtri|gammaln|digamma)", name):
        with pytest.raises(ExportError, match=name.removeprefix("scipy.")):
            export(model, tuple(edges))
    else:
        assert_same(export(model, tuple(edges)), model, *edges)


@pytest.mark.parametrize("name", FORMULAS)
def test_users_formula(name):
    model, x = chainer_lite.elementwise(FORMULAS[name]), np.linspace(-1.9, 2, 20, dtype="f")
    assert_same(export(model, -x), model, x)
