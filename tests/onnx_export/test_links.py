"""Every link's case gives its own results in ONNX Runtime, or is listed with why it cannot."""

import re

import numpy as np
import pytest

import chainer_lite
from chainer_lite.onnx import ExportError, export
from tests.links.running import flatten, reset_states, trained, using_dtype
from tests.links.table import Case, collect
from tests.onnx_export.running import assert_same

CASES = collect(Case)

# A pattern of ids, and what the refusal says.
NOT_EXPORTED = {
    "AdaptiveSoftmax": "`head_labels`.*no counterpart",
    "BinaryHierarchicalSoftmax": "`tree_entries`.*no counterpart",
    "CRF1d-argmax.*": "`best_path`.*no counterpart",
    "CRF1d.*": "`path_places`.*no counterpart",
    "NegativeSampling|BlackOut": "`(draw_samples|sampled_entries)`.*no counterpart",
}
# Their inputs are sequences or steps of unequal sizes, or a parameter spans the first axis.
NO_BATCH_AXIS = "NStep.*|CRF1d.*|LSTM-shrinking|Scale-bias"


def model_of(case, dtype):
    with using_dtype(chainer_lite, dtype):
        link = trained(chainer_lite, case, np.dtype(dtype))

    def model(*inputs):
        reset_states(link)
        return flatten(case.call(link, *inputs))

    return model


def exported_or_refused(case, model, arrays, **options):
    for pattern, reason in NOT_EXPORTED.items():
        if re.fullmatch(pattern, case.id):
            with pytest.raises(ExportError, match=reason):
                export(model, arrays, **options)
            return None
    return export(model, arrays, **options)


WITH_INPUTS = [case for case in CASES if case.inputs]
WITH_A_BATCH = [case for case in WITH_INPUTS if not re.fullmatch(NO_BATCH_AXIS, case.id)]


@pytest.mark.parametrize(("dtype", "opset"), [("float32", 18), ("float16", 23)])
@pytest.mark.parametrize("case", WITH_INPUTS, ids=lambda case: case.id)
def test_fixed_sizes(case, dtype, opset):
    model, tolerance = model_of(case, dtype), 1e-5 if dtype == "float32" else 1e-2
    if exported := exported_or_refused(case, model, case.arrays(dtype), opset_version=opset):
        assert_same(exported, model, *case.arrays(dtype, seed=2), tolerance=tolerance)


@pytest.mark.parametrize("case", WITH_A_BATCH, ids=lambda case: case.id)
def test_varying_batch(case):
    model, arrays = model_of(case, "float32"), case.arrays("float32")
    batch = arrays[0].shape[:1]
    shapes = [("N", *x.shape[1:]) if x.shape[:1] == batch else x.shape for x in arrays]
    if exported := exported_or_refused(case, model, arrays, input_shapes=shapes):
        for size in (1, 23):
            rows = np.arange(size) % batch[0]
            others = [x[rows] if x.shape[:1] == batch else x for x in case.arrays("float32", 2)]
            assert_same(exported, model, *others)
